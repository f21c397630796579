"""Reads one container's log, and reports the error that ended its program."""

from dataclasses import dataclass, replace
from datetime import datetime

from controller.api.logs import FinalReport, StepTimes
from controller.api.root_cause import ProgramError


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
    # Only for a container that exited with 0. Its `error` is then the one that this reports.
    final: FinalReport | None = None
    # On the node's clock.
    steps: StepTimes | None = None
    # Only while it runs: true if its ranks say that they belong to a group that spans other pods.
    has_peers_elsewhere: bool = False


def read_log(data: bytes, *, exit_code: int | None) -> LogReport:
    """`data` is a log's tail with timestamps. `exit_code` is None while the container runs."""
    # Imported late: a controller whose jobs all run well need not spend the time or the memory.
    from controller.logs.errors.choice import choose, exit_of
    from controller.logs.errors.excerpt import excerpt_of, one_line
    from controller.logs.errors.last_words import final_report, has_peers_elsewhere, step_times
    from controller.logs.errors.launchers import RankExit, last_run, read_exits
    from controller.logs.errors.search import find_errors
    from controller.logs.errors.survival import not_survived
    from controller.logs.lines import split_lines

    whole = split_lines(data)
    lines, steps = last_run(whole), step_times(whole)
    exits = read_exits(lines)
    found, reports = find_errors(lines)
    final = final_report(lines, found) if exit_code == 0 else None
    if exit_code == 0 and final is None:
        return LogReport(excerpt=excerpt_of(whole, None), steps=steps)
    findings = list(not_survived(found, lines, reports, exits, 1 if final else exit_code))
    finding = choose(findings, exits)
    if finding is None:
        report = LogReport(excerpt=excerpt_of(whole, None), final=final, steps=steps)
        return replace(report, has_peers_elsewhere=exit_code is None and has_peers_elsewhere(lines))
    rank_exit = exit_of(finding, findings, exits) or RankExit(finding.line)
    return LogReport(
        error=ProgramError(
            error_class=finding.error_class,
            line=one_line(finding.text, 200),
            location=one_line(finding.location, 80),
            rank=rank_exit.rank if finding.rank is None else finding.rank,
        ),
        rank_exit_code=rank_exit.code,
        host=one_line(rank_exit.host or finding.host, 253),
        logged_at=finding.line.at,
        excerpt=excerpt_of(lines, finding),
        final=final,
        steps=steps,
    )
