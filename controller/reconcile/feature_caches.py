"""The informers of objects that others own and we only read: quotas, Workloads, nodes, Namespaces.

Jobs run on while one of these caches fails.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from controller.api.cluster import LimitRange, Namespace, Node, Quota, Workload
from controller.api.job import Job, Kind
from controller.api.objects import Metadata
from controller.kube.client import Client
from controller.kube.resources import LIMIT_RANGES, NAMESPACES, NODES, QUOTAS, WORKLOADS, Resource
from controller.kube.source import ApiSource
from controller.reconcile.keys import JobKey
from controller.reconcile.triggers import Triggers
from controller.settings import JobSettings
from informers import Handler, Informer, InformerFactory

_CACHED_AS: Mapping[Resource, type[Any]] = {
    QUOTAS: Quota,
    LIMIT_RANGES: LimitRange,
    **dict.fromkeys(WORKLOADS, Workload),
}
_BY_NAMESPACE, _BY_OWNER = "namespace", "owner"


class NodeHealth:
    """What health checkers say of each node. `on_trouble(name)` hears when one turns unhealthy."""

    def __init__(self, on_trouble: Callable[[str], None]) -> None:
        self._on_trouble = on_trouble
        # Changed by one thread and read by many, so this is replaced rather than modified.
        self.troubles: Mapping[str, str] = {}

    def informer(
        self, client: Client, factory: InformerFactory, signals: Sequence[tuple[str, str]]
    ) -> Informer[Any]:
        source = ApiSource(client, NODES, Node)
        informer = factory.informer(str(NODES), source, transform=lambda n: n.judged_by(signals))
        informer.add_handler(
            Handler(
                on_add=lambda new, _: self._set(new.metadata.name, new.trouble),
                on_update=lambda _, new: self._set(new.metadata.name, new.trouble),
                on_delete=lambda old: self._set(old.metadata.name, ""),
            )
        )
        return informer

    def _set(self, name: str, trouble: str) -> None:
        before = self.troubles.get(name, "")
        if trouble != before:
            self.troubles = {k: v for k, v in {**self.troubles, name: trouble}.items() if v}
        if trouble and not before:
            self._on_trouble(name)


class FeatureCaches:
    """`replay(namespace)` is called when a namespace's quotas or defaults have changed."""

    def __init__(
        self,
        client: Client,
        factory: InformerFactory,
        namespace: str | None,
        triggers: Triggers,
        replay: Callable[[str], None],
        nodes: NodeHealth,
    ) -> None:
        self._client = client
        self._factory = factory
        self._namespace = namespace
        self._triggers = triggers
        self._replay = replay
        self.nodes = nodes
        self._kind_names: Collection[str] = ()
        # Changed by one thread and read by many, so this is replaced rather than modified.
        self._informers: Mapping[Resource, Informer[Any]] = {}

    def watch(self, resources: Collection[Resource], kinds: Sequence[Kind]) -> None:
        """Starts and stops informers, so that exactly these resources are watched."""
        old = self._informers
        self._kind_names = {kind.name for kind in kinds}
        self._informers = {r: old.get(r) or self._informer(r, kinds[0].settings) for r in resources}
        for resource in old.keys() - resources:
            self._factory.remove(old[resource].name)
            for each in old[resource].store.list() if resource in _CACHED_AS else ():
                self._changed(each, None)

    def has(self, informer: Informer[Any]) -> bool:
        return informer.name in map(str, (*_CACHED_AS, NODES, NAMESPACES))

    def loading(self) -> set[Resource]:
        """The resources whose first list is still under way."""
        informers = self._informers.items()
        return {r for r, each in informers if not each.has_synced() and not each.last_error}

    def quotas(self, namespace: str) -> list[Quota]:
        return self._of_namespace(QUOTAS, namespace)

    def limit_ranges(self, namespace: str) -> list[LimitRange]:
        return self._of_namespace(LIMIT_RANGES, namespace)

    def workloads(self, job: Job) -> list[Workload] | None:
        """None without Kueue, and until its Workloads have been listed."""
        for informer in filter(None, map(self._informers.get, WORKLOADS)):
            if informer.has_synced():
                return informer.store.by_index(_BY_OWNER, f"{job.namespace}/{job.metadata.uid}")
        return None

    def watches(self, resource: Resource) -> bool:
        return resource in self._informers

    def namespace(self, name: str) -> Namespace | None:
        """None if Namespaces are not watched, or if the watch has not shown this one yet."""
        informer = self._informers.get(NAMESPACES)
        return informer.store.get(name) if informer else None

    def _of_namespace(self, resource: Resource, namespace: str) -> list[Any]:
        informer = self._informers.get(resource)
        found = informer.store.by_index(_BY_NAMESPACE, namespace) if informer else []
        return sorted(found, key=lambda each: each.metadata.name)

    def _informer(self, resource: Resource, settings: JobSettings) -> Informer[Any]:
        if resource == NODES:
            return self.nodes.informer(self._client, self._factory, settings.unhealthy_node_signals)
        if resource == NAMESPACES:
            return self._namespace_informer()
        source = ApiSource(self._client, resource, _CACHED_AS[resource], namespace=self._namespace)
        if resource in WORKLOADS:
            informer = self._factory.informer(
                str(resource), source, transform=self._trimmed, indexes={_BY_OWNER: _owners_of}
            )
        else:
            indexes = {_BY_NAMESPACE: lambda each: (each.metadata.namespace,)}
            informer = self._factory.informer(str(resource), source, indexes=indexes)
        informer.add_handler(
            Handler(
                on_add=lambda new, _: self._changed(new, None),
                on_update=lambda old, new: self._changed(new, old),
                on_delete=lambda old: self._changed(old, None),
            )
        )
        return informer

    def _namespace_informer(self) -> Informer[Any]:
        only = self._namespace and f"metadata.name={self._namespace}"
        source = ApiSource(self._client, NAMESPACES, Namespace, field_selector=only)
        informer = self._factory.informer(str(NAMESPACES), source, transform=Namespace.trimmed)

        def changed(before: Mapping[str, str], new: Namespace) -> None:
            if new.metadata.annotations != before:
                self._replay(new.metadata.name)

        informer.add_handler(
            Handler(
                on_add=lambda new, _: changed({}, new),
                on_update=lambda old, new: changed(old.metadata.annotations, new),
            )
        )
        return informer

    def _changed(self, found: Any, before: Any) -> None:
        namespace = found.metadata.namespace
        if isinstance(found, Workload):
            if found.owner.uid:
                self._triggers.wake(JobKey(found.owner.kind, namespace, found.owner.name))
            return
        if before is None or before.rules != found.rules:
            self._replay(namespace)
        self._triggers.quota_changed(namespace)

    def _trimmed(self, workload: Workload) -> Workload:
        """No label selects our jobs' Workloads, so we watch all and keep only the others' names."""
        if workload.owner.kind in self._kind_names:
            return workload
        found = workload.metadata
        return Workload(Metadata(found.name, found.namespace, found.uid, found.resource_version))


def _owners_of(workload: Workload) -> tuple[str, ...]:
    uid = workload.owner.uid
    return (f"{workload.metadata.namespace}/{uid}",) if uid else ()
