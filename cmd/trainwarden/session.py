"""One command's connection to a cluster, and the ways in which it finds jobs there."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import Self, TypeVar

import msgspec

from controller.api.job import Job, JobObject, Kind
from controller.api.objects import Child
from controller.api.schema import DNS_SUBDOMAIN, did_you_mean
from controller.cluster.lookup import live_lookup
from controller.cluster.survey import installed_kinds
from controller.kinds import enabled_kinds
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.errors import ApiError
from controller.kube.resources import Resource
from controller.kube.source_decoder import SourceDecoder, decode_leniently
from controller.settings import JobSettings
from controller.views.pods import is_replica
from informers import Object
from trainwarden.exits import NoAnswerError
from trainwarden.terminal import warn

T = TypeVar("T", bound=Object)

NO_CRDS = "the cluster has no job CRD; `trainwarden manifests --crds` prints them"
_PAGE_SIZE = 500


class NoSuchJobError(NoAnswerError):
    pass


class _WarningHandler(logging.Handler):
    """Shows what the client logs, such as a failure to renew credentials, as one plain line."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        cause = getattr(record, "error", None)
        self._show(f"{record.getMessage()}: {cause}" if cause else record.getMessage())


class Session:
    """Its methods raise KubeError. A `quiet` one leaves the terminal alone."""

    def __init__(
        self,
        kubeconfig: str | None,
        context: str | None,
        namespace: str | None,
        *,
        quiet: bool = False,
    ) -> None:
        self._quiet = quiet
        self.kubeconfig = kubeconfig
        self.context = context
        self.given_namespace = namespace
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @cached_property
    def client(self) -> Client:
        show = (lambda _: None) if self._quiet else warn
        logger, handler = logging.getLogger("controller.kube"), _WarningHandler(show)
        logger.addHandler(handler)
        self._cleanup.callback(logger.removeHandler, handler)
        credentials = load_credentials(
            self.kubeconfig, self.context, prefer_kubeconfig=True, may_prompt=not self._quiet
        )
        client = Client(credentials, user_agent="trainwarden-cli", on_warning=show)
        return self._cleanup.enter_context(client)

    @property
    def namespace(self) -> str:
        return self.given_namespace or self.client.credentials.namespace

    @cached_property
    def kinds(self) -> list[Kind]:
        """Those whose CRD is installed."""
        return installed_kinds(self.client, enabled_kinds((), JobSettings(), trainjob=True))

    def each(
        self, resource: Resource, item: type[T], namespace: str | None, **selectors: str
    ) -> Iterator[T]:
        """`selectors` are `labelSelector` and `fieldSelector`."""
        decoder, token = SourceDecoder(item, str(resource)), None
        while True:
            query = {**selectors, "limit": _PAGE_SIZE, "continue": token}
            page = decoder.page(self.client.request("GET", resource.path(namespace), query=query))
            yield from page.items
            if (token := page.continue_token) is None:
                return

    def parse(self, kind: Kind, cached: JobObject) -> Job:
        """With what the job refers to, as far as the user may read that."""
        return kind.parse(cached, live_lookup(self.client, cached.metadata.namespace)).as_decided()

    def job_names(self) -> list[str]:
        """In the namespace, of the kinds that the user may list."""
        names: set[str] = set()
        for kind in self.kinds:
            try:
                names.update(each.name for each in self.each(kind.resource, Child, self.namespace))
            except ApiError as error:
                if error.code != 403:
                    raise
        return sorted(names)

    def find(self, reference: str) -> Job:
        """By NAME or KIND/NAME, or by the name of one of its pods."""
        return self.locate(reference)[0]

    def locate(self, reference: str) -> tuple[Job, str]:
        """The job and, if the reference is a pod's name, that pod's replica."""
        prefix, _, name = reference.rpartition("/")
        is_pod = prefix.lower() in ("po", "pod", "pods")
        if not is_pod and (job := self._named(prefix, name)):
            return job, ""
        names = self.job_names()
        # By the name alone, since the pod may be gone.
        owners = [each for each in names if name.startswith(f"{each}-") and (is_pod or not prefix)]
        for owner in sorted(owners, key=len, reverse=True):
            if (job := self._named("", owner)) and (replica := _replica_called(job, name)):
                return job, replica
        hint = did_you_mean(name, (each for each in names if each != name))
        what = "job with a pod" if is_pod else "job"
        raise NoSuchJobError(
            f"namespace {self.namespace} has no {what} {name if is_pod else reference}{hint}"
        )

    def _named(self, prefix: str, name: str) -> Job | None:
        found, refusals = [], []
        for kind in self._kinds_called(prefix) if DNS_SUBDOMAIN.fullmatch(name) else ():
            try:
                reply = self.client.get(kind.resource, self.namespace, name)
                cached = decode_leniently(msgspec.json.Decoder(JobObject), reply)
                found.append(self.parse(kind, cached))
            except ApiError as error:
                if not error.is_status or error.code not in (403, 404):
                    raise
                refusals.append(error)
        if len(found) == 1:
            return found[0]
        if found:
            choices = " or ".join(f"{job.kind.name.lower()}/{name}" for job in found)
            raise NoAnswerError(f"{len(found)} jobs are named {name}; say {choices}")
        if refusals and all(error.code == 403 for error in refusals):
            raise refusals[0]
        return None

    def _kinds_called(self, word: str) -> list[Kind]:
        if not self.kinds:
            raise NoAnswerError(NO_CRDS)
        stem = word.lower().partition(".")[0]
        kinds = [k for k in self.kinds if stem in ("", k.name.lower(), k.resource.plural)]
        if not kinds:
            known = ", ".join(kind.name.lower() for kind in self.kinds)
            raise NoAnswerError(f"{word} is not a kind of job in this cluster, which has {known}")
        return kinds


def permitted(items: Iterator[T]) -> list[T]:
    """What the user may not list is left out, with a warning."""
    try:
        return list(items)
    except ApiError as error:
        if error.code != 403:
            raise
        warn(error.message)
        return []


def _replica_called(job: Job, pod_name: str) -> str:
    """Empty unless one of the job's pods has, or would have, that name."""
    launcher = job.launcher_role
    if launcher and pod_name.rpartition("-")[0] == job.pod_name(launcher.name, 0):
        return launcher.name.lower()
    exists = is_replica(job, pod_name)
    return pod_name.removeprefix(f"{job.name}-") if exists else ""
