"""Cgroups of the real node's own, under cgroup v1 or v2. No existing cgroup is changed."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from localcluster.errors import Unavailable

ROOT = Path("/sys/fs/cgroup")
_NEEDED_CONTROLLERS = frozenset({"cpu", "memory", "pids"})
_DRAIN_SECONDS = 30


@dataclass(frozen=True)
class Hierarchy:
    """One cgroup tree, and where in it the node's cgroup goes."""

    controllers: str
    """As in /proc/self/cgroup: "cpu,cpuacct", "name=systemd", or empty for cgroup v2."""
    parent: Path

    @property
    def is_unified(self) -> bool:
        """Whether this is the single tree of cgroup v2."""
        return not self.controllers


def find_hierarchies() -> list[Hierarchy]:
    """The trees that the node needs a cgroup in. Raises Unavailable if it cannot have them."""
    memberships = Path("/proc/self/cgroup").read_text()
    if (ROOT / "cgroup.controllers").exists():
        hierarchies = [unified_hierarchy(memberships, ROOT)]
    else:
        hierarchies = legacy_hierarchies(memberships, Path("/proc/self/mountinfo").read_text())
    if not hierarchies:
        raise Unavailable("no cgroup file system is mounted")
    for hierarchy in hierarchies:
        if not os.access(hierarchy.parent, os.W_OK):
            raise Unavailable(f"the cgroup {hierarchy.parent} is not writable")
    return hierarchies


def legacy_hierarchies(memberships: str, mountinfo: str) -> list[Hierarchy]:
    """Under v1 the node goes below this process's cgroup, in every mounted tree."""
    mounts = [line.split() for line in mountinfo.splitlines() if " - cgroup " in line]
    hierarchies = []
    for controllers, own in _parse(memberships).items():
        for _, _, _, root, mount_point, *_, options in mounts:
            if set(controllers.split(",")) <= set(options.split(",")) and own.is_relative_to(root):
                hierarchies.append(Hierarchy(controllers, mount_point / own.relative_to(root)))
                break
    return hierarchies


def unified_hierarchy(memberships: str, root: Path) -> Hierarchy:
    """Under v2 the node goes below the nearest cgroup that hands controllers to its children.

    That is rarely this process's own: a cgroup with processes in it cannot.
    """
    own = _parse(memberships)[""].relative_to("/")
    for candidate in (own, *own.parents):
        delegated = (root / candidate / "cgroup.subtree_control").read_text().split()
        if _NEEDED_CONTROLLERS.issubset(delegated):
            return Hierarchy("", root / candidate)
    needed = ", ".join(sorted(_NEEDED_CONTROLLERS))
    raise Unavailable(f"no cgroup above this process delegates the controllers {needed}")


@contextmanager
def created(hierarchies: list[Hierarchy], name: str) -> Iterator[None]:
    """Make a cgroup called `name` in each tree, and remove it, with all below it, afterwards."""
    with ExitStack() as cleanup:
        for hierarchy in hierarchies:
            cgroup = hierarchy.parent / name
            cgroup.mkdir()
            cleanup.callback(_remove, cgroup)
            if "cpuset" in hierarchy.controllers.split(","):
                for setting in ("cpuset.cpus", "cpuset.mems"):  # Empty ones admit no process.
                    (cgroup / setting).write_text((hierarchy.parent / setting).read_text())
        yield


def join(cgroup: Path) -> None:
    """Move this process into a cgroup."""
    (cgroup / "cgroup.procs").write_text("0")


def delegate(cgroup: Path) -> None:
    """Step from a v2 cgroup down into a leaf, so that its controllers can go to pods."""
    leaf = cgroup / "system"
    leaf.mkdir()
    join(leaf)
    available = (cgroup / "cgroup.controllers").read_text().split()
    (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))


def _parse(memberships: str) -> dict[str, Path]:
    fields = (line.split(":", 2) for line in memberships.splitlines())
    return {controllers: Path(path) for _, controllers, path in fields}


def _remove(cgroup: Path) -> None:
    deadline = time.monotonic() + _DRAIN_SECONDS
    while cgroup.exists():
        try:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                Path(folder).rmdir()
        except OSError as error:
            # Killed processes take a moment to leave.
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
