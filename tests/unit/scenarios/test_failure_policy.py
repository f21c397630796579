"""`failure-policy`: the first rule that matches decides, and otherwise the restart policy."""

from controller.api.times import format_time
from tests.support.features.failure_policy import running
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import (
    annotate,
    replacement,
    restarts,
    wait_for_attempt,
)
from tests.support.outcomes import wait_until_running


def test_fail_now_spends_no_retries(api, controller, nodes):
    job, _ = running(api, pytorch(policy={"backoffLimit": 10}))
    nodes.exit("j-worker-0", 42)

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert "code 42" in message
    assert "rules[0]" in message


def test_a_free_restart_is_for_its_role_alone(api, controller, nodes):
    roles = {"Master": role(), "Worker": role(2, "Never")}
    job, pods = running(api, pytorch(roles=roles, policy={"backoffLimit": 0}))
    nodes.exit("j-worker-0", 137, reason="OOMKilled")
    replacement(api, pods["j-worker-0"])
    wait_until_running(api, job)
    assert [each["charged"] for each in restarts(api, job)[1]] == [False]

    nodes.exit("j-master-0", 137, reason="OOMKilled")
    api.wait_for(job, "Failed", "BackoffLimitExceeded")


def test_a_preemption_can_fail_the_job(api, controller):
    job, pods = running(api, pytorch(), [{"action": "FailJob", "onReasons": ["Preempted"]}])
    api.delete(pods["j-worker-0"])
    replacement(api, pods["j-worker-0"])

    mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    mark["lastTransitionTime"] = format_time(api.now)  # Kubernetes clears a stale one.
    conditions = [*pods["j-worker-1"]["status"]["conditions"], mark]
    api.patch(pods["j-worker-1"], {"status": {"conditions": conditions}}, "status")
    api.delete(pods["j-worker-1"], grace_seconds=0)

    assert "PreemptionByScheduler" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]


def test_in_a_gang_only_the_first_failure_meets_the_rules(api, controller, nodes):
    rules = [{"action": "FailJob", "onExitCodes": {"values": [1]}}]
    job, pods = running(api, pytorch(policy={"backoffLimit": 0}), rules, restart_scope="job")

    controller.kill()
    nodes.exit("j-master-0", 1)  # As a rank does that has lost its peer.
    api.delete(pods["j-worker-0"])
    controller.start()

    wait_for_attempt(api, job, 2)


def test_a_bad_policy_fails_a_new_job_and_only_blocks_one_that_runs(api, controller):
    misspelt = [{"action": "FailJob", "onExitCode": {"values": [1]}}]
    new = api.create(recovering(pytorch("new"), failure_policy=misspelt))
    assert "did you mean onExitCodes?" in api.wait_for(new, "Failed", "InvalidSpec")["message"]

    job, _ = running(api, pytorch())
    annotate(api, job, {"trainwarden.io/failure-policy": "{"})
    api.wait_for(job, "Blocked", "InvalidSpec")
    annotate(api, job, {"trainwarden.io/failure-policy": None})
    wait_until_running(api, job)
