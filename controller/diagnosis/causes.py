"""Names a cause in one word, by which failures and lost time are counted."""

from controller.api.cause import (
    DEVICES_REFUSED,
    HUNG,
    Block,
    Disruption,
    Failure,
    Outcome,
    RootCause,
)
from controller.api.error_classes import ERROR_CLASSES
from controller.api.history import AFTER_THE_END, REQUESTED, RESTART, RunState
from controller.api.job import Job
from controller.api.status import Phase

OUT_OF_MEMORY = "OutOfMemory"
_OF_A_PROGRAM = (Failure.REPLICA_FAILED, Failure.BACKOFF_LIMIT_EXCEEDED)
# The reasons with which a kubelet fails a pod for a cause that is no disruption.
_OF_A_KUBELET = ("Evicted", DEVICES_REFUSED)
_OF_A_PERIOD = (*RunState, AFTER_THE_END, REQUESTED, RESTART)
_KNOWN = frozenset((*Block, *Failure, *ERROR_CLASSES, *Disruption, *_OF_A_KUBELET, *_OF_A_PERIOD))


def as_label(cause: str) -> str:
    """Tenants can edit a job's state, so a metric takes a cause only from a fixed set."""
    return cause if cause in _KNOWN else "Other"


def cause_of(outcome: Outcome) -> str:
    """A class of error, or a word such as NodeLost. Empty if the pod gave none."""
    if outcome.disruption:
        return outcome.disruption.value
    if outcome.is_hang:
        return HUNG
    if outcome.root_cause:
        return outcome.root_cause.error.error_class
    exit_ = outcome.exit
    if outcome.reason or exit_ is None or not exit_.code:
        return outcome.reason
    if exit_.reason == "OOMKilled":
        return OUT_OF_MEMORY
    return "Killed" if exit_.was_killed else "Exit"


def cause_of_failure(job: Job) -> str:
    """The class of the error that failed the job, or else the reason. Empty unless it failed."""
    if (failed := job.status.holding(Phase.FAILED)) is None:
        return ""
    if cause := fatal_error(job):
        return cause.error.error_class
    outcome = job.ending.decisive if job.ending and failed.reason in _OF_A_PROGRAM else None
    return OUT_OF_MEMORY if outcome and outcome.was_oom_killed else failed.reason


def fatal_error(job: Job) -> RootCause | None:
    """The root cause of the failure that ended the job."""
    failed = job.status.holding(Phase.FAILED)
    if failed is None or failed.reason not in _OF_A_PROGRAM:
        return None
    if job.ending is None:
        return job.state.run.root_cause  # An earlier release stored only this.
    return outcome.root_cause if (outcome := job.ending.decisive) else None
