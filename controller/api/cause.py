"""Why a pod has ended, and why a job is blocked, has restarted or has ended, as data.

Messages and advice are made from these, and no code reads a message back. Users' programs match
on the reasons, so none is ever renamed.
"""

from dataclasses import dataclass
from enum import StrEnum

from controller.api.objects import Stored
from controller.api.times import AwareTime, after

# The class of error of a process that got SIGKILL.
KILLED = "Killed"
# The classes that say how a process ended, but not why.
UNEXPLAINED = ("Crash", KILLED, "Exit")
# These stand in for the line of an error where a container logged none.
OOM_KILLED, NO_ERROR = "ran out of memory (OOMKilled)", "failed and logged no error"
# In the job's ConfigMap of errors: every rank's stack at the latest stall.
STACKS_KEY = "stacks.log"
# A shell reports death by signal N as 128 + N.
FIRST_SIGNAL_CODE = 128
SIGKILL_CODE = FIRST_SIGNAL_CODE + 9
# The reason of an outcome that stands for a whole job that ran past its hang timeout.
HUNG = "Hung"
# A kubelet rejects a pod with this reason when it cannot allocate its devices, as for a lost GPU.
DEVICES_REFUSED = "UnexpectedAdmissionError"
# Its other reasons that say only that this node has no room for the pod, or no longer suits it.
# One more begins with "OutOf", which the name of a resource follows.
_UNFIT_NODE = (
    *("TopologyAffinityError", "VolumeAttachmentLimitExceeded", "InvalidNodeInfo"),
    *("NodeAffinity", "NodePorts", "TaintToleration"),
)
# Failures this close together are probably one failure and its effects.
_TOGETHER_SECONDS = 30


class ProgramError(Stored, frozen=True):
    """What one log says of how its program ended. All text is masked, printable and one line."""

    # The name of a row in `error_classes`.
    error_class: str
    # As in "KeyError: 'label_ids'". At most 200 characters.
    line: str
    # As in "train.py:8": the innermost frame that is not a library's. At most 80 characters.
    location: str = ""
    rank: int | None = None
    # True for an `Exception` of a type that a mistake in the code or in its input raises.
    blames_code: bool = False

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
    # False if the error is only what a rank reports that has lost a peer, or waited for a busy one.
    certain: bool = True
    # How many other replicas reported the same error.
    alike: int = 0
    # If it is not certain: the replicas that ran on without complaint, if they are few.
    suspects: tuple[str, ...] = ()
    # Where its log is in the job's ConfigMap of errors. Empty if it is not kept.
    log_key: str = ""
    # True if its peers timed out while this rank was stalled. The error then has the class of
    # theirs, and its line describes the stall.
    stalled: bool = False

    @property
    def is_hang(self) -> bool:
        return self.stalled and self.certain

    @property
    def is_tentative(self) -> bool:
        """True if it may be only an effect. A rank that loses a peer can crash in native code."""
        return not self.certain or self.stalled or self.error.error_class in UNEXPLAINED


def errors_name(job_name: str) -> str:
    """Of the ConfigMap that keeps a job's logs."""
    return f"{job_name}-errors"


class Disruption(StrEnum):
    """The ways in which a pod is stopped through no fault of its own."""

    DELETED = "Deleted"
    DRAINED = "Drained"
    PREEMPTED = "Preempted"
    NODE_LOST = "NodeLost"
    NODE_SHUTDOWN = "NodeShutdown"
    NODE_PRESSURE = "NodePressure"


class ContainerExit(Stored, frozen=True):
    container: str
    code: int
    reason: str = ""
    message: str = ""
    # This is on the node's clock, so it is compared only with times from the same node.
    finished_at: AwareTime | None = None
    # The code of the rank that failed, where a wrapper such as torchrun hides it behind its own.
    rank_code: int | None = None
    # True if the code is 0 although the log ends with a crash, as after `torchrun ... | tee log`.
    hides_failure: bool = False

    @property
    def failed(self) -> bool:
        return self.code != 0 or self.hides_failure

    @property
    def was_oom_killed(self) -> bool:
        return self.reason == "OOMKilled"

    @property
    def was_killed(self) -> bool:
        return self.code >= FIRST_SIGNAL_CODE


class Position(Stored, frozen=True):
    """How far the job had trained when it failed."""

    # The steps that were complete. None if no log showed any.
    step: int | None = None
    # False if it may have taken more, as when it prints one step in hundreds, or died silently.
    is_exact: bool = False
    has_checkpoint: bool = False
    # True if it failed as it loaded a checkpoint that the agent chose.
    failed_to_load: bool = False


class Outcome(Stored, frozen=True):
    role: str
    index: int
    pod: str
    node: str = ""
    # When our watch showed the end, or the start of the disruption. None if it may have begun
    # long before we heard of it.
    seen_at: AwareTime | None = None
    # True if the pod succeeded by itself.
    succeeded: bool = False
    disruption: Disruption | None = None
    # True if the pod was deleted before it ended.
    deleted: bool = False
    # Kubernetes' words about the whole pod.
    reason: str = ""
    message: str = ""
    main_exit: ContainerExit | None = None
    # The non-zero exits of its other containers, native sidecars aside.
    other_exits: tuple[ContainerExit, ...] = ()
    # What the logs showed to have caused it, which may be another replica's error.
    root_cause: RootCause | None = None
    # What a health checker or a kubelet said of `blamed_node` at the time.
    node_trouble: str = ""
    # Only under `recovery: auto`.
    position: Position | None = None
    # For a launcher that failed before its workers had started: which had not, in words.
    unstarted_workers: str = ""
    # The type and status of each condition of the pod that a rule of its role asks about.
    conditions: tuple[tuple[str, str], ...] = ()

    @property
    def blamed_node(self) -> str:
        """Where the failure began. Empty if that is not known."""
        cause = self.root_cause
        return self.node if cause is None else cause.node if cause.certain else ""

    @property
    def replica(self) -> tuple[str, int]:
        return self.role, self.index

    @property
    def interrupted(self) -> bool:
        """True if something else stopped the pod, so its exit code only answers SIGTERM.

        An eviction that is no disruption is one for passing the pod's own storage limit.
        """
        return self.disruption is not None or self.reason == "Evicted"

    @property
    def was_rejected(self) -> bool:
        """True if its kubelet would not run it, for a reason that another node may not have."""
        return self.reason in (DEVICES_REFUSED, *_UNFIT_NODE) or self.reason.startswith("OutOf")

    @property
    def failed_exits(self) -> tuple[ContainerExit, ...]:
        main = self.main_exit
        return (main, *self.other_exits) if main and main.failed else self.other_exits

    @property
    def exit(self) -> ContainerExit | None:
        """The exit that best explains the outcome."""
        return next(iter(self.failed_exits), self.main_exit)

    @property
    def was_oom_killed(self) -> bool:
        return any(each.was_oom_killed for each in self.failed_exits)

    @property
    def is_hang(self) -> bool:
        """True if the job passed its hang timeout, or ranks timed out waiting for an idle one."""
        return self.reason == HUNG or (self.root_cause is not None and self.root_cause.is_hang)

    @property
    def is_explained(self) -> bool:
        """True if more than an exit code is known about why it failed."""
        return self.root_cause is not None or self.was_oom_killed

    def seen_before(self, other: "Outcome") -> bool:
        """False if the order is unknown."""
        return bool(self.seen_at and other.seen_at and self.seen_at < other.seen_at)


class Loss(Stored, frozen=True):
    """A replica that its peers lost in mid-run."""

    outcome: Outcome
    # None while its pod may still be running.
    stopped_at: AwareTime | None = None
    # True if it has already been charged to backoffLimit.
    counted: bool = False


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
    # Only for a job that another operator runs. Our controller knows why it has created no pod.
    POD_NOT_CREATED = "PodNotCreated"
    NO_PROGRESS = "NoProgress"


class Hint(StrEnum):
    """A special case of a reason, which calls for advice of its own."""

    ADDED_CONTAINER = "AddedContainer"
    OLD_TEMPLATE = "OldTemplate"
    NEVER_FITS = "NeverFits"
    UNBOUND_CLAIM = "UnboundClaim"
    UNALLOCATED_DEVICES = "UnallocatedDevices"
    NO_SCHEDULER = "NoScheduler"
    MASTER_UNRESOLVED = "MasterUnresolved"
    ISTIO_BLOCKS_INIT = "IstioBlocksInit"
    LOST_KUEUE_PATCH = "LostKueuePatch"
    # These are for a failure that `recovery: auto` does not retry.
    NO_RETRY_HELPS = "NoRetryHelps"
    REPEATED = "Repeated"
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
    RANK_UNKNOWN = "RankUnknown"
    RENDEZVOUS = "Rendezvous"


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
# These are for a job that runs on.
HOLDS_UP_REPAIR = "HoldsUpRepair"
ON_UNHEALTHY_NODE = "OnUnhealthyNode"
QUEUE_IGNORED = "QueueIgnored"


class Remark(Stored, frozen=True):
    """A warning that goes with an ending or a run. It is also an event with this reason."""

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
    # The failure that ended the job, and the first of the series that led to it.
    last: Incident | None = None
    first: Incident | None = None
    # A recent failure of an MPI worker, or why one is stuck, which may have caused its launcher's.
    of_worker: Incident | None = None
    # A failed pod whose log could not be read.
    unread_pod: str = ""
    # The role that failed by a limit or rule of its own, and that rule's position. The job's kind
    # may then choose to restart the job instead.
    role: str = ""
    rule: int | None = None
    # If that role retries each replica by itself: how many of them have failed for good.
    abandoned: int = 0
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
