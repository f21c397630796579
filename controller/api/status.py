"""A job's status, in the shape that Kubeflow's CRDs, its SDK and Kueue expect."""

from enum import StrEnum
from typing import Any, TypeVar

import msgspec

from controller.api.objects import Stored

T = TypeVar("T")


class Phase(StrEnum):
    """The condition types. Of those that are True, the first listed is the job's present state."""

    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    BLOCKED = "Blocked"
    SUSPENDED = "Suspended"
    RESTARTING = "Restarting"
    RUNNING = "Running"
    CREATED = "Created"


class Condition(Stored, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    # Times stay text, so that what another controller wrote is written back unchanged.
    last_update_time: str | None = None
    last_transition_time: str | None = None


class ReplicaStatus(Stored, frozen=True):
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    selector: str = ""
    # Only where whole roles are counted.
    ready: int = 0
    suspended: int = 0


class JobStatus(Stored, frozen=True):
    conditions: tuple[Condition, ...] = ()
    replica_statuses: dict[str, ReplicaStatus] = msgspec.field(default_factory=dict)
    start_time: str | None = None
    completion_time: str | None = None
    # Only a TrainJob has it. It stays JSON, since another program may write it.
    trainer_status: dict[str, Any] | None = None

    def condition(self, phase: Phase) -> Condition | None:
        return next((entry for entry in self.conditions if entry.type == phase), None)

    def holding(self, phase: Phase) -> Condition | None:
        """That condition, if it is True."""
        condition = self.condition(phase)
        return condition if condition and condition.status == "True" else None

    def holds(self, phase: Phase) -> bool:
        return self.holding(phase) is not None

    def since(self, phase: Phase) -> str | None:
        """When that condition got its status.

        Flyte goes by the True condition with the latest lastTransitionTime, and gives up on a type
        that it does not know. So Blocked repeats the time of Created there, and has its own in
        lastUpdateTime. The first release did not do this.
        """
        entry, created = self.condition(phase), self.condition(Phase.CREATED)
        if entry is None:
            return None
        is_borrowed = created and created.last_transition_time == entry.last_transition_time
        if phase is Phase.BLOCKED and is_borrowed:
            return entry.last_update_time
        return entry.last_transition_time

    @property
    def phase(self) -> Phase | None:
        """The present state. None if no condition holds."""
        return next((phase for phase in Phase if self.holds(phase)), None)

    @property
    def ending(self) -> Condition | None:
        """The Succeeded or Failed condition, if one holds."""
        return self.holding(Phase.SUCCEEDED) or self.holding(Phase.FAILED)

    @property
    def finished(self) -> bool:
        return self.ending is not None


def read_status(raw: msgspec.Raw) -> JobStatus:
    """Never raises. One malformed part does not cost the others, least of all the ending."""
    try:
        return msgspec.json.decode(raw, type=JobStatus)
    except (msgspec.DecodeError, RecursionError):
        pass
    try:
        status = converted(msgspec.json.decode(raw), dict[str, Any]) or {}
    except (msgspec.DecodeError, RecursionError):
        return JobStatus()
    conditions = (
        converted({key: value for key, value in entry.items() if isinstance(value, str)}, Condition)
        for entry in converted(status.get("conditions"), list[Any]) or ()
        if isinstance(entry, dict)
    )
    return JobStatus(
        conditions=tuple(filter(None, conditions)),
        replica_statuses=converted(status.get("replicaStatuses"), dict[str, ReplicaStatus]) or {},
        start_time=converted(status.get("startTime"), str),
        completion_time=converted(status.get("completionTime"), str),
    )


def converted(value: object, type_: type[T]) -> T | None:
    """None if the decoded JSON is not of that type."""
    try:
        return msgspec.convert(value, type_, str_keys=True)
    except msgspec.ValidationError:
        return None
