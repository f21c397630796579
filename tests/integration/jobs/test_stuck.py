"""A job that is not getting on is Blocked with the cause, for as long as the cause lasts."""

from datetime import UTC, datetime

import pytest

from controller.kube.resources import NODES
from tests.support.api import condition
from tests.support.features.stuck import assert_blocked, assert_runs
from tests.support.jobs import IMAGE, mpi, pytorch, role
from tests.support.lifecycle import (
    HOLD,
    becomes,
    counts,
    event_counts,
    existing,
    hold,
    launcher_job,
    let_go,
    name_of,
    replacement,
    restarts,
    running_launcher,
    set_policy,
    status,
    uid_of,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick


@pytest.fixture
def controller(start_controller):
    return start_controller("--blocked-after=2s")


def mark_unready(api, pod_name, *types):
    """A pod that the simulated node leaves alone gets these conditions set to False."""
    pod = existing(api, pod_name)
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    entries = [
        {**entry, "status": "False", "lastTransitionTime": now} if entry["type"] in types else entry
        for entry in pod["status"]["conditions"]
    ]
    api.patch(pod, {"status": {"conditions": entries}}, "status")


def test_unschedulable_until_a_node_fits(api, controller, cluster, namespace):
    job = api.create(
        pytorch(roles={"Master": role(), "Worker": role(nodeSelector={namespace: "a"})})
    )

    assert_blocked(api, job, "Unschedulable", "j-worker-0", "didn't match Pod's node affinity")
    # The master does run, and the job says both.
    becomes(lambda: (condition(api.refresh(job), "Running") or {}).get("status"), "True")
    assert "startTime" in status(api, job)

    labels = {"metadata": {"labels": {namespace: "a"}}}
    api.client.merge_patch(NODES, None, cluster.nodes.names[0], labels)

    assert_runs(api, job)
    becomes(lambda: event_counts(api, job).get("Unschedulable"), 1)


def test_gated_until_the_gate_is_lifted(api, controller):
    job = api.create(pytorch(roles={"Master": role(schedulingGates=[{"name": "a.test/quota"}])}))

    assert_blocked(api, job, "SchedulingGated", "j-master-0")

    api.patch(existing(api, "j-master-0"), {"spec": {"schedulingGates": None}})
    assert_runs(api, job)


def test_a_launcher_is_diagnosed_like_any_pod(api, controller, nodes):
    job = api.create(mpi(roles={"Launcher": role(script="pending")}))
    [launcher] = api.wait_for_pods(job, 1)

    nodes.wait(launcher, "ImagePullBackOff")

    assert_blocked(api, job, "ImagePullFailed", launcher, IMAGE)
    nodes.start(launcher)
    assert_runs(api, job)


def test_a_launcher_that_is_retried_shows_the_last_exit_and_gets_a_new_job(api, controller, nodes):
    job = api.create(mpi(roles={"Launcher": role(1, "OnFailure")}))
    launcher, first = name_of(running_launcher(api, job)), launcher_job(api, job)

    nodes.exit(launcher, 3)

    replacement(api, first)
    [event] = eventually(lambda: [e for e in api.events(job) if e["reason"] == "MPIJobRestarting"])
    assert launcher in event["message"]
    assert "code 3" in event["message"]
    assert name_of(running_launcher(api, job)) != launcher


def test_a_pod_that_will_not_terminate_is_named_and_never_doubled(api, controller, nodes):
    silent = role(script="manual", terminationGracePeriodSeconds=1)
    jobs = {
        "node": api.create(pytorch("node", {"Master": silent})),
        "finalizer": api.create(pytorch("finalizer", {"Master": role()})),
        "suspended": api.create(pytorch("suspended", {"Master": silent})),
    }
    pods = {name: existing(api, f"{name}-master-0") for name in jobs}
    for name, job in jobs.items():
        nodes.start(f"{name}-master-0")
        api.wait_for(job, "Running")
    hold(api, pods["finalizer"])

    api.delete(pods["node"])
    api.delete(pods["finalizer"])
    set_policy(api, jobs["suspended"], suspend=True)

    assert_blocked(api, jobs["node"], "StuckTerminating", "node-master-0", "on node simulated-")
    assert_blocked(api, jobs["finalizer"], "StuckTerminating", "finalizer-master-0", HOLD)
    assert_blocked(api, jobs["suspended"], "StuckTerminating", "suspended-master-0")
    assert all(uid_of(api.refresh(pod)) == uid_of(pod) for pod in pods.values())

    let_go(api, pods["finalizer"])
    api.delete(pods["suspended"], grace_seconds=0)
    assert_runs(api, jobs["finalizer"])
    api.wait_for(jobs["suspended"], "Suspended")


def test_a_launcher_job_that_makes_no_pod(api, controller):
    job = api.create(mpi(policy={"suspend": True}))
    api.patch(launcher_job(api, job), {"spec": {"parallelism": 0}})

    set_policy(api, job, suspend=False)

    assert_blocked(api, job, "LauncherNotStarted", "j-launcher")
    api.patch(launcher_job(api, job), {"spec": {"parallelism": 1}})
    assert_runs(api, job)


def test_a_launcher_held_back_by_a_worker_that_is_not_ready(api, controller, nodes):
    roles = {"Launcher": role(), "Worker": role(2, script="manual")}
    job = api.create(mpi(roles=roles, launcherCreationPolicy="WaitForWorkersReady"))
    nodes.start("j-worker-1")
    mark_unready(api, "j-worker-1", "Ready", "ContainersReady")
    nodes.start("j-worker-0")

    assert_blocked(api, job, "WorkersNotReady", "j-worker-1")

    nodes.start("j-worker-1")
    assert_runs(api, job)


def test_an_ended_mpi_worker_under_never_blocks_and_voids_the_launchers_exit(
    api, controller, nodes
):
    job = api.create(mpi())
    api.wait_for(job, "Running")
    worker = existing(api, "j-worker-1")

    nodes.exit("j-worker-1", 255)

    assert_blocked(api, job, "ReplicaEnded", "j-worker-1", "code 255")
    assert counts(api, job)["Worker"] == {"active": 1, "failed": 1}

    nodes.exit(name_of(running_launcher(api, job)))

    replacement(api, worker)
    api.wait_for(job, "Running")
    assert condition(api.refresh(job), "Blocked") is None
    [restart] = restarts(api, job)[1]
    assert restart["charged"]
    assert "j-worker-1" in restart["cause"]
