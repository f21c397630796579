"""Splits a log into masked, printable lines, each with its time and the rank that wrote it."""

from datetime import datetime

import msgspec

from controller.api.ranks import MARK
from controller.api.times import parse_time
from controller.logs.lazy_regex import lazy_regex
from controller.masking import mask, without_escape_codes

# More than a caller is meant to pass. They bound the work whatever it does pass.
MAX_BYTES = 256 * 1024
MAX_LINES = 1000
# How much of a line is searched. An error says what it is near its start.
MAX_SEARCHED = 1000

_TIMESTAMP = lazy_regex(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d))(?: |$)")
# mpirun's --tag-output, torchrun's --tee, and PyTorch's own prefix. They nest in this order.
_PREFIX = lazy_regex(
    r"(?:\[[^\],]{1,100}+,(?P<mpi>\d{1,7})\]<std(?:out|err)>:(?: (?=\S|  \S|    +\S))?)?"
    r"(?:\[default\d{1,4}\]:)?"
    r"(?:\[rank(?P<torch>\d{1,7})\]: ?)?"
)
# A progress bar leaves its line open, so what comes next is glued to it.
_GLUED = lazy_regex(r"(?:\[rank\d{1,7}\]: )?Traceback \(most recent call last\):$")


class Line(msgspec.Struct, frozen=True):
    """One line of a log."""

    number: int
    at: datetime | None
    # All but the timestamp. It is masked and printable.
    full_text: str
    # What follows the prefix, cut to `MAX_SEARCHED`. It is for matching, and is never shown.
    text: str
    # Lines of one rank share it, when a launcher or PyTorch labels them.
    prefix: str = ""
    rank: int | None = None

    @property
    def body(self) -> str:
        """What follows the prefix, uncut."""
        return self.full_text[len(self.prefix) :]

    def seconds_after(self, other: "Line") -> float:
        """0 if either has no time."""
        return (self.at - other.at).total_seconds() if self.at and other.at else 0.0


def split_lines(data: bytes) -> list[Line]:
    """The log's last lines, oldest first."""
    text = data[-MAX_BYTES:].decode(errors="replace").removesuffix("\n")
    rows = text.rsplit("\n", MAX_LINES)[-MAX_LINES:] if text else []
    if len(rows) > 1 and _TIMESTAMP().match(rows[1]) and not _TIMESTAMP().match(rows[0]):
        # It has lost its start, and with it the label by which a secret would be masked.
        del rows[0]
    parts: list[tuple[datetime | None, str]] = []
    for row in rows:
        if MARK in row:
            continue  # The agent's lines would otherwise break up a traceback.
        stamp = _TIMESTAMP().match(row)
        at = parse_time(stamp[1]) if stamp else None
        parts += ((at, part) for part in _visible_parts(row[stamp.end() :] if stamp else row))
    # They are masked together, because a private key spans lines.
    masked = mask("\n".join(part for _, part in parts)).split("\n")
    return [_line(number, at, masked[number]) for number, (at, _) in enumerate(parts)]


def _visible_parts(row: str) -> list[str]:
    # Of a line that was redrawn, a terminal shows the last version.
    versions = without_escape_codes(row).rstrip().rsplit("\r", 1)
    text = versions[-1].expandtabs(1)
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    glued = _GLUED().search(text, max(0, len(text) - 60))
    if glued and text[: glued.start()].rstrip().endswith(("]", "%", "|", ".")):
        return [text[: glued.start()], glued[0]]
    return [text]


def _line(number: int, at: datetime | None, text: str) -> Line:
    prefix = _PREFIX().match(text)
    assert prefix  # Every part of it is optional.
    rank = prefix["torch"] or prefix["mpi"]
    searched = text[prefix.end() : prefix.end() + MAX_SEARCHED]
    return Line(number, at, text, searched, prefix[0], int(rank) if rank else None)
