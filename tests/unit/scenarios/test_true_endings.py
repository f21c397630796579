"""An exit 0 is a result only from a whole attempt, and an outcome that was seen is final."""

from contextlib import nullcontext
from datetime import timedelta

import pytest

from controller.api.times import format_time
from tests.support.features.endings import NO_RETRIES, assert_runs_again_free, running
from tests.support.jobs import IMAGE, pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    counts,
    existing,
    hold,
    let_go,
    replacement,
    restarts,
    uid_of,
)
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

SHUTDOWN = "Pod was terminated in response to imminent node shutdown."
NATIVE_SIDECAR = {"initContainers": [{"name": "proxy", "image": IMAGE, "restartPolicy": "Always"}]}


def report_exit(api, pod, code, *, skew=0, target=None, **status):
    """Writes the status of an ended pod, as a kubelet whose clock is off by `skew` seconds."""
    finished = format_time(api.now + timedelta(seconds=skew))
    current = api.refresh(pod)["status"]
    for container in current["containerStatuses"]:
        container["state"] = {"running": None, "terminated": {"exitCode": code}}
        container["state"]["terminated"]["finishedAt"] = finished
    if target:
        current["conditions"].append({"type": "DisruptionTarget", "status": "True", **target})
    phase = "Failed" if code else "Succeeded"
    api.patch(pod, {"status": {**current, "phase": phase, **status}}, "status")


def test_a_master_that_leaves_after_a_worker_was_replaced_runs_again_and_says_why(
    api, controller, nodes
):
    job, pods = running(api, pytorch(policy=NO_RETRIES))
    nodes.exit("j-worker-0", 0)
    becomes(lambda: counts(api, job)["Worker"].get("succeeded"), 1)
    api.delete(pods["j-worker-1"])
    pods["j-worker-1"] = replacement(api, pods["j-worker-1"])

    controller.kill()
    nodes.exit("j-master-0", 0)
    controller.start()

    assert_runs_again_free(api, job, pods.values())
    cause = restarts(api, job)[1][-1]["cause"]
    for fact in ("j-worker-1", "was deleted", "j-master-0", "trainwarden.io/trust-exit-zero"):
        assert fact in cause
    nodes.exit("j-master-0", 0)
    api.wait_for(job, "Succeeded")


def test_a_worker_that_vanished_while_nobody_watched_voids_the_masters_exit(api, controller, nodes):
    job, pods = running(api, pytorch())

    controller.kill()
    api.delete(pods["j-worker-1"], grace_seconds=0)
    nodes.exit("j-master-0", 0)
    controller.start()

    assert_runs_again_free(api, job, pods.values())


@pytest.mark.parametrize(
    "document",
    [recovering(pytorch(), trust_exit_zero="true"), pytorch(elasticPolicy={})],
    ids=["annotation", "elastic"],
)
def test_a_job_that_trusts_exit_0_or_is_elastic_survives_the_loss(api, controller, nodes, document):
    job, pods = running(api, document)

    api.delete(pods["j-worker-1"])
    nodes.exit("j-master-0", 0)

    api.wait_for(job, "Succeeded")


def test_a_deleted_master_on_a_slow_clock_has_not_succeeded(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(1, "Never", script="manual")}))
    master = existing(api, "j-master-0")
    nodes.start("j-master-0")
    api.wait_for(job, "Running")

    with controller.frozen():
        api.delete(master)
        report_exit(api, master, 0, skew=-3)
        api.delete(master, grace_seconds=0)

    replacement(api, master)


@pytest.mark.parametrize("in_one_pass", [False, True])
def test_a_failure_stands_when_its_pod_is_deleted_before_it_is_judged(
    api, controller, nodes, in_one_pass
):
    document = pytorch(roles={"Master": role(1, "Never"), "Worker": role(2, "Never")})
    job, pods = running(api, recovering(document, restart_scope="job"))

    with controller.frozen() if in_one_pass else nullcontext():
        nodes.exit("j-worker-1", 3)
        api.delete(pods["j-worker-1"])

    assert "code 3" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]


def test_a_never_pod_is_replaced_free_after_a_node_shutdown(api, controller, nodes):
    job = api.create(
        pytorch(roles={"Master": role(1, "Never", script="manual")}, policy=NO_RETRIES)
    )
    master = existing(api, "j-master-0")
    nodes.start("j-master-0")
    api.wait_for(job, "Running")

    target = {"reason": "TerminationByKubelet", "message": SHUTDOWN}
    report_exit(api, master, 143, target=target, reason="Terminated", message=SHUTDOWN)

    replacement(api, master)
    assert "node shutdown" in restarts(api, job)[1][0]["cause"]


def test_an_eviction_for_the_pods_own_storage_limit_is_charged(api, controller, nodes):
    job, pods = running(api, pytorch(roles={"Master": role()}, policy={"backoffLimit": 1}), 1)
    why = 'Container pytorch exceeded its local ephemeral storage limit "1Mi". '

    nodes.evict("j-master-0", why)
    replacement(api, pods["j-master-0"])
    wait_until_running(api, job, 1)
    nodes.evict("j-master-0", why)

    assert "storage limit" in api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]


def test_a_native_sidecar_is_neither_charged_nor_matched_by_a_rule(api, controller, nodes):
    plain, _ = running(api, pytorch("a", {"Master": role(**NATIVE_SIDECAR)}, policy=NO_RETRIES), 1)
    rules = [{"action": "FailJob", "onExitCodes": {"values": [143]}}]
    document = pytorch("b", {"Master": role(script="manual", **NATIVE_SIDECAR)})
    ruled = api.create(recovering(document, failure_policy=rules))
    master = existing(api, "b-master-0")
    nodes.start("b-master-0")
    api.wait_for(ruled, "Running")

    nodes.exit("a-master-0", 1, container="proxy")
    nodes.exit("a-master-0", 0)
    stopped = {"name": "proxy", "image": IMAGE, "state": {"terminated": {"exitCode": 143}}}
    stopped |= {"ready": False, "restartCount": 0}
    report_exit(api, master, 1, initContainerStatuses=[stopped])

    api.wait_for(plain, "Succeeded")
    replacement(api, master)
    assert (restarts(api, plain)[0], restarts(api, ruled)[0]) == (0, 1)


def test_nothing_succeeds_once_the_job_restart_has_begun(api, controller, nodes):
    document = pytorch(roles={"Master": role(script="manual"), "Worker": role()})
    job = api.create(recovering(document, restart_scope="job", trust_exit_zero="true"))
    master, worker = existing(api, "j-master-0"), existing(api, "j-worker-0")
    nodes.start("j-master-0")
    wait_until_running(api, job, 2)
    hold(api, master)

    api.delete(worker)
    api.wait_for(job, "Restarting")
    nodes.exit("j-master-0", 0)
    eventually(lambda: "deletionTimestamp" in api.refresh(master)["metadata"])
    let_go(api, master)

    assert uid_of(replacement(api, master)) != uid_of(master)
