"""What is left of a job after each ending, under each cleanPodPolicy."""

import pytest

from controller.kube.resources import SERVICES
from tests.support.features.cleanup import assert_left, one_per_policy
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    existing,
    name_of,
    set_policy,
)
from tests.support.outcomes import wait_until_running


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

    assert_left(api, jobs["All"], {})
    assert_left(api, jobs["Running"], {})
    assert_left(api, jobs["None"], {"master-0": "Failed"})


def test_workers_that_still_wait_for_the_master_stop_even_under_none(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(), "Worker": role(3, script="init")}))
    nodes.start("j-worker-0")
    nodes.wait("j-worker-1", "PodInitializing", container="init-pytorch")
    becomes(lambda: "startTime" in existing(api, "j-worker-2")["status"], True)

    nodes.exit("j-master-0")

    assert_left(api, job, {"master-0": "Succeeded", "worker-0": "Running", "worker-2": "Failed"})


def test_a_service_goes_even_if_its_pod_went_first(api, controller, nodes):
    job = api.create(recovering(pytorch(policy={"cleanPodPolicy": "All"}), trust_exit_zero="true"))
    pods = api.wait_for_pods(job, 3, "Running")
    becomes(lambda: len(api.children(job, SERVICES)), 3)

    controller.kill()
    api.delete(pods["j-worker-0"], grace_seconds=0)
    nodes.exit("j-master-0")
    controller.start()

    assert_left(api, job, {})
