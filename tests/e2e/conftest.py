"""The end-to-end tier: a real control plane, and a real node that runs the pods."""

import pytest

from tests.support.sharing import cluster_of
from tests.support.tiers import needed_by


@pytest.fixture(scope="session")
def tier_cluster(pytestconfig):
    with needed_by("e2e"), cluster_of("e2e", pytestconfig) as cluster:
        yield cluster
