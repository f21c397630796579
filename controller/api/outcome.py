"""How one pod of a replica ended. Policies, messages and events all read this one record."""

from enum import StrEnum

from controller.api.root_cause import RootCause
from controller.api.stored import Stored
from controller.api.times import AwareTime

# A shell reports death by signal N as 128 + N.
_FIRST_SIGNAL_CODE = 128
# The reason of an outcome that stands for a whole job that ran past its hang timeout.
HUNG = "Hung"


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
        return self.code >= _FIRST_SIGNAL_CODE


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
    # What a health checker said of `blamed_node` at the time.
    node_trouble: str = ""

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
