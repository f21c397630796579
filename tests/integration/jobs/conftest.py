from functools import partial
from types import SimpleNamespace

import pytest


@pytest.fixture
def nodes(cluster, namespace):
    """The simulated nodes' calls, for pods in the test's namespace."""
    calls = ("start", "exit", "wait", "evict")
    return SimpleNamespace(**{c: partial(getattr(cluster.nodes, c), namespace) for c in calls})
