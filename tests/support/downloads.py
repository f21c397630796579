"""Fills the cache with the largest things that tests would otherwise install on first use."""

from localcluster import conda, control_plane, real_node
from localcluster.cache import no_progress
from localcluster.images import select_images
from tests.support import sdks, tools
from tests.support.sharing import E2E_IMAGES

if __name__ == "__main__":
    # In the order in which `make test-full` needs them.
    conda.install(control_plane.PACKAGES, no_progress)
    real_node.install(select_images(E2E_IMAGES), [], no_progress)
    sdks.python_of(sdks.TRAINER)
    sdks.python_of(sdks.V1)
    tools.path_of("helm")
    tools.path_of("promtool")
