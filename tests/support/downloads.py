"""Fills the cache with the largest things that tests would otherwise install on first use."""

from localcluster import conda, control_plane, real_node
from localcluster.cache import no_progress
from localcluster.images import environments_of, select_images
from tests.support import sdks, tools
from tests.support.sharing import E2E_IMAGES
from trainwarden.demo.acts import LATER_IMAGES

if __name__ == "__main__":
    # In the order in which `make test-full` needs them.
    workloads = environments_of(select_images({*E2E_IMAGES, *LATER_IMAGES}))
    for environment in (control_plane.PACKAGES, real_node.PACKAGES, *workloads):
        conda.install(environment, no_progress)
    sdks.python_of(sdks.TRAINER)
    sdks.python_of(sdks.V1)
    tools.path_of("helm")
    tools.path_of("promtool")
