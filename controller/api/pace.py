"""The timeout of `hang-timeout: auto`, which follows the times of a job's own steps.

It applies only to ranks that show no sign of work, so it need not cover a busy evaluation or
compilation. It has to cover a healthy wait, as for a file system or a server.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated

import msgspec

from controller.api.objects import Stored
from controller.api.text import count
from controller.api.times import format_duration

# Outside the training loop nothing tells how long a wait may last. PyTorch allows gloo as long.
UNPACED_SECONDS = 1800.0
# A hang that is ended by then is ended before NCCL's watchdog does so, at 10 minutes.
BEFORE_NCCL_SECONDS = 480.0
_SHORTEST_SECONDS = 60.0
# The timeout is the first multiple of the longest step. To stay ahead of NCCL it may go down to
# the second.
_TIMES_LONGEST, _LEAST_TIMES_LONGEST = 5, 2
# Each hang multiplies the timeout, in case it was a healthy pause that will come again.
_TIMES_PER_HANG, _MAX_HANGS = 3.0, 8
# A longer step is stored if it raises the timeout this much, so a healthy job costs few writes.
_WORTH_STORING = 1.2

_Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]


class Stage(Enum):
    # The ranks have taken too few steps to have a pace, or the agents cannot count their steps.
    STARTING = auto()
    TRAINING = auto()
    FINISHING = auto()


@dataclass(frozen=True, slots=True)
class Pace:
    """What the agents' progress records have shown since the job's containers last started."""

    stage: Stage = Stage.STARTING
    # The longest time from the end of one step to the end of the next, in whole seconds.
    longest_step: int = 0
    # True if a framework reports the steps, and false for a plain loop, whose end nobody announces.
    # None if no rank has reported any.
    has_framework: bool | None = None


class Pauses(Stored, frozen=True):
    """What a job's earlier attempts add to its pace."""

    longest_step: _Count = 0
    # How many hangs the timeout has ended between two steps, and how many at other times.
    hangs_in_training: _Count = 0
    other_hangs: _Count = 0

    def timeout(self, pace: Pace) -> float:
        floor = _SHORTEST_SECONDS if pace.has_framework else BEFORE_NCCL_SECONDS
        paced = max(floor, _for_step(max(self.longest_step, pace.longest_step)))
        paced *= _TIMES_PER_HANG ** min(self.hangs_in_training, _MAX_HANGS)
        unpaced = UNPACED_SECONDS * _TIMES_PER_HANG ** min(self.other_hangs, _MAX_HANGS)
        return paced if pace.stage is Stage.TRAINING else max(paced, unpaced)

    def explain(self, pace: Pace) -> str:
        """A sentence that says what the timeout is, and why."""
        hangs, longest = self.other_hangs, max(self.longest_step, pace.longest_step, 1)
        if pace.stage is Stage.STARTING:
            why = "the pace of the steps was not known"
        elif pace.stage is Stage.FINISHING:
            why = "the last step was over"
        else:
            hangs, why = (
                self.hangs_in_training,
                f"no step had taken over {format_duration(longest)}",
            )
            why += "" if pace.has_framework else " in a loop whose last step is not known"
        earlier = f", and it had grown with {count(hangs, 'earlier hang')}" if hangs else ""
        return f"The timeout was {format_duration(self.timeout(pace))}, since {why}{earlier}"

    def following(self, pace: Pace, *, has_hung: bool) -> "Pauses":
        is_longer = _for_step(pace.longest_step) > _WORTH_STORING * _for_step(self.longest_step)
        return Pauses(
            pace.longest_step if is_longer else self.longest_step,
            self.hangs_in_training + (has_hung and pace.stage is Stage.TRAINING),
            self.other_hangs + (has_hung and pace.stage is not Stage.TRAINING),
        )


def _for_step(longest: float) -> float:
    preferred = min(_TIMES_LONGEST * longest, BEFORE_NCCL_SECONDS)
    return max(_SHORTEST_SECONDS, preferred, _LEAST_TIMES_LONGEST * longest)
