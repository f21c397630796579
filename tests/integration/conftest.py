"""The integration tier: a real control plane, with simulated nodes."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import pytest

from localcluster import Cluster, Nodes
from tests.support.controller import install, install_trainjob
from tests.support.tiers import needed_by


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """One cluster for the whole tier. A test that would disturb others starts its own."""
    with needed_by("integration"), Cluster(Nodes.SIMULATED, audit=True) as cluster:
        install(cluster)
        install_trainjob(cluster)
        yield cluster


@pytest.fixture
def nodes(cluster, namespace):
    """The simulated nodes' calls, for pods in the test's namespace."""
    calls = ("start", "exit", "wait", "evict")
    return SimpleNamespace(**{c: partial(getattr(cluster.nodes, c), namespace) for c in calls})
