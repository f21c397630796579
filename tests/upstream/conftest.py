"""The upstream tier: Kubeflow's own CRDs and examples, and the gang schedulers' CRDs."""

import pytest

from localcluster import Cluster, Nodes
from tests.support.api import Api
from tests.support.controller import install
from tests.support.tiers import cannot_run, needed_by
from tests.support.upstream import FOLDER, Definitions


@pytest.fixture(scope="session")
def tier_cluster():
    if not FOLDER.is_dir():
        cannot_run("upstream", f"{FOLDER} does not hold upstream's CRDs and examples")
    with needed_by("upstream"), Cluster(Nodes.SIMULATED, audit=True) as cluster:
        install(cluster, crds=[])
        yield cluster


@pytest.fixture(scope="session")
def crds(tier_cluster):
    """A test says which it needs with `crds.use`, before it starts a controller."""
    with Api(tier_cluster.kubeconfig, None) as admin:
        yield Definitions(tier_cluster, admin.client)


@pytest.fixture
def kubeflows_crds(crds):
    crds.use("kubeflow")
