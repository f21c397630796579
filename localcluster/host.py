"""Whether this machine can run a real node."""

import os
import platform
import shutil
import subprocess

from localcluster import cgroups, debian, isolation
from localcluster.errors import Unavailable


def why_no_real_node() -> str | None:
    """Say in one line why a real node cannot run here, or return None if it can."""
    if platform.system() != "Linux":
        return f"a real node needs Linux, and this is {platform.system()}"
    if platform.machine() != "x86_64":
        return f"a real node needs x86_64, and this is {platform.machine()}"
    if os.geteuid() != 0:
        return "a real node needs root"
    for program in ("unshare", "mount", "umount"):
        if not shutil.which(program):
            return f"a real node needs {program}, from util-linux"
    trial = subprocess.run([*isolation.UNSHARE, "--cgroup", "true"], capture_output=True, text=True)
    if trial.returncode:
        return f"a real node needs namespaces of its own: {trial.stderr.strip()}"
    try:
        cgroups.find_hierarchies()
        debian.check_obtainable()
    except Unavailable as error:
        return str(error)
    return None
