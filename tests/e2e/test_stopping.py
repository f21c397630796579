"""Pods that are stopped on a real node, by a deadline or by someone else."""

from tests.support.jobs import IMAGE, pytorch
from tests.support.lifecycle import (
    becomes,
    counts,
    existing,
    hold,
    let_go,
    phases,
    replacement,
    set_policy,
    states,
)
from tests.support.real_pods import FOREVER, last_exit, runs

CHECKPOINTS = "trap 'exit 0' TERM; echo started; sleep 3600 & wait"


def started(api, job, *pods):
    api.wait_for_pods(job, len(pods), "Running")
    for pod in pods:
        becomes(lambda pod=pod: api.logs(pod, "pytorch"), "started\n")
    api.wait_for(job, "Running")


def test_a_deadline_stops_the_pods_and_keeps_their_logs(api, controller):
    job = api.create(
        pytorch(roles={"Master": runs(CHECKPOINTS), "Worker": runs(FOREVER, "Always")})
    )
    started(api, job, "j-master-0", "j-worker-0")

    set_policy(api, job, activeDeadlineSeconds=5)

    api.wait_for(job, "Failed", "DeadlineExceeded")
    becomes(lambda: phases(api, job), {"master-0": "Failed", "worker-0": "Failed"})
    becomes(lambda: counts(api, job), {})
    for name, pod in api.children(job).items():
        assert last_exit(pod, "pytorch")
        assert api.logs(name, "pytorch") == "started\n"


def test_a_rank_that_exits_0_on_sigterm_has_not_succeeded(api, controller):
    master = runs(CHECKPOINTS, terminationGracePeriodSeconds=30)
    job = api.create(pytorch(roles={"Master": master}, policy={"backoffLimit": 0}))
    started(api, job, "j-master-0")
    first = existing(api, "j-master-0")

    api.delete(first)
    replacement(api, first)
    started(api, job, "j-master-0")

    set_policy(api, job, suspend=True)
    api.wait_for_pods(job, 0)
    set_policy(api, job, suspend=False)
    started(api, job, "j-master-0")

    assert "Succeeded" not in states(api, job)


def test_nor_has_one_whose_sidecar_uses_up_the_grace_period(api, controller):
    stubborn = {"name": "proxy", "image": IMAGE, "command": ["sleep", "3600"]}
    master = runs(
        CHECKPOINTS,
        initContainers=[{**stubborn, "restartPolicy": "Always"}],
        terminationGracePeriodSeconds=2,
    )
    job = api.create(pytorch(roles={"Master": master}))
    started(api, job, "j-master-0")
    first = existing(api, "j-master-0")
    hold(api, first)  # As Kueue and log shippers do.

    api.delete(first)

    becomes(lambda: api.refresh(first)["metadata"]["deletionGracePeriodSeconds"], 0)
    assert api.refresh(first)["status"]["phase"] == "Succeeded"
    set_policy(api, job, suspend=True)
    api.wait_for(job, "Suspended")
    let_go(api, first)
