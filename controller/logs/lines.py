"""Splits a kubelet's reply into lines, and makes them safe to show.

A `RawLine` is what the container wrote. Polls search those, because masking all that a job writes
would be slow, and would change the text that the job's own pattern is matched against. Text may
be shown or stored only once `_cleaned` has made a `LogLine` of it.

A log format that redraws or joins lines belongs in `_visible_parts`. One that puts a prefix before
them needs no code, since `errors/prefixes.py` learns prefixes from the log.
"""

import re
import string
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache

import msgspec

from controller.api.text import shorten
from controller.api.times import parse_time
from controller.logs.records import without_records
from controller.masking import mask, without_escape_codes

# `split_lines` reads no more than this, whatever it is given.
MAX_BYTES = 256 * 1024
MAX_LINES = 1000
# The container runtime holds a line back until it ends or has this size, and then stores that part.
# A line has the timestamp of its first part, and the kubelet counts each part as a line.
PART_BYTES = 16 * 1024
# How much of a line is searched. An error says what it is near its start.
MAX_SEARCHED = 1000
# Only this much of a line is masked in order to quote its start.
_MAX_QUOTED = 4096
_TOKEN_CHARACTERS = string.ascii_letters + string.digits + "_-"


def lazy_regex(pattern: str) -> Callable[[], re.Pattern[str]]:
    """Compiles the pattern on first use, so that it costs nothing until a log is read."""
    return cache(lambda: re.compile(pattern, re.ASCII))


_TIMESTAMP = lazy_regex(r"(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d))(?: |$)")
# A progress bar leaves its line open, so an error may begin on the same line.
_GLUED = lazy_regex(r"(?:\[rank\d{1,7}\]: )?Traceback \(most recent call last\):$")
_BAR_END = lazy_regex(
    r"\[[\d:]{5,10}+(?:<[\d:?]{1,10}+)?, +[\d.?]{1,12}+ ?\w{0,20}+/\w[^\[\]]{0,300}+\]"
    r" {0,200}+(?=\S)"
)
_SPACE = lazy_regex(r"[\xa0\u2000-\u200a\u202f\u3000]")

_WARNING = lazy_regex(
    r"(?i:\bwarn(?:ing)?\b)|Warning:|^\[?W\d{3,4} |^\[W |^[\d:. -]{19,30}: W "
    r"|(?i:\b(?:retrying|will retry|skipping|ignoring|falling back)\b)"
)
# What libraries and launchers write by themselves, also while a program is going down.
_LIBRARY = lazy_regex(
    r"[-=*]{5}|wandb:|\[(?:proxy:|mpiexec@)|\[?[IWEF]\d{3,4} |[\d:. -]{19,30}: [IWEF] "
    r"|\[?[IWEF] \S{1,300}:\d| ?\[[\w.-]{1,253}+:\d{1,8}\] |\S{1,100}+ \[\d{1,3}\] (?:\S++ )?NCCL "
    r"|srun: |slurmstepd|pdsh@|(?:\[[\d:, -]{19,30}\] |[A-Z]{4,7}:)?torch\.distributed\.[\w.]++:"
    r"(?: \[[A-Z]|(?=\S))|(?:\[[\d:, -]{19,30}\] )?\[[A-Z]{4,7}\] \[launch\.py"
    r"|terminate called |Fatal Python error|Extension modules: |\*\*\* [A-Z]|Exception raised from "
    r"|\w{3,4} kernel errors might|For debugging consider|Compile with `TORCH_USE|Search for `"
    r"|Set the environment variable HYDRA_FULL_ERROR|Error executing job with overrides"
)
_STEP = lazy_regex(
    r"(?i)(?<![a-z])(?:step|epoch|iter|iteration|batch|loss)\W{0,4}\d[\d.]{0,20}+"
    r"|\d{1,20}+(?:it/s|s/it|m?s/step)"
)
_SAVE = lazy_regex(r"(?i)sav(?:ed|ing)")
_GOING_DOWN = lazy_regex(r"(?i)sav(?:ed|ing)|fail|error|abort|exit|stopp|crash|interrupt|cancel")


class RawLine(msgspec.Struct, frozen=True):
    """One line as the container wrote it. It may hold secrets, so only `shown` may be quoted."""

    # On the node's clock.
    at: datetime
    text: str
    # True if the limit on the reply's size may have cut its last word short.
    is_cut: bool = False

    @property
    def shown(self) -> str:
        text = _visible_parts(self.text)[-1]
        masked = _cleaned([(self.at, text[:_MAX_QUOTED])])[-1].full_text
        if self.is_cut or len(text) > _MAX_QUOTED:
            masked = masked.rstrip(_TOKEN_CHARACTERS)  # Half a token would not be recognised.
        return shorten(masked, 80)

    @property
    def is_bar(self) -> bool:
        """True if the line was redrawn, as a progress bar is."""
        return "\r" in self.text.rstrip("\r")


class LogLine(msgspec.Struct, frozen=True):
    """One masked, printable line."""

    number: int
    # On the node's clock. None if the log has no timestamps.
    at: datetime | None
    # Everything but the timestamp.
    full_text: str
    # What follows the prefix, cut to `MAX_SEARCHED`. It is for matching, and is never shown.
    text: str
    # All that launchers and loggers have put before the line. It is empty until it is learned.
    prefix: str = ""
    # The part of the prefix that tells one process's lines from another's, such as a host's name.
    label: str = ""
    # As in "[rank3]:". PyTorch puts it only before its own messages and uncaught exceptions.
    tag: str = ""
    rank: int | None = None

    @property
    def body(self) -> str:
        """What follows the prefix, uncut."""
        return self.full_text[len(self.prefix) :]

    @property
    def source(self) -> tuple[str, str]:
        """The same for all lines of one traceback."""
        return self.label, self.tag

    def seconds_after(self, other: "LogLine") -> float:
        """0 if either line has no time."""
        return (self.at - other.at).total_seconds() if self.at and other.at else 0.0


def lines_of(data: bytes, since: datetime | None = None) -> list[RawLine]:
    """The lines that have a timestamp. A kubelet's own error messages have none.

    A reply to `sinceTime` may begin in the middle of a long line, which then has no timestamp
    either. If others follow, it is given `since`.
    """
    rows = _rows(data)
    if any(at for at, _ in rows):
        rows[0] = rows[0][0] or since, rows[0][1]
    return [RawLine(at, text, n == len(rows)) for n, (at, text) in enumerate(rows, 1) if at]


def output_in(lines: Iterable[RawLine]) -> list[RawLine]:
    """What the program itself wrote, but for blank lines."""
    rows = without_records((line, line.text) for line in lines)
    return [RawLine(line.at, text, line.is_cut) for line, text in rows if text.strip()]


def split_lines(data: bytes) -> list[LogLine]:
    """The last lines of the program's own output, oldest first."""
    data = data[-MAX_BYTES:].removesuffix(b"\n")
    rows = _rows(data)[-MAX_LINES:] if data else []
    if len(rows) > 1 and rows[1][0] and not rows[0][0]:
        # The first line has lost its start, which may have had the label that marks a secret.
        del rows[0]
    # The agent's records are left out, because they can land inside a traceback.
    return _cleaned(without_records(rows))


def all_lines(data: bytes) -> list[LogLine]:
    """Like `split_lines`, for a log that has its start, and whose size the caller has limited."""
    return _cleaned(without_records(_rows(data))) if data else []


def _rows(data: bytes) -> list[tuple[datetime | None, str]]:
    rows = []
    for text in data.decode(errors="replace").split("\n"):
        stamp = _TIMESTAMP().match(text)
        rows.append((parse_time(stamp[1]), text[stamp.end() :]) if stamp else (None, text))
    return rows


def _cleaned(rows: Iterable[tuple[datetime | None, str]]) -> list[LogLine]:
    parts = [(at, part) for at, text in rows for part in _visible_parts(text)]
    # They are masked together, because a private key spans lines.
    masked = mask("\n".join(part for _, part in parts)).split("\n")
    return [LogLine(n, at, masked[n], masked[n][:MAX_SEARCHED]) for n, (at, _) in enumerate(parts)]


def _visible_parts(row: str) -> list[str]:
    # A progress bar redraws its line after each carriage return, and only the last version shows.
    versions = without_escape_codes(row).rstrip().rsplit("\r", 1)
    text = versions[-1].expandtabs(1)
    if not text.isprintable():
        # A log that was pasted from a web page has spaces of other kinds.
        text = "".join(filter(str.isprintable, _SPACE().sub(" ", text)))
    if bar := _BAR_END().search(text, 0, MAX_SEARCHED):
        return [text[: bar.end()].rstrip(), text[bar.end() :]]
    glued = _GLUED().search(text, max(0, len(text) - 60))
    before = text[: glued.start()].rstrip() if glued else ""
    # A prefix may end as a bar does, but has no percentage or ellipsis in it.
    if glued and before.endswith(("]", "%", "|", ".")) and ("%" in before or before[-1] == "."):
        return [before, glued[0]]
    return [text]


def is_warning(line: LogLine) -> bool:
    """True if the line calls itself a warning, or says that the program carries on."""
    return bool(_WARNING().search(line.text))


def is_own_output(line: LogLine) -> bool:
    """True if the program itself seems to have printed the line."""
    is_continuation = not line.text or line.text.startswith((" ", "frame #"))
    return not (is_continuation or is_from_library(line) or is_warning(line))


def is_from_library(line: LogLine) -> bool:
    """True if the line begins as a native library's or a launcher's messages do."""
    return bool(_LIBRARY().match(line.text))


def is_progress(line: LogLine) -> bool:
    """True if the line reports a step of training."""
    return bool(_STEP().search(line.text)) and not _GOING_DOWN().search(line.text)


def step_words_in(text: str) -> str | None:
    """The words that name a step of training, as in "step 7"."""
    found = _STEP().search(text)
    return found and found[0]


def is_save(line: LogLine) -> bool:
    """True if the line reports a checkpoint of some step."""
    return bool(_SAVE().search(line.text) and _STEP().search(line.text))
