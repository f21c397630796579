"""Tells one of a script's trainings from the others, so that none is resumed into another."""

from __future__ import annotations

import hashlib
import os
import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

# These draw new settings in each run of the script.
_SEARCHERS = ("/optuna/", "/ray/tune/", "/hyperopt/", "/wandb/agents/")
_begun: set[str] = set()


def key_of(folder: Path, model: Any, settings: object) -> str:
    """`settings` must leave out what an elastic job changes, such as the size of a batch."""
    # Addresses and the order of a set differ from one process to the next.
    layers = sorted(re.sub(r"0x[0-9a-f]+", "", repr(model)).splitlines())
    trained = [each.requires_grad for each in model.parameters()]
    return _digest(str(folder), layers, trained, settings)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def is_in_search() -> bool:
    paths = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    return any(f"-packages{part}" in path for path in paths for part in _SEARCHERS)


def begin(key: str) -> bool:
    """True if the script has begun another training with the same key, as for another fold.

    That may have been in an earlier process of this container, as in a shell's loop. A process
    that follows one that failed, and has the same arguments, is taken for a retry.
    """
    is_repeated = key in _begun
    _begun.add(key)
    with suppress(OSError, KeyError, ValueError):
        own = _invocation(), _digest(sys.argv)
        for line in _journal().read_text().splitlines():
            other_key, invocation, arguments, event = line.split()
            is_other = other_key == key and invocation != own[0]
            is_repeated |= is_other and (event == "finished" or arguments != own[1])
    _note(key, "begun")
    return is_repeated


def finish(key: str) -> None:
    _note(key, "finished")


def _note(key: str, event: str) -> None:
    with suppress(OSError, KeyError), _journal().open("a") as file:
        file.write(f"{key} {_invocation()} {_digest(sys.argv)} {event}\n")


def _journal() -> Path:
    """run.sh removes it when the container starts."""
    return Path(os.environ["TRAINWARDEN_SCRATCH"], "trainings")


def _invocation() -> str:
    """The process that the user's command started. torchrun stays while it restarts its ranks."""
    pid = str(os.getpid())
    with suppress(OSError):
        while b"TORCHELASTIC_RUN_ID=" in Path(f"/proc/{pid}/environ").read_bytes():
            pid = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()
    return pid
