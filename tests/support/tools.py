"""Other projects' programs that tests run, from conda-forge."""

import subprocess

from localcluster import conda
from localcluster.cache import no_progress
from tests.support.tiers import needed_by

_PACKAGES = {
    "helm": "kubernetes-helm==4.2.0",
    "prometheus": "prometheus==2.34.0",
    "promtool": "prometheus==2.34.0",
}


def path_of(program):
    package = _PACKAGES[program]
    environment = conda.Environment(package.partition("=")[0], (package,))
    with needed_by("integration"):
        return conda.install(environment, no_progress) / "bin" / program


def run(program, *arguments, home, **variables):
    """Its output. `home` takes whatever it would write for its user."""
    result = subprocess.run(
        [path_of(program), *arguments],
        env={"HOME": str(home), **variables},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
