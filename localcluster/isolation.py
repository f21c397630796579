"""Keeps the real node off the host.

`run_isolated` starts a command in new namespaces and cgroups, and that command first calls
`furnish`. When it ends, the kernel kills every process and drops every mount and network
interface in there. Further nodes do the same from inside the first node's namespaces and cgroups,
so they end with it.

The cgroups are new ones, under cgroup v1 or v2. No existing cgroup is changed.
"""

import ctypes
import errno
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from localcluster.cache import cache_dir
from localcluster.errors import Unavailable

UNSHARE = ("unshare", "--mount", "--pid", "--uts", "--ipc", "--fork", "--mount-proc")
_CLONE_NEWCGROUP = 0x02000000
# Process 1 must reap the orphans that containerd leaves, and a waiting shell does.
_INIT = ("sh", "-c", '"$@"; exit', "init")

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_NEEDED_CONTROLLERS = frozenset({"cpu", "memory", "pids"})
_DRAIN_SECONDS = 30

# The kubelet, containerd and the CNI plugins have paths under these built in.
_PRIVATE_FOLDERS = ("/run", "/var/log", "/var/lib")
SHARED_FOLDER = Path("/var/lib/checkpoints")
"""Further nodes see the first node's copy of this folder, which stands for shared storage."""

# The kubelet insists on these, and they are machine-wide. It is shown plain files instead.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def run_isolated(command: Sequence[str], name: str, descriptors: Sequence[str]) -> None:
    """Run `command` to its end in cgroups called `name`.

    The caller must have a network namespace of its own, and no other thread. The command's
    arguments are the `trees` for `furnish`, and then the file descriptors that it inherits.
    """
    hierarchies = find_hierarchies()

    def enter_cgroups() -> None:
        for hierarchy in hierarchies:
            _join_cgroup(hierarchy.parent / name)
        # Not left to unshare(1): v2 needs this process to move once more, before it forks.
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWCGROUP):
            raise OSError(ctypes.get_errno(), "cannot make a cgroup namespace")
        if hierarchies[0].is_unified:
            _delegate(hierarchies[0].parent / name)

    trees = " ".join(hierarchy.controllers for hierarchy in hierarchies)
    with _new_cgroups(hierarchies, name):
        subprocess.run(
            [*UNSHARE, "--kill-child", *_INIT, *command, trees, *descriptors],
            pass_fds=list(map(int, descriptors)),
            preexec_fn=enter_cgroups,
        )


def furnish(trees: str, hostname: str, shared: Sequence[Path] = ()) -> None:
    """Give the new namespaces their own folders, cgroup mounts and sysctls.

    `trees` names the v1 hierarchies to mount, and is empty for v2.
    The `shared` folders stay as they are outside.
    """
    if not Path("/proc/1/cmdline").read_text().startswith("\0".join(_INIT)):
        raise RuntimeError("refusing to mount anything outside the node's own namespaces")
    socket.sethostname(hostname)
    _mount_private_folders(shared)
    _mount_cgroups(trees.split())
    _mask_sysctls()
    _mount("--make-rshared", "/")  # For volumes. Already cut off from the host by unshare.


def _mount_private_folders(shared: Sequence[Path]) -> None:
    ours = (Path.cwd(), cache_dir(), Path(__file__).parent, Path(sys.prefix), Path(sys.base_prefix))
    about_to_be_hidden = {
        path: os.open(path, os.O_PATH)
        for path in (path.resolve() for path in (*ours, *shared))
        if any(path.is_relative_to(folder) for folder in _PRIVATE_FOLDERS)
    }
    for folder in _PRIVATE_FOLDERS:
        _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for path, descriptor in about_to_be_hidden.items():
        path.mkdir(parents=True, exist_ok=True)
        _mount("--no-canonicalize", "--rbind", f"/proc/{os.getpid()}/fd/{descriptor}", path)
        os.close(descriptor)


def _mount_cgroups(trees: Sequence[str]) -> None:
    # Mounted afresh, a tree shows the node's cgroup as its root.
    subprocess.run(["umount", "--no-mtab", "--recursive", _CGROUP_ROOT], check=True)
    if not trees:
        _mount("-t", "cgroup2", "cgroup2", _CGROUP_ROOT)
        return
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", _CGROUP_ROOT)
    for controllers in trees:
        folder = _CGROUP_ROOT / controllers.removeprefix("name=")
        folder.mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        _mount("-t", "cgroup", "-o", options, "cgroup", folder)
        if "," in controllers:
            for controller in controllers.split(","):
                (_CGROUP_ROOT / controller).symlink_to(folder)


def _mask_sysctls() -> None:
    for name, value in KUBELET_SYSCTLS.items():
        mask = Path("/run/sysctls", name)
        mask.parent.mkdir(parents=True, exist_ok=True)
        mask.write_text(f"{value}\n")
        _mount("--bind", mask, Path("/proc/sys", name))


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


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
    if (_CGROUP_ROOT / "cgroup.controllers").exists():
        hierarchies = [unified_hierarchy(memberships, _CGROUP_ROOT)]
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
    for controllers, own in _cgroups_in(memberships).items():
        for _, _, _, root, mount_point, *_, options in mounts:
            if set(controllers.split(",")) <= set(options.split(",")) and own.is_relative_to(root):
                hierarchies.append(Hierarchy(controllers, mount_point / own.relative_to(root)))
                break
    return hierarchies


def unified_hierarchy(memberships: str, root: Path) -> Hierarchy:
    """Under v2 the node goes below the nearest cgroup that hands controllers to its children.

    That is rarely this process's own: a cgroup with processes in it cannot.
    """
    own = _cgroups_in(memberships)[""].relative_to("/")
    for candidate in (own, *own.parents):
        delegated = (root / candidate / "cgroup.subtree_control").read_text().split()
        if _NEEDED_CONTROLLERS.issubset(delegated):
            return Hierarchy("", root / candidate)
    needed = ", ".join(sorted(_NEEDED_CONTROLLERS))
    raise Unavailable(f"no cgroup above this process delegates the controllers {needed}")


@contextmanager
def _new_cgroups(hierarchies: list[Hierarchy], name: str) -> Iterator[None]:
    """Make a cgroup called `name` in each tree, and remove it, with all below it, afterwards."""
    with ExitStack() as cleanup:
        for hierarchy in hierarchies:
            cgroup = hierarchy.parent / name
            cgroup.mkdir()
            cleanup.callback(_remove_cgroup, cgroup)
            if "cpuset" in hierarchy.controllers.split(","):
                for setting in ("cpuset.cpus", "cpuset.mems"):  # Empty ones admit no process.
                    (cgroup / setting).write_text((hierarchy.parent / setting).read_text())
        yield


def _join_cgroup(cgroup: Path) -> None:
    """Move this process into a cgroup."""
    (cgroup / "cgroup.procs").write_text("0")


def _delegate(cgroup: Path) -> None:
    """Step from a v2 cgroup down into a leaf, so that its controllers can go to pods."""
    leaf = cgroup / "system"
    leaf.mkdir()
    _join_cgroup(leaf)
    available = (cgroup / "cgroup.controllers").read_text().split()
    (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))


def _cgroups_in(memberships: str) -> dict[str, Path]:
    fields = (line.split(":", 2) for line in memberships.splitlines())
    return {controllers: Path(path) for _, controllers, path in fields}


def _remove_cgroup(cgroup: Path) -> None:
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
