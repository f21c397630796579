"""Deadlines and TTLs fire with nothing else going on, never early, and also after a restart."""

import pytest

from controller.kube.resources import BATCH_JOBS, SERVICES
from tests.support.api import condition
from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import (
    becomes,
    counts,
    creations,
    end_soon,
    event_counts,
    history,
    launcher_job,
    phases,
    seconds_between,
    set_policy,
    states,
    status,
    wait_for_pass,
)

pytestmark = pytest.mark.quick

NOWHERE = {"pool": "none"}


def run_time(api, job):
    times = status(api, job)
    return seconds_between(times["startTime"], times["completionTime"])


def test_a_deadline_fires_in_silence_and_across_a_restart(api, controller):
    policy = {"activeDeadlineSeconds": 5}
    before = api.create(pytorch("before", policy=policy))
    becomes(lambda: "startTime" in status(api, before), True)
    started = status(api, before)["startTime"]

    controller.restart()
    after = api.create(pytorch("after", policy=policy))

    for job in (before, after):
        api.wait_for(job, "Failed", "DeadlineExceeded")
        assert run_time(api, job) >= 5
        becomes(lambda job=job: counts(api, job), {})
    assert status(api, before)["startTime"] == started


def test_a_blocked_job_uses_up_its_deadline_and_keeps_the_cause(api, controller):
    held_back = {"Launcher": role(), "Worker": role(nodeSelector=NOWHERE)}
    jobs = [
        api.create(pytorch("a", {"Master": role(nodeSelector=NOWHERE)})),
        api.create(mpi("b", held_back, launcherCreationPolicy="WaitForWorkersReady")),
    ]
    for job in jobs:
        api.wait_for(job, "Blocked", "Unschedulable")
        set_policy(api, job, activeDeadlineSeconds=2)

    for job in jobs:
        assert "Unschedulable" in api.wait_for(job, "Failed", "DeadlineExceeded")["message"]
        assert condition(api.refresh(job), "Blocked") is None
        api.wait_for_pods(job, 0)


def test_an_mpi_deadline_stops_the_launcher_and_the_workers_and_keeps_them(api, controller):
    job = api.create(mpi(policy={"activeDeadlineSeconds": 1000}))
    api.wait_for(job, "Running")

    seconds = end_soon(api, job)

    api.wait_for(job, "Failed", "DeadlineExceeded")
    assert run_time(api, job) >= seconds
    stopped = dict.fromkeys(("launcher", "worker-0", "worker-1"), "Failed")
    becomes(lambda: condition(launcher_job(api, job), "Failed") is not None, True)
    becomes(lambda: phases(api, job), stopped)


def test_a_ttl_deletes_a_failed_job_and_not_before_it_is_up(api, controller):
    roles = {"Master": role(1, "ExitCode"), "Worker": role(1, "ExitCode", script="exit 1 after 0")}
    job = api.create(pytorch(roles=roles, policy={"ttlSecondsAfterFinished": 3}))

    becomes(lambda: api.refresh(job), None)

    last = history(api, job)[-1]
    failed = condition(last, "Failed")
    assert failed["reason"] == "ReplicaFailed"
    assert "j-worker-0" in failed["message"]
    assert "code 1" in failed["message"]
    assert "Restarting" not in states(api, job)
    becomes(lambda: event_counts(api, job).get("SuccessfulDeleteJob"), 1)
    assert "PyTorchJobRestarting" not in event_counts(api, job)
    for request in controller.requests("delete", "pytorchjobs"):
        deleted = request["requestReceivedTimestamp"]
        assert seconds_between(last["status"]["completionTime"], deleted) >= 3


def test_an_mpi_ttl_deletes_only_the_launcher_job_and_only_once_its_result_is_ours(
    api, controller, nodes
):
    roles = {"Launcher": role(script="pending"), "Worker": role()}
    job = api.create(mpi(roles=roles, policy={"ttlSecondsAfterFinished": 0}))
    launcher = next(name for name in api.wait_for_pods(job, 2) if "launcher" in name)

    controller.kill()
    nodes.exit(launcher)
    becomes(lambda: "completionTime" in launcher_job(api, job)["status"], True)
    controller.start()

    api.wait_for(job, "Succeeded")
    becomes(lambda: api.children(job, BATCH_JOBS), {})
    becomes(lambda: phases(api, job), {"worker-0": "Running"})
    wait_for_pass(api, controller, mpi)
    assert creations(controller, BATCH_JOBS) == {"j-launcher": 1}
    assert counts(api, job)["Launcher"] == {"succeeded": 1}
    assert api.get(SERVICES, "j")


def test_an_mpi_ttl_also_deletes_a_launcher_job_that_never_ended(api, controller, nodes):
    job = api.create(mpi(policy={"cleanPodPolicy": "All", "ttlSecondsAfterFinished": 1}))
    api.wait_for(job, "Running")

    nodes.evict("j-worker-0")

    api.wait_for(job, "Failed")
    becomes(lambda: api.children(job, BATCH_JOBS), {})
