"""Where the node's cgroup goes, on layouts that this machine may not have."""

from pathlib import Path

import pytest

from localcluster import Unavailable
from localcluster.isolation import Hierarchy, legacy_hierarchies, unified_hierarchy

MEMBERSHIPS = """\
4:net_cls:/
3:cpu,cpuacct:/user.slice
2:memory:/docker/abc/job
1:name=systemd:/
0::/
"""
MOUNTINFO = """\
30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw
31 25 0:27 / /sys/fs/cgroup/systemd rw shared:6 - cgroup cgroup rw,xattr,name=systemd
32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
"""


def test_v1_uses_our_own_cgroup_in_each_mounted_tree() -> None:
    assert legacy_hierarchies(MEMBERSHIPS, MOUNTINFO) == [
        Hierarchy("cpu,cpuacct", Path("/sys/fs/cgroup/cpu,cpuacct/user.slice")),
        Hierarchy("memory", Path("/sys/fs/cgroup/memory/job")),
        Hierarchy("name=systemd", Path("/sys/fs/cgroup/systemd")),
    ]


def make_tree(root: Path, delegated: dict[str, str]) -> None:
    for path, controllers in delegated.items():
        (root / path).mkdir(exist_ok=True)
        (root / path / "cgroup.subtree_control").write_text(controllers)


def test_v2_uses_the_nearest_cgroup_that_delegates_enough(tmp_path: Path) -> None:
    everything = "cpuset cpu io memory pids"
    make_tree(tmp_path, {".": everything, "a": everything, "a/b": "memory pids", "a/b/c": ""})
    assert unified_hierarchy("0::/a/b/c\n", tmp_path) == Hierarchy("", tmp_path / "a")


def test_v2_without_delegation_says_what_is_missing(tmp_path: Path) -> None:
    make_tree(tmp_path, {".": ""})
    with pytest.raises(Unavailable, match="cpu, memory, pids"):
        unified_hierarchy("0::/\n", tmp_path)
