"""Cached Kubernetes objects, cut down to the fields that decisions read.

Replies are decoded straight into these, so a field that is not named here is never allocated.
They are shared between threads and never modified.
"""

from datetime import datetime
from typing import Any, Generic, Self, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from controller.api import labels
from controller.kube.resources import CONFIG_MAPS, JOB_SETS, Resource

_Item = TypeVar("_Item")


class Slim(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """Decoded JSON has no cycles, so the garbage collector need not visit any of it."""


class Stored(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """The base of what we store in a job's state. Defaults are left out, to keep that small."""


class Listing(Slim, Generic[_Item], frozen=True):
    """The reply to a list that is read once, and not watched."""

    items: list[_Item] | None = None


class OwnerReference(Slim, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Labels(Slim, frozen=True):
    operator_name: str = field(default="", name=labels.OPERATOR_NAME)
    job_name: str = field(default="", name=labels.JOB_NAME)
    support: str = field(default="", name=labels.RUNTIME_SUPPORT)
    jobset_name: str = field(default="", name=labels.JOBSET_NAME)
    jobset_uid: str = field(default="", name=labels.JOBSET_UID)
    jobset_restarts: str = field(default="", name=labels.JOBSET_RESTARTS)
    completion_index: str = field(default="", name=labels.COMPLETION_INDEX)


class Annotations(Slim, frozen=True):
    template_digest: str = field(default="", name=labels.TEMPLATE_DIGEST)
    world_size: str = field(default="", name=labels.WORLD_SIZE)
    main_container: str = field(default="", name=labels.MAIN_CONTAINER)
    prompted_at: str = field(default="", name=labels.PROMPTED_AT)
    attempt: str = field(default="", name=labels.ATTEMPT)
    attempt_run: str = field(default="", name=labels.ATTEMPT_RUN)
    stop_attempt: str = field(default="", name=labels.STOP_ATTEMPT)
    stop_requested_at: str = field(default="", name=labels.STOP_REQUESTED_AT)
    save_request: str = field(default="", name=labels.SAVE_REQUEST)
    asked_at: str = field(default="", name=labels.ASKED_AT)
    parked_image: str = field(default="", name=labels.PARKED_IMAGE)
    first_run: str = field(default="", name=labels.FIRST_RUN)
    free_restarts: str = field(default="", name=labels.FREE_RESTARTS)
    agent: str = field(default="", name=labels.AGENT)
    avoided_nodes: str = field(default="", name=labels.AVOIDED_NODES)
    kai_pod_group: str = field(default="", name=labels.KAI_POD_GROUP)


class FieldManager(Slim, frozen=True):
    """A program that has written a part of an object, as the API server recorded it."""

    manager: str = ""
    subresource: str = ""


class _BaseMetadata(Slim, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Metadata(_BaseMetadata, frozen=True):
    deletion_grace_period_seconds: int = 0
    finalizers: tuple[str, ...] = ()
    labels: Labels = Labels()
    annotations: Annotations = Annotations()
    owner_references: tuple[OwnerReference, ...] = ()


class OpenMetadata(_BaseMetadata, frozen=True):
    """Unlike `Metadata`, it has all labels and annotations, and not only those that we know."""

    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    managed_fields: tuple[FieldManager, ...] = ()


class Child(Slim, frozen=True):
    """An object that a job may own."""

    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def owner(self) -> OwnerReference:
        """The controlling owner; all blank if there is none."""
        for reference in self.metadata.owner_references:
            if reference.controller:
                return reference
        return OwnerReference()

    def trimmed(self) -> Self:
        """What to keep in the cache."""
        return self

    def content(self) -> dict[str, Any]:
        """The part that we keep in step with the job, shaped as in the API."""
        return {}


class ObservedCondition(Slim, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def find_condition(conditions: tuple[ObservedCondition, ...], type_: str) -> ObservedCondition:
    """The condition of that type; all blank if there is none."""
    for condition in conditions:
        if condition.type == type_:
            return condition
    return ObservedCondition()


class ServiceSpec(Slim, frozen=True):
    selector: dict[str, str] | None = None
    publish_not_ready_addresses: bool = False


class Service(Child, frozen=True):
    spec: ServiceSpec = ServiceSpec()

    def trimmed(self) -> Self:
        # There is one per replica, and those are never updated.
        per_replica = labels.REPLICA_INDEX in (self.spec.selector or ())
        return replace(self, spec=_NO_SERVICE_SPEC) if per_replica else self

    def content(self) -> dict[str, Any]:
        return {"spec": msgspec.to_builtins(self.spec)}


_NO_SERVICE_SPEC = ServiceSpec()


class ConfigMap(Child, frozen=True):
    data: dict[str, str] = {}

    def content(self) -> dict[str, Any]:
        return {"data": self.data}


class Secret(Child, frozen=True):
    data: dict[str, str | None] = {}

    def trimmed(self) -> Self:
        # What we never hold, we can never leak.
        return replace(self, data=dict.fromkeys(self.data, ""))

    def content(self) -> dict[str, Any]:
        return {"data": self.data}


class _TemplateMetadata(Slim, frozen=True):
    annotations: Annotations = Annotations()


class _Template(Slim, frozen=True):
    metadata: _TemplateMetadata = _TemplateMetadata()


class BatchJobSpec(Slim, frozen=True):
    template: _Template = _Template()
    suspend: bool = False
    backoff_limit: int | None = None
    active_deadline_seconds: int | None = None
    ttl_seconds_after_finished: int | None = None


class BatchJobStatus(Slim, frozen=True):
    conditions: tuple[ObservedCondition, ...] = ()
    failed: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None


class BatchJob(Child, frozen=True):
    spec: BatchJobSpec = BatchJobSpec()
    status: BatchJobStatus = BatchJobStatus()

    @property
    def released(self) -> bool:
        """True if the Job is free to run a pod."""
        return not (self.spec.suspend or self.terminating or self.ended)

    @property
    def resuming(self) -> bool:
        """True until the Job controller has seen a resume. Its start time is old until then."""
        return self.released and self.holds("Suspended")

    def holds(self, type_: str) -> bool:
        return find_condition(self.status.conditions, type_).status == "True"

    @property
    def ended(self) -> bool:
        return self.holds("Complete") or self.failure is not None

    @property
    def failure(self) -> ObservedCondition | None:
        # FailureTarget is just as final, and does not wait for pods that may never terminate.
        for type_ in ("Failed", "FailureTarget"):
            if self.holds(type_):
                return find_condition(self.status.conditions, type_)
        return None

    def content(self) -> dict[str, Any]:
        return {"spec": msgspec.to_builtins(self.spec)}


class Rbac(Child, frozen=True):
    """A Role or a RoleBinding."""

    rules: list[Any] | None = None
    subjects: list[Any] | None = None

    def content(self) -> dict[str, Any]:
        return {"rules": self.rules, "subjects": self.subjects}


class WithSpec(Child, frozen=True):
    """For the few objects whose whole spec is ours."""

    spec: dict[str, Any] = field(default_factory=dict)

    def content(self) -> dict[str, Any]:
        return {"spec": self.spec}


class PodGroupStatus(Slim, frozen=True):
    phase: str = ""
    conditions: tuple[ObservedCondition, ...] = ()
    # Only KAI has these.
    scheduling_conditions: tuple[ObservedCondition, ...] = ()


class PodGroup(WithSpec, frozen=True):
    status: PodGroupStatus = PodGroupStatus()

    @property
    def pending(self) -> bool:
        return self.status.phase in ("", "Pending")


class ReferencedObject(Child, frozen=True):
    """An object that a job's spec refers to. Its own spec stays JSON text, as a job's does."""

    spec: msgspec.Raw = msgspec.Raw(b"null")

    def trimmed(self) -> Self:
        return replace(self, spec=self.spec.copy())


def cached_as(resource: Resource) -> type[Child]:
    """What a `Lookup` returns. Of a JobSet, which may be large, only its owner matters."""
    return {CONFIG_MAPS: ConfigMap, JOB_SETS: Child}.get(resource, ReferencedObject)


class PriorityClass(Slim, frozen=True):
    metadata: Metadata
    value: int = 0


class WarningEvent(Slim, frozen=True):
    """The latest Warning event about a child. Some causes are reported nowhere else."""

    # The child's.
    uid: str
    reason: str
    message: str
    at: datetime
