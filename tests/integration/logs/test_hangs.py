"""A job whose pods have all gone silent is reported and, if it asks for that, restarted."""

import json
import time

import pytest

from tests.support.admission import limit_pods
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import existing, replacement, restarts, states
from tests.support.outcomes import wait_for_more, wait_until_running
from tests.support.waiting import eventually

pytestmark = [pytest.mark.quick, pytest.mark.alone]  # `logs` changes every node.

SOON = "--no-progress-after=2s"
STEPS = "step 1 loss 0.9\nstep 2 loss 0.8\nstep 3 loss 0.7"


def test_silence_is_reported_through_a_restart_of_ours_until_output_returns(
    api, start_controller, logs, cli
):
    controller = start_controller(SOON)
    job = api.create(pytorch())
    wait_until_running(api, job)
    logs.write("j-worker-1", "waiting for data")
    logs.write("j-master-0", STEPS)

    message = api.wait_for(job, "Blocked", "NoProgress")["message"]
    assert all(each in message for each in ("master-0", "step 3", "worker-1", "waiting for data"))
    assert controller.metric("trainwarden_jobs_without_progress", job_namespace=api.namespace) == 1
    master = json.loads(cli("explain", "j", "-ojson").stdout)["replicas"][0]
    assert (master["lastOutput"], bool(master["lastOutputAt"])) == ("step 3 loss 0.7", True)

    controller.restart()
    wait_for_more(lambda: logs.requests, 6)
    assert states(api, job) == ["Created", "Running", "Blocked"]

    logs.chatter["j-worker-0"] = "step {}"
    api.wait_for(job, "Running")


def test_explain_shows_the_programs_last_lines_and_not_the_agents(
    api, controller, logs, cli, nodes
):
    job = api.create(
        recovering(
            pytorch(roles={"Master": role(1, "Never", container={"command": ["t"]})}), agent="true"
        )
    )
    wait_until_running(api, job, 1)
    logs.write("j-master-0", STEPS + '\n[trainwarden] {"event":"heartbeat"}' * 20)

    [master] = json.loads(cli("explain", "j", "-ojson").stdout)["replicas"]
    assert master["lastOutput"] == "step 3 loss 0.7"

    nodes.exit("j-master-0", 3)
    api.wait_for(job, "Failed")
    output = cli("explain", "j").stdout
    assert "step 3 loss 0.7" in output and "heartbeat" not in output


def test_jobs_that_log_from_one_rank_or_never_cost_no_periodic_write(
    api, start_controller, logs, cli
):
    start_controller(SOON)
    jobs = [api.create(recovering(pytorch(name), hang_timeout="3s")) for name in ("one", "never")]
    logs.chatter["one-worker-1"] = "step {}"
    for job in jobs:
        wait_until_running(api, job)

    def polls():
        return [pod for pod in logs.requests if pod == "never-master-0"]

    eventually(lambda: "hang-timeout is not armed" in cli("explain", "never").stdout)
    assert "not armed" not in cli("explain", "one").stdout
    before = [api.refresh(job) for job in jobs]
    wait_for_more(polls, 12)  # That is twice the timeout.

    assert [states(api, job) for job in jobs] == [["Created", "Running"]] * 2
    assert [api.refresh(job) for job in jobs] == before


def test_a_hang_timeout_brings_the_agent_along_and_its_pod_is_polled_once_per_period(
    api, controller, logs
):
    master = role(1, "Never", container={"command": ["t"]})
    job = api.create(recovering(pytorch(roles={"Master": master}), hang_timeout="2s"))
    period = 0.5
    logs.chatter["j-master-0"] = "step {}"
    wait_until_running(api, job, 1)
    assert existing(api, "j-master-0")["metadata"]["annotations"]["trainwarden.io/agent"] == "true"

    began, before = time.monotonic(), len(logs.requests)
    wait_for_more(lambda: logs.requests, 12)

    assert len(logs.requests) - before <= 1 + (time.monotonic() - began) / period
    assert states(api, job) == ["Created", "Running"]


def test_only_a_job_that_asked_for_the_agent_waits_for_its_files(api, controller):
    limit_pods(api, {"configmaps": "0"})
    roles = {"Master": role(1, "Never", container={"command": ["t"]})}
    job = api.create(recovering(pytorch(roles=roles), hang_timeout="5m"))
    asks = api.create(recovering(pytorch("asks", roles), agent="true"))

    wait_until_running(api, job, 1)

    assert existing(api, "j-master-0")["spec"]["containers"][0]["command"] == ["t"]
    [warning] = eventually(lambda: [e for e in api.events(job) if e["reason"] == "AgentNotAdded"])
    assert "exceeded quota" in warning["message"]
    api.wait_for(asks, "Blocked", "QuotaExceeded")


def test_a_hang_timeout_restarts_all_pods_and_is_charged(api, controller, logs):
    job = api.create(recovering(pytorch(policy={"backoffLimit": 1}), hang_timeout="2s"))
    wait_until_running(api, job)
    worker = existing(api, "j-worker-1")
    logs.write("j-master-0", f"{STEPS}\nconnecting")

    replacement(api, worker)
    logs.write("j-master-0", f"{STEPS}\nconnecting")

    [cause] = restarts(api, job)[1]
    assert cause["charged"]
    assert "hang-timeout" in cause["cause"]
    assert "connecting" in api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]


def test_under_never_a_hang_fails_the_job_and_stops_its_pods(api, controller, logs):
    roles = {"Master": role(1, "Never"), "Worker": role(1, "Never")}
    job = api.create(recovering(pytorch(roles=roles), hang_timeout="2s"))
    logs.write("j-worker-0", STEPS)

    api.wait_for(job, "Failed", "Hung")
    api.wait_for_pods(job, 2, "Failed")


def test_a_pattern_sees_through_chatter_and_a_rule_makes_the_restart_free(api, controller, logs):
    rules = [{"action": "Ignore", "onReasons": ["Hung"]}]
    settings = {"hang_timeout": "2s", "progress_pattern": r"step (\d+)", "failure_policy": rules}
    job = api.create(recovering(pytorch(), **settings))
    logs.chatter["j-master-0"] = "heartbeat {}: still at step 7"

    eventually(lambda: restarts(api, job)[0])

    assert not restarts(api, job)[1][0]["charged"]


def test_a_pattern_that_re2_cannot_run_is_an_invalid_spec(api, controller):
    job = api.create(recovering(pytorch(), progress_pattern=r"(a)\1"))
    assert "RE2" in api.wait_for(job, "Failed", "InvalidSpec")["message"]
