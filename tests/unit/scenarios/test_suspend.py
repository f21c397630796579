"""Suspending and resuming, as Kueue does it."""

from controller.kube.resources import SERVICES
from tests.support.api import condition
from tests.support.jobs import pytorch, role
from tests.support.lifecycle import (
    becomes,
    conditions,
    counts,
    creations,
    event_counts,
    existing,
    replacement,
    set_policy,
    states,
    status,
)


def test_suspending_removes_every_pod_and_resuming_runs_every_replica_again(api, controller, nodes):
    job = api.create(pytorch(policy={"backoffLimit": 0}))
    nodes.exit("j-worker-0")
    running = {"Master": {"active": 1}, "Worker": {"active": 1, "succeeded": 1}}
    becomes(lambda: counts(api, job), running)
    started = status(api, job)["startTime"]

    set_policy(api, job, suspend=True)

    becomes(lambda: (api.children(job), api.children(job, SERVICES)), ({}, {}))
    becomes(lambda: counts(api, job), {"Worker": {"succeeded": 1}})
    assert conditions(api, job) == [
        "Created=True/PyTorchJobCreated",
        "Running=False/PyTorchJobSuspended",
        "Suspended=True/PyTorchJobSuspended",
    ]
    assert status(api, job)["startTime"] == started

    set_policy(api, job, suspend=False)

    becomes(lambda: counts(api, job), {"Master": {"active": 1}, "Worker": {"active": 2}})
    becomes(lambda: len(api.children(job, SERVICES)), 3)
    assert states(api, job) == ["Created", "Running", "Suspended", "Created", "Running"]
    becomes(lambda: event_counts(api, job).get("PyTorchJobResumed"), 1)
    assert event_counts(api, job)["PyTorchJobSuspended"] == 1


def test_pods_hold_quota_until_they_end_and_are_no_result_after_an_early_resume(
    api, controller, nodes
):
    roles = {name: role(1, "Never", script="manual") for name in ("Master", "Worker")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 0}))
    nodes.start("j-master-0")
    api.wait_for(job, "Running")
    becomes(lambda: "nodeName" in existing(api, "j-worker-0")["spec"], True)
    old = api.children(job)

    set_policy(api, job, suspend=True)
    for pod in old.values():
        becomes(lambda pod=pod: "deletionTimestamp" in api.refresh(pod)["metadata"], True)
    # The worker is only Pending, but has its place on a node.
    assert counts(api, job) == {"Master": {"active": 1}, "Worker": {"active": 1}}

    set_policy(api, job, suspend=False)
    nodes.exit("j-master-0", 0)
    nodes.exit("j-worker-0", 143)
    becomes(lambda: counts(api, job), {})
    for pod in old.values():
        api.delete(pod, grace_seconds=0)

    for name, pod in old.items():
        replacement(api, pod)
        nodes.start(name)
    api.wait_for(job, "Running")
    assert creations(controller) == {"j-master-0": 2, "j-worker-0": 2}


def test_suspending_ends_restarting_and_blocked(api, controller, nodes):
    roles = {
        "Master": role(1, "ExitCode", script="pending"),
        "Worker": role(nodeSelector={"a": "b"}),
    }
    job = api.create(pytorch(roles=roles))
    nodes.exit("j-master-0", 137)
    api.wait_for(job, "Blocked")
    becomes(lambda: bool(condition(api.refresh(job), "Restarting")), True)

    set_policy(api, job, suspend=True)

    api.wait_for(job, "Suspended")
    holding = [each.partition("=")[0] for each in conditions(api, job) if "=True" in each]
    assert holding == ["Created", "Suspended"]
