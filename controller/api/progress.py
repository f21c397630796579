"""How far a job has trained, in steps. It is part of the job's state."""

from typing import Annotated

import msgspec

from controller.api.objects import Stored
from controller.api.times import AwareTime

# Logs are tenants' text, and anyone who may edit the job may edit its state. So no sum of these
# can overflow.
StepNumber = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class Checkpoint(Stored, frozen=True):
    step: StepNumber
    # Masked and printable. Empty if it is not known.
    path: str = ""
    # False for one that the script wrote by itself.
    by_agent: bool = False
    # How long it took to write, or 0 if that is not known.
    seconds: Seconds = 0


class Stretch(Stored, frozen=True):
    """The steps that one start of the job's processes has taken."""

    attempt: StepNumber
    # It took the steps after `first_step`, up to and including `last_step`.
    first_step: StepNumber
    last_step: StepNumber
    # When the first of them began and the last one ended, on the API server's clock.
    began_at: AwareTime
    last_step_at: AwareTime
    # The part of that time that went into writing checkpoints.
    saving_seconds: Seconds = 0
    resumed_from: Checkpoint | None = None


class Progress(Stored, frozen=True):
    # The oldest first. Empty if no step is known.
    stretches: tuple[Stretch, ...] = ()
    total_steps: StepNumber | None = None
    # The newest one that was seen to finish.
    checkpoint: Checkpoint | None = None

    @property
    def step(self) -> int | None:
        return self.stretches[-1].last_step if self.stretches else None
