"""A request that a job's ranks save a checkpoint, and what came of it."""

from enum import StrEnum

from controller.api.objects import Stored
from controller.api.progress import Checkpoint, StepNumber
from controller.api.times import AwareTime

# No save is waited for longer than this.
MAX_SAVE_SECONDS = 3600


class SaveResult(StrEnum):
    SAVED = "Saved"
    FAILED = "Failed"
    # The script is not training, or trains in a way that the agent cannot save.
    DECLINED = "Declined"
    # The script was sent the signal that it named. Only it knows whether it has saved.
    SIGNALLED = "Signalled"
    NO_ANSWER = "NoAnswer"
    TIMED_OUT = "TimedOut"
    # A rank ended first.
    INTERRUPTED = "Interrupted"


class Save(Stored, frozen=True):
    # It rises with each request, so that no answer to an earlier one is taken for its own.
    number: StepNumber
    attempt: StepNumber
    asked_at: AwareTime
    # True if the ranks then wait to be stopped, and false if they train on.
    before_stop: bool = False
    # The token of the `trainwarden checkpoint` that it answers.
    request: str = ""
    # True once an agent has said that it has begun.
    is_accepted: bool = False
    # When a rank was seen to have ended meanwhile.
    lost_at: AwareTime | None = None
    # These are set when it is over.
    result: SaveResult | None = None
    ended_at: AwareTime | None = None
    checkpoint: Checkpoint | None = None
    # Why it was declined or has failed.
    why: str = ""


def timeout_of(save: Save, save_timeout: float | None) -> float:
    """The job's save timeout limits only a save that holds up a stop."""
    return (save_timeout or 0) if save.before_stop else MAX_SAVE_SECONDS
