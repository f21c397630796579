"""Reads one container's log, and reports how its program ended."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from controller.api.cause import ProgramError
from controller.api.logs import FinalReport, StepTimes
from controller.logs.errors.choice import choose, exit_of, find_errors, not_survived
from controller.logs.errors.launchers import RankExit, final_report_end, last_run, read_exits
from controller.logs.errors.logged_error import LoggedError
from controller.logs.lines import (
    LogLine,
    is_own_output,
    is_progress,
    is_save,
    is_warning,
    lazy_regex,
    split_lines,
)
from controller.masking import mask

# A shell script that goes on after a failure may echo this much, at once, before it exits.
_ECHOED_LINES, _ECHO_SECONDS = 3, 0.5
# Fewer reports of a checkpoint than this may all be from one last save before an exit.
_REGULAR_SAVES = 3
# Lightning needs no launcher, and each of its ranks prints this.
_JOINS_GROUP = lazy_regex(r"Initializing distributed: GLOBAL_RANK: (\d{1,9}),")

MAX_EXCERPT_BYTES = 16 * 1024
MAX_TAIL_BYTES = 48 * 1024
# The size of a stored line's timestamp and newline.
_STAMP_BYTES = 34
_LINES_BEFORE = 5
_LAST_LINES = 40
# Longer lines are shortened, so that a printed tensor does not push out the traceback.
_MAX_LINE = 2000
# The place in a library's C++ source or graph. It is removed, since it would fill the line.
_INTERNALS = lazy_regex(
    r"\[(?:enforce fail at )?[\w./+-]{1,300}\.(?:cc|cpp|h):\d{1,6}\] (?:\. )?"
    r"|\{\{function_node [^}]{1,300}+\}\} "
)


@dataclass(frozen=True)
class LogReport:
    """What one log says. All its text is masked and printable."""

    # None if the log shows no error that ended the program.
    error: ProgramError | None = None
    # The failed rank's own code, as its launcher reports it. Signal N is 128 + N.
    rank_exit_code: int | None = None
    # The host that mpirun names for the failed rank.
    host: str = ""
    # The timestamp of the error's line, on the node's clock.
    logged_at: datetime | None = None
    # The error and the lines before it, or else the last lines. At most 16 KiB as UTF-8.
    excerpt: str = ""
    # Set only if the container exited with 0 although its log ends with a failure.
    final: FinalReport | None = None
    # On the node's clock.
    steps: StepTimes | None = None
    # Only while it runs: true if its ranks say that they belong to a group that spans other pods.
    has_peers_elsewhere: bool = False


def read_log(data: bytes, *, exit_code: int | None) -> LogReport:
    """`data` is a log's tail with timestamps. `exit_code` is None while the container runs."""
    whole = split_lines(data)
    lines, steps = last_run(whole), _step_times(whole)
    exits = read_exits(lines)
    found, reports = find_errors(lines)
    final = _final_report(lines, found) if exit_code == 0 else None
    if exit_code == 0 and final is None:
        return LogReport(excerpt=_excerpt_of(whole, None), steps=steps)
    errors = list(not_survived(found, lines, reports, exits, 1 if final else exit_code))
    error = choose(errors, exits)
    if error is None:
        has_peers = exit_code is None and _has_peers_elsewhere(lines)
        excerpt = _excerpt_of(whole, None)
        return LogReport(excerpt=excerpt, final=final, steps=steps, has_peers_elsewhere=has_peers)
    rank_exit = exit_of(error, errors, exits) or RankExit(error.line)
    return LogReport(
        error=ProgramError(
            error_class=error.error_class,
            line=_one_line(error.text, 200),
            location=_one_line(error.location, 80),
            rank=rank_exit.rank if error.rank is None else error.rank,
        ),
        rank_exit_code=rank_exit.code,
        host=_one_line(rank_exit.host or error.host, 253),
        logged_at=error.line.at,
        excerpt=_excerpt_of(lines, error),
        final=final,
        steps=steps,
    )


def _final_report(lines: Sequence[LogLine], errors: Sequence[LoggedError]) -> FinalReport | None:
    """None if the log has no report of a failure, or if the program went on after it."""
    by_launcher = final_report_end(lines)
    uncaught = max((each.last for each in errors if each.is_uncaught_exception), default=None)
    end = by_launcher if by_launcher is not None else uncaught
    if end is None:
        return None
    rest = [line for line in lines[end + 1 :] if line.text]
    own = [line for line in rest if is_own_output(line) or is_warning(line)]
    went_on = len(own) > _ECHOED_LINES or any(
        is_progress(line) or line.seconds_after(lines[end]) > _ECHO_SECONDS for line in own
    )
    return None if went_on else FinalReport(by_launcher is not None, is_last=not own)


def _step_times(lines: Sequence[LogLine]) -> StepTimes | None:
    saves = [line.at for line in lines if line.at and is_save(line)]
    steps = [line.at for line in lines if line.at and is_progress(line)]
    times = sorted(steps + saves * (len(saves) >= _REGULAR_SAVES))
    if not times:
        return None
    gaps = ((later - earlier).total_seconds() for earlier, later in pairwise(times))
    last_output = lines[-1].at or times[-1]
    return StepTimes(len(times), times[0], times[-1], max(gaps, default=0), last_output)


def _has_peers_elsewhere(lines: Sequence[LogLine]) -> bool:
    """True if ranks have joined a group in this pod, and rank 0 is not among them."""
    matches = filter(None, (_JOINS_GROUP().search(line.text) for line in lines))
    return min((int(match[1]) for match in matches), default=0) > 0


def _one_line(text: str, limit: int) -> str:
    # Joining two lines may have put a secret next to its label.
    text = mask(" ".join(text.split()))[:_MAX_LINE]
    text = _INTERNALS().sub("", text, count=1)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def _excerpt_of(lines: Sequence[LogLine], error: LoggedError | None) -> str:
    """The error with the lines before it, or else the last lines."""
    if error is None:
        shown = lines[-_LAST_LINES:]
    else:
        # An error without a location needs more of the lines before it to be understood.
        context = _LINES_BEFORE if error.location else _LAST_LINES
        shown = lines[max(0, error.first - context) : error.last + 1]
        if error.line.rank is not None:
            shown = [line for line in shown if line.rank in (None, error.line.rank)]
    text = "\n".join(_shorten(line.full_text) for line in shown).strip("\n")
    encoded = text.encode()
    if len(encoded) <= MAX_EXCERPT_BYTES:
        return text
    # Drop the line that the limit cuts. No line is as long as the limit, so some remain.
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
