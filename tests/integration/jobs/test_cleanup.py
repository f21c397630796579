"""What is left of a job after each ending, under each cleanPodPolicy."""

import pytest

from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, PODS, SECRETS, SERVICES
from tests.support.api import condition, state
from tests.support.features.cleanup import assert_left, one_per_policy
from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import (
    becomes,
    counts,
    history,
    hold,
    launcher_job,
    let_go,
    name_of,
    running_launcher,
    scale,
    set_policy,
    wait_for_pass,
)

pytestmark = pytest.mark.quick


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
