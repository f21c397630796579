"""Reads progress from the two ends of a log. The caller supplies the requests."""

from collections.abc import Callable, Sequence
from datetime import datetime

from controller.api.times import after
from controller.kube.client import Query
from controller.logs.lines import PART_BYTES, RawLine
from controller.logs.progress.reading import LogProgress, read_progress
from controller.logs.reader import Depth

# The start of a log shows where its program resumed. This much allows for a long list of settings.
HEAD: Query = {"timestamps": True, "limitBytes": 256 * 1024}
_HEAD_LINES = 2000
# A few lines are usually enough, and those of a bar are long.
_SHALLOW, _DEEP = Depth(40, 1024 * 1024), Depth(1000, 2 * 1024 * 1024)
_DEEPEST_FIRST = (Depth(10_000, 8 * 1024 * 1024), Depth(400, 10 * 1024 * 1024))
# A log whose first line came later than this after its container's start may have been rotated.
_SILENT_START_SECONDS = 300

# Returns that much of the end of one log, or None if it cannot be read.
Peek = Callable[[Depth], list[RawLine] | None]


def has_start(lines: Sequence[RawLine], asked: int | None, started_at: datetime | None) -> bool:
    """True if they begin with the container's first line. `asked` is the request's `tailLines`."""
    parts = sum(1 + _size_of(line) // PART_BYTES for line in lines)
    is_late = lines and started_at and lines[0].at > after(started_at, _SILENT_START_SECONDS)
    return not is_late and (asked is None or parts < asked)


def first_progress(lines: Sequence[RawLine], started_at: datetime | None) -> LogProgress | None:
    """`lines` are the reply to `HEAD`. None if the log's real start has been rotated away."""
    if not has_start(lines, None, started_at):
        return None
    return read_progress(lines[:_HEAD_LINES], has_start=True, most_lines=_HEAD_LINES)


def latest_progress(
    peek: Peek, started_at: datetime | None, depths: Sequence[Depth] = (_SHALLOW, _DEEP)
) -> LogProgress | None:
    """Tries the depths in turn, until one shows the rate and the loss."""
    found = None
    for depth in depths:
        if (lines := peek(depth)) is None:
            break
        # The limit on bytes drops the newest lines, so what is left would be out of date.
        if sum(map(_size_of, lines)) > 0.8 * depth.bytes:
            continue
        is_whole = has_start(lines, depth.lines, started_at)
        found = read_progress(lines, has_start=is_whole, most_lines=depth.lines)
        # Few lines that fill a reply are a bar's, and more of that would add nothing.
        is_all = is_whole or len(lines) < depth.lines / 2 or depth == max(depths)
        if is_all or (found and found.rate and found.seen.loss):
            break
    return found


def whole_progress(peek: Peek, started_at: datetime | None) -> LogProgress | None:
    """From as much of the log's end as one reply can hold."""
    return latest_progress(peek, started_at, _DEEPEST_FIRST)


def _size_of(line: RawLine) -> int:
    return len(line.text.encode(errors="replace"))
