"""The integration tier: a real control plane, with simulated nodes."""

from functools import partial
from types import SimpleNamespace

import pytest

from localcluster.log_server import serving_logs
from tests.support.pod_logs import PodLogs
from tests.support.sharing import cluster_of
from tests.support.tiers import needed_by


@pytest.fixture(scope="session")
def tier_cluster(pytestconfig):
    with needed_by("integration"), cluster_of("integration", pytestconfig) as cluster:
        yield cluster


@pytest.fixture
def nodes(cluster, namespace):
    """The simulated nodes' calls, for pods in the test's namespace."""
    calls = ("start", "exit", "wait", "evict")
    return SimpleNamespace(**{c: partial(getattr(cluster.nodes, c), namespace) for c in calls})


@pytest.fixture
def logs(cluster, api):
    """The simulated pods' logs. It changes every node, so its tests need the mark `alone`."""
    with serving_logs(cluster, api.client, cluster.nodes.names, logs := PodLogs()):
        yield logs
        logs.released.set()
