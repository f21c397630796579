"""Drops the errors that a program survived, going by what it printed next and when."""

from bisect import bisect_right
from collections.abc import Container, Iterator, Sequence

from msgspec.structs import replace

from controller.logs.errors.findings import Evidence, Finding
from controller.logs.errors.launchers import RankExit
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


def not_survived(
    findings: Sequence[Finding],
    lines: Sequence[LogLine],
    reports: Container[int],
    exits: Sequence[RankExit],
    exit_code: int | None,
) -> Iterator[Finding]:
    """`findings` are in order. `reports` has the numbers of the lines that report an error."""
    rest = [line for line in lines if line.number not in reports]
    output = [line for line in rest if is_own_output(line)]
    steps = [line for line in rest if is_progress(line)]
    failed_ranks = {each.rank for each in exits} - {None}
    code = exits[0].code if exits else exit_code
    is_running = exit_code is None and not exits

    def went_on(finding: Finding) -> bool:
        line_count, line_seconds = _after(output, lines[finding.last])
        step_count, step_seconds = _after(steps, lines[finding.last])
        if finding.evidence is Evidence.FATAL:
            has_failed = finding.rank in failed_ranks
            return not has_failed and step_count > 1 and step_seconds > _STOP_SECONDS
        if is_running or code in _SUDDEN_CODES:
            if finding.evidence is Evidence.TOP_LEVEL:
                return max(line_seconds, step_seconds) > _REORDER_SECONDS
            # A step that reports a NaN loss is still a step.
            is_step = finding.evidence is Evidence.MESSAGE and is_progress(finding.line)
            return not is_running or is_step or max(line_seconds, step_seconds) > _REORDER_SECONDS
        is_long = line_count > _CLEANUP_LINES
        if finding.evidence is Evidence.TOP_LEVEL:
            grace = _STOP_SECONDS if exits and code == 1 else _REORDER_SECONDS
            has_trained = step_count > 1 and step_seconds > grace
            return has_trained or (is_long and line_seconds > _CLEANUP_SECONDS)
        if step_seconds > _REORDER_SECONDS or line_seconds > _CLEANUP_SECONDS:
            return True
        return is_long and (finding.evidence is Evidence.MESSAGE or line_seconds > _STOP_SECONDS)

    return (each for each in _with_handlers_told(findings, bool(exits)) if not went_on(each))


def _with_handlers_told(findings: Sequence[Finding], has_launcher: bool) -> Iterator[Finding]:
    """Marks a traceback from the top as caught, if a later one shows that the program ran on."""
    tracebacks = [each for each in findings if each.is_uncaught_exception]
    for finding in findings:
        if finding.evidence is Evidence.TOP_LEVEL:
            last = tracebacks[-1]
            # Once ranks have joined, PyTorch puts a prefix on whatever they do not catch.
            has_joined = last.evidence is Evidence.FATAL
            is_one_process = not has_launcher and last.line.prefix == finding.line.prefix
            is_later = last.line.seconds_after(finding.line) > _STOP_SECONDS
            if has_joined or (is_one_process and is_later and not last.follows_from_another):
                finding = replace(finding, evidence=Evidence.CAUGHT)
        yield finding


def _after(lines: Sequence[LogLine], error: LogLine) -> tuple[int, float]:
    """How many of these lines follow the error, and how much later the last one came."""
    count = len(lines) - bisect_right(lines, error.number, key=lambda line: line.number)
    if not count:
        return 0, 0.0
    # With no timestamps, lines are all there is to go by.
    return count, lines[-1].seconds_after(error) if lines[-1].at and error.at else float(count)
