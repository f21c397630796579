"""MPIJob v1: a real mpirun reaches its workers through `kubectl exec`, under the job's own Role."""

import pytest

from localcluster import Cluster, Nodes
from tests.support.examples import hosts_by_rank, install_with_mpijob, submit, succeeds
from tests.support.jobs import example
from tests.support.tiers import needed_by


@pytest.fixture(scope="module")
def cluster():
    """Its own, since a cluster has one version of MPIJob."""
    images = ["kubectl-delivery", "openmpi", "openmpi4"]
    with needed_by("frameworks"), Cluster(Nodes.REAL, images=images) as cluster:
        install_with_mpijob(cluster, "v1")
        yield cluster


@pytest.mark.parametrize("image", ["example.test/openmpi:4", "example.test/openmpi:5"])
def test_ranks_on_both_workers_sum(api, controller, image):
    [job] = example("mpi-v1-allreduce.yaml")
    for role in job["spec"]["mpiReplicaSpecs"].values():
        role["template"]["spec"]["containers"][0]["image"] = image

    succeeds(api, submit(api, [job]))

    log = api.logs("mpi-v1-allreduce-launcher")
    assert hosts_by_rank(log) == ["mpi-v1-allreduce-worker-0", "mpi-v1-allreduce-worker-1"]
    assert "sum 11" in log.splitlines()
