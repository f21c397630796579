"""An exit 0 is a result only from a whole attempt, and an outcome that was seen is final."""

import signal
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from controller.api.times import format_time
from tests.support.features.endings import NO_RETRIES, assert_runs_again_free, running
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    launcher_job,
    name_of,
    replacement,
    restarts,
    running_launcher,
    states,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick


@contextmanager
def frozen(controller):
    """What happens meanwhile reaches the controller all at once."""
    controller.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        controller.process.send_signal(signal.SIGCONT)


def report_exit(api, pod, code, *, skew=0, target=None, **status):
    """Writes the status of an ended pod, as a kubelet whose clock is off by `skew` seconds."""
    finished = format_time(datetime.now(UTC) + timedelta(seconds=skew))
    current = api.refresh(pod)["status"]
    for container in current["containerStatuses"]:
        container["state"] = {"running": None, "terminated": {"exitCode": code}}
        container["state"]["terminated"]["finishedAt"] = finished
    if target:
        current["conditions"].append({"type": "DisruptionTarget", "status": "True", **target})
    phase = "Failed" if code else "Succeeded"
    api.patch(pod, {"status": {**current, "phase": phase, **status}}, "status")


@pytest.mark.parametrize("scope", ["pod", "job"])
def test_an_mpijob_whose_launcher_leaves_with_a_lost_worker_runs_again(
    api, controller, nodes, scope
):
    job, pods = running(api, recovering(mpi(policy=NO_RETRIES), restart_scope=scope))
    first = launcher_job(api, job)
    launcher = running_launcher(api, job)

    with frozen(controller):
        api.delete(pods["j-worker-1"])
        nodes.exit(name_of(launcher), 0)

    assert_runs_again_free(api, job, [first, pods["j-worker-0"], pods["j-worker-1"]])
    nodes.exit(name_of(running_launcher(api, job)), 0)
    api.wait_for(job, "Succeeded")


def test_an_mpi_worker_that_was_killed_voids_the_exit_too_and_that_is_charged(
    api, controller, nodes
):
    job, _ = running(api, mpi(policy=NO_RETRIES))
    launcher = running_launcher(api, job)

    nodes.exit("j-worker-0", 137, reason="OOMKilled")
    nodes.exit(name_of(launcher), 0)

    assert "OOMKilled" in api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]


def test_a_flag_makes_every_job_trust_exit_0(api, start_controller, nodes):
    start_controller("--trust-exit-zero")
    job, pods = running(api, pytorch())

    api.delete(pods["j-worker-1"])
    nodes.exit("j-master-0", 0)

    api.wait_for(job, "Succeeded")


def test_a_success_that_reaches_us_together_with_the_deletion_of_all_pods_stands(
    api, controller, nodes
):
    job, pods = running(api, pytorch())

    with frozen(controller):
        nodes.exit("j-master-0", 0)
        for pod in pods.values():
            api.delete(pod)

    api.wait_for(job, "Succeeded")
    assert states(api, job)[-2:] == ["Running", "Succeeded"]


@pytest.mark.parametrize("reason", ["TerminationByKubelet", "PreemptionByScheduler"])
def test_a_disrupted_launcher_that_exits_0_runs_again(api, controller, nodes, reason):
    job = api.create(mpi(roles={"Launcher": role(1, "Never", script="manual")}, policy=NO_RETRIES))
    first = launcher_job(api, job)
    [pod] = eventually(lambda: api.children(job)).values()
    nodes.start(name_of(pod))
    api.wait_for(job, "Running")

    report_exit(api, pod, 0, target={"reason": reason})

    replacement(api, first)
    assert [each["charged"] for each in restarts(api, job)[1]] == [False]


def test_a_replacement_launcher_job_does_not_start_the_deadline_afresh(api, controller):
    job, _ = running(api, mpi(policy={"activeDeadlineSeconds": 1000}))
    first = launcher_job(api, job)
    api.delete(first)
    assert "activeDeadlineSeconds" not in replacement(api, first)["spec"]

    started = format_time(datetime.now(UTC) - timedelta(seconds=1000))
    api.patch(job, {"status": {"startTime": started}}, "status")

    api.wait_for(job, "Failed", "DeadlineExceeded")
