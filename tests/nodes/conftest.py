"""The nodes tier: real training across three real nodes."""

from collections.abc import Iterator

import pytest

from localcluster import Cluster, Nodes
from tests.support.controller import install
from tests.support.tiers import needed_by


@pytest.fixture(scope="session")
def tier_cluster() -> Iterator[Cluster]:
    with (
        needed_by("nodes"),
        Cluster(Nodes.REAL, real_nodes=3, images=["pytorch", "openmpi"]) as cluster,
    ):
        install(cluster)
        yield cluster
