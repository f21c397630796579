"""Every example that is not broken on purpose is a valid job, and there is one of each kind."""

import pytest

from controller.kinds import KINDS
from controller.kinds.mpi import MPIJobV1
from controller.kinds.trainjob.names import TRAIN_JOBS
from localcluster import Cluster, Nodes
from localcluster.images import BASIC, WORKLOADS
from tests.support.api import Api, resource_of
from tests.support.examples import install_with_mpijob
from tests.support.jobs import ROOT, example
from tests.support.lifecycle import name_of
from tests.support.observations import parsed
from tests.support.tiers import needed_by
from tests.support.trainjobs import merged
from trainwarden.sandbox import local_runtimes

FILE_NAMES = sorted(
    path.name for path in ROOT.glob("examples/*.yaml") if not path.name.startswith("broken-")
)
OF_MPI_V1 = [name for name in FILE_NAMES if resource_of(example(name)[-1]) == MPIJobV1.resource]


@pytest.mark.parametrize("file_name", [name for name in FILE_NAMES if name not in OF_MPI_V1])
def test_it_is_accepted_and_has_no_faults(api, file_name):
    assert_is_accepted_and_has_no_faults(api, file_name)


@pytest.mark.alone  # A cluster has one version of MPIJob.
def test_so_is_each_of_mpijob_v1():
    with (
        needed_by("integration"),
        Cluster(Nodes.NONE, controllers=()) as cluster,
        Api(cluster.kubeconfig, "default") as api,
    ):
        install_with_mpijob(cluster, "v1")
        for file_name in OF_MPI_V1:
            assert_is_accepted_and_has_no_faults(api, file_name)


def assert_is_accepted_and_has_no_faults(api, file_name):
    stored = [api.create(each, dry_run=True, strict=True) for each in example(file_name)]

    if resource_of(stored[-1]) == TRAIN_JOBS:
        candidates = (*stored[:-1], *local_runtimes())
        wanted = stored[-1]["spec"]["runtimeRef"]["name"]
        job = merged(next(each for each in candidates if name_of(each) == wanted), stored[-1])
    else:
        job = parsed(stored[-1])
    assert not job.faults
    images = {
        container["image"]
        for role in job.roles.values()
        for container in role.template["spec"]["containers"]
    }
    assert images <= {image.name for image in (*BASIC, *WORKLOADS.values())}


def test_every_kind_has_one():
    shown = {resource_of(example(file_name)[-1]) for file_name in FILE_NAMES}

    assert shown == {TRAIN_JOBS, *(kind.resource for kind in KINDS)}
