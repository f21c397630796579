"""The informers of objects that others own and we only read: quotas, Workloads, nodes, Namespaces.

Jobs run on while one of these caches fails.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from controller.api.cluster import LimitRange, Namespace, Node, Quota, Removal, Workload
from controller.api.job import Job, Kind
from controller.api.objects import Metadata
from controller.kube.client import Client
from controller.kube.resources import LIMIT_RANGES, NAMESPACES, NODES, QUOTAS, WORKLOADS, Resource
from controller.kube.source import ApiSource
from controller.reconcile.keys import BY_NAMESPACE, BY_OWNER, NAMESPACE, JobKey, owned_in
from controller.reconcile.triggers import Triggers
from controller.settings import JobSettings
from informers import Handler, Informer, InformerFactory

_FEATURES = (QUOTAS, LIMIT_RANGES, *WORKLOADS, NODES, NAMESPACES)

# Hears the old and the new state of an object. One is None for an add, and the other for a delete.
_OnChange = Callable[[Any, Any], None]


class FeatureCaches:
    """Calls `replay(namespace)` when its quotas or defaults change, and `wake_jobs_on(node)` when
    that node's health or its signs of a removal change."""

    def __init__(
        self,
        client: Client,
        factory: InformerFactory,
        namespace: str | None,
        triggers: Triggers,
        replay: Callable[[str], None],
        wake_jobs_on: Callable[[str], None],
    ) -> None:
        self._client = client
        self._factory = factory
        self._namespace = namespace
        self._triggers = triggers
        self._replay = replay
        self._wake_jobs_on = wake_jobs_on
        self._kind_names: Collection[str] = ()
        self._on_change: dict[Resource, _OnChange] = {}
        # Changed by one thread and read by many, so these are replaced rather than modified.
        self._informers: Mapping[Resource, Informer[Any]] = {}
        self.unhealthy_nodes: Mapping[str, str] = {}
        self._node_removals: Mapping[str, Removal] = {}
        # True once a job could use the signs of a removal. Until then no node is held for them.
        self.wants_nodes = False

    def watch(self, resources: Collection[Resource], kinds: Sequence[Kind]) -> None:
        """Starts and stops informers, so that exactly these resources are watched."""
        old = self._informers
        self._kind_names = {kind.name for kind in kinds}
        self._informers = {r: old.get(r) or self._informer(r, kinds[0].settings) for r in resources}
        for resource in old.keys() - resources:
            self._factory.remove(old[resource].name)
            for each in old[resource].store.list():
                self._on_change[resource](each, None)

    def has(self, informer: Informer[Any]) -> bool:
        return informer.name in map(str, _FEATURES)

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
                return owned_in(informer, job.namespace, job.metadata.uid)
        return None

    def node_removals(self, job: Job) -> Mapping[str, Removal] | None:
        """None until nodes have been listed. The first job that could use them starts the watch."""
        if not (self.wants_nodes or job.status.finished) and _depends_on_nodes(job):
            self.wants_nodes = True
        informer = self._informers.get(NODES)
        # A job may be woken for a removal a moment before the first list is complete.
        is_known = self._node_removals or (informer and informer.has_synced())
        return self._node_removals if is_known else None

    def watches(self, resource: Resource) -> bool:
        return resource in self._informers

    def namespace(self, name: str) -> Namespace | None:
        """None if Namespaces are not watched, or if the watch has not shown this one yet."""
        informer = self._informers.get(NAMESPACES)
        return informer.store.get(name) if informer else None

    def _of_namespace(self, resource: Resource, namespace: str) -> list[Any]:
        informer = self._informers.get(resource)
        found = informer.store.by_index(NAMESPACE, namespace) if informer else []
        return sorted(found, key=lambda each: each.metadata.name)

    def _informer(self, resource: Resource, settings: JobSettings) -> Informer[Any]:
        source = partial(ApiSource, self._client, resource, namespace=self._namespace)
        create = partial(self._factory.informer, str(resource))
        informer: Informer[Any]
        if resource == NODES:
            signals = settings.unhealthy_node_signals
            informer = create(source(Node), transform=lambda node: node.judged_by(signals))
            changed = self._node_changed
        elif resource == NAMESPACES:
            only = self._namespace and f"metadata.name={self._namespace}"
            informer = create(source(Namespace, field_selector=only), transform=Namespace.trimmed)
            changed = self._namespace_changed
        elif resource in WORKLOADS:
            informer = create(source(Workload), transform=self._trimmed, indexes=BY_OWNER)
            changed = self._workload_changed
        else:
            cached_as = Quota if resource == QUOTAS else LimitRange
            informer = create(source(cached_as), indexes=BY_NAMESPACE)
            changed = self._limits_changed
        self._on_change[resource] = changed
        informer.add_handler(
            Handler(
                on_add=lambda new, _: changed(None, new),
                on_update=changed,
                on_delete=lambda old: changed(old, None),
            )
        )
        return informer

    def _node_changed(self, old: Any, new: Any) -> None:
        name, trouble = (new or old).metadata.name, new.trouble if new else ""
        before = self.unhealthy_nodes.get(name, "")
        if trouble != before:
            troubles = {**self.unhealthy_nodes, name: trouble}
            self.unhealthy_nodes = {node: each for node, each in troubles.items() if each}
        removal, old_removal = new.removal if new else None, self._node_removals.get(name)
        if removal != old_removal:
            removals = {**self._node_removals, name: removal}
            self._node_removals = {node: each for node, each in removals.items() if each}
        if trouble != before or removal != old_removal:
            self._wake_jobs_on(name)

    def _namespace_changed(self, old: Any, new: Any) -> None:
        if new and new.metadata.annotations != (old.metadata.annotations if old else {}):
            self._replay(new.metadata.name)

    def _workload_changed(self, old: Any, new: Any) -> None:
        owner, namespace = (new or old).owner, (new or old).metadata.namespace
        if owner.uid:
            self._triggers.wake(JobKey(owner.kind, namespace, owner.name))

    def _limits_changed(self, old: Any, new: Any) -> None:
        """For a ResourceQuota or a LimitRange."""
        namespace = (new or old).metadata.namespace
        if not (old and new and old.rules == new.rules):
            self._replay(namespace)
        self._triggers.quota_changed(namespace)

    def _trimmed(self, workload: Workload) -> Workload:
        """No label selects our jobs' Workloads, so we watch all and keep only the others' names."""
        if workload.owner.kind in self._kind_names:
            return workload
        found = workload.metadata
        return Workload(Metadata(found.name, found.namespace, found.uid, found.resource_version))


def _depends_on_nodes(job: Job) -> bool:
    """True if it would leave a node that is going, or has GPUs and so may hold up a repair."""
    handling, roles = job.recovery.handling, () if job.faults else job.roles.values()
    return handling.saves_before_stop or handling.avoids_nodes or any(role.gpus for role in roles)
