"""The frameworks tier: each kind of job with its real framework, on a real node."""

from collections.abc import Iterator

import pytest

from localcluster import Cluster, Nodes
from localcluster.images import WORKLOADS
from tests.support.controller import as_list, install, install_trainjob
from tests.support.stock_scripts import PYTORCH_IMAGES
from tests.support.tiers import needed_by
from trainwarden.sandbox import local_runtimes


@pytest.fixture(scope="session")
def tier_cluster() -> Iterator[Cluster]:
    """One cluster for the whole tier. The images with PyTorch are left to `training/`."""
    images = sorted(WORKLOADS.keys() - set(PYTORCH_IMAGES))
    with needed_by("frameworks"), Cluster(Nodes.REAL, images=images) as cluster:
        install(cluster)
        install_trainjob(cluster)
        cluster.kubectl("apply", "-f=-", stdin=as_list(local_runtimes()))
        yield cluster
