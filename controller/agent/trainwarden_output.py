"""Writes the agent's records to the container's log.

Every start of Python loads it, so it follows the rules at the top of `trainwarden_probe.py`.
"""

from __future__ import annotations

import os
import sys
import time
from _json import encode_basestring_ascii

# The newline ends the line that a progress bar has left open. The container runtime then hands
# the bar over, which it would otherwise hold back until 16 KiB had built up.
_MARK = "\n[trainwarden] "
# A pipe keeps a write whole up to 4096 bytes.
_MAX_LINE = 4000
_STDOUT, _STDERR = (os.environ.get(name, "") for name in ("TRAINWARDEN_OUT", "TRAINWARDEN_LOG"))


def line_of(record: dict[str, object], longest_text: int = 500) -> str:
    """Leaves out None and False. Empty if the record is too long for one write."""
    line = f"{_MARK}{_json(record, longest_text)}\n"
    return line if len(line) <= _MAX_LINE else ""


def _json(value: object, longest: int) -> str:
    """Importing `json` would add ten milliseconds to every start."""
    if isinstance(value, dict):
        pairs = ((key, each) for key, each in value.items() if not (each is None or each is False))
        return "{" + ",".join(f"{_json(k, longest)}:{_json(v, longest)}" for k, v in pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_json(each, longest) for each in value) + "]"
    if isinstance(value, str):
        # Python keeps a file name's odd bytes as surrogates, which strict JSON parsers refuse.
        return encode_basestring_ascii(value[:longest].encode(errors="replace").decode())
    return str(value).lower()


def say(record: dict[str, object]) -> None:
    """For a record that no later one may make up for. It waits a moment if the pipe is full."""
    write(line_of(record) or line_of(record, 100), tries=20)


def write(line: str, *, may_block: bool = True, tries: int = 1) -> None:
    if not _write(_STDERR, line, tries) and may_block and _is_log(2):
        os.write(2, line.encode())


def end_line_of_stdout() -> None:
    _write(_STDOUT, _MARK + "{}\n", 1)


def has_bar_on_stdout() -> bool:
    """tqdm draws on stderr, unless it is told otherwise, as it is by Lightning."""
    try:
        bars = list(sys.modules["tqdm.std"].tqdm._instances)
        return any(bar.fp.fileno() == 1 for bar in bars)
    except Exception:
        return False


def _write(path: str, line: str, tries: int) -> bool:
    """Opens the container's stream each time, since the program may close any descriptor."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
    try:
        stream = os.open(path, flags)
    except OSError:
        return False
    try:
        for attempt in range(tries):
            if attempt:
                time.sleep(0.005)
            try:
                os.write(stream, line.encode())
                break
            except OSError:
                pass
    finally:
        os.close(stream)
    return True


def _is_log(descriptor: int) -> bool:
    """False if a script has redirected it from the container's log, as to a file."""
    target = os.environ.get("TRAINWARDEN_LOG_TARGET")
    return not target or os.readlink(f"/proc/self/fd/{descriptor}") == target  # noqa: PTH115
