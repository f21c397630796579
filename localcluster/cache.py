"""The user's cache: folders that are built once, by one process, and are whole or absent."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from localcluster.errors import Unavailable

Progress = Callable[[str, int, int | None], None]
"""Told what is being installed, the steps done and, once known, the steps in all.

It may be called from any thread, and is never called for what is already installed.
"""


def no_progress(what: str, done: int, total: int | None) -> None:
    """Install silently."""


def cache_dir() -> Path:
    """Where everything is installed. It is safe to delete while no cluster runs."""
    if override := os.environ.get("TRAINWARDEN_CACHE_DIR"):
        return Path(override).resolve()
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "trainwarden").resolve()


def cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `recipe`, calling `build` to fill it unless that has been done.

    The folder is built in place, since installers write its path into files. A marker written
    last tells a finished folder from one whose build was interrupted.
    """
    fingerprint = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    folder = cache_dir() / f"{name}-{fingerprint}"
    marker = folder / ".complete"
    if marker.exists():
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_name(f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                build(folder)
                marker.touch()
    except OSError as error:
        raise Unavailable(f"cannot install {name} into {folder.parent}: {error}") from error
    return folder
