"""The informers of jobs and of their children, and what a pass reads from them.

Children are watched by label, so memory follows our own jobs and not the size of the cluster.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from controller.api import field_numbers, labels, objects
from controller.api.job import ClusterObjects, JobObject, Kind, Lookup
from controller.api.objects import Child, PriorityClass, cached_as
from controller.api.pod import Pod, Timeline
from controller.api.times import LONG_AGO
from controller.kube import resources
from controller.kube.client import Client
from controller.kube.resources import PODS, PRIORITY_CLASSES, Resource
from controller.kube.source import ApiSource
from controller.reconcile.feature_caches import FeatureCaches
from controller.reconcile.keys import (
    BY_NAMESPACE,
    BY_OWNER,
    NAMESPACE,
    JobKey,
    key_of_job,
    key_of_owner,
    owned_in,
)
from controller.reconcile.triggers import Triggers
from informers import Handler, Informer, InformerFactory, key_of

_CACHED_AS: Mapping[Resource, type[Child]] = {
    PODS: Pod,
    resources.SERVICES: objects.Service,
    resources.CONFIG_MAPS: objects.ConfigMap,
    resources.SECRETS: objects.Secret,
    resources.BATCH_JOBS: objects.BatchJob,
    resources.HPAS: objects.WithSpec,
    resources.SERVICE_ACCOUNTS: Child,
    resources.CLAIMS: Child,
    resources.ROLES: objects.Rbac,
    resources.ROLE_BINDINGS: objects.Rbac,
    **dict.fromkeys(resources.POD_GROUPS, objects.PodGroup),
}
# These belong to no job, so they are watched in the whole cluster and without a selector.
_CLUSTER_CACHED_AS: Mapping[Resource, type[Any]] = {PRIORITY_CLASSES: PriorityClass}
_BY_REFERENCE = "reference"
# These lists say what a container runs, and are most of a large spec.
_WHAT_RUNS = frozenset(("command", "args", "env", "envFrom"))
# No name, label or image is this long. Scripts and configuration files in annotations are.
_LONG_TEXT = 1024


class PodClock:
    """Dates the changes that the pod watch shows, so that a later pass still knows their order.

    Each watch event gets a later time than the last, and all pods of one list get the same time.
    """

    def __init__(self) -> None:
        self._version: str | None = None
        self._time = LONG_AGO

    def now(self, informer_version: str) -> datetime:
        """An informer's resource version moves after each event, and after each whole list."""
        if informer_version != self._version:
            self._version = informer_version
            self._time = max(datetime.now(UTC), self._time + timedelta(microseconds=1))
        return self._time


class Caches:
    """Calls `on_job_gone` or `on_child_gone` for each deletion, before it queues the job."""

    def __init__(
        self,
        client: Client,
        factory: InformerFactory,
        namespace: str | None,
        triggers: Triggers,
        on_job_gone: Callable[[Kind, JobObject], None],
        on_child_gone: Callable[[JobKey, Resource, Child], None],
    ) -> None:
        self._client = client
        self._factory = factory
        self._namespace = namespace
        self._triggers = triggers
        self._on_job_gone = on_job_gone
        self._on_child_gone = on_child_gone
        # Changed by one thread and read by many, so these are replaced rather than modified.
        self._jobs: Mapping[str, tuple[Kind, Informer[JobObject]]] = {}
        # Of children, of the objects that jobs refer to, and of those in `_CLUSTER_CACHED_AS`.
        self._objects: Mapping[Resource, Informer[Any]] = {}
        self._launching_kinds: Mapping[str, str] = {}
        self.features = FeatureCaches(
            client, factory, namespace, triggers, self.replay, self._wake_jobs_on
        )

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind, _ in self._jobs.values()]

    def add_kind(self, kind: Kind) -> None:
        if resources.BATCH_JOBS in kind.child_resources:
            self._launching_kinds = {**self._launching_kinds, kind.operator_name: kind.name}
        for resource in kind.child_resources:
            self._watch_children(resource)
        source = ApiSource(self._client, kind.resource, JobObject, namespace=self._namespace)
        informer = self._factory.informer(
            str(kind.resource),
            source,
            transform=partial(job_to_cache, kind),
            indexes={
                **BY_NAMESPACE,
                _BY_REFERENCE: lambda job: [
                    _reference_index(resource, job.metadata.namespace, name)
                    for resource, name in kind.references(job)
                    if resource in kind.referenced_resources
                ],
            },
        )
        self._jobs = {**self._jobs, kind.name: (kind, informer)}

        def added(job: JobObject, is_replay: bool) -> None:
            self._triggers.job_found(key_of_job(kind, job), job, is_replay)

        def updated(old: JobObject, new: JobObject) -> None:
            is_routine = is_routine_write(kind, old, new)
            self._triggers.changed(key_of_job(kind, new), is_routine=is_routine)

        def deleted(job: JobObject) -> None:
            self._on_job_gone(kind, job)
            self._triggers.wake(key_of_job(kind, job))

        informer.add_handler(Handler(on_add=added, on_update=updated, on_delete=deleted))

    def replay(self, namespace: str | None = None) -> None:
        """Announces every job again, or those of one namespace."""
        for kind, informer in self._jobs.values():
            store = informer.store
            for job in store.by_index(NAMESPACE, namespace) if namespace else store.list():
                self._triggers.job_found(key_of_job(kind, job), job, is_replay=True)

    def _wake_jobs_on(self, node: str) -> None:
        informer = self._objects.get(PODS)
        for pod in informer.store.list() if informer else ():
            if pod.spec.node_name == node:
                self._triggers.wake(key_of_owner(pod, self._launching_kinds))

    def remove_kind(self, kind: Kind) -> None:
        _, informer = self._jobs[kind.name]
        self._jobs = {name: entry for name, entry in self._jobs.items() if name != kind.name}
        self._factory.remove(informer.name)
        # Stopped informers stay in `_objects`, because a running pass may still read them.
        needed = {resource for other in self.kinds for resource in other.child_resources}
        for resource in set(kind.child_resources) - needed:
            self._factory.remove(str(resource))
        for job in informer.store.list():
            self._triggers.wake(key_of_job(kind, job), low_priority=True)

    def watch_optional(self, resource: Resource, *, installed: bool) -> None:
        """Starts or stops the cache of one of `optional_resources` or `referenced_resources`."""
        if not installed:
            if resource in self._objects:
                self._objects = {r: each for r, each in self._objects.items() if r != resource}
                self._factory.remove(str(resource))
                self.replay()
        elif resource in _CACHED_AS:
            self._watch_children(resource)
        elif resource in _CLUSTER_CACHED_AS:
            self._watch(resource, ApiSource(self._client, resource, _CLUSTER_CACHED_AS[resource]))
        else:
            self._watch_referenced(resource)

    def _watch(self, resource: Resource, source: ApiSource[Any], **options: Any) -> Informer[Any]:
        informer = self._factory.informer(str(resource), source, **options)
        self._objects = {**self._objects, resource: informer}
        return informer

    def _watch_referenced(self, resource: Resource) -> None:
        source = ApiSource(self._client, resource, cached_as(resource), namespace=self._namespace)
        informer = self._watch(resource, source, transform=lambda found: found.trimmed())

        def changed(found: Child, *_: object) -> None:
            index = _reference_index(resource, found.metadata.namespace, found.name)
            for kind, jobs in self._jobs.values():
                for job in jobs.store.by_index(_BY_REFERENCE, index):
                    self._triggers.wake(key_of_job(kind, job), low_priority=True)

        informer.add_handler(Handler(on_add=changed, on_update=changed, on_delete=changed))

    def lookup(self, namespace: str, unavailable: dict[Resource, str]) -> Lookup:
        """For `Kind.parse`. It adds each cache that it cannot trust to `unavailable`."""

        def find(resource: Resource, name: str) -> Child | None:
            informer = self._objects.get(resource)
            if informer is None:
                return None
            unavailable.update(self.unavailable([resource]))
            return informer.store.get(f"{namespace}/{name}" if resource.namespaced else name)

        return find

    def _watch_children(self, resource: Resource) -> None:
        if resource in self._objects and self._objects[resource].alive():
            return
        clock = PodClock()

        def to_cache(child: Child) -> Child:
            child = child.trimmed()
            if not isinstance(child, Pod):
                return child
            old = informer.store.get(key_of(child))
            return child.following(old, clock.now(informer.last_resource_version))

        source = ApiSource(
            self._client,
            resource,
            _CACHED_AS[resource],
            namespace=self._namespace,
            label_selector=labels.OPERATOR_NAME,
            field_numbers=field_numbers.OF_PODS if resource == PODS else None,
        )
        informer = self._watch(resource, source, transform=to_cache, indexes=BY_OWNER)

        def job_of(child: Child) -> JobKey:
            return key_of_owner(child, self._launching_kinds)

        def added(child: Child, is_replay: bool) -> None:
            if is_replay:
                self._triggers.wake(job_of(child), low_priority=True)
            else:
                self._triggers.changed(job_of(child))

        def updated(old: Child, new: Child) -> None:
            if old.metadata.owner_references != new.metadata.owner_references:
                self._triggers.changed(job_of(old))
            if isinstance(old, Pod) and isinstance(new, Pod) and new.ended and not old.ended:
                self._triggers.pod_released_room(job_of(new))
            self._triggers.changed(job_of(new), is_routine=is_routine_step(old, new))

        def deleted(child: Child) -> None:
            key = job_of(child)
            self._on_child_gone(key, resource, child)
            if isinstance(child, Pod):
                self._triggers.pod_released_room(key)
            self._triggers.changed(key)

        informer.add_handler(Handler(on_add=added, on_update=updated, on_delete=deleted))

    def job(self, key: JobKey) -> tuple[Kind, JobObject] | None:
        if entry := self._jobs.get(key.kind):
            kind, informer = entry
            if cached := informer.store.get(f"{key.namespace}/{key.name}"):
                return kind, cached
        return None

    def jobs(self) -> Iterator[tuple[Kind, JobObject]]:
        for kind, informer in self._jobs.values():
            yield from ((kind, cached) for cached in informer.store.list())

    def child(self, resource: Resource, namespace: str, name: str) -> Child | None:
        informer = self._objects.get(resource)
        return informer.store.get(f"{namespace}/{name}") if informer else None

    def unavailable(self, needed: Iterable[Resource]) -> dict[Resource, str]:
        """The caches that cannot be trusted, each with its error or, while it loads, with none."""
        found = {}
        for resource in needed:
            informer = self._informer_of(resource)
            if informer is None:
                found[resource] = "its CRD is not installed"
            elif not informer.has_synced() or informer.relist_pending():
                found[resource] = str(informer.last_error or "")
        return found

    def _informer_of(self, resource: Resource) -> Informer[Any] | None:
        of_jobs = (informer for kind, informer in self._jobs.values() if kind.resource == resource)
        return self._objects.get(resource) or next(of_jobs, None)

    def cluster_objects(self) -> ClusterObjects:
        return {r: each.store.list() for r in _CLUSTER_CACHED_AS if (each := self._objects.get(r))}

    def owned_by(self, namespace: str, uid: str, resource: Resource) -> dict[str, Child]:
        informer = self._objects.get(resource) if resource in _CACHED_AS else None
        found = owned_in(informer, namespace, uid) if informer else ()
        return {child.name: child for child in found}

    def pods_of(self, launcher: Child) -> list[Pod]:
        return owned_in(self._objects[PODS], launcher.metadata.namespace, launcher.uid)


def is_routine_step(old: Child, new: Child) -> bool:
    """True if a pod has succeeded undisturbed, or is on its way to being Ready with no trouble."""
    if not (isinstance(old, Pod) and isinstance(new, Pod)):
        return False
    if new.status.phase == "Succeeded":
        return new.timeline == Timeline(ended=new.timeline.ended)
    return not old.ready and new.timeline == Timeline()


def is_routine_write(kind: Kind, old: JobObject, new: JobObject) -> bool:
    """True if only the job's counts of pods and our stored state have changed."""
    before, after = (
        replace(m, resource_version="", annotations=m.annotations | {labels.STATE: ""})
        for m in (old.metadata, new.metadata)
    )
    return before == after and kind.read_status(old).conditions == kind.read_status(new).conditions


def job_to_cache(kind: Kind, job: JobObject) -> JobObject:
    """A finished job starts no more pods, so the cache drops what its containers ran.

    Its roles, resources and policies stay, for clean-up, quotas and the TTL. Each change of a job
    arrives whole, so one whose ending is edited away has its full spec again.
    """
    if kind.read_status(job).finished:
        # A spec that cannot be decoded stays as it is, and parsing reports it.
        with suppress(msgspec.DecodeError, RecursionError):
            spec = msgspec.json.encode(_without_what_runs(msgspec.json.decode(job.spec)))
            job = replace(job, spec=msgspec.Raw(spec))
    return job.trimmed()


def _without_what_runs(value: object) -> object:
    if isinstance(value, list):
        return [_without_what_runs(item) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {
        key: _without_what_runs(item)
        for key, item in value.items()
        if not (key in _WHAT_RUNS and isinstance(item, list))
        if not (isinstance(item, str) and len(item) > _LONG_TEXT)
    }
    # The job's record says whether a container had a command.
    has_command = isinstance(value.get("command"), list) and value["command"]
    return kept | {"command": ["..."]} if has_command else kept


def _reference_index(resource: Resource, namespace: str, name: str) -> str:
    return f"{resource}/{namespace if resource.namespaced else ''}/{name}"
