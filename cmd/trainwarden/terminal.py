"""What commands print and exit with. No text from a cluster or a file can steer the terminal."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from enum import IntEnum
from zlib import crc32

import click
import msgspec
from rich.cells import cell_len

from controller.api.text import shorten
from controller.runtime.logs import escaped

COLOURS = {
    "Succeeded": "green",
    "Running": "green",
    "Failed": "red",
    "Blocked": "yellow",
    "Restarting": "yellow",
    "Stalled": "red",
    "Suspended": "cyan",
    "Queued": "cyan",
}
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_REPLICA_COLOURS = ("cyan", "magenta", "green", "blue", "yellow")
_GAP = "   "
_MIN_LAST_WIDTH, _MAX_PROSE_WIDTH, _UNLIMITED_WIDTH = 12, 100, 10**6


class Exit(IntEnum):
    """2 is click's, for a bad command line."""

    # The job failed, a file has faults, or a check did not pass.
    BAD_NEWS = 1
    # The cluster cannot be asked, or has no such job.
    NO_ANSWER = 3
    TIMED_OUT = 4
    # `wait` gave up on a job that is Blocked.
    BLOCKED = 5


class CommandError(click.ClickException):
    """Ends the command with one line, which may quote the cluster or a file."""

    def format_message(self) -> str:
        return safe(self.message)


class NoAnswerError(CommandError):
    exit_code = Exit.NO_ANSWER


class TimedOutError(CommandError):
    exit_code = Exit.TIMED_OUT


def safe(text: str) -> str:
    """One printable line. Colour codes, which logs are full of, are dropped rather than shown."""
    return escaped(_COLOUR_CODE.sub("", text).expandtabs())


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    """`click.echo` takes the style out again for a pipe."""
    if os.environ.get("NO_COLOR") or not (colour or bold):
        return safe(text)
    return click.style(safe(text), fg=colour, bold=bold or None)


def warn(text: str) -> None:
    click.echo(f"{styled('Warning:', 'yellow')} {safe(text)}", err=True)


def echo_json(value: object, *, one_line: bool = False) -> None:
    # In ASCII, which leaves no control character as it is.
    click.echo(json.dumps(msgspec.to_builtins(value), indent=None if one_line else 2))


def screen_width() -> int | None:
    """None for a pipe, in which nothing is cut or wrapped."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def widths_of(rows: Iterable[Sequence[str]]) -> list[int]:
    return [max(cell_len(safe(cell)) for cell in column) for column in zip(*rows, strict=True)]


def room_for_last(widths: Sequence[int], indent: int = 0) -> int | None:
    """What the screen leaves for the last of these columns."""
    width = screen_width()
    return width and width - indent - sum(each + len(_GAP) for each in widths[:-1])


def table_row(
    cells: Sequence[str], widths: Sequence[int], indent: int = 0, *, whole: bool = False
) -> str:
    """A state gets its colour. Unless `whole` is set, the last cell is cut to fit the screen."""
    *fixed, last = cells
    if not whole and (room := room_for_last(widths, indent)) is not None:
        last = shorten(safe(last), max(room, _MIN_LAST_WIDTH))
    padded = (
        styled(cell, COLOURS.get(cell)) + " " * (width - cell_len(safe(cell)))
        for cell, width in zip((*fixed, last), widths, strict=True)
    )
    return " " * indent + _GAP.join(padded).rstrip()


def table(rows: Sequence[Sequence[str]], indent: int = 0) -> Iterator[str]:
    widths = widths_of(rows)
    return (table_row(row, widths, indent) for row in rows)


def heading(text: str) -> tuple[str, str]:
    return "", styled(text, bold=True)


def paragraph(text: str, indent: int = 2) -> list[str]:
    width = min(screen_width() or 0, _MAX_PROSE_WIDTH) or _UNLIMITED_WIDTH
    lines = textwrap.wrap(safe(text), max(width - indent, 20), break_on_hyphens=False)
    return [" " * indent + line for line in lines]


def replica_prefix(name: str) -> str:
    return styled(f"[{name}]", _REPLICA_COLOURS[crc32(name.encode()) % len(_REPLICA_COLOURS)])


def natural(name: str) -> list[tuple[str, int]]:
    """A sort key under which sweep-2 comes before sweep-10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", name)]


def clock(moment: datetime, now: datetime) -> str:
    if not 1970 < moment.year < 9999:
        return "?"  # Anyone who may edit the job can write a time that has no local form.
    local = moment.astimezone()
    return local.strftime("%H:%M:%S" if local.date() == now.astimezone().date() else "%b %d %H:%M")


def age(since: datetime | None, now: datetime) -> str:
    if since is None:
        return "?"
    seconds = max(0, int((now - since).total_seconds()))
    for unit, length, until in (("s", 1, 120), ("m", 60, 180), ("h", 3600, 48)):
        if seconds < length * until:
            return f"{seconds // length}{unit}"
    return f"{seconds // 86400}d"
