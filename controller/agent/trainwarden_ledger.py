"""Lists the checkpoints of one training that were seen to finish on all ranks.

A training of a job has one folder, which holds:

    ledger.json       the list, replaced in one step
    step-N-XXXX/      one of the agent's saves
    failed-ID         says that the checkpoint with that ID failed to load
    repeated          says that the script runs several trainings that cannot be told apart
    positions/        each rank's place in its data, for Lightning

Nothing outside that folder is ever written or deleted, whatever the list says.
"""

from __future__ import annotations

import json
import os
import shutil
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

NAME = "ledger.json"
_OURS_KEPT, _SCRIPTS_LISTED = 2, 5
_TAIL_BYTES = 16 * 1024


class Entry(NamedTuple):
    id: str
    step: int
    path: str
    by_agent: bool = False
    seconds: float = 0
    # True if no step follows it.
    is_final: bool = False
    # By the path within the checkpoint, each file's size and the checksum of its end.
    files: dict[str, list[int]] = {}  # noqa: RUF012

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.files.values())

    def as_record(self) -> dict[str, Any]:
        seconds = round(self.seconds, 3)
        return {"step": self.step, "path": self.path, "by_agent": self.by_agent, "seconds": seconds}

    def is_unchanged(self) -> bool:
        try:
            return all(_print_of(Path(self.path, name)) == was for name, was in self.files.items())
        except OSError:
            return False


def files_of(checkpoint: Path) -> dict[str, list[int]]:
    """Raises OSError if there is nothing."""
    found = {str(each.relative_to(checkpoint)): _print_of(each) for each in _walk(checkpoint)}
    if not found:
        raise FileNotFoundError(f"nothing was written to {checkpoint}")
    return found


def flush(checkpoint: Path) -> None:
    """Older saves are removed on the strength of this one, so it must survive the node."""
    for path in _walk(checkpoint):
        with path.open("rb") as file:
            _sync(file.fileno())


def _walk(checkpoint: Path) -> list[Path]:
    return [each for each in (checkpoint, *checkpoint.rglob("*")) if each.is_file()]


def _print_of(path: Path) -> list[int]:
    """Another run's checkpoint has the same sizes, and a copy of a volume has other times."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - _TAIL_BYTES, 0))
        return [size, zlib.crc32(file.read())]


def _sync(descriptor: int) -> None:
    # Some filesystems cannot.
    with suppress(OSError):
        os.fsync(descriptor)


class Ledger:
    """Any rank may read it and mark a failure. Only a rank that writes checkpoints changes it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.exists = self.is_over = False
        # The checkpoint from which the script first began this training, if any.
        self.origin = ""
        # In the order in which they were written.
        self.entries: list[Entry] = []
        # After any other error it is not known what is listed, and so nothing may be swept.
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError, KeyError):
            stored = json.loads((folder / NAME).read_text())
            self.entries = [Entry(**each) for each in stored["entries"]]
            self.origin, self.is_over, self.exists = stored["origin"], stored["is_over"], True

    def write(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = [each._asdict() for each in self.entries]
        new = self.folder / f"new-{os.urandom(4).hex()}"
        try:
            with new.open("w") as file:
                json.dump(
                    {"origin": self.origin, "is_over": self.is_over, "entries": entries}, file
                )
                file.flush()
                _sync(file.fileno())
            new.replace(self.folder / NAME)
        finally:
            new.unlink(missing_ok=True)
        self.exists = True

    def add(self, entry: Entry) -> None:
        before = self.entries
        self.entries = [*(each for each in before if each.path != entry.path), entry]
        self.is_over = False
        try:
            self.keep(_OURS_KEPT)
        except OSError:
            self.entries = before
            raise

    def keep(self, ours: int) -> None:
        """Lists only that many of the agent's saves. `sweep` then deletes the others."""
        usable = [each for each in self.entries if each.by_agent and not self.has_failed(each.id)]
        scripts = [each for each in self.entries if not each.by_agent]
        kept = usable[max(len(usable) - ours, 0) :] + scripts[-_SCRIPTS_LISTED:]
        self.entries = [each for each in self.entries if each in kept]
        self.write()

    def sweep(self) -> None:
        """Deletes the agent's saves that are not listed, such as one that a kill cut short."""
        ids, steps = {e.id for e in self.entries}, {str(e.step) for e in self.entries}
        for path in self.folder.glob("step-*"):
            if path.name not in ids:
                shutil.rmtree(path, ignore_errors=True)
        for path in self.folder.glob("positions/*"):
            if path.name.partition("-")[0] not in steps:
                path.unlink(missing_ok=True)

    def close(self) -> None:
        """Training is over, but a restart may follow, and must not have to repeat it."""
        is_covered = self.entries and not self.entries[-1].by_agent
        self.is_over = True
        self.keep(0 if is_covered and self.entries[-1].is_unchanged() else 1)
        self.sweep()

    def position_file(self, step: int, rank: int) -> Path:
        return self.folder / "positions" / f"{step}-{rank}.pt"

    def mark_failed(self, identifier: str) -> None:
        (self.folder / f"failed-{identifier}").touch()

    def has_failed(self, identifier: str) -> bool:
        return (self.folder / f"failed-{identifier}").exists()

    def mark_repeated(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "repeated").touch()

    @property
    def is_repeated(self) -> bool:
        return (self.folder / "repeated").exists()
