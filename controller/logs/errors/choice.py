"""Chooses, among the errors that a program did not survive, the one that ended it."""

from collections.abc import Sequence

from controller.logs.errors.findings import Evidence, Finding
from controller.logs.errors.launchers import RankExit

_KILLED = 137
# The codes that follow an uncaught exception in Python and in C++, and an abort in MPI.
_EXCEPTION_CODES = (1, 134, None)
# How long before a crash the error that led to it may have been logged.
_LEAD_SECONDS = 30


def choose(findings: Sequence[Finding], exits: Sequence[RankExit]) -> Finding | None:
    """`findings` are in the order printed."""
    ended = [each for each in findings if each.evidence >= Evidence.TOP_LEVEL]
    logged = [each for each in findings if each.evidence < Evidence.TOP_LEVEL]
    if causes := [each for each in ended if not each.is_echo]:
        return _best_cause(causes, findings)
    if silent := next((each for each in exits if not _is_explained(each, ended)), None):
        return _last_words([each for each in logged if _fits(each, silent)]) or _from_exit(silent)
    return ended[0] if ended else _last_words(logged)


def exit_of(
    finding: Finding, findings: Sequence[Finding], exits: Sequence[RankExit]
) -> RankExit | None:
    """The launcher's report of the rank that had this error."""
    # A launcher names the rank whose end it saw first, which may be one that only lost its peer.
    echoes = [each for each in findings if each.is_echo and each.evidence is Evidence.FATAL]
    for rank_exit in exits:
        if finding.rank is not None and rank_exit.rank is not None:
            if finding.rank == rank_exit.rank:
                return rank_exit
        elif _is_same_host(finding, rank_exit) and (
            finding.is_echo or not any(_is_by(each, rank_exit) for each in echoes)
        ):
            return rank_exit
    return None


def _best_cause(causes: Sequence[Finding], findings: Sequence[Finding]) -> Finding:
    if telling := [each for each in causes if not each.follows_from_another]:
        fatal = [each for each in telling if each.evidence is Evidence.FATAL]
        # Of the others, the last: had an earlier one ended the program, it would not be there.
        return fatal[0] if fatal else telling[-1]
    first = causes[0]
    leads = [
        each
        for each in findings
        if each.last < first.first and first.line.seconds_after(each.line) < _LEAD_SECONDS
        if _is_telling(each) and not each.follows_from_another
        if each.rank in (first.rank, None) or first.rank is None
        # Only a victim's own crash follows from its echo.
        if not (each.is_echo and each.host != first.host)
    ]
    return leads[-1] if leads else first


def _last_words(logged: Sequence[Finding]) -> Finding | None:
    def weight(each: Finding) -> tuple[bool, bool, Evidence, int]:
        return _is_telling(each), not each.is_echo, each.evidence, each.last

    return max(logged, key=weight, default=None)


def _is_telling(finding: Finding) -> bool:
    """False for a line that merely calls itself an error."""
    return finding.evidence > Evidence.MESSAGE or finding.error_class != "Exception"


def _is_same_host(finding: Finding, rank_exit: RankExit) -> bool:
    """True unless both name a host, and these differ."""
    hosts = {each.partition(".")[0] for each in (finding.host, rank_exit.host) if each}
    return len(hosts) < 2


def _is_by(finding: Finding, rank_exit: RankExit) -> bool:
    """True if the log shows that this rank printed the error."""
    if finding.rank is not None and rank_exit.rank is not None:
        return finding.rank == rank_exit.rank
    # A rank that MPI itself aborts has no exit code in mpirun's report.
    return bool(finding.host) and rank_exit.code is None and _is_same_host(finding, rank_exit)


def _fits(finding: Finding, rank_exit: RankExit) -> bool:
    """True if this rank may have ended with this error."""
    if finding.rank is not None and rank_exit.rank is not None:
        return finding.rank == rank_exit.rank
    if finding.host:
        return _is_by(finding, rank_exit)
    return not finding.is_echo or rank_exit.code in _EXCEPTION_CODES


def _is_explained(rank_exit: RankExit, echoes: Sequence[Finding]) -> bool:
    return any(_fits(each, rank_exit) for each in echoes)


def _from_exit(rank_exit: RankExit) -> Finding:
    name = "Killed" if rank_exit.code == _KILLED else "Exit"
    line, text = rank_exit.line, rank_exit.statement
    last = line.number + rank_exit.length - 1
    return Finding(name, Evidence.FATAL, line, text, line.number, last, rank=rank_exit.rank)
