"""Why a job failed or is blocked. Programs match on these, so none is ever renamed."""

from dataclasses import dataclass
from enum import StrEnum

from controller.api.outcome import Outcome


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


@dataclass(frozen=True, slots=True)
class RoleFailure:
    """A role has passed one of its own limits, or one of its own rules has failed it."""

    role: str
    # The pod that failed last, and the position of the rule that it matched.
    outcome: Outcome | None = None
    rule: int | None = None


@dataclass(frozen=True, slots=True)
class Ending:
    """Why a job failed."""

    failure: Failure
    message: str
    # With this, the job's kind may choose to restart it instead.
    of_role: RoleFailure | None = None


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


@dataclass(frozen=True, slots=True)
class Cause:
    """What keeps a job from going on."""

    reason: Block
    message: str
