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


def folder_for(name: str, recipe: object) -> Path:
    """Where `cached` builds it. Once made, the folder itself stays, so that it can be mounted."""
    fingerprint = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    folder = cache_dir() / f"{name}-{fingerprint}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(f"cannot install {name} into {folder.parent}: {error}") from error
    return folder


def cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `recipe`, calling `build` to fill it unless that has been done.

    The folder is built in place, since installers write its path into files. A marker written
    last tells a finished folder from one whose build was interrupted.
    """
    folder = folder_for(name, recipe)
    marker = folder / ".complete"
    if marker.exists():
        return folder
    try:
        with folder.with_name(f"{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker.exists():
                _empty(folder)
                build(folder)
                marker.touch()
    except OSError as error:
        raise Unavailable(f"cannot install {name} into {folder.parent}: {error}") from error
    return folder


def _empty(folder: Path) -> None:
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
