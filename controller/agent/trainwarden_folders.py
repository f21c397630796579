"""Decides where the agent's saves go, and tells whether a folder will outlive the pod."""

from __future__ import annotations

import os
import re
from pathlib import Path


def home_for(folder: Path) -> Path:
    """Beside the script's own folder, so that nothing that lists, uploads or empties it sees ours.

    If that would be on another volume, ours goes inside. transformers uploads no name that begins
    with an underscore.
    """
    folder = folder.resolve()
    inside = folder / "_trainwarden"
    parent = next(each for each in (*folder.parents, folder) if each.exists())
    if inside.exists() or mount_point(folder) == folder or not os.access(parent, os.W_OK):
        return inside
    return folder.with_name(f"{folder.name}.trainwarden")


def goes_with_pod(folder: Path) -> bool:
    """The controller names the mount points that do. Others may have been added by a webhook."""
    temporary = os.environ.get("TRAINWARDEN_POD_FOLDERS", "").split(":")
    return mount_point(folder.resolve()) in {Path(each).resolve() for each in temporary if each}


def mount_point(path: Path) -> Path:
    """`os.path.ismount` would miss a volume on the same filesystem as the folder above it."""
    lines = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")
    points = {Path(_unescaped(line.split(" ")[4])) for line in lines if line}
    return next((each for each in (path, *path.parents) if each in points), Path("/"))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), field)


def free_bytes(folder: Path) -> float:
    """Infinite for a filesystem that does not say, as some that are backed by a bucket."""
    found = os.statvfs(folder)
    return found.f_bavail * found.f_frsize if found.f_blocks else float("inf")
