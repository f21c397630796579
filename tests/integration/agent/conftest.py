import pytest

from localcluster import conda
from localcluster.cache import no_progress
from localcluster.images import WORKLOADS
from tests.support.tiers import needed_by


@pytest.fixture(scope="session")
def torch_python():
    """The Python of the PyTorch image, which also runs outside it."""
    with needed_by("integration"):
        return conda.install(WORKLOADS["pytorch"].environment, no_progress) / "bin/python"
