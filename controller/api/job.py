"""A job as it is cached, the common form that it is parsed into, and what its kind supplies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as evolve
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any, ClassVar, Self

import msgspec
from msgspec.structs import replace

from controller.api import labels
from controller.api.cause import Ending, Hint
from controller.api.devices import Devices
from controller.api.failure_policy import Action
from controller.api.logs import LogRequest
from controller.api.objects import Child, FieldManager, OpenMetadata, Slim, Stored
from controller.api.pod import Pod
from controller.api.recovery import Recovery
from controller.api.roles import (
    AddedContainer,
    Attachment,
    Conventions,
    MasterWait,
    ReplicaIndexes,
    Role,
    RoleRule,
    RoleType,
)
from controller.api.schema import (
    Fault,
    Json,
    MissingReference,
    Object,
    SpecWarning,
    unserved_fields,
)
from controller.api.state import JobState
from controller.api.status import JobStatus, Phase, read_status
from controller.api.times import AwareTime, after, parse_time
from controller.kube.resources import PODS, Resource
from controller.settings import JobSettings

# Cached objects that belong to no job, such as PriorityClasses.
ClusterObjects = Mapping[Resource, Sequence[Any]]

# Finds a cluster-wide object, or one in the job's namespace. None if there is no such object.
Lookup = Callable[[Resource, str], Child | None]

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_MAX_TOKEN = 32


@lru_cache(maxsize=16)
def _shared(managers: tuple[FieldManager, ...]) -> tuple[FieldManager, ...]:
    """Nearly all jobs have the same, so a cache keeps one copy."""
    return managers


class JobObject(Slim, frozen=True):
    """Spec and status stay JSON text: it is compact, and no content can upset the informer."""

    metadata: OpenMetadata
    spec: msgspec.Raw = msgspec.Raw(b"null")
    status: msgspec.Raw = msgspec.Raw(b"{}")

    def trimmed(self) -> Self:
        """Drops kubectl's copy of the spec. The raw parts are copied, so the reply can be freed."""
        annotations = {k: v for k, v in self.metadata.annotations.items() if k != LAST_APPLIED}
        writers = (each for each in self.metadata.managed_fields if each.subresource == "status")
        managers = _shared(tuple(writers))
        metadata = replace(self.metadata, annotations=annotations, managed_fields=managers)
        return replace(self, metadata=metadata, spec=self.spec.copy(), status=self.status.copy())


def find_nothing(resource: Resource, name: str) -> None:
    return None


class CleanPodPolicy(StrEnum):
    NONE = "None"
    RUNNING = "Running"
    ALL = "All"


@dataclass(frozen=True, slots=True)
class RunPolicy:
    clean_pod_policy: CleanPodPolicy = CleanPodPolicy.NONE
    ttl_seconds_after_finished: int | None = None
    active_deadline_seconds: int | None = None
    backoff_limit: int | None = None
    suspend: bool = False
    # True if `managedBy` hands the job to a controller in another cluster.
    runs_elsewhere: bool = False
    # If another controller in this cluster has begun to run the job, a sentence that says so.
    taken_by: str = ""
    # How often the whole job may restart because one of its roles has failed.
    max_restarts: int = 0
    # True if the job has rules of its own for which of those failures restart it.
    has_restart_rules: bool = False
    scheduling: Json = field(default_factory=dict)
    # The fields that the job sets itself, without the defaults of its Namespace or of our flags.
    own: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Judged:
    """What a command has worked out about a job that another operator runs. It is never stored."""

    operator: str
    # The job as that operator left it.
    original: "Job"
    # The log in which its root cause was found, and the lines that show that.
    excerpt: tuple[LogRequest, tuple[str, ...]] | None = None
    # True if it has failed because a pod could not start.
    never_started: bool = False
    # True if it has failed, and the pod that would show why may have been deleted.
    lacks_pods: bool = False
    warnings: tuple[str, ...] = ()


class DeletionCause(StrEnum):
    TTL = "TTL"
    # By a user, or by another program.
    REQUEST = "Request"
    # No controller saw it, so the time is only that of the job's end.
    UNSEEN = "Unseen"


class Deletion(Stored, frozen=True):
    at: AwareTime
    cause: DeletionCause


@dataclass(frozen=True, slots=True)
class Job:
    """A job with its defaults applied. With `faults`, it holds only what could be read."""

    kind: "Kind"
    metadata: OpenMetadata
    spec: Json
    roles: Mapping[str, Role]
    policy: RunPolicy
    status: JobStatus
    state: JobState
    recovery: Recovery
    faults: tuple[Fault, ...] = ()
    # Only commands set it. The job's status and state are then as our controller would have them.
    judged: Judged | None = None
    # The API of its PodGroup, if it is to have one.
    pod_group_resource: Resource | None = None
    # Set for a job that was read from its record. It has no spec, and no pods.
    deletion: Deletion | None = None
    # The spec as the API server has it, with the fields that reading it leaves out.
    stored_spec: msgspec.Raw | bytes = b"null"

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def other_operator(self) -> str:
        """Empty unless a command has found that one runs the job."""
        return self.judged.operator if self.judged else ""

    @property
    def queue(self) -> str:
        """The name of its LocalQueue in Kueue; empty if it has none."""
        return self.metadata.labels.get(labels.KUEUE_QUEUE, "")

    @property
    def devices(self) -> Devices:
        return next((role.devices for role in self.roles.values()), self.state.lifetime.devices)

    @property
    def total_replicas(self) -> int:
        return sum(role.replicas for role in self.roles.values())

    @property
    def launcher_role(self) -> Role | None:
        return next(
            (role for role in self.roles.values() if role.rule.type is RoleType.LAUNCHER), None
        )

    @property
    def has_mpi_workers(self) -> bool:
        """True if its ranks run in pods that only serve a launcher."""
        rules = (*self.kind.role_rules, *(role.rule for role in self.roles.values()))
        return any(rule.type is RoleType.MPI_WORKER for rule in rules)

    @property
    def is_cancelled(self) -> bool:
        """True if a user has asked that it end and free its GPUs, with its logs kept."""
        return self.metadata.annotations.get(labels.CANCEL) == self.metadata.uid

    @property
    def restart_request(self) -> str:
        """The token of the latest restart that a user requested. Empty if there has been none."""
        return self._token_in(labels.RESTART)

    @property
    def checkpoint_request(self) -> str:
        """The same for the latest checkpoint that a user requested."""
        return self._token_in(labels.CHECKPOINT)

    def _token_in(self, annotation: str) -> str:
        uid, _, token = self.metadata.annotations.get(annotation, "").partition("/")
        return token[:_MAX_TOKEN] if uid == self.metadata.uid else ""

    @property
    def keeps_pods_at_end(self) -> bool:
        return self.is_cancelled or self.policy.clean_pod_policy is CleanPodPolicy.NONE

    @property
    def leaves_pods_running(self) -> bool:
        stops_them = self.is_cancelled or self.kind.conventions.stops_pods_at_end
        return self.keeps_pods_at_end and not (stops_them or self.has_given_up)

    @property
    def saves_before_stop(self) -> bool:
        """True if its pods were built to, and the setting has not been turned off since."""
        return self.state.run.handling.saves_before_stop and self.recovery.save_timeout is not None

    @property
    def has_given_up(self) -> bool:
        """True if it has failed under `recovery: auto`, which leaves no rank waiting for a peer."""
        return self.state.run.handling.retries_by_cause and self.status.holds(Phase.FAILED)

    @property
    def lacks_reference(self) -> bool:
        """True if all that is wrong with it is that something it refers to does not exist."""
        return bool(self.faults) and all(isinstance(each, MissingReference) for each in self.faults)

    @property
    def backoff_limit(self) -> int | None:
        limit = self.policy.backoff_limit
        return self.kind.conventions.default_backoff_limit if limit is None else limit

    @property
    def deadline(self) -> datetime | None:
        """When activeDeadlineSeconds is up. None without that limit, or before the job starts."""
        seconds, started = self.policy.active_deadline_seconds, parse_time(self.status.start_time)
        return None if seconds is None or started is None else after(started, seconds)

    @property
    def ending(self) -> Ending | None:
        """None for a plain success, and for a job that an earlier release or operator ended."""
        stored, failed = self.state.ending, self.status.condition(Phase.FAILED)
        if stored is None or not self.status.finished:
            return None
        reason = failed.reason if failed and self.status.phase is Phase.FAILED else None
        return stored if stored.failure == reason else None

    @property
    def hint(self) -> Hint | None:
        """The state is written before the status, so a stored hint counts only once they agree."""
        if self.status.finished:
            return self.ending.hint if self.ending else None
        wait, blocked = self.state.run.wait, self.status.condition(Phase.BLOCKED)
        return wait.hint if wait and wait.reason == (blocked.reason if blocked else "") else None

    def up_to(self, now: datetime) -> datetime:
        """The last moment of its life so far. Time stops for a job when it is deleted."""
        return self.deletion.at if self.deletion else now

    def as_decided(self) -> Self:
        """With its ending in the status, even if that is still held back for Kueue."""
        held = self.state.lifetime.held_ending
        if held is None or self.status.finished:
            return self
        ended = replace(
            self.status, conditions=held.conditions, completion_time=held.completion_time
        )
        return evolve(self, status=ended)

    def as_shown(self) -> Self:
        """For commands. A job has not ended while it saves, or a user might miss its checkpoint."""
        return self if self.state.is_saving else self.as_decided()

    def replicas(self, role_name: str) -> int:
        """Zero for a role that the job does not have."""
        role = self.roles.get(role_name)
        return role.replicas if role else 0

    def pod_name(self, role_name: str, index: int) -> str:
        role = self.roles.get(role_name)
        stem = f"{self.metadata.name}-{role_name.lower()}"
        return stem if role and not role.rule.numbered else f"{stem}-{index}"

    def pod_names(self, role_name: str) -> list[str]:
        return [self.pod_name(role_name, index) for index in range(self.replicas(role_name))]

    def child_metadata(self, name: str, labels: Mapping[str, str]) -> Json:
        """The metadata of an object that this job controls."""
        owner = {
            "apiVersion": self.kind.resource.api_version,
            "kind": self.kind.resource.kind,
            "name": self.metadata.name,
            "uid": self.metadata.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }
        return {
            "name": name,
            "labels": {**labels, **self.kind.labels(self)},
            "ownerReferences": [owner],
        }


class Kind(ABC):
    """What one kind of job supplies to the lifecycle, which is the same for all kinds."""

    resource: ClassVar[Resource]
    description: ClassVar[str]
    # True if the scale subresource sets the number of workers.
    scalable: ClassVar[bool] = False
    # The roles that a job may have, if they are the same for all jobs.
    role_rules: ClassVar[tuple[RoleRule, ...]] = ()
    conventions: ClassVar[Conventions] = Conventions()
    # None means each pod's `default_container`.
    main_container: ClassVar[str | None] = None
    # The children that we watch. While one of these caches fails, the kind's jobs are blocked.
    child_resources: ClassVar[tuple[Resource, ...]] = (PODS,)
    # What `parse` may look up beside children. We watch each that the cluster serves.
    referenced_resources: ClassVar[tuple[Resource, ...]] = ()
    # (resource, subresource, verbs) that the kind passes on to its pods.
    delegated_permissions: ClassVar[tuple[tuple[Resource, str, tuple[str, ...]], ...]] = ()
    has_replica_services: ClassVar[bool] = False
    # The `framework` label of training-operator's metrics; None for mpi-operator's kind.
    framework: ClassVar[str | None]
    # Kubeflow's own operator for this kind.
    upstream_operator: ClassVar[str] = "training-operator"
    # The label that has the job's name on its pods, whichever operator runs it.
    name_label: ClassVar[str] = labels.JOB_NAME

    def __init__(self, settings: JobSettings) -> None:
        self.settings = settings

    @property
    def name(self) -> str:
        return self.resource.kind

    @property
    def operator_name(self) -> str:
        """The value of the operator-name label."""
        return f"{self.name.lower()}-controller"

    @property
    def event_source(self) -> str:
        return self.operator_name

    @property
    def pod_group_resource(self) -> Resource | None:
        """The API of the PodGroup that the controller's flags give to every job."""
        return None

    @property
    @abstractmethod
    def optional_resources(self) -> tuple[Resource, ...]:
        """What we watch for gangs. A failing cache blocks only the jobs whose `needs` have it."""

    def needs(self, job: Job) -> Collection[Resource]:
        return [job.pod_group_resource] if job.pod_group_resource else []

    # Reading and writing the API's own object.

    @property
    @abstractmethod
    def spec_schema(self) -> Object: ...

    @abstractmethod
    def parse(self, cached: JobObject, lookup: Lookup = find_nothing) -> Job:
        """Raises only what `lookup` does. Whatever is wrong with the job is in its faults."""

    def references(self, cached: JobObject) -> Iterable[tuple[Resource, str]]:
        """Every object that `parse` may look up for this job."""
        return ()

    def read_status(self, cached: JobObject) -> JobStatus:
        """Never raises. Only an API outside kubeflow.org has to convert its status."""
        return read_status(cached.status)

    def encode_status(self, job: Job, status: JobStatus) -> object:
        return status

    @abstractmethod
    def warnings(self, job: Job) -> Iterable[SpecWarning]:
        """For `validate`, the webhook and the job's events alike. The job may have faults."""

    def unserved_fields(self, job: Job) -> Iterable[SpecWarning]:
        """Another release's CRD may store fields that ours lacks. The job has no faults."""
        return unserved_fields(self.spec_schema, msgspec.json.decode(job.stored_spec), "spec")

    def locate(self, job: Job, fault: Fault) -> Fault:
        """For a fault under a role's path, the same at the place where its value was written."""
        return fault

    @abstractmethod
    def role_rule(self, key: str) -> RoleRule | None:
        """The rule for a replica type, in any case. None if the kind has no such type."""

    # Building children. These are called only for a job without faults.

    def labels(self, job: Job) -> dict[str, str]:
        """The labels that all of a job's children have."""
        return {labels.OPERATOR_NAME: self.operator_name, labels.JOB_NAME: job.name}

    @abstractmethod
    def pod(self, job: Job, role: Role, index: int) -> Json:
        """The pod of one replica. The caller may modify its metadata and its spec's top level."""

    def replica_service(self, job: Job, role: Role, index: int) -> Json:
        """The Service named after one replica's pod, if `has_replica_services`."""
        raise NotImplementedError

    def attachments(self, job: Job, indexes: ReplicaIndexes) -> Iterable[Attachment]:
        return ()

    @abstractmethod
    def pod_group(
        self, job: Job, indexes: ReplicaIndexes, cluster: ClusterObjects
    ) -> Attachment | None: ...

    @abstractmethod
    def join_pod_group(self, job: Job, role: Role, pod: Json) -> None:
        """Marks a new pod as a member of the job's PodGroup, if it has one."""

    def added_containers(self, role: Role) -> Mapping[str, AddedContainer]:
        """By name, the containers of the role's pods that are ours and not the template's."""
        return {}

    def owns_through_job(self, job: Job, pod: Pod) -> bool:
        """True if the batch Job that controls this pod is one of the job's."""
        return False

    # Judging a job.

    @abstractmethod
    def is_running(self, job: Job, indexes: ReplicaIndexes) -> bool: ...

    @abstractmethod
    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool: ...

    def is_elastic(self, job: Job) -> bool:
        """True if the job is built to go on training when it loses a replica."""
        return False

    def min_replicas(self, job: Job, role: Role) -> int:
        """The fewest replicas of this role with which the job can start."""
        return role.replicas

    def why_too_few(self, job: Job) -> str:
        """Empty unless the job's replicas, even when all run, are too few to begin training."""
        return ""

    def world_size(self, job: Job) -> int | None:
        """The number of replicas that a new pod is told of. None if its pods need not agree."""
        return None

    def survives_failure_of(self, job: Job, role: Role) -> bool:
        """True if the job goes on without a replica of this role that failed for good."""
        return False

    def outlives_loss_of(self, job: Job, role: Role) -> bool:
        """True if the others go on training while a replica of this role restarts and rejoins."""
        return False

    def main_container_name(self, job: Job, role: Role) -> str | None:
        """None means the first container."""
        return self.main_container

    def must_be_ready(self, job: Job, role: Role) -> bool:
        """True if other replicas can find this role's pods only while those are Ready."""
        return not role.rule.launches and job.total_replicas > 1

    def master_wait(self, job: Job) -> MasterWait | None:
        return None

    def on_role_failure(self, job: Job, ending: Ending) -> Action:
        """Whether the job fails with that role or restarts, and whether that restart counts."""
        return Action.FAIL_JOB

    def selector(self, job: Job, role: Role) -> str:
        """The label selector in the role's status, for the scale subresource."""
        wanted = {**self.labels(job), labels.REPLICA_TYPE: role.name.lower()}
        return ",".join(map("=".join, sorted(wanted.items()))) if self.scalable else ""
