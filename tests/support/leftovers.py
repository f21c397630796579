"""Runs `trainwarden sandbox` as a user would, and looks for what a cluster left behind."""

import contextlib
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def sandbox(*options: str) -> Iterator[tuple[subprocess.Popen[str], Path]]:
    """Yield the process, once its cluster is up, and the cluster's folder."""
    command = [sys.executable, "-c", "from trainwarden.sandbox import sandbox; sandbox()", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            export = process.stdout.readline()
            assert export.startswith("export KUBECONFIG=")
            yield process, Path(shlex.split(export)[1].partition("=")[2]).parent
        finally:
            process.kill()


def processes_of(folder: Path) -> set[str]:
    """The names of the processes that run in a cluster's folder or in its cgroups."""
    names = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            working_folder = str((process / "cwd").readlink())
            if folder.name in working_folder + (process / "cgroup").read_text():
                names.add((process / "comm").read_text().strip())
    return names


def cgroups_of(folder: Path) -> list[str]:
    """The cgroups that are named after a cluster's folder."""
    return [path for path, _, _ in os.walk("/sys/fs/cgroup") if path.endswith(folder.name)]
