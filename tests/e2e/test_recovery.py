"""Recovery where it depends on a real kubelet, and on real training."""

import re

import pytest

from tests.support.examples import TIMEOUT, log_so_far, submit, succeeds
from tests.support.jobs import IMAGE, example, pytorch, recovering
from tests.support.lifecycle import becomes, existing, phases, restarts, uids
from tests.support.real_pods import FOREVER, runs
from tests.support.waiting import eventually

RANKS = [f"pytorch-gang-restart-{each}" for each in ("master-0", "worker-0", "worker-1")]


def training(api, attempt):
    """Waits until every rank has made ten steps. Returns their first steps and one's losses."""

    def progress():
        logs = [log_so_far(api, rank) for rank in RANKS]
        starts = [re.search(rf"attempt {attempt} starts at step (\d+)", log) for log in logs]
        losses = [re.findall(r"loss (\S+)\n", log) for log in logs]
        assert all(starts) and min(map(len, losses)) >= 10, logs
        return {int(start[1]) for start in starts}, list(map(float, losses[0]))

    return eventually(progress, TIMEOUT, interval=0.5)


@pytest.mark.timeout(3 * TIMEOUT)
def test_ddp_loses_a_rank_and_resumes_from_its_checkpoint(api, controller):
    scripts, job = example("pytorch-gang-restart.yaml")
    scripts["data"]["steps"] = str(10**9)  # It ends when we say so.
    job = submit(api, [scripts, job])
    starts, first_losses = training(api, 1)
    assert starts == {0}
    old = uids(api, job)

    api.delete(existing(api, RANKS[2]))

    [resumed_at], later_losses = training(api, 2)
    assert resumed_at >= 10
    assert later_losses[0] < first_losses[0]
    assert not set(old.values()) & set(uids(api, job).values())
    api.patch(scripts, {"data": {"steps": "0"}})
    succeeds(api, job)
    number, [restart] = restarts(api, job)
    assert (number, restart["charged"]) == (1, False)
    assert RANKS[2] in restart["cause"]


def test_a_rule_sees_the_exit_that_a_kubelet_would_have_retried(api, controller):
    worker = runs("exit $((40 + $TRAINWARDEN_ATTEMPT))", "OnFailure")
    rules = [{"action": "FailJob", "onExitCodes": {"values": [42]}}]
    document = pytorch(roles={"Worker": worker})
    job = api.create(recovering(document, restart_scope="job", failure_policy=rules))

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]

    assert "code 42" in message
    assert "code 41" in message


def test_a_sidecar_is_stopped_and_the_logs_stay(api, controller):
    proxy = {"name": "proxy", "image": IMAGE, "command": ["sh", "-c", FOREVER]}
    master = runs("echo trained", sidecars=[proxy])
    job = api.create(recovering(pytorch(roles={"Master": master}), sidecar_grace="2s"))

    api.wait_for(job, "Succeeded")

    becomes(lambda: phases(api, job), {"master-0": "Failed"})
    assert api.logs("j-master-0", "pytorch") == "trained\n"
