"""Cuts a log's lines, which are already masked, to the size that may be stored."""

from collections.abc import Sequence
from datetime import datetime

from controller.logs.errors.findings import Finding
from controller.logs.lines import LogLine, lazy_regex, split_lines
from controller.masking import mask

MAX_EXCERPT_BYTES = 16 * 1024
MAX_TAIL_BYTES = 48 * 1024
# What a line's time and its end take up when it is stored.
_STAMP_BYTES = 34
_LINES_BEFORE = 5
_LAST_LINES = 40
# So that one line, such as a printed tensor, does not push out the traceback.
_MAX_LINE = 2000
# Where in its C++ source or its graph a library raised the error, which would fill the line.
_INTERNALS = lazy_regex(
    r"\[(?:enforce fail at )?[\w./+-]{1,300}\.(?:cc|cpp|h):\d{1,6}\] (?:\. )?"
    r"|\{\{function_node [^}]{1,300}+\}\} "
)


def one_line(text: str, limit: int) -> str:
    # Joining two lines may have put a secret next to its label.
    text = mask(" ".join(text.split()))[:_MAX_LINE]
    text = _INTERNALS().sub("", text, count=1)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def excerpt_of(lines: Sequence[LogLine], finding: Finding | None) -> str:
    """The error with the lines before it, or else the last lines."""
    if finding is None:
        shown = lines[-_LAST_LINES:]
    else:
        # Where there is no line of code, what came before is all that there is to go by.
        context = _LINES_BEFORE if finding.location else _LAST_LINES
        shown = lines[max(0, finding.first - context) : finding.last + 1]
        if finding.line.rank is not None:
            shown = [line for line in shown if line.rank in (None, finding.line.rank)]
    text = "\n".join(_shorten(line.full_text) for line in shown).strip("\n")
    encoded = text.encode()
    if len(encoded) <= MAX_EXCERPT_BYTES:
        return text
    # No line is as long as the limit, so there is a whole one to begin with.
    return encoded[-MAX_EXCERPT_BYTES:].partition(b"\n")[2].decode()


def tail_of(data: bytes) -> list[tuple[datetime, str]]:
    """As many of the last lines of a log with timestamps as fit, each with its time."""
    tail, room = [], MAX_TAIL_BYTES
    for line in reversed(split_lines(data)):
        text = _shorten(line.full_text)
        if (room := room - _STAMP_BYTES - len(text.encode())) < 0:
            break
        if line.at:
            tail.append((line.at, text))
    return tail[::-1]


def _shorten(line: str) -> str:
    half = _MAX_LINE // 2
    return line if len(line) <= _MAX_LINE else f"{line[:half]} … {line[-half:]}"
