"""Keeps the real node off the host.

`run_isolated` starts a command in new namespaces and cgroups, and that command first calls
`furnish`. When it ends, the kernel kills every process and drops every mount and network
interface in there. Further nodes do the same from inside the first node's namespaces and cgroups,
so they end with it.
"""

import ctypes
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from localcluster import cgroups
from localcluster.cache import cache_dir

UNSHARE = ("unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--fork", "--mount-proc")
UNSHARE_NETWORK = ("unshare", "--net")
_CLONE_NEWCGROUP = 0x02000000
# Process 1 must reap the orphans that containerd leaves, and a waiting shell does.
_INIT = ("sh", "-c", '"$@"; exit', "init")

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


def run_isolated(
    command: Sequence[str], name: str, descriptors: Sequence[int], *, keep_network: bool = False
) -> None:
    """Run `command` to its end in cgroups called `name`. The caller must have no other thread.

    `keep_network` is for a caller that was itself started with UNSHARE_NETWORK.
    """
    unshare = [part for part in UNSHARE if not (keep_network and part == "--net")]
    hierarchies = cgroups.find_hierarchies()

    def enter_cgroups() -> None:
        for hierarchy in hierarchies:
            cgroups.join(hierarchy.parent / name)
        # Not left to unshare(1): v2 needs this process to move once more, before it forks.
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWCGROUP):
            raise OSError(ctypes.get_errno(), "cannot make a cgroup namespace")
        if hierarchies[0].is_unified:
            cgroups.delegate(hierarchies[0].parent / name)

    trees = " ".join(hierarchy.controllers for hierarchy in hierarchies)
    with cgroups.created(hierarchies, name):
        subprocess.run(
            [*unshare, "--kill-child", *_INIT, *command, trees],
            pass_fds=descriptors,
            preexec_fn=enter_cgroups,
        )


def furnish(trees: str, hostname: str, shared: Sequence[Path] = ()) -> None:
    """Give the new namespaces their own folders, cgroup mounts and sysctls.

    `trees` is the last argument of the command: the v1 hierarchies to mount, or none for v2.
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
    subprocess.run(["umount", "--no-mtab", "--recursive", cgroups.ROOT], check=True)
    if not trees:
        _mount("-t", "cgroup2", "cgroup2", cgroups.ROOT)
        return
    _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", cgroups.ROOT)
    for controllers in trees:
        folder = cgroups.ROOT / controllers.removeprefix("name=")
        folder.mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        _mount("-t", "cgroup", "-o", options, "cgroup", folder)
        if "," in controllers:
            for controller in controllers.split(","):
                (cgroups.ROOT / controller).symlink_to(folder)


def _mask_sysctls() -> None:
    for name, value in KUBELET_SYSCTLS.items():
        mask = Path("/run/sysctls", name)
        mask.parent.mkdir(parents=True, exist_ok=True)
        mask.write_text(f"{value}\n")
        _mount("--bind", mask, Path("/proc/sys", name))


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)
