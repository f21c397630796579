"""Each MPI puts its ranks where the controller's hostfile says."""

import math
import re

import pytest

from tests.support.examples import hosts_by_rank, submit, succeeds
from tests.support.jobs import example
from tests.support.lifecycle import launcher_pods, name_of

pytestmark = pytest.mark.usefixtures("controller")

OPEN_MPI = ["example.test/openmpi:4", "example.test/openmpi:5"]


def launcher_log(api, documents):
    """Runs a job to success, which must come at the launcher's first attempt."""
    job = submit(api, documents)
    succeeds(api, job)
    [launcher] = launcher_pods(api, job)
    assert launcher["status"]["containerStatuses"][0]["restartCount"] == 0
    return api.logs(name_of(launcher))


def pi_in(log):
    return pytest.approx(float(re.search(r"pi is about (\S+)", log)[1]), abs=1e-9)


def open_mpi_example(image):
    """The job, and its launcher's container."""
    [job] = example("mpi-pi.yaml")
    roles = job["spec"]["mpiReplicaSpecs"]
    containers = {name: role["template"]["spec"]["containers"][0] for name, role in roles.items()}
    for container in containers.values():
        container["image"] = image
    return job, containers["Launcher"]


def test_mpich_computes_pi_in_every_slot(api):
    log = launcher_log(api, "mpich-pi.yaml")

    assert hosts_by_rank(log) == [f"mpich-pi-worker-{index}" for index in (0, 0, 1, 1)]
    assert pi_in(log) == math.pi


def test_intel_mpi_computes_pi_in_every_slot(api):
    [job] = example("mpich-pi.yaml")
    job["spec"]["mpiImplementation"] = "Intel"
    for role in job["spec"]["mpiReplicaSpecs"].values():
        role["template"]["spec"]["containers"][0]["image"] = "example.test/intelmpi:2021"

    log = launcher_log(api, [job])

    assert hosts_by_rank(log) == [f"mpich-pi-worker-{index}" for index in (0, 0, 1, 1)]
    assert pi_in(log) == math.pi


def test_open_mpi_4_computes_pi(api):
    job, _ = open_mpi_example("example.test/openmpi:4")

    log = launcher_log(api, [job])

    assert hosts_by_rank(log) == ["mpi-pi-worker-0", "mpi-pi-worker-1"]
    assert pi_in(log) == math.pi


@pytest.mark.parametrize("image", OPEN_MPI)
def test_a_launcher_that_is_a_worker_runs_rank_0(api, image):
    job, launcher = open_mpi_example(image)
    job["spec"]["runLauncherAsWorker"] = True
    launcher["args"][launcher["args"].index("-n") + 1] = "3"

    log = launcher_log(api, [job])

    assert hosts_by_rank(log) == ["mpi-pi-launcher", "mpi-pi-worker-0", "mpi-pi-worker-1"]
    assert pi_in(log) == math.pi
