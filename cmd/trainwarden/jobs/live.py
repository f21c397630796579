"""Informers for a command. It fails if their first list does, and retries after later errors."""

import logging
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from controller.api.job import Job, JobObject
from controller.api.objects import Child
from controller.api.pod import Pod
from controller.cluster.lookup import live_lookup
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import PODS, Resource
from controller.kube.source import ApiSource
from controller.views.pods import selector_of, selectors_of
from informers import Handler, Informer, InformerFactory, Object
from trainwarden.session import Session, with_pods
from trainwarden.terminal import warn

T = TypeVar("T", bound=Object)

_SYNC_POLL_SECONDS = 0.02


class Live(ExitStack):
    def __init__(self, session: Session, namespace: str | None) -> None:
        super().__init__()
        # Their errors are reported here, in a line each.
        logging.getLogger("informers").setLevel(logging.ERROR)
        self._client = session.client
        self._namespace = namespace
        self._factory = InformerFactory(on_error=self._on_error, backoff=(0.8, 5.0))
        self.callback(self._factory.stop, timeout=1)
        self._changed = threading.Event()
        self._last_warning = ""
        self._found: dict[tuple[Resource, str], Child] = {}
        self._optional: set[str] = set()

    def watch(
        self, resource: Resource, item: type[T], handler: Handler[T] | None = None, **selectors: Any
    ) -> Informer[T]:
        """`handler` hears of a change before `wait_for_change` does."""
        source = ApiSource(self._client, resource, item, namespace=self._namespace, **selectors)
        informer = self._factory.informer(f"{resource} {selectors}", source)
        if handler:
            informer.add_handler(handler)

        def changed(*_: object) -> None:
            self._changed.set()

        informer.add_handler(Handler(on_add=changed, on_update=changed, on_delete=changed))
        return informer

    def lookup(self, resource: Resource, name: str) -> Child | None:
        """For `Kind.parse`, in one namespace. It keeps what it finds, and ignores errors."""
        with suppress(KubeError):
            if (resource, name) not in self._found and (
                found := live_lookup(self._client, self._namespace or "")(resource, name)
            ):
                self._found[resource, name] = found
        return self._found.get((resource, name))

    def watch_pods(self, selectors: Iterable[str], *, optional: bool = False) -> "WatchedPods":
        """If they are `optional`, `sync` goes on without them for a user who may not list pods."""
        informers = [self.watch(PODS, Pod, label_selector=each) for each in selectors]
        self._optional.update(each.name for each in informers if optional)
        return WatchedPods(informers)

    def watch_pods_of(self, jobs: Sequence[Job], *, optional: bool = False) -> "WatchedPods":
        many = selectors_of(job.kind for job in jobs) if jobs else []
        return self.watch_pods(
            many if len(jobs) != 1 else [selector_of(jobs[0])], optional=optional
        )

    def sync(self, *, skip_forbidden: bool = False) -> list[ApiError]:
        """Raises KubeError. Returns the refusals of those that were skipped."""
        self._factory.start()
        refusals: dict[str, ApiError] = {}
        for informer in self._factory:
            while not informer.wait_for_sync(_SYNC_POLL_SECONDS):
                error = informer.last_error
                may_skip = skip_forbidden or informer.name in self._optional
                if may_skip and isinstance(error, ApiError) and error.code == 403:
                    refusals.setdefault(error.message, error)
                    self._factory.remove(informer.name)
                    break
                if error:
                    raise KubeError(str(error))
        return list(refusals.values())

    def wait_for_change(self, timeout: float | None = None) -> None:
        self._changed.wait(timeout)
        self._changed.clear()

    def _on_error(self, informer: Informer[Any], error: Exception) -> None:
        if informer.has_synced() and str(error) != self._last_warning:
            self._last_warning = str(error)
            warn(f"out of touch with the cluster, and retrying: {error}")


@dataclass(frozen=True)
class WatchedPods:
    """No one selector matches the pods of all operators, so they come from several informers."""

    informers: Sequence[Informer[Pod]]

    def list(self) -> Sequence[Pod]:
        return [pod for informer in self.informers for pod in informer.store.list()]

    def of(self, jobs: Iterable[Job]) -> Sequence[tuple[Job, Sequence[Pod] | None]]:
        """Each job with its own pods, or with None if the user may not list pods."""
        if all(informer.has_synced() for informer in self.informers):
            return with_pods(jobs, self.list())
        return [(job, None) for job in jobs]


@dataclass(eq=False)
class Followed:
    """A watched job. `job` outlasts its deletion, which a TTL of zero does as soon as it ends."""

    job: Job
    # Meaningful once the informers have synced. Read it before `job`.
    gone: bool = True


def follow(live: Live, jobs: Iterable[Job]) -> list[Followed]:
    by_uid = {job.metadata.uid: Followed(job) for job in jobs}

    def update(cached: JobObject, *, deleted: bool = False) -> None:
        if each := by_uid.get(cached.metadata.uid):
            each.job = each.job.kind.parse(cached, live.lookup).as_shown()
            each.gone = deleted

    handler = Handler[JobObject](
        on_add=lambda cached, _: update(cached),
        on_update=lambda _, cached: update(cached),
        on_delete=lambda cached: update(cached, deleted=True),
    )
    for resource in {each.job.kind.resource for each in by_uid.values()}:
        names = [each.job.name for each in by_uid.values() if each.job.kind.resource == resource]
        only = {"field_selector": f"metadata.name={names[0]}"} if len(names) == 1 else {}
        live.watch(resource, JobObject, handler, **only)
    return list(by_uid.values())
