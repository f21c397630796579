"""Finds the last line of a pod's log that counts as progress."""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import pairwise

from controller.api.patterns import compile_pattern
from controller.api.pod import Pod
from controller.api.ranks import COUNTED, MARK
from controller.api.text import shorten
from controller.api.times import format_time, parse_time
from controller.masking import mask

Query = Mapping[str, str | int | bool | None]
# Reads a pod's log. Returns None if it cannot.
Read = Callable[[Pod, Query], bytes | None]

LAST_LINE: Query = {"tailLines": 1, "limitBytes": 1024, "timestamps": True}

_SEARCHED_LINES, _SEARCHED_BYTES = 1000, 512 * 1024
_HISTORY_LINES, _HISTORY_BYTES = 50, 64 * 1024
_STEP = re.compile(
    r"(?:step|iter|epoch|batch|loss|round)\D{0,12}\d|\d ?(?:it/s|s/it)", re.IGNORECASE
)
_STEPS_OF_A_RHYTHM = 3
_OF_A_TOKEN = string.ascii_letters + string.digits + "_-"


class UnknownError(Exception):
    """The log cannot be read, or has just been rotated. That never means silence."""


@dataclass(frozen=True, slots=True)
class Line:
    # On the node's clock.
    at: datetime
    # Not masked, since a job's own pattern is matched against it. Only `shown` may be quoted.
    text: str = field(compare=False)
    # True if a limit on the reply's size may have cut its last word short.
    is_cut: bool = field(default=False, compare=False)

    @property
    def shown(self) -> str:
        if MARK in self.text:
            return "(a line of the agent)"
        text = mask(self.text)
        if self.is_cut:
            text = text.rstrip(_OF_A_TOKEN)  # Half a token has no shape to be masked by.
        # A progress bar redraws its line after each carriage return.
        return shorten(text.rstrip().rpartition("\r")[2], 80)

    @property
    def is_output(self) -> bool:
        """False for an agent that counts no collectives, whose lines would only hide a silence."""
        return MARK not in self.text or COUNTED in self.text


def lines_of(data: bytes) -> list[Line]:
    parts = [text.partition(" ") for text in data.decode(errors="replace").split("\n")]
    return [
        Line(at, text, is_cut=number == len(parts))
        for number, (stamp, _, text) in enumerate(parts, 1)
        if (at := parse_time(stamp[:64]))
    ]


@dataclass(slots=True)
class _Place:
    """How far one pod's log has been read."""

    read_until: datetime
    line: Line | None = None
    step: str | None = None


class LastLines:
    def __init__(self, pattern: str, main_container: str | None) -> None:
        self._pattern = pattern
        self._main_container = main_container
        self._places: dict[str, _Place] = {}

    def last(self, read: Read, name: str, pod: Pod) -> Line | None:
        """None if the pod has never written such a line. Raises UnknownError."""
        place = self._places.get(name)
        lines = [] if self._pattern else self._read(read, pod, LAST_LINE)
        if self._pattern or (lines and not lines[-1].is_output):
            since = format_time(place.read_until) if place else None
            limits = {"tailLines": _SEARCHED_LINES, "limitBytes": _SEARCHED_BYTES}
            lines = self._read(read, pod, {**LAST_LINE, **limits, "sinceTime": since})
        if not lines:
            if place:
                raise UnknownError
            return None
        new = self._places[name] = self._matched(lines, place)
        return new.line

    def history(self, read: Read, pod: Pod) -> list[Line]:
        limits = {"tailLines": _HISTORY_LINES, "limitBytes": _HISTORY_BYTES}
        return [line for line in self._read(read, pod, {**LAST_LINE, **limits}) if line.is_output]

    @staticmethod
    def rhythm_of(lines: Sequence[Line]) -> tuple[bool, float]:
        """Whether the lines look like steps of training, and the longest gap between those."""
        steps = [line.at for line in lines if _STEP.search(line.text[:1024])]
        gaps = ((later - earlier).total_seconds() for earlier, later in pairwise(steps))
        return len(steps) >= _STEPS_OF_A_RHYTHM, max(gaps, default=0)

    def _matched(self, lines: list[Line], old: _Place | None) -> _Place:
        pattern, until = self._pattern and compile_pattern(self._pattern), lines[-1].at
        for line in reversed(lines):
            if not pattern:
                if line.is_output:
                    return _Place(until, line)
            elif MARK not in line.text and (match := pattern.search(line.text)):
                step = match[1] if pattern.groups else None
                if old and old.line and step is not None and step == old.step:
                    break  # A job that repeats its step number is not moving.
                return _Place(until, line, step)
        if old is None:
            return _Place(until)
        # Lines that were rotated away, or were too many to read, may have shown progress.
        if old.line and lines[0].at > old.read_until:
            return _Place(until, replace(old.line, at=until), old.step)
        return _Place(until, old.line, old.step)

    def _read(self, read: Read, pod: Pod, query: Query) -> list[Line]:
        data = read(pod, {**query, "container": pod.main_status(self._main_container).name})
        # A kubelet that cannot find a log may say so with code 200, and without a timestamp.
        if data is None or (data and not (lines := lines_of(data))):
            raise UnknownError
        return lines if data else []
