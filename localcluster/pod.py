"""The parts of a pod that a simulated node reads and writes."""

from datetime import datetime

from msgspec import Struct, field


class _Model(Struct, rename="camel", omit_defaults=True):
    pass


class Metadata(_Model):
    namespace: str
    name: str
    uid: str
    resource_version: str
    generation: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None


class Container(_Model):
    """An init container that has a restart policy of Always is a sidecar."""

    name: str
    image: str
    restart_policy: str | None = None


class Spec(_Model):
    containers: list[Container]
    restart_policy: str
    init_containers: list[Container] = field(default_factory=list)
    node_name: str = ""
    active_deadline_seconds: int | None = None


class Waiting(_Model):
    reason: str = ""
    message: str | None = None


class Running(_Model):
    started_at: datetime | None = None


class Terminated(_Model):
    exit_code: int
    reason: str = ""
    message: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class State(_Model):
    """At most one field is set."""

    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(_Model):
    name: str
    image: str
    ready: bool
    restart_count: int
    state: State = field(default_factory=State)
    last_state: State = field(default_factory=State)
    started: bool | None = None


class Condition(_Model):
    type: str
    status: str
    reason: str | None = None
    message: str | None = None
    last_transition_time: datetime | None = None


class Status(_Model):
    phase: str = ""
    observed_generation: int = 0
    reason: str | None = None
    message: str | None = None
    start_time: datetime | None = None
    pod_ip: str | None = field(default=None, name="podIP")
    conditions: list[Condition] = field(default_factory=list)
    init_container_statuses: list[ContainerStatus] = field(default_factory=list)
    container_statuses: list[ContainerStatus] = field(default_factory=list)


class Pod(_Model):
    metadata: Metadata
    spec: Spec
    status: Status

    @property
    def has_ended(self) -> bool:
        """Whether its phase is final."""
        return self.status.phase in ("Succeeded", "Failed")
