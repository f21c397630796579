"""What the workqueue holds, which job a child's change is about, and the caches' indexes."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from controller.api.job import JobObject, Kind
from controller.api.objects import Child
from informers import Informer

NAMESPACE, _OWNER = "namespace", "owner"
BY_NAMESPACE = {NAMESPACE: lambda found: (found.metadata.namespace,)}
# Anyone can write any UID into an owner reference, so it counts only within its namespace.
BY_OWNER = {_OWNER: lambda found: (f"{found.metadata.namespace}/{found.owner.uid}",)}


def owned_in(informer: Informer[Any], namespace: str, uid: str) -> list[Any]:
    """The objects that the one with this UID controls. The informer needs BY_OWNER."""
    return informer.store.by_index(_OWNER, f"{namespace}/{uid}")


class JobKey(NamedTuple):
    kind: str
    namespace: str
    name: str


class NamespaceKey(NamedTuple):
    """Asks for a look at which of the namespace's jobs now fit its quotas."""

    namespace: str


Key = JobKey | NamespaceKey


class Wake(Protocol):
    def __call__(self, key: Key, seconds: float = 0, *, low_priority: bool = False) -> None:
        """Asks for a pass, now or later."""


def key_of_job(kind: Kind, job: JobObject) -> JobKey:
    return JobKey(kind.name, job.metadata.namespace, job.metadata.name)


def key_of_owner(child: Child, launching_kinds: Mapping[str, str]) -> JobKey:
    """`launching_kinds` has the name of each kind with a launcher, by its operator-name label."""
    owner, metadata = child.owner, child.metadata
    if owner.kind == "Job":  # Only its labels tie a launcher's pod to the job.
        kind = launching_kinds.get(metadata.labels.operator_name, "")
        return JobKey(kind, metadata.namespace, metadata.labels.job_name)
    return JobKey(owner.kind, metadata.namespace, owner.name)
