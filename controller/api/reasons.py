"""Why a job is blocked, has restarted or has ended, as data.

Messages and advice are made from these, and no code reads a message back. Users' programs match
on the reasons, so none is ever renamed.
"""

from dataclasses import dataclass
from enum import StrEnum

from controller.api.outcome import Outcome
from controller.api.stored import Stored
from controller.api.times import AwareTime, after

# Failures this close together are probably one failure and its effects.
_TOGETHER_SECONDS = 30


class Failure(StrEnum):
    """The reasons of the Failed condition."""

    INVALID_SPEC = "InvalidSpec"
    POD_REJECTED = "PodRejected"
    REPLICA_FAILED = "ReplicaFailed"
    MASTER_UNREACHABLE = "MasterUnreachable"
    BACKOFF_LIMIT_EXCEEDED = "BackoffLimitExceeded"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    START_TIMEOUT = "StartTimeout"
    HUNG = "Hung"
    CANCELLED = "Cancelled"


class Block(StrEnum):
    """The reasons of the Blocked condition. Where several apply, the first listed is shown.

    Causes come before their effects: workers wait because the master cannot be scheduled.
    """

    INTERNAL_ERROR = "InternalError"
    STATE_TOO_NEW = "StateTooNew"
    CACHE_UNAVAILABLE = "CacheUnavailable"
    INVALID_SPEC = "InvalidSpec"
    POD_REJECTED = "PodRejected"
    TOO_FEW_REPLICAS = "TooFewReplicas"
    NOT_ADMITTED = "NotAdmitted"
    QUOTA_EXCEEDED = "QuotaExceeded"
    GANG_NOT_ADMITTED = "GangNotAdmitted"
    MISSING_DEPENDENCY = "MissingDependency"
    NAME_TAKEN = "NameTaken"
    ADMISSION_DENIED = "AdmissionDenied"
    WEBHOOK_UNAVAILABLE = "WebhookUnavailable"
    FORBIDDEN = "Forbidden"
    API_UNAVAILABLE = "APIUnavailable"
    NODE_LOST = "NodeLost"
    SUCCESS_UNCONFIRMED = "SuccessUnconfirmed"
    STUCK_TERMINATING = "StuckTerminating"
    UNSCHEDULABLE = "Unschedulable"
    SCHEDULING_GATED = "SchedulingGated"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    CONTAINER_CONFIG_ERROR = "ContainerConfigError"
    FAILED_MOUNT = "FailedMount"
    CONTAINER_CREATING = "ContainerCreating"
    REPLICA_ENDED = "ReplicaEnded"
    WORLD_SIZE_MISMATCH = "WorldSizeMismatch"
    CRASH_LOOP_BACK_OFF = "CrashLoopBackOff"
    SIDECAR_RUNNING = "SidecarRunning"
    LAUNCHER_NOT_STARTED = "LauncherNotStarted"
    WORKERS_NOT_READY = "WorkersNotReady"
    POD_NOT_READY = "PodNotReady"
    POD_NOT_STARTED = "PodNotStarted"
    NO_PROGRESS = "NoProgress"


class Hint(StrEnum):
    """A special case of a reason, which calls for advice of its own."""

    ADDED_CONTAINER = "AddedContainer"
    OLD_TEMPLATE = "OldTemplate"
    NEVER_FITS = "NeverFits"
    UNBOUND_CLAIM = "UnboundClaim"
    NO_SCHEDULER = "NoScheduler"
    MASTER_UNRESOLVED = "MasterUnresolved"
    ISTIO_BLOCKS_INIT = "IstioBlocksInit"
    LOST_KUEUE_PATCH = "LostKueuePatch"
    # These are for a suspended job.
    RESUMING = "Resuming"
    IN_QUEUE = "InQueue"
    DEACTIVATED = "Deactivated"
    NOT_RESUMED = "NotResumed"
    NO_WORKLOAD = "NoWorkload"
    # These are for NoProgress. All but the first come from the agents.
    SILENT = "Silent"
    RANKS_IDLE = "RanksIdle"
    RANK_BUSY = "RankBusy"
    RANK_FROZEN = "RankFrozen"
    RANK_BEHIND = "RankBehind"


@dataclass(frozen=True, slots=True)
class Cause:
    """What keeps a job from going on. Every pass finds it anew, so only its hint is stored."""

    reason: Block
    message: str
    hint: Hint | None = None


class Incident(Stored, frozen=True):
    """Something that went wrong: the end of a pod, or else what `note` says."""

    outcome: Outcome | None = None
    # Our own words. With an outcome, they follow its description.
    note: str = ""
    at: AwareTime | None = None
    # How many other pods failed at the same time.
    others: int = 0


# The reasons of remarks.
LATE_FAILURE = "LateFailure"
NOT_STARTED = "ReplicasNotStarted"
CUT_SHORT = "ReplicasCutShort"
LEFT_RUNNING = "PodsLeftRunning"


class Remark(Stored, frozen=True):
    """A warning that goes with an ending. It is also an event with this reason."""

    reason: str
    message: str
    # The pod that it is about, if that is only one.
    pod: str = ""
    # True if it was found after the job had ended.
    is_late: bool = False


class Ending(Stored, frozen=True):
    """How a job ended. Every pass renders the message of its last condition from this."""

    # None for a success.
    failure: Failure | None = None
    # What ended it, unless `last` says that, as in "backoffLimit 3 is used up after 4 failures".
    summary: str = ""
    hint: Hint | None = None
    # The failure that ended it, the one that its trouble began with, and an MPI worker's.
    last: Incident | None = None
    first: Incident | None = None
    of_worker: Incident | None = None
    # A failed pod whose log could not be read.
    unread_pod: str = ""
    # The role that failed by a limit or rule of its own, and that rule's position. The job's kind
    # may then choose to restart the job instead.
    role: str = ""
    rule: int | None = None
    remarks: tuple[Remark, ...] = ()

    @property
    def outcome(self) -> Outcome | None:
        return self.last.outcome if self.last else None

    @property
    def decisive(self) -> Outcome | None:
        """The last failure, unless that is unexplained and came just after an explained one."""
        last = self.last
        if last is None or last.at is None or (last.outcome and last.outcome.is_explained):
            return self.outcome
        earlier = (each for each in (self.of_worker, self.first) if each and each.at)
        close = (e.outcome for e in earlier if e.at and last.at <= after(e.at, _TOGETHER_SECONDS))
        return next((each for each in close if each and each.is_explained), last.outcome)
