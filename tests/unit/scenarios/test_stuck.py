"""A job that makes no progress is Blocked with the cause, for as long as the cause lasts."""

import pytest

from tests.support.features.stuck import assert_blocked, assert_runs
from tests.support.jobs import IMAGE, pytorch, role
from tests.support.lifecycle import (
    becomes,
    counts,
    existing,
    replacement,
    states,
)


@pytest.fixture
def controller(start_controller):
    return start_controller(blocked_after=2)


def mark_unready(api, pod_name, *types):
    """A pod that the simulated node leaves alone gets these conditions set to False."""
    pod = existing(api, pod_name)
    now = api.now.strftime("%Y-%m-%dT%H:%M:%SZ")
    entries = [
        {**entry, "status": "False", "lastTransitionTime": now} if entry["type"] in types else entry
        for entry in pod["status"]["conditions"]
    ]
    api.patch(pod, {"status": {"conditions": entries}}, "status")


def test_a_container_that_cannot_start_shows_the_kubelets_words(api, controller, nodes):
    for waiting, reason in (
        ("ErrImagePull", "ImagePullFailed"),
        ("ImageInspectError", "ImagePullFailed"),
        ("RegistryUnavailable", "ImagePullFailed"),
        ("SignatureValidationFailed", "ImagePullFailed"),
        ("ImagePullBackOff", "ImagePullFailed"),
        ("CreateContainerConfigError", "ContainerConfigError"),
    ):
        name = waiting.lower()
        job = api.create(pytorch(name, {"Master": role(script="pending")}))

        nodes.wait(f"{name}-master-0", waiting, "the kubelet's words")

        assert_blocked(api, job, reason, f"{name}-master-0", waiting, "the kubelet's words")
        nodes.start(f"{name}-master-0")
        assert_runs(api, job)


def test_a_crash_loop_shows_the_last_exit(api, controller, nodes):
    job = api.create(pytorch())

    nodes.exit("j-worker-1", 137, "OOMKilled")
    nodes.wait("j-worker-1", "CrashLoopBackOff")

    assert_blocked(api, job, "CrashLoopBackOff", "j-worker-1", "code 137", "OOMKilled")
    nodes.start("j-worker-1")
    assert_runs(api, job)


def test_containers_that_take_long_to_create_and_a_sidecar_that_lingers(api, controller, nodes):
    slow = api.create(pytorch("slow", {"Master": role(script="pending")}))
    proxy = [{"name": "proxy", "image": IMAGE}]
    lingers = api.create(pytorch("lingers", {"Master": role(1, "Never", sidecars=proxy)}))
    nodes.exit("lingers-master-0", 0, container="pytorch")

    assert_blocked(api, slow, "ContainerCreating", "slow-master-0")
    assert_blocked(api, lingers, "SidecarRunning", "lingers-master-0", "proxy")

    nodes.start("slow-master-0")
    nodes.exit("lingers-master-0", 0, container="proxy")
    assert_runs(api, slow)
    api.wait_for(lingers, "Succeeded")


def test_a_normal_start_and_a_normal_deletion_never_show_blocked(api, start_controller, nodes):
    start_controller()
    job = api.create(
        pytorch(roles={"Master": role(script="pending"), "Worker": role(script="init")})
    )
    api.wait_for(job, "Created")

    nodes.start("j-master-0")
    worker = existing(api, "j-worker-0")
    api.delete(worker)
    replacement(api, worker)
    nodes.start("j-worker-0")

    becomes(lambda: counts(api, job), {"Master": {"active": 1}, "Worker": {"active": 1}})
    assert "Blocked" not in states(api, job)


def test_a_lost_node_until_it_reports_again(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(script="manual")}))
    nodes.start("j-master-0")
    node = existing(api, "j-master-0")["spec"]["nodeName"]

    # This is all that the node controller does to the pods of a silent node.
    mark_unready(api, "j-master-0", "Ready")

    assert_blocked(api, job, "NodeLost", "j-master-0", node)
    nodes.start("j-master-0")
    assert_runs(api, job)
