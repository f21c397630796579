"""What a job tells of itself: conditions, replica counts, events and metrics."""

import pytest

from tests.support.jobs import mpi, pytorch, role
from tests.support.kinds import tf
from tests.support.lifecycle import (
    becomes,
    conditions,
    counts,
    event_counts,
    launcher_job,
    name_of,
    running_launcher,
    seconds_between,
    states,
    status,
    wait_for_pass,
)

pytestmark = pytest.mark.quick


def assert_final_events(api, controller, job, created, others):
    """Each child is named once, by whichever pass created it."""

    def announced():
        names = sorted(
            f"{event['reason'].removeprefix('SuccessfulCreate')} {name}"
            for event in api.events(job)
            if event["reason"].startswith("SuccessfulCreate")
            for name in event["message"].replace(",", "").split()[2:] * event["count"]
        )
        tally = event_counts(api, job).items()
        return names, {reason: n for reason, n in tally if not reason.startswith("Successful")}

    becomes(announced, (created, others))
    controller.stop()  # Any repeat that was on its way has now arrived.
    assert announced() == (created, others)


def test_a_pytorch_job_follows_its_master(api, controller, nodes):
    roles = {"Master": role(script="pending"), "Worker": role(2, script="pending")}
    job = api.create(pytorch(roles=roles))

    api.wait_for(job, "Created", "PyTorchJobCreated")
    started = status(api, job)["startTime"]

    nodes.start("j-worker-0")
    becomes(lambda: counts(api, job), {"Worker": {"active": 1}})
    assert conditions(api, job) == ["Created=True/PyTorchJobCreated"]

    nodes.start("j-master-0")
    api.wait_for(job, "Running", "PyTorchJobRunning")

    nodes.start("j-worker-1")
    nodes.exit("j-worker-0")
    becomes(
        lambda: counts(api, job),
        {"Master": {"active": 1}, "Worker": {"active": 1, "succeeded": 1}},
    )
    assert "completionTime" not in status(api, job)

    nodes.exit("j-master-0")
    api.wait_for(job, "Succeeded")

    assert conditions(api, job) == [
        "Created=True/PyTorchJobCreated",
        "Running=False/PyTorchJobRunning",
        "Succeeded=True/PyTorchJobSucceeded",
    ]
    assert states(api, job) == ["Created", "Running", "Succeeded"]
    # The worker that still runs is counted as Kubeflow counts it, and stays active too.
    assert counts(api, job) == {"Master": {"succeeded": 1}, "Worker": {"active": 1, "succeeded": 2}}
    final = status(api, job)
    assert final["startTime"] == started
    assert seconds_between(started, final["completionTime"]) >= 0
    assert all(each["lastUpdateTime"] >= each["lastTransitionTime"] for each in final["conditions"])
    replicas = ("j-master-0", "j-worker-0", "j-worker-1")
    created = [f"{kind} {name}" for kind in ("Pod", "Service") for name in replicas]
    others = {"ExitedWithCode": 2, "PyTorchJobSucceeded": 1}
    assert_final_events(api, controller, job, created, others)
    assert {each["source"]["component"] for each in api.events(job)} == {"pytorchjob-controller"}


def test_an_mpi_job_runs_when_all_its_pods_do_and_ends_with_its_launcher(api, controller, nodes):
    job = api.create(mpi(roles={"Launcher": role(), "Worker": role(2, script="pending")}))

    nodes.start("j-worker-0")
    becomes(lambda: counts(api, job), {"Launcher": {"active": 1}, "Worker": {"active": 1}})
    assert conditions(api, job) == ["Created=True/MPIJobCreated"]

    nodes.start("j-worker-1")
    api.wait_for(job, "Running", "MPIJobRunning")

    nodes.exit(name_of(running_launcher(api, job)))
    api.wait_for(job, "Succeeded")

    assert conditions(api, job) == [
        "Created=True/MPIJobCreated",
        "Running=False/MPIJobRunning",
        "Succeeded=True/MPIJobSucceeded",
    ]
    assert states(api, job) == ["Created", "Running", "Succeeded"]
    becomes(lambda: counts(api, job), {"Launcher": {"succeeded": 1}, "Worker": {"active": 2}})
    assert status(api, job)["completionTime"] == launcher_job(api, job)["status"]["completionTime"]
    created = ["Pod j-worker-0", "Pod j-worker-1", "Service j"]
    others = {"MPIJobCreated": 1, "MPIJobRunning": 1, "ExitedWithCode": 1, "MPIJobSucceeded": 1}
    assert_final_events(api, controller, job, created, others)
    assert {each["source"]["component"] for each in api.events(job)} == {"mpi-job-controller"}


def test_metrics_count_each_job_once_and_not_again_after_a_restart(
    api, controller, nodes, namespace
):
    def pytorch_counts():
        labels = {"job_namespace": namespace, "framework": "pytorch"}
        names = ("created", "successful", "failed", "restarted", "deleted")
        return {n: controller.metric(f"training_operator_jobs_{n}_total", **labels) for n in names}

    def mpi_counts():
        names = ("created", "successful", "failed")
        return {name: controller.metric(f"mpi_operator_jobs_{name}_total") for name in names}

    def ending(code, restart):
        return role(1, restart, script=f"exit {code} after 0")

    jobs = [
        pytorch("expires", {"Master": ending(0, "Never")}, policy={"ttlSecondsAfterFinished": 0}),
        pytorch("exit-code", {"Master": ending(1, "ExitCode")}),
        pytorch("backoff", {"Master": ending(137, "ExitCode")}, policy={"backoffLimit": 1}),
        pytorch("deadline", {"Master": role()}, policy={"activeDeadlineSeconds": 1}),
        mpi("succeeds", {"Launcher": ending(0, "Never")}),
        mpi("evicted"),
    ]
    for job in jobs:
        api.create(job)
    nodes.evict("evicted-worker-0")

    expected = {"created": 4, "successful": 1, "failed": 3, "restarted": 1, "deleted": 1}
    becomes(pytorch_counts, expected)
    becomes(mpi_counts, {"created": 2, "successful": 1, "failed": 1})

    controller.restart()
    wait_for_pass(api, controller, tf)  # Its marker is counted under another framework.
    assert not any([*pytorch_counts().values(), *mpi_counts().values()])


def test_an_mpi_jobs_info_series_goes_with_the_job(api, controller, namespace):
    def info():
        labels = {"launcher": "j-launcher", "namespace": namespace}
        return controller.metric("mpi_operator_job_info", **labels)

    job = api.create(mpi())
    api.wait_for(job, "Running")
    assert info() == 1

    api.delete(job)

    becomes(info, 0)
