"""How far a job has trained, in steps. It is part of the job's state."""

import math
from typing import Annotated

import msgspec

from controller.api.objects import Stored
from controller.api.times import AwareTime

# Logs are tenants' text, and anyone who may edit the job may edit its state. So no sum of these
# can overflow.
MAX_STEP = 10**12
StepNumber = Annotated[int, msgspec.Meta(ge=0, le=MAX_STEP)]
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
    # False if no log showed its first steps. It is then taken to have begun with its container,
    # and to have repeated no step.
    is_start_known: bool = True
    # True if its count may have begun at 0 although the script resumed, as a plain loop's does.
    may_count_afresh: bool = False

    @property
    def steps(self) -> int:
        return max(self.last_step - self.first_step, 0)

    @property
    def seconds(self) -> float:
        return max((self.last_step_at - self.began_at).total_seconds(), 0)


class OmittedStretches(Stored, frozen=True):
    """The oldest stretches, for which the state has no room. The history has their sums."""

    count: StepNumber
    # When the last of them ended.
    until: AwareTime


class NonFiniteLoss(Stored, frozen=True):
    # "nan", "inf" or "-inf".
    value: str
    step: StepNumber | None = None


class Notice(Stored, frozen=True):
    """Something that the agent says the user should know. `NoticeRecord` lists the reasons."""

    reason: str
    # Masked and printable.
    detail: str = ""


# Pairs of a step and its loss, in the order of the steps. Every loss is finite.
LossCurve = tuple[tuple[StepNumber, float], ...]


class Progress(Stored, frozen=True):
    # The oldest first. Empty if no step is known. That of a run under way is usually missing, since
    # a healthy job's state is not written.
    stretches: tuple[Stretch, ...] = ()
    total_steps: StepNumber | None = None
    # The newest one that was seen to finish.
    checkpoint: Checkpoint | None = None
    omitted: OmittedStretches | None = None
    # The latest, as text, since JSON has no "nan" or "inf". Empty if none is known.
    loss: str = ""
    losses: LossCurve = ()
    first_non_finite: NonFiniteLoss | None = None
    notices: tuple[Notice, ...] = ()
    # The time of the latest step or loss in all this.
    as_of: AwareTime | None = None

    @property
    def step(self) -> int | None:
        return self.stretches[-1].last_step if self.stretches else None

    @property
    def has_diverged(self) -> bool:
        """True if its latest loss is NaN or infinite."""
        loss = parse_loss(self.loss)
        return loss is not None and not math.isfinite(loss)


def parse_loss(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def format_loss(loss: float) -> str:
    return f"{loss:.6g}"
