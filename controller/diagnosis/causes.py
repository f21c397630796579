"""Names a cause in one word, by which failures and lost time are counted."""

from controller.api.outcome import Outcome
from controller.api.reasons import Failure
from controller.api.state import JobState
from controller.api.status import JobStatus, Phase

OUT_OF_MEMORY = "OutOfMemory"
_OF_A_PROGRAM = (Failure.REPLICA_FAILED, Failure.BACKOFF_LIMIT_EXCEEDED)


def cause_of(outcome: Outcome) -> str:
    """A class of error, or a word such as NodeLost. Empty if the pod gave none."""
    if outcome.disruption:
        return outcome.disruption.value
    if outcome.root_cause:
        return outcome.root_cause.error.error_class
    exit_ = outcome.exit
    if outcome.reason or exit_ is None or not exit_.code:
        return outcome.reason
    if exit_.reason == "OOMKilled":
        return OUT_OF_MEMORY
    return "Killed" if exit_.was_killed else "Exit"


def cause_of_failure(state: JobState, status: JobStatus) -> str:
    """The class of the error that failed the job, or else the reason. Empty unless it failed."""
    failed, cause = status.condition(Phase.FAILED), state.root_cause
    if failed is None or failed.status != "True":
        return ""
    if failed.reason in _OF_A_PROGRAM:
        if cause and cause.error.line in failed.message:
            return cause.error.error_class
        if "(OOMKilled)" in failed.message:
            return OUT_OF_MEMORY
    return failed.reason
