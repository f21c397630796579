"""The page's watches on jobs, pods, warnings and records, as far as the user may have them."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from controller.api import field_numbers
from controller.api.job import JobObject, Kind
from controller.api.job_record import JOB_RECORDS, JobRecord
from controller.api.objects import Metadata, OwnerReference, Slim
from controller.api.pod import Pod
from controller.kube.errors import ApiError
from controller.kube.resources import EVENTS, PODS, Resource
from controller.kube.source import ApiSource
from controller.views.pods import job_name_of, selectors_of
from informers import Handler, Informer, InformerFactory, Object, key_of
from trainwarden.session import Session

T = TypeVar("T", bound=Object)
# Is given a key, which is "namespace/name".
Listener = Callable[[str], None]

_BY_JOB = "job"
_BACKOFF = (0.5, 3.0)
_MOST_FIRST_JOBS = 50


class _Warning(Slim, frozen=True):
    metadata: Metadata
    involved_object: OwnerReference = OwnerReference()


class Watches(ExitStack):
    """In one namespace, or in all. The listeners run on the informers' threads."""

    def __init__(
        self,
        session: Session,
        namespace: str | None,
        *,
        on_job: Listener,
        on_record: Listener,
        on_warning: Listener,
    ) -> None:
        super().__init__()
        # The page shows their errors.
        logging.getLogger("informers").setLevel(logging.CRITICAL)
        self._client, self.namespace = session.client, namespace
        self._factory = InformerFactory(backoff=_BACKOFF)
        self.callback(self._factory.stop, timeout=1)
        # By the informer's name, why it was given up before its first list.
        self._refusals: dict[str, ApiError] = {}

        # The first jobs to arrive. An informer shows none until its whole list has been read.
        self.first_jobs: list[tuple[Kind, JobObject]] = []

        def arrived(kind: Kind, cached: JobObject) -> JobObject:
            cached = cached.trimmed()
            if len(self.first_jobs) < _MOST_FIRST_JOBS:
                self.first_jobs.append((kind, cached))
            return cached

        self._jobs: dict[Kind, Informer[JobObject]] = {
            kind: self._watch(
                kind.resource, JobObject, _on_any(on_job, key_of), transform=partial(arrived, kind)
            )
            for kind in session.kinds
        }
        self._pods: list[Informer[Pod]] = [
            self._watch(
                PODS,
                Pod,
                _on_any(on_job, _job_key),
                indexes={_BY_JOB: lambda pod: [_job_key(pod)]},
                label_selector=selector,
                field_numbers=field_numbers.OF_PODS,
            )
            for selector in selectors_of(session.kinds)
        ]
        self._factory.start()
        # These two wait for `start_the_rest`, so that they do not delay the first view.
        on_any_record: Handler[JobRecord] = _on_any(on_record, key_of)
        self._records = self._watch(JOB_RECORDS, JobRecord, on_any_record)

        def warned(event: _Warning, is_initial: bool) -> None:
            if not is_initial:
                on_warning(f"{event.metadata.namespace}/{event.involved_object.name}")

        self._watch(EVENTS, _Warning, Handler(on_add=warned), field_selector="type=Warning")

    def _watch(
        self,
        resource: Resource,
        item: type[T],
        handler: Handler[T],
        *,
        transform: Callable[[T], T] | None = None,
        indexes: Any = None,
        **options: Any,
    ) -> Informer[T]:
        source = ApiSource(self._client, resource, item, namespace=self.namespace, **options)
        name = f"{resource} {options.get('label_selector', '')}"
        transform = transform or getattr(item, "trimmed", None)
        informer = self._factory.informer(name, source, transform=transform, indexes=indexes)
        informer.add_handler(handler)
        return informer

    def start_the_rest(self) -> None:
        self._factory.start()

    def drop_refused(self) -> None:
        """Gives up the watches that the user may not have, and that on a CRD which is missing."""
        for informer in self._factory:
            error = informer.last_error
            is_refusal = isinstance(error, ApiError) and error.code in (403, 404)
            if isinstance(error, ApiError) and is_refusal and not informer.has_synced():
                self._refusals[informer.name] = error
                self._factory.remove(informer.name)

    def jobs_called(self, key: str) -> Iterator[tuple[Kind, JobObject]]:
        for kind, informer in self._jobs.items():
            if cached := informer.store.get(key):
                yield kind, cached

    def pods_labelled(self, key: str) -> list[Pod] | None:
        """None if the user may not list pods."""
        if any(informer.name in self._refusals for informer in self._pods):
            return None
        return [pod for each in self._pods for pod in each.store.by_index(_BY_JOB, key)]

    def record(self, key: str) -> JobRecord | None:
        return self._records.store.get(key)

    @property
    def has_jobs_and_pods(self) -> bool:
        return all(map(self._is_settled, self._needed))

    @property
    def _needed(self) -> list[Informer[Any]]:
        return [*self._jobs.values(), *self._pods]

    @property
    def has_records(self) -> bool:
        return self._is_settled(self._records)

    def _is_settled(self, informer: Informer[Any]) -> bool:
        return informer.has_synced() or informer.name in self._refusals

    @property
    def trouble(self) -> str:
        """Why jobs or pods may be out of date. Empty if they are not."""
        errors = (each.last_error for each in self._needed if each.name not in self._refusals)
        return next((str(error) for error in errors if error), "")

    @property
    def refusal(self) -> str:
        """The API server's words, if the user may list no kind of job."""
        errors = [self._refusals.get(informer.name) for informer in self._jobs.values()]
        return errors[0].message if errors and errors[0] and all(errors) else ""

    @property
    def forbidden(self) -> list[str]:
        """In plain words, what else the page would show if the user could list and watch it."""
        names = {informer.name: f"{kind.name}s" for kind, informer in self._jobs.items()}
        names |= {informer.name: "pods" for informer in self._pods}
        names[self._records.name] = "JobRecords, which hold deleted jobs"
        refused = (n for n, error in self._refusals.items() if error.code == HTTPStatus.FORBIDDEN)
        return sorted({names[name] for name in refused if name in names})


def _job_key(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{job_name_of(pod)}"


def _on_any(listener: Listener, key: Callable[[T], str]) -> Handler[T]:
    def updated(old: T, new: T) -> None:
        for each in {key(old), key(new)}:
            listener(each)

    return Handler(
        on_add=lambda new, _: listener(key(new)),
        on_update=updated,
        on_delete=lambda old: listener(key(old)),
    )
