"""Chooses, among the replicas that failed together, the one whose error caused the others'."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from controller.api.cause import NO_ERROR, OOM_KILLED, UNEXPLAINED, ProgramError
from controller.api.error_classes import ERROR_CLASSES
from controller.api.pod import Exit, Pod
from controller.logs.errors.report import LogReport

# SIGABRT, SIGBUS, SIGKILL and SIGSEGV. A rank that only lost its peer seldom ends in these ways.
_CRASH_CODES = (134, 135, 137, 139)
# These may also follow from a peer's failure, as when the peer is the service that is gone.
_MAY_BE_SECONDARY = ("Exception", "ServiceError", "ActorLost", "WorkersUnreachable")


@dataclass(frozen=True, slots=True)
class Evidence:
    """One run of one container."""

    pod: Pod
    # None if it still runs.
    exit: Exit | None
    # On the API server's clock.
    at: datetime
    # None if its log has not been read.
    report: LogReport | None

    @property
    def error(self) -> ProgramError | None:
        logged = self.report.error if self.report else None
        if self.exit is None:
            return logged
        if self.exit.reason == "OOMKilled" and not (logged and logged.error_class == "OutOfMemory"):
            return ProgramError("OutOfMemory", OOM_KILLED, rank=logged.rank if logged else None)
        # A rank that lost a peer exits with 1, so without its log that code proves nothing.
        is_own = self.report is not None or self.exit.exit_code not in (0, 1)
        return logged or (ProgramError("Exit", NO_ERROR) if is_own else None)

    @property
    def is_secondary(self) -> bool:
        return self.error is not None and ERROR_CLASSES[self.error.error_class].is_secondary


def likeliest(found: Sequence[Evidence]) -> Evidence | None:
    """Nodes' clocks differ, so the sort of error comes before its time."""
    return min((each for each in found if each.error), key=_order, default=None)


def _order(evidence: Evidence) -> tuple[int, datetime]:
    error, report, exit_ = evidence.error, evidence.report, evidence.exit
    name = error.error_class if error else ""
    crashed = (
        exit_ is not None
        and ((report and report.rank_exit_code) or exit_.exit_code) in _CRASH_CODES
    )
    if evidence.is_secondary:
        rank = 4
    elif name == "Exit" and not crashed:
        rank = 3
    elif name in _MAY_BE_SECONDARY:
        rank = 2
    else:
        rank = int(name in UNEXPLAINED)
    logged_at = report.logged_at if report else None
    return rank, evidence.pod.cluster_time(logged_at) if logged_at else evidence.at
