"""Tells the errors that a program survived from those that may have ended it."""

from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from controller.logs.errors.launchers import RankExit
from controller.logs.errors.logged_error import Certainty, LoggedError
from controller.logs.lines import LogLine, is_own_output, is_progress, lazy_regex

# Standard output and standard error are separate pipes, so their lines can swap places.
_REORDER_SECONDS = 0.05
# Other ranks in the same log take their steps until the launcher stops them.
_STOP_SECONDS = 2.0
# A failing program may save, upload and say goodbye for this long, and in this many lines.
_CLEANUP_SECONDS = 60.0
CLEANUP_LINES = 5
# In a log without timestamps, a step and any other line are taken to last this long.
_STEP_SECONDS, _LINE_SECONDS = 1.0, 0.1
# Python holds back this much of standard output to a file, and writes it after the traceback.
_BUFFERED_BYTES = 8192
# SIGKILL, SIGSEGV and SIGTERM. No handler that has logged an error exits in these ways.
_SUDDEN_CODES = (137, 139, 143)
# Healthy programs often print lines of these classes, as when they look for an optional tool.
_COMMON_CLASSES = ("Exception", "FileNotFound", "AccessDenied", "ImportError", "ServiceError")
_BAR_POSITION = lazy_regex(r"\| *(\d{1,12}/\d{1,12}) \[")
_SUCCESS = lazy_regex(
    r"(?i)^done\b|\b(?:completed?|finished|succeeded|successfully|train_runtime)\b"
)


class Output(NamedTuple):
    """What the program printed by itself in some part of its log."""

    lines: int
    # From the error to the last of those lines.
    line_seconds: float
    steps: int
    step_seconds: float
    step_bytes: int


class Activity:
    """A log's lines that are no part of an error or of a launcher's report."""

    def __init__(self, lines: Sequence[LogLine], reports: Container[int]) -> None:
        rest = [line for line in lines if line.number not in reports]
        self._lines = lines
        self._output = [line for line in rest if is_own_output(line)]
        self._steps = list(_new_steps(rest))
        self._step_bytes = [0, *accumulate(len(line.body) + 1 for line in self._steps)]

    def after(self, error: LoggedError, until: int | None = None) -> Output:
        """`until` is the number of a line. Without it, this goes to the end of the log."""
        last, until = self._lines[error.last], len(self._lines) if until is None else until
        lines, steps = _span(self._output, last, until), _span(self._steps, last, until)
        size = self._step_bytes[steps.stop] - self._step_bytes[steps.start]
        # One step proves nothing without its time, since a bar is drawn once more as it closes.
        guess = len(steps) * _STEP_SECONDS if len(steps) > 1 else 0
        step_seconds = _seconds(self._steps, steps, last, guess)
        line_seconds = _seconds(self._output, lines, last, len(lines) * _LINE_SECONDS)
        return Output(len(lines), line_seconds, len(steps), step_seconds, size)

    def between(self, earlier: LoggedError, later: LoggedError) -> Output:
        return self.after(earlier, later.first)

    def claims_success_after(self, error: LoggedError) -> bool:
        last_lines = (line for line in self._output[-CLEANUP_LINES:] if line.number > error.last)
        return any(_SUCCESS().search(line.text) for line in last_lines)


def _new_steps(lines: Sequence[LogLine]) -> Iterator[LogLine]:
    """Leaves out a bar that has not moved."""
    latest = None
    for line in filter(is_progress, lines):
        bar = _BAR_POSITION().search(line.text)
        if not (bar and bar[1] == latest):
            yield line
        latest = bar and bar[1]


def _span(lines: Sequence[LogLine], after: LogLine, until: int) -> range:
    start = bisect_right(lines, after.number, key=lambda line: line.number)
    return range(start, bisect_left(lines, until, start, key=lambda line: line.number))


def _seconds(lines: Sequence[LogLine], span: range, since: LogLine, guess: float) -> float:
    if span and lines[span[-1]].at and since.at:
        return lines[span[-1]].seconds_after(since)
    return guess


def is_common(error: LoggedError) -> bool:
    """True for a line of a kind that healthy programs print too."""
    is_plain = error.certainty is Certainty.MESSAGE and not error.is_exception
    return is_plain and error.error_class in _COMMON_CLASSES


def not_survived(
    errors: Sequence[LoggedError],
    activity: Activity,
    exits: Sequence[RankExit],
    exit_code: int | None,
    *,
    has_ended: bool,
) -> list[LoggedError]:
    """`errors` are in order. `exit_code` is None if the program runs, or its code is unknown."""
    failed_ranks = {each.rank for each in exits} - {None}
    reported_at = sorted(each.line.number for each in exits)
    code = exits[0].code if exits else exit_code
    is_running = not (has_ended or exits)
    causes = [each for each in errors if not (each.is_secondary or each.is_vague)]

    def went_on(error: LoggedError) -> bool:
        # What follows a launcher's report of the failure is another node's output.
        report = bisect_right(reported_at, error.last)
        after = activity.after(error, next(iter(reported_at[report : report + 1]), None))
        seconds = max(after.line_seconds, after.step_seconds)
        is_last = error.is_uncaught_exception and not (causes and causes[-1].first > error.last)
        if is_last and code == 1 and not error.line.at and 0 < after.step_bytes <= _BUFFERED_BYTES:
            return False
        if error.certainty is Certainty.FATAL:
            has_failed = error.rank in failed_ranks
            return not has_failed and after.steps > 1 and after.step_seconds > _STOP_SECONDS
        if is_running or code in _SUDDEN_CODES:
            if error.certainty is Certainty.TOP_LEVEL:
                return seconds > _REORDER_SECONDS and (bool(error.line.at) or after.lines > 2)
            # A step that reports a NaN loss is still a step.
            is_step = error.certainty is Certainty.MESSAGE and is_progress(error.line)
            return not is_running or is_step or seconds > _REORDER_SECONDS
        is_long = after.lines > CLEANUP_LINES
        if error.certainty is Certainty.TOP_LEVEL:
            grace = _STOP_SECONDS if exits and code == 1 else _REORDER_SECONDS
            has_trained = after.steps > 1 and after.step_seconds > grace
            return has_trained or (is_long and after.line_seconds > _CLEANUP_SECONDS)
        if after.step_seconds > _REORDER_SECONDS or after.line_seconds > _CLEANUP_SECONDS:
            return True
        if code is None and not exits and activity.claims_success_after(error):
            return True
        return is_long and (is_common(error) or after.line_seconds > _STOP_SECONDS)

    return [each for each in _mark_caught(errors, activity, bool(exits)) if not went_on(each)]


def _mark_caught(
    errors: Sequence[LoggedError], activity: Activity, has_launcher: bool
) -> Iterator[LoggedError]:
    """Marks a traceback from the top as caught, if a later one shows that the program ran on."""
    tracebacks = [each for each in errors if each.is_uncaught_exception and not each.is_vague]
    # Once ranks have joined, PyTorch puts a tag on whatever they do not catch.
    tagged = [each for each in tracebacks if each.certainty is Certainty.FATAL]
    # Several ranks that share a log each report the loss of their peer.
    is_one_process = not has_launcher and sum(each.is_secondary for each in tracebacks) < 2
    for error in errors:
        if error.certainty is Certainty.TOP_LEVEL and tracebacks:
            last = tracebacks[-1]
            has_joined = bool(tagged) and tagged[-1].first > error.last
            is_later = last.line.seconds_after(error.line) > _STOP_SECONDS or (
                not error.line.at and activity.between(error, last).steps > 1
            )
            if has_joined or (
                is_one_process and is_later and last.line.source == error.line.source
            ):
                error = replace(error, certainty=Certainty.CAUGHT)
        yield error
