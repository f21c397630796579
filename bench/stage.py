"""A fresh API server with nothing else running, and a watch that times what appears on it."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import TypeVar

from msgspec import field

from bench.work import pod_status
from controller.api.objects import Child, ObservedCondition, Slim
from controller.api.status import ReplicaStatus
from controller.install.manifests import render
from controller.kinds.pytorch import PyTorchJob
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.resources import BATCH_JOBS, PODS, SERVICES, Resource
from controller.kube.source import ApiSource
from informers import Handler, InformerFactory
from localcluster import Cluster, Nodes

NAMESPACE = "default"
_TIMEOUT_SECONDS = 600
_THREADS = 32

T = TypeVar("T")


class _Status(Slim, frozen=True):
    conditions: tuple[ObservedCondition, ...] = ()
    replica_statuses: dict[str, ReplicaStatus] = field(default_factory=dict)


class _Job(Child, frozen=True):
    status: _Status = _Status()


class Stage:
    """Times are `time.perf_counter` at the moment that the watch delivered something."""

    def __init__(self, cluster: Cluster, client: Client, informers: InformerFactory) -> None:
        self.cluster = cluster
        self.client = client
        # By resource and owner's name, when each child arrived.
        self.arrivals: dict[tuple[Resource, str], dict[str, float]] = defaultdict(dict)
        self.succeeded: dict[str, float] = {}
        # By job, the number of running pods that its status shows.
        self.active: dict[str, int] = {}
        self._informers = informers
        self._changed = threading.Condition()
        self._watch_children(PODS)
        self._watch_children(SERVICES)

    def watch_jobs(self) -> None:
        def changed(_: _Job, job: _Job) -> None:
            with self._changed:
                if any(each.type in ("Succeeded", "Complete") for each in job.status.conditions):
                    self.succeeded.setdefault(job.name, time.perf_counter())
                self.active[job.name] = sum(r.active for r in job.status.replica_statuses.values())
                self._changed.notify()

        for resource in (BATCH_JOBS, PyTorchJob.resource):
            source = ApiSource(self.client, resource, _Job, namespace=NAMESPACE)
            self._informers.informer(str(resource), source).add_handler(Handler(on_update=changed))
        self._sync()

    def wait_until(self, holds: Callable[[], object]) -> None:
        with self._changed:
            if not self._changed.wait_for(holds, _TIMEOUT_SECONDS):
                raise TimeoutError(f"the work was not done in {_TIMEOUT_SECONDS} s")

    def wait_for_children(self, resource: Resource, owner: str, number: int) -> list[float]:
        arrived = self.arrivals[resource, owner]
        self.wait_until(lambda: len(arrived) >= number)
        return list(arrived.values())

    def report(self, pod: str, *, exited: bool) -> None:
        """As its kubelet would."""
        status = {"status": pod_status(exited=exited)}
        self.client.merge_patch(PODS, NAMESPACE, pod, status, subresource="status")

    def report_all(self, *, exited: bool) -> None:
        of_jobs = (names for (resource, _), names in self.arrivals.items() if resource == PODS)
        in_parallel(partial(self.report, exited=exited), [*chain(*of_jobs)])

    def _watch_children(self, resource: Resource) -> None:
        def added(child: Child, _: bool) -> None:
            owner = child.owner.name or child.metadata.labels.job_name
            with self._changed:
                self.arrivals[resource, owner][child.name] = time.perf_counter()
                self._changed.notify()

        source = ApiSource(self.client, resource, Child, namespace=NAMESPACE)
        self._informers.informer(str(resource), source).add_handler(Handler(on_add=added))
        self._sync()

    def _sync(self) -> None:
        self._informers.start()
        for informer in self._informers:
            informer.wait_for_sync()


@contextmanager
def fresh_stage(*, audit: bool = False) -> Iterator[Stage]:
    with (
        Cluster(Nodes.NONE, controllers=(), audit=audit) as cluster,
        Client(load_credentials(str(cluster.kubeconfig)), user_agent="bench") as client,
    ):
        cluster.install_crds(render(crds_only=True))
        informers = InformerFactory()
        try:
            yield Stage(cluster, client, informers)
        finally:
            informers.stop()


def in_parallel(action: Callable[[T], object], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(action, items))
