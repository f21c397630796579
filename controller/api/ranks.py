"""What the lifecycle asks about a job's ranks, and what it is told from their probes' lines."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from controller.api.pod import Pod

# Each line of the probe has this, and then JSON.
MARK = "[trainwarden] "
# In the lines of a rank whose collectives are counted.
COUNTED = '"counted":true'
# A pod's annotation. Each new value makes its ranks print their stacks.
STACKS_REQUEST = "trainwarden.io/stacks-request"


@dataclass(frozen=True, slots=True)
class RankWatch:
    """Asks that the ranks of a running job be followed."""

    # By replica, as in "worker-1".
    pods: dict[str, Pod]
    main_container: str | None
    # Changes whenever one of those pods or its main container is replaced.
    run: int
    stall_seconds: float
    # For a stall in which no rank waits for another. With None, those wait for `hang_timeout`.
    report_after: float | None
    hang_timeout: float | None
    # The replicas that have ended for good. Their ranks still count in the world's size.
    ended: tuple[str, ...] = ()


class StallKind(StrEnum):
    """What the agents' records show about a job that makes no progress."""

    # A rank is at work outside the collectives, as when it saves a checkpoint.
    BUSY = "Busy"
    # An idle rank has not entered the collective in which the others wait.
    BEHIND = "Behind"
    # An idle rank's stack differs from the majority's.
    OUTLIER = "Outlier"
    # A rank has stopped reporting, so it holds the GIL or is frozen.
    FROZEN = "Frozen"
    # A rank has never reported, so it may be busy or frozen.
    UNHEARD = "Unheard"
    # Ranks wait, and the log of the one that they may be waiting for cannot be read.
    UNREADABLE = "Unreadable"
    # Every rank that is left waits in a collective.
    ALL_WAIT = "AllWait"
    # The ranks are idle, and none waits for another.
    NONE_WAITS = "NoneWaits"


@dataclass(frozen=True, slots=True)
class Stall:
    # Has no times in it, because each change is a status write.
    message: str
    # The suspect, or "" if none stands out.
    replica: str
    # Every rank's stack, with equal ones folded. Masked, and at most 16 KiB.
    stacks: str
    is_past_timeout: bool
    # When the job last made progress. None if an earlier controller found the stall.
    since: datetime | None = None
    # None unless the agents' records showed the stall.
    kind: StallKind | None = None


@dataclass(frozen=True, slots=True)
class SlowRank:
    message: str
    replica: str
    rank: int | None = None


@dataclass(frozen=True, slots=True)
class RankFindings:
    stall: Stall | None = None
    slow: SlowRank | None = None
    # False until enough has been read to say that there is no stall.
    is_settled: bool = False
