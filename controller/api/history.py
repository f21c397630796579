"""What a job has been doing, and what its GPUs were spent on. It is part of the job's state."""

from collections import Counter
from enum import StrEnum
from typing import Annotated

import msgspec

from controller.api.cause import Block
from controller.api.objects import Stored
from controller.api.progress import StepNumber
from controller.api.times import AwareTime

# The cause of the loss while pods of a job that has ended still hold GPUs.
AFTER_THE_END = "AfterTheEnd"
# The reasons of a restart that no pod's end caused.
REQUESTED, RESTART = "Requested", "Restart"

# Anyone who may edit the job may edit these, so no sum of them can overflow.
_Amount = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
_GpuSeconds = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class RunState(StrEnum):
    SUSPENDED = "Suspended"
    # It waits for a queue, a quota or a node.
    QUEUED = "Queued"
    STARTING = "Starting"
    # Every replica that training needs is up, and no stall is known.
    RUNNING = "Running"
    STALLED = "Stalled"
    RESTARTING = "Restarting"
    ENDED = "Ended"


class StepLoss(StrEnum):
    """The ways in which time in Running is lost. Only the job's steps reveal them."""

    # From the start of the containers until the first step.
    LOADING = "Loading"
    SAVING = "Saving"
    # The work after the checkpoint from which a later attempt went on.
    REPEATED = "RepeatedSteps"


class Period(Stored, frozen=True):
    """It lasts until the next begins."""

    at: AwareTime
    state: RunState
    # A reason of the Blocked condition, a class of error, or a word such as Preempted.
    reason: str = ""
    note: str = ""
    attempt: _Amount = 1
    # `GpuTime.useful` when it began. None until the job has had a GPU, and from an earlier release.
    useful_before: _GpuSeconds | None = None

    @property
    def idle_cause(self) -> str:
        """Why GPUs that the job holds meanwhile do no work. Empty if they may."""
        if self.state is RunState.RUNNING:
            return ""
        return AFTER_THE_END if self.state is RunState.ENDED else self.reason or self.state.value

    @property
    def may_be_busy(self) -> bool:
        """True if only what comes next can tell a hang from quiet work."""
        return self.state is RunState.STALLED and self.reason == Block.NO_PROGRESS


class GpuTime(Stored, frozen=True):
    """In GPU-seconds."""

    # How far it has been counted, and how many GPUs the job held then.
    until: AwareTime | None = None
    held: _Amount = 0
    # The time in Running. The job's steps may show a part of it to be lost as well.
    useful: _GpuSeconds = 0
    lost: dict[str, _GpuSeconds] = msgspec.field(default_factory=dict)
    # Spent in the present period, if that `may_be_busy`.
    undecided: _GpuSeconds = 0

    @property
    def total(self) -> float:
        return self.useful + self.undecided + sum(self.lost.values())

    @property
    def losses(self) -> Counter[str]:
        """By cause, with a stall that still lasts."""
        return Counter(self.lost) + Counter({Block.NO_PROGRESS.value: self.undecided})


class NodeFailures(Stored, frozen=True):
    node: str
    cause: str
    count: _Amount = 1


class Ledger(Stored, frozen=True):
    """What a job's steps have shown about some of its time, in seconds or in GPU-seconds."""

    # The time of the steps after `first_step` up to `last_step`. A restart may yet discard them.
    kept: _GpuSeconds = 0
    first_step: StepNumber = 0
    last_step: StepNumber = 0
    unverified: _GpuSeconds = 0
    lost: dict[str, _GpuSeconds] = msgspec.field(default_factory=dict)


class Settled(Stored, frozen=True):
    """Sums that stand in for the periods up to `until`, since some of those were dropped."""

    until: AwareTime
    # Only for the time in Running, since `GpuTime` has the rest.
    gpus: Ledger = msgspec.field(default_factory=Ledger)
    wall: Ledger = msgspec.field(default_factory=Ledger)


class History(Stored, frozen=True):
    periods: tuple[Period, ...] = ()
    # How many periods were dropped after the first `KEPT_FIRST`. The sums still include them.
    omitted: _Amount = 0
    gpu_time: GpuTime = GpuTime()
    node_failures: tuple[NodeFailures, ...] = ()
    settled: Settled | None = None


KEPT_FIRST, MAX_PERIODS = 3, 32
