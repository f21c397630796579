"""The error that made a job fail, as its programs reported it."""

from controller.api.stored import Stored
from controller.api.times import AwareTime

# The classes that say how a process ended, but not why.
UNEXPLAINED = ("Crash", "Killed", "Exit")
# These stand in for the line of an error where a container logged none.
OOM_KILLED, NO_ERROR = "ran out of memory (OOMKilled)", "failed and logged no error"
# In the job's ConfigMap of errors: every rank's stack at the latest stall.
STACKS_KEY = "stacks.log"


class ProgramError(Stored, frozen=True):
    """What one log says of how its program ended. All text is masked, printable and one line."""

    # The name of a row in `error_classes`.
    error_class: str
    # As in "KeyError: 'label_ids'". At most 200 characters.
    line: str
    # As in "train.py:8": the innermost frame that is not a library's. At most 80 characters.
    location: str = ""
    rank: int | None = None

    @property
    def was_logged(self) -> bool:
        return self.line not in (OOM_KILLED, NO_ERROR)


class RootCause(Stored, frozen=True):
    # As in "worker-1".
    replica: str
    pod: str
    node: str
    error: ProgramError
    # When its container exited, on the API server's clock, or else when its log was read.
    at: AwareTime
    attempt: int = 1
    # False if the error is only what a rank reports that has lost a peer.
    certain: bool = True
    # How many other replicas reported the same error.
    alike: int = 0
    # If it is not certain: the replicas that ran on without complaint, if they are few.
    suspects: tuple[str, ...] = ()
    # Where its log is in the job's ConfigMap of errors. Empty if it is not kept.
    log_key: str = ""

    @property
    def is_tentative(self) -> bool:
        """True if it may be only an effect. A rank that loses a peer can crash in native code."""
        return not self.certain or self.error.error_class in UNEXPLAINED


def errors_name(job_name: str) -> str:
    """Of the ConfigMap that keeps a job's logs."""
    return f"{job_name}-errors"
