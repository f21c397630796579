"""Finds the error that ended a program, in three steps.

`find_errors` collects every error in the log, `not_survived` drops those after which the program
went on, and `choose` picks one of the rest.
"""

from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from controller.logs.errors.launchers import RankExit, footer_lines, quoted_tracebacks
from controller.logs.errors.logged_error import Certainty, LoggedError
from controller.logs.errors.messages import find_messages
from controller.logs.errors.tracebacks import error_of, read_chains
from controller.logs.lines import LogLine, is_own_output, is_progress

# Standard output and standard error are separate pipes, so their lines can swap places.
_REORDER_SECONDS = 0.05
# Other ranks in the same log take their steps until the launcher stops them.
_STOP_SECONDS = 2.0
# A failing program may save, upload and say goodbye for this long, and in this many lines.
_CLEANUP_SECONDS = 60.0
_CLEANUP_LINES = 5
# SIGKILL, SIGSEGV and SIGTERM. No handler that has logged an error exits in these ways.
_SUDDEN_CODES = (137, 139, 143)

_KILLED = 137
# The codes that follow an uncaught exception in Python and in C++, and an abort in MPI.
_EXCEPTION_CODES = (1, 134, None)
# How long before a crash the error that led to it may have been logged.
_LEAD_SECONDS = 30


def find_errors(lines: Sequence[LogLine]) -> tuple[list[LoggedError], set[int]]:
    """Every error in order, and the numbers of the lines that are not the program's own output."""
    reports = footer_lines(lines)
    chains = read_chains([line for line in lines if line.number not in reports])
    chains += read_chains(list(quoted_tracebacks(lines)))
    for chain in chains:
        reports.update(range(chain[0].first.number, chain[-1].message[0].number + 1))
    errors = [error for chain in chains if (error := error_of(chain))]
    errors += find_messages(lines, reports)
    for error in errors:
        if error.certainty > Certainty.MESSAGE:
            reports.update(range(error.first, error.last + 1))
    return sorted(errors, key=lambda error: error.line.number), reports


def not_survived(
    errors: Sequence[LoggedError],
    lines: Sequence[LogLine],
    reports: Container[int],
    exits: Sequence[RankExit],
    exit_code: int | None,
) -> Iterator[LoggedError]:
    """`errors` are in order. `reports` has the numbers of the lines that report an error."""
    rest = [line for line in lines if line.number not in reports]
    output = [line for line in rest if is_own_output(line)]
    steps = [line for line in rest if is_progress(line)]
    failed_ranks = {each.rank for each in exits} - {None}
    code = exits[0].code if exits else exit_code
    is_running = exit_code is None and not exits

    def went_on(error: LoggedError) -> bool:
        line_count, line_seconds = _after(output, lines[error.last])
        step_count, step_seconds = _after(steps, lines[error.last])
        if error.certainty is Certainty.FATAL:
            has_failed = error.rank in failed_ranks
            return not has_failed and step_count > 1 and step_seconds > _STOP_SECONDS
        if is_running or code in _SUDDEN_CODES:
            if error.certainty is Certainty.TOP_LEVEL:
                return max(line_seconds, step_seconds) > _REORDER_SECONDS
            # A step that reports a NaN loss is still a step.
            is_step = error.certainty is Certainty.MESSAGE and is_progress(error.line)
            return not is_running or is_step or max(line_seconds, step_seconds) > _REORDER_SECONDS
        is_long = line_count > _CLEANUP_LINES
        if error.certainty is Certainty.TOP_LEVEL:
            grace = _STOP_SECONDS if exits and code == 1 else _REORDER_SECONDS
            has_trained = step_count > 1 and step_seconds > grace
            return has_trained or (is_long and line_seconds > _CLEANUP_SECONDS)
        if step_seconds > _REORDER_SECONDS or line_seconds > _CLEANUP_SECONDS:
            return True
        return is_long and (error.certainty is Certainty.MESSAGE or line_seconds > _STOP_SECONDS)

    return (each for each in _mark_caught(errors, bool(exits)) if not went_on(each))


def _mark_caught(errors: Sequence[LoggedError], has_launcher: bool) -> Iterator[LoggedError]:
    """Marks a traceback from the top as caught, if a later one shows that the program ran on."""
    tracebacks = [each for each in errors if each.is_uncaught_exception]
    for error in errors:
        if error.certainty is Certainty.TOP_LEVEL:
            last = tracebacks[-1]
            # Once ranks have joined, PyTorch puts a prefix on whatever they do not catch.
            has_joined = last.certainty is Certainty.FATAL
            is_one_process = not has_launcher and last.line.prefix == error.line.prefix
            is_later = last.line.seconds_after(error.line) > _STOP_SECONDS
            if has_joined or (is_one_process and is_later and not last.follows_from_another):
                error = replace(error, certainty=Certainty.CAUGHT)
        yield error


def _after(lines: Sequence[LogLine], error: LogLine) -> tuple[int, float]:
    """How many of these lines follow the error, and how much later the last one came."""
    count = len(lines) - bisect_right(lines, error.number, key=lambda line: line.number)
    if not count:
        return 0, 0.0
    # If the log has no timestamps, count each line as one second.
    return count, lines[-1].seconds_after(error) if lines[-1].at and error.at else float(count)


def choose(errors: Sequence[LoggedError], exits: Sequence[RankExit]) -> LoggedError | None:
    """`errors` are in the order printed."""
    ended = [each for each in errors if each.certainty >= Certainty.TOP_LEVEL]
    logged = [each for each in errors if each.certainty < Certainty.TOP_LEVEL]
    if causes := [each for each in ended if not each.is_secondary]:
        return _best_cause(causes, errors)
    # A rank that failed without printing why comes before those that only lost their peer.
    unexplained = (each for each in exits if not any(_fits(error, each) for error in ended))
    if silent := next(unexplained, None):
        own = [each for each in logged if _fits(each, silent)]
        return _likeliest_handled(own) or _from_exit(silent)
    return ended[0] if ended else _likeliest_handled(logged)


def exit_of(
    error: LoggedError, errors: Sequence[LoggedError], exits: Sequence[RankExit]
) -> RankExit | None:
    """The launcher's report of the rank that had this error."""
    # A launcher names the rank whose end it saw first, which may be one that only lost its peer.
    secondary = [each for each in errors if each.is_secondary and each.certainty is Certainty.FATAL]
    for rank_exit in exits:
        if error.rank is not None and rank_exit.rank is not None:
            if error.rank == rank_exit.rank:
                return rank_exit
        elif _is_same_host(error, rank_exit) and (
            error.is_secondary or not any(_is_by(each, rank_exit) for each in secondary)
        ):
            return rank_exit
    return None


def _best_cause(causes: Sequence[LoggedError], errors: Sequence[LoggedError]) -> LoggedError:
    if telling := [each for each in causes if not each.follows_from_another]:
        fatal = [each for each in telling if each.certainty is Certainty.FATAL]
        # Without a fatal error, take the last, since the program outlived the earlier ones.
        return fatal[0] if fatal else telling[-1]
    # These errors say only that something died, so look for the reason just before the first.
    first = causes[0]
    leads = [
        each
        for each in errors
        if each.last < first.first and first.line.seconds_after(each.line) < _LEAD_SECONDS
        if _is_telling(each) and not each.follows_from_another
        if each.rank in (first.rank, None) or first.rank is None
        # An error about a lost peer can explain a crash only on the same host.
        if not (each.is_secondary and each.host != first.host)
    ]
    return leads[-1] if leads else first


def _likeliest_handled(logged: Sequence[LoggedError]) -> LoggedError | None:
    def weight(each: LoggedError) -> tuple[bool, bool, Certainty, int]:
        return _is_telling(each), not each.is_secondary, each.certainty, each.last

    return max(logged, key=weight, default=None)


def _is_telling(error: LoggedError) -> bool:
    """False for a line that merely calls itself an error."""
    return error.certainty > Certainty.MESSAGE or error.error_class != "Exception"


def _is_same_host(error: LoggedError, rank_exit: RankExit) -> bool:
    """True unless both name a host, and these differ."""
    hosts = {each.partition(".")[0] for each in (error.host, rank_exit.host) if each}
    return len(hosts) < 2


def _is_by(error: LoggedError, rank_exit: RankExit) -> bool:
    """True if the log shows that this rank printed the error."""
    if error.rank is not None and rank_exit.rank is not None:
        return error.rank == rank_exit.rank
    # A rank that MPI itself aborts has no exit code in mpirun's report.
    return bool(error.host) and rank_exit.code is None and _is_same_host(error, rank_exit)


def _fits(error: LoggedError, rank_exit: RankExit) -> bool:
    """True if this rank may have ended with this error."""
    if error.rank is not None and rank_exit.rank is not None:
        return error.rank == rank_exit.rank
    if error.host:
        return _is_by(error, rank_exit)
    return not error.is_secondary or rank_exit.code in _EXCEPTION_CODES


def _from_exit(rank_exit: RankExit) -> LoggedError:
    name = "Killed" if rank_exit.code == _KILLED else "Exit"
    line, text = rank_exit.line, rank_exit.statement
    last = line.number + rank_exit.length - 1
    return LoggedError(name, Certainty.FATAL, line, text, line.number, last, rank=rank_exit.rank)
