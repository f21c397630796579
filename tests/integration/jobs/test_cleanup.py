"""What is left of a job after each ending, under each cleanPodPolicy."""

import pytest

from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, PODS, SECRETS, SERVICES
from tests.support.api import condition, state
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    counts,
    existing,
    history,
    hold,
    launcher_job,
    let_go,
    name_of,
    phases,
    running_launcher,
    scale,
    set_policy,
    status,
    wait_for_pass,
)
from tests.support.outcomes import wait_until_running

POLICIES = ("None", "Running", "All")


def one_per_policy(api, build, **policy):
    return {
        each: api.create(build(each.lower(), policy={"cleanPodPolicy": each, **policy}))
        for each in POLICIES
    }


def assert_left(api, job, pods):
    """Exactly these pods stay, and of a PyTorchJob their Services. `active` counts what runs."""
    name = name_of(job)
    services = {name} if job["kind"] == "MPIJob" else {f"{name}-{pod}" for pod in pods}
    running = list(pods.values()).count("Running")
    becomes(lambda: phases(api, job), pods)
    becomes(lambda: set(api.children(job, SERVICES)), services)
    becomes(lambda: sum(each.get("active", 0) for each in counts(api, job).values()), running)
    assert "completionTime" in status(api, job)


@pytest.mark.parametrize(
    ("reason", "exit_code", "master", "worker_under_none"),
    [
        ("PyTorchJobSucceeded", 0, "Succeeded", "Running"),
        ("ReplicaFailed", 1, "Failed", "Running"),
        ("BackoffLimitExceeded", 137, "Failed", "Failed"),
    ],
)
def test_a_pytorch_job_that_its_master_ends(
    api, controller, nodes, reason, exit_code, master, worker_under_none
):
    def build(name, policy):
        return pytorch(name, {"Master": role(1, "ExitCode"), "Worker": role()}, policy=policy)

    jobs = one_per_policy(api, build, backoffLimit=0)
    for job in jobs.values():
        wait_until_running(api, job, 2)
        nodes.exit(f"{name_of(job)}-master-0", exit_code)
        api.wait_for(job, master, reason)

    wait_for_pass(api, controller)
    assert_left(api, jobs["All"], {})
    assert_left(api, jobs["Running"], {"master-0": master})
    assert_left(api, jobs["None"], {"master-0": master, "worker-0": worker_under_none})


def test_a_deadline_stops_every_pod_and_under_none_keeps_those_with_logs(api, controller):
    def build(name, policy):
        return pytorch(name, {"Master": role(), "Worker": role(script="pending")}, policy=policy)

    jobs = one_per_policy(api, build)
    for job in jobs.values():
        api.wait_for(job, "Running")
        set_policy(api, job, activeDeadlineSeconds=1)
    for job in jobs.values():
        api.wait_for(job, "Failed", "DeadlineExceeded")

    wait_for_pass(api, controller)
    assert_left(api, jobs["All"], {})
    assert_left(api, jobs["Running"], {})
    assert_left(api, jobs["None"], {"master-0": "Failed"})


def test_workers_that_still_wait_for_the_master_stop_even_under_none(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(), "Worker": role(3, script="init")}))
    nodes.start("j-worker-0")
    nodes.wait("j-worker-1", "PodInitializing", container="init-pytorch")
    becomes(lambda: "startTime" in existing(api, "j-worker-2")["status"], True)

    nodes.exit("j-master-0")

    wait_for_pass(api, controller)
    assert_left(api, job, {"master-0": "Succeeded", "worker-0": "Running", "worker-2": "Failed"})


def test_the_ending_is_written_before_anything_is_deleted(api, controller, nodes):
    job = api.create(pytorch(policy={"cleanPodPolicy": "All"}))
    master = api.wait_for_pods(job, 3, "Running")["j-master-0"]
    hold(api, master)

    nodes.exit("j-master-0")

    becomes(lambda: "deletionTimestamp" in api.refresh(master)["metadata"], True)
    ending = next(version for version in history(api, job) if state(version) == "Succeeded")
    written, deleted = (
        int(each["metadata"]["resourceVersion"]) for each in (ending, api.refresh(master))
    )
    assert written < deleted
    let_go(api, master)


def test_a_service_goes_even_if_its_pod_went_first(api, controller, nodes):
    job = api.create(recovering(pytorch(policy={"cleanPodPolicy": "All"}), trust_exit_zero="true"))
    pods = api.wait_for_pods(job, 3, "Running")
    becomes(lambda: len(api.children(job, SERVICES)), 3)

    controller.kill()
    api.delete(pods["j-worker-0"], grace_seconds=0)
    nodes.exit("j-master-0")
    controller.start()

    assert_left(api, job, {})


@pytest.mark.parametrize(
    ("reason", "exit_code", "launcher", "worker_under_none"),
    [
        ("MPIJobSucceeded", 0, "Succeeded", "Running"),
        ("BackoffLimitExceeded", 1, "Failed", "Failed"),
    ],
)
def test_an_mpi_job_that_its_launcher_ends(
    api, controller, nodes, reason, exit_code, launcher, worker_under_none
):
    def build(name, policy):
        return mpi(name, {"Launcher": role(1, "Never"), "Worker": role(2)}, policy=policy)

    jobs = one_per_policy(api, build, backoffLimit=0)
    for job in jobs.values():
        api.wait_for(job, "Running")
        nodes.exit(f"{name_of(job)}-worker-1")
        nodes.exit(name_of(running_launcher(api, job)), exit_code)
    for job in jobs.values():
        api.wait_for(job, launcher, reason)

    wait_for_pass(api, controller, mpi)
    ended = {"launcher": launcher, "worker-1": "Succeeded"}
    assert_left(api, jobs["All"], {})
    assert_left(api, jobs["Running"], ended)
    assert_left(api, jobs["None"], {**ended, "worker-0": worker_under_none})
    for resource in (CONFIG_MAPS, SECRETS, BATCH_JOBS):
        assert len(api.children(jobs["All"], resource)) == 1
    ending = "Complete" if launcher == "Succeeded" else "Failed"
    assert condition(launcher_job(api, jobs["All"]), ending)["status"] == "True"
    assert counts(api, jobs["All"])["Launcher"] == {launcher.lower(): 1}


def test_an_evicted_mpi_worker_ends_the_job_and_its_launcher(api, controller, nodes):
    jobs = one_per_policy(api, mpi)
    for job in jobs.values():
        api.wait_for(job, "Running")

        nodes.evict(f"{name_of(job)}-worker-0")

        message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
        assert f"{name_of(job)}-worker-0" in message
        assert "low on resource" in message

    wait_for_pass(api, controller, mpi)
    assert_left(api, jobs["All"], {})
    assert_left(api, jobs["Running"], {"worker-0": "Failed"})
    assert_left(
        api, jobs["None"], {"launcher": "Failed", "worker-0": "Failed", "worker-1": "Running"}
    )


def test_cleanup_reaches_workers_that_the_spec_no_longer_has(api, controller, nodes):
    job = api.create(mpi(roles={"Launcher": role(), "Worker": role(3)}))
    api.wait_for(job, "Running")
    nodes.exit(name_of(running_launcher(api, job)))
    api.wait_for(job, "Succeeded")

    scale(api, job, 1)
    set_policy(api, job, cleanPodPolicy="Running")

    assert_left(api, job, {"launcher": "Succeeded"})


def test_deleting_a_job_removes_all_its_children_without_the_controller(api, controller):
    jobs = [api.create(pytorch("a")), api.create(mpi("b"))]
    for job in jobs:
        api.wait_for(job, "Running")
    controller.kill()

    for job in jobs:
        api.delete(job)

    resources = (PODS, SERVICES, CONFIG_MAPS, SECRETS, BATCH_JOBS)
    # A new cluster's garbage collector takes up to 30 s to learn of our kinds.
    becomes(lambda: [n for job in jobs for r in resources for n in api.children(job, r)], [], 120)
