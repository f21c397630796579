"""Scenarios: the lifecycle's rules as a user sees them, on the pure core and on virtual time.

The fixtures have the names and the calls of the integration tier's, so the same helpers work.
"""

from functools import partial

import pytest

from tests.support import waiting
from tests.support.virtual_cluster import VirtualCluster, VirtualNodes
from tests.support.virtual_controller import VirtualController


@pytest.fixture
def api(monkeypatch):
    """Waiting for a condition moves its clock, so it takes no real time."""
    cluster = VirtualCluster()
    monkeypatch.setattr(waiting, "time", cluster)
    return cluster


@pytest.fixture
def nodes(api):
    return VirtualNodes(api)


@pytest.fixture
def start_controller(api, nodes):
    """Takes the settings that differ from the defaults, as in `blocked_after=2`."""
    return partial(VirtualController, api)


@pytest.fixture
def controller(start_controller):
    return start_controller()
