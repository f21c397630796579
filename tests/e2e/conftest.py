"""The end-to-end tier: a real control plane, and a real node that runs the pods."""

from collections.abc import Iterator

import pytest

from localcluster import Cluster, Nodes
from tests.support.controller import as_list, install, install_trainjob
from tests.support.tiers import needed_by
from trainwarden.sandbox import local_runtimes


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """One cluster for the whole tier, with the images that the examples use."""
    with (
        needed_by("e2e"),
        Cluster(Nodes.REAL, images=["pytorch", "openmpi"], audit=True) as cluster,
    ):
        install(cluster)
        install_trainjob(cluster)
        cluster.kubectl("apply", "-f=-", stdin=as_list(local_runtimes()))
        yield cluster
