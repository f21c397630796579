"""Other projects' programs that tests run. They are installed into the cache on first use."""

import shutil
import subprocess

from localcluster import Unavailable, conda, debian
from localcluster.cache import no_progress
from tests.support.tiers import needed_by

_FROM_CONDA = {"helm": "kubernetes-helm==4.2.0", "prometheus": "prometheus==2.34.0"}


def path_of(program):
    with needed_by("integration"):
        if program == "promtool":
            return shutil.which(program) or _promtool()
        environment = conda.Environment(program, (_FROM_CONDA[program],))
        return conda.install(environment, no_progress) / "bin" / program


def _promtool():
    """conda-forge's Prometheus lacks it. Debian's has it, or since 13 a package of its own."""
    for package in ("prometheus", "promtool"):
        path = debian.unpacked(package, (package,), no_progress) / "usr/bin/promtool"
        if path.exists():
            return path
    raise Unavailable("promtool is not on PATH, nor in the distribution's packages")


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
