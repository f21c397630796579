"""What a kind tells the lifecycle: its roles, its children, and the conventions of its API."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto

from controller.api import labels
from controller.api.devices import DEVICE_CLAIMS, ClaimSource, Devices, claims_of
from controller.api.failure_policy import Rule
from controller.api.pod import ContainerStatus, Pod
from controller.api.schema import MAX_REPLICAS, Json
from controller.kube.resources import Resource


class RestartPolicy(StrEnum):
    ALWAYS = "Always"
    ON_FAILURE = "OnFailure"
    NEVER = "Never"
    EXIT_CODE = "ExitCode"


class RoleType(Enum):
    """What a role's pods are for, which decides what their end means."""

    # Runs to completion. Its result counts towards the job's, and its retries to backoffLimit.
    TASK = auto()
    # Serves a launcher, like an sshd. It has no result.
    MPI_WORKER = auto()
    # A task whose pods a batch Job creates for us.
    LAUNCHER = auto()


@dataclass(frozen=True, slots=True)
class RoleRule:
    """What a kind allows in one of its replica types."""

    name: str
    restart_policy: RestartPolicy = RestartPolicy.NEVER
    type: RoleType = RoleType.TASK
    required: bool = False
    default_replicas: int = 1
    min_replicas: int = 0
    max_replicas: int = MAX_REPLICAS
    # True if pod names end in an index.
    numbered: bool = True
    # True if it has work of its own, which may be unfinished when the job succeeds.
    works_alone: bool = False
    # True if it starts the ranks that run in other pods, and has their output.
    launches: bool = False
    # True if it runs before or after the training, as a download or an export does.
    auxiliary: bool = False
    # Where several roles are copies of one template, the name that users know them all by.
    group: str = ""


@dataclass(frozen=True, slots=True)
class Dependency:
    """A role that another starts after: once all its pods are Ready, or have succeeded."""

    role: str
    on_success: bool = False


@dataclass(frozen=True, slots=True)
class RoleLimits:
    """What one role may use up before it fails, in an API where each has limits of its own."""

    # It allows a replacement under any restartPolicy, as in a batch Job.
    backoff_limit: int | None
    active_deadline_seconds: int | None = None
    # They are tried after those of the job's annotation.
    rules: tuple[Rule, ...] = ()
    # The retries of each replica, after which it is abandoned, and how many may be abandoned
    # before the others are stopped.
    backoff_limit_per_index: int | None = None
    max_failed_indexes: int | None = None


@dataclass(frozen=True, slots=True)
class SuccessRule:
    """A role is complete once `count` of these replicas have succeeded."""

    indexes: frozenset[int]
    count: int


@dataclass(frozen=True, slots=True)
class Role:
    """One replica type of one job."""

    rule: RoleRule
    # Where it stands in the job, as the user spelt it.
    path: str
    replicas: int
    restart_policy: RestartPolicy
    template: Json
    # False if `replicas` is a stand-in for a value that is at fault.
    replicas_valid: bool = True
    # A role whose success it waits for comes before it in the job.
    after: tuple[Dependency, ...] = ()
    # True if another role waits for its success. Its result then outlasts every restart.
    prepares: bool = False
    limits: RoleLimits | None = None
    # Any one of them completes it, and its other pods are then deleted.
    success_rules: tuple[SuccessRule, ...] = ()
    # The same for all roles of a job.
    devices: Devices = field(default_factory=Devices)

    @property
    def name(self) -> str:
        return self.rule.name

    @property
    def group(self) -> str:
        return self.rule.group or self.rule.name

    @property
    def is_mpi_worker(self) -> bool:
        return self.rule.type is RoleType.MPI_WORKER

    @property
    def backoff_limit_per_index(self) -> int | None:
        return self.limits.backoff_limit_per_index if self.limits else None

    def is_completed_by(self, succeeded: Collection[int]) -> bool:
        # A pass asks this for each new exit, so the cheap test comes first. It is not enough,
        # because after a scale-down some of those indexes may no longer be the role's.
        has_enough = len(succeeded) >= self.replicas
        if has_enough and all(index in succeeded for index in range(self.replicas)):
            return True
        return any(
            len(rule.indexes.intersection(succeeded)) >= rule.count for rule in self.success_rules
        )

    @property
    def gpus(self) -> int:
        """The accelerators that one pod can use. It may share some with the job's other pods."""
        return self.devices.of_pod(self.pod_spec).number

    @property
    def pod_spec(self) -> Json:
        spec: Json = self.template.get("spec", {})
        return spec


class GpuCounts:
    """The accelerators that each pod of a job holds.

    A ResourceClaim that several pods name is counted once, for the first of them.
    """

    def __init__(self, roles: Iterable[Role]) -> None:
        # By role, those of its first pod and those of each other pod.
        self._by_role: dict[str, tuple[int, int]] = {}
        self.total = 0
        counted: set[ClaimSource] = set()
        for role in roles:
            named = [s for s in claims_of(role.pod_spec).values() if s.resource == DEVICE_CLAIMS]
            own = role.gpus - sum(role.devices.of_claim(source).number for source in named)
            new = set(named) - counted if role.replicas else set()
            counted |= new
            shared = sum(role.devices.of_claim(source).number for source in new)
            self._by_role[role.name] = own + shared, own
            self.total += own * role.replicas + shared

    def of(self, role_name: str, index: int) -> int:
        first, other = self._by_role.get(role_name, (0, 0))
        return other if index else first


def stages(roles: Mapping[str, Role]) -> list[list[Role]]:
    """The roles that run at the same time, in the order in which they get their turn."""
    numbers: dict[str, int] = {}
    for name, role in roles.items():
        earlier = (numbers.get(each.role, 0) + each.on_success for each in role.after)
        numbers[name] = max(earlier, default=0)
    turns = sorted(set(numbers.values()))
    return [[role for name, role in roles.items() if numbers[name] == turn] for turn in turns]


@dataclass(frozen=True, slots=True)
class ReplicaIndexes:
    """Per role, the indexes that run and that have succeeded. Terminating pods are in neither."""

    running: Mapping[str, Sequence[int]] = field(default_factory=dict)
    succeeded: Mapping[str, Collection[int]] = field(default_factory=dict)
    # The roles that are complete. All of their replicas count as succeeded.
    complete: Collection[str] = ()
    # The names of the pods that the job owns. A pod of any other name may belong to someone else.
    pods: Collection[str] = ()
    # Those of them that the scheduler does not count towards the job's PodGroup.
    outside_gang: Collection[str] = ()

    def up(self, role_name: str) -> bool:
        return bool(self.running.get(role_name))

    def gone_after_success(self, roles: Iterable[str], pod_name: Callable[[str, int], str]) -> int:
        """How many replicas of those roles will never have a pod again."""
        names = (pod_name(role, index) for role in roles for index in self.succeeded.get(role, ()))
        return sum(name not in self.pods for name in names)

    def done(self, role_name: str) -> bool:
        return role_name in self.complete


@dataclass(frozen=True, slots=True)
class Attachment:
    """A child that belongs to the whole job, not to one replica."""

    resource: Resource
    name: str
    # What is put right when it drifts, as a merge patch. Its mappings named `data` or
    # `selector` must match key for key.
    content: Json
    # What else it is created with.
    initial: Json = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    # Makes the real `content` where that is secret, and so is never compared.
    generate: Callable[[], Json] | None = None
    # True if one of that name will do whoever owns it. It is then left untouched.
    shared: bool = False
    # False if it is to outlive the job.
    owned: bool = True
    # True if the other children are built from it. It then comes first, even while the job waits.
    is_source: bool = False


@dataclass(frozen=True, slots=True)
class AddedContainer:
    """A container that we add to a pod, with the controller's flags that shape it."""

    image_flag: str
    requests_flag: str
    limits_flag: str


@dataclass(frozen=True, slots=True)
class MasterWait:
    """The init containers in which pods wait for the name of the master's pod to resolve."""

    containers: frozenset[str]
    master_pod: str

    def unfinished_in(self, pod: Pod) -> list[ContainerStatus]:
        """The pod's wait containers that have not found the master yet."""
        return [
            status
            for status in pod.status.init_container_statuses
            if status.name in self.containers
            if status.state.terminated is None or status.state.terminated.exit_code != 0
        ]


@dataclass(frozen=True, slots=True, kw_only=True)
class Conventions:
    """The ways in which the APIs differ. The defaults are training-operator's."""

    # The backoffLimit of a job that sets none. None allows any number of restarts.
    default_backoff_limit: int | None = None
    # False if the TTL deletes only some of the job's children.
    ttl_deletes_job: bool = True
    # True if a suspended or finished job has a Running condition even though it never ran.
    always_reports_running: bool = False
    # True if a suspended job already gets the children that hold no resources, and its counts.
    prepares_while_suspended: bool = False
    # True if each condition gets an event with the condition's own reason. Otherwise Created
    # and Running get none, and every failure has the reason `<Kind>Failed`.
    events_mirror_conditions: bool = False
    # True if the pods that still run when the job succeeds are counted as succeeded.
    counts_running_as_succeeded: bool = True
    # True if pods, and the job's clock, wait until Volcano has admitted the PodGroup.
    waits_for_volcano: bool = True
    # True if the status counts whole roles, as a JobSet counts its Jobs, and not their pods.
    counts_whole_roles: bool = False
    # True if no pod outlives the job. After a failure they are stopped, which keeps their logs.
    stops_pods_at_end: bool = False
    # False if the API has no place for Created, Running, Restarting and the start time. They are
    # then stored in our annotation.
    shows_progress: bool = True
    has_trainer_status: bool = False
    # True if a pod's template is merged from several objects, so a refusal must name the right one.
    merges_templates: bool = False
    # The children that the TTL deletes, if it does not delete the job.
    ttl_deletes: tuple[Resource, ...] = ()
    # The fields of a run policy that the API has. Only these can have a default.
    run_policy_fields: tuple[str, ...] = tuple(labels.RUN_POLICY_FIELDS.values())
    # These two are for the command line.
    suspend_field: str = "spec.runPolicy.suspend"
    pods_are_editable: bool = True
