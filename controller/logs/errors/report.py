"""Reads one log, and reports how its program ended.

It collects every error in the log, drops those that the program survived, and chooses one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

from controller.api.cause import ProgramError
from controller.api.logs import FinalReport, StepTimes
from controller.api.progress import Notice
from controller.logs.errors.chains import error_of
from controller.logs.errors.choice import choose, exit_of
from controller.logs.errors.launchers import (
    RankExit,
    final_report_end,
    footer_lines,
    last_run,
    quoted_tracebacks,
    read_exits,
)
from controller.logs.errors.logged_error import Certainty, LoggedError
from controller.logs.errors.messages import find_messages
from controller.logs.errors.prefixes import with_prefixes
from controller.logs.errors.survival import Activity, is_common, not_survived
from controller.logs.errors.tracebacks import read_chains
from controller.logs.errors.wording import one_line
from controller.logs.lines import (
    LogLine,
    is_own_output,
    is_progress,
    is_save,
    is_warning,
    lazy_regex,
    lines_of,
    split_lines,
)
from controller.logs.progress.reading import LogProgress, read_progress
from controller.logs.saves import SaveAnswer, answer_in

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
# An error's line goes into a job's state and conditions. That of a saved log is only printed.
_MAX_STORED_ERROR, _MAX_PRINTED_ERROR = 200, 600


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
    # What its agent has answered to the latest request for a save.
    save: SaveAnswer | None = None
    # How far its program had trained, on the node's clock. None if the log does not show that.
    progress: LogProgress | None = None

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.progress.seen.notices if self.progress else ()


def read_log(data: bytes, *, exit_code: int | None, has_start: bool = True) -> LogReport:
    """`data` is a log's tail with timestamps. `exit_code` is None while the container runs.

    `has_start` is false if the program wrote lines before these.
    """
    report = _report(split_lines(data), exit_code, exit_code is not None, _MAX_STORED_ERROR)
    lines = lines_of(data)
    return replace(
        report, save=answer_in(lines), progress=read_progress(lines, has_start=has_start)
    )


def read_saved_log(lines: Sequence[LogLine], *, exit_code: int | None) -> LogReport:
    """The program has ended. `exit_code` is None if it is not known."""
    return _report(lines, exit_code, True, _MAX_PRINTED_ERROR)


def _report(
    log: Sequence[LogLine], exit_code: int | None, has_ended: bool, limit: int
) -> LogReport:
    whole = with_prefixes(log)
    lines, steps = last_run(whole), _step_times(whole)
    found, reports = _find_tracebacks(lines)
    final = _final_report(lines, found) if exit_code == 0 else None
    if exit_code == 0 and final is None:
        return LogReport(excerpt=_excerpt_of(whole, None), steps=steps)
    found = sorted([*found, *find_messages(lines, reports)], key=lambda error: error.line.number)
    for each in found:
        if not (
            each.certainty is Certainty.MESSAGE and (is_common(each) or is_progress(each.line))
        ):
            reports.update(range(each.first, each.last + 1))
    exits, activity = read_exits(lines), Activity(lines, reports)
    errors = not_survived(found, activity, exits, 1 if final else exit_code, has_ended=has_ended)
    error = choose(errors, exits, activity)
    if error is None:
        has_peers = not has_ended and _has_peers_elsewhere(lines)
        excerpt = _excerpt_of(whole, None)
        return LogReport(excerpt=excerpt, final=final, steps=steps, has_peers_elsewhere=has_peers)
    rank_exit = exit_of(error, errors, exits) or RankExit(error.line)
    return LogReport(
        error=ProgramError(
            error_class=error.error_class,
            line=one_line(error.says, limit),
            location=one_line([error.location], 80),
            rank=rank_exit.rank if error.rank is None else error.rank,
            blames_code=error.blames_code,
        ),
        rank_exit_code=rank_exit.code,
        host=one_line([rank_exit.host or error.host], 253),
        logged_at=error.line.at,
        excerpt=_excerpt_of(lines, error),
        final=final,
        steps=steps,
    )


def _find_tracebacks(lines: Sequence[LogLine]) -> tuple[list[LoggedError], set[int]]:
    """Their errors, and the numbers of the lines that they and launchers' reports take up."""
    reports = footer_lines(lines)
    chains = read_chains([line for line in lines if line.number not in reports])
    chains += read_chains(list(quoted_tracebacks(lines)))
    for chain in chains:
        first = chain[0].first
        span = lines[first.number : chain[-1].message[0].number + 1]
        reports.update(line.number for line in span if line.label == first.label)
    return [error for chain in chains if (error := error_of(chain))], reports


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


def _excerpt_of(lines: Sequence[LogLine], error: LoggedError | None) -> str:
    """The error with the lines before it, or else the last lines."""
    if error is None:
        shown = lines[-_LAST_LINES:]
    else:
        # An error without a location needs more of the lines before it to be understood.
        context = _LINES_BEFORE if error.location else _LAST_LINES
        shown = lines[max(0, error.first - context) : error.last + 1]
        if error.line.rank is not None:
            shown = [line for line in shown if line.rank in (None, error.line.rank, error.rank)]
        if error.certainty > Certainty.MESSAGE and error.is_exception and error.line.label:
            shown = [line for line in shown if line.label in ("", error.line.label)]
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
