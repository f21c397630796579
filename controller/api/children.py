"""What a kind and the lifecycle tell each other about a job's children."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from controller.api.pod import ContainerStatus, Pod
from controller.api.schema import Json
from controller.kube.resources import Resource


@dataclass(frozen=True, slots=True)
class Progress:
    """Per role, the indexes that run and that have succeeded. Terminating pods are in neither."""

    running: Mapping[str, Sequence[int]] = field(default_factory=dict)
    succeeded: Mapping[str, Collection[int]] = field(default_factory=dict)
    # The roles in which every replica has succeeded.
    complete: Collection[str] = ()
    # The names of the pods that the job owns. Any other name may be a stranger's.
    pods: Collection[str] = ()

    def up(self, role_name: str) -> bool:
        return bool(self.running.get(role_name))

    def gone_after_success(self, pod_name: Callable[[str, int], str]) -> int:
        """How many replicas will never have a pod again."""
        names = (pod_name(role, index) for role, each in self.succeeded.items() for index in each)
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

    containers: tuple[str, ...]
    master_pod: str

    def unfinished_in(self, pod: Pod) -> list[ContainerStatus]:
        """The pod's wait containers that have not found the master yet."""
        return [
            status
            for status in pod.status.init_container_statuses
            if status.name in self.containers
            if status.state.terminated is None or status.state.terminated.exit_code != 0
        ]
