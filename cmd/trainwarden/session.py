"""One command's connection to a cluster, and the ways in which it finds jobs and pods there."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property
from itertools import chain
from typing import TypeVar

import click
import msgspec

from controller.api import labels
from controller.api.job import Job, JobObject, Kind
from controller.api.objects import Child, cached_as
from controller.api.pod import Pod
from controller.api.schema import DNS_SUBDOMAIN, Json, did_you_mean
from controller.cluster.lookup import live_lookup
from controller.cluster.survey import installed_kinds
from controller.kinds import enabled_kinds
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.discovery import served_resources, served_workloads
from controller.kube.errors import ApiError
from controller.kube.resources import PODS, Resource
from controller.kube.source import SourceDecoder, decode_leniently
from controller.settings import JobSettings
from controller.views.pods import (
    chosen,
    job_name_of,
    pods_of,
    replica_called,
    selector_of,
    selectors_of,
)
from informers import Object
from trainwarden.terminal import NoAnswerError, natural, warn

T = TypeVar("T", bound=Object)

_NO_CRDS = "the cluster has no job CRD; `trainwarden manifests --crds` prints them"
_USER_AGENT = "trainwarden-cli"
_PAGE_SIZE = 500
_POLL_SECONDS = 0.5


class NoSuchJobError(NoAnswerError):
    pass


class _WarningHandler(logging.Handler):
    """Shows what the client logs, such as a failure to renew credentials, as one plain line."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = getattr(record, "error", None)
        warn(f"{record.getMessage()}: {cause}" if cause else record.getMessage())


class Session(ExitStack):
    """Its methods raise KubeError. A `quiet` one leaves the terminal alone."""

    def __init__(
        self,
        kubeconfig: str | None,
        context: str | None,
        namespace: str | None,
        *,
        quiet: bool = False,
    ) -> None:
        super().__init__()
        self._quiet = quiet
        self.kubeconfig = kubeconfig
        self.context = context
        self.given_namespace = namespace

    @cached_property
    def client(self) -> Client:
        logger = logging.getLogger("controller.kube")
        handler = logging.NullHandler() if self._quiet else _WarningHandler(logging.WARNING)
        logger.addHandler(handler)
        self.callback(logger.removeHandler, handler)
        credentials = load_credentials(
            self.kubeconfig, self.context, prefer_kubeconfig=True, may_prompt=not self._quiet
        )
        show = None if self._quiet else warn
        client = Client(credentials, user_agent=_USER_AGENT, on_warning=show)
        return self.enter_context(client)

    def with_new_client(self, namespace: str) -> "Session":
        """A quiet one with the same credentials, whose connections can be closed on their own."""
        other = Session(self.kubeconfig, self.context, namespace, quiet=True)
        other.client = other.enter_context(Client(self.client.credentials, user_agent=_USER_AGENT))
        other.kinds = self.kinds
        return other

    @property
    def namespace(self) -> str:
        return self.given_namespace or self.client.credentials.namespace

    @cached_property
    def kinds(self) -> list[Kind]:
        """Those whose CRD is installed."""
        return installed_kinds(self.client, enabled_kinds((), JobSettings(), trainjob=True))

    @cached_property
    def workloads(self) -> Resource | None:
        """The version of Kueue's Workload that the cluster serves. None without Kueue."""
        return served_workloads(self.client)

    def serves(self, resource: Resource) -> bool:
        return (resource.version, resource.plural) in served_resources(self.client, resource.group)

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
        return kind.parse(cached, live_lookup(self.client, cached.metadata.namespace)).as_shown()

    def parse_many(self, kind: Kind, namespace: str | None) -> Callable[[JobObject], Job]:
        """Like `parse`, with one list for each resource that the jobs refer to."""

        @cache
        def listed(resource: Resource) -> dict[tuple[str, str], Child]:
            is_child = resource in kind.child_resources
            selector = f"{labels.OPERATOR_NAME}={kind.operator_name}" if is_child else ""
            try:
                items = self.each(resource, cached_as(resource), namespace, labelSelector=selector)
                return {(each.metadata.namespace, each.name): each for each in items}
            except ApiError as error:
                if error.code in (403, 404):
                    return {}
                raise

        def parse(cached: JobObject) -> Job:
            def lookup(resource: Resource, name: str) -> Child | None:
                home = cached.metadata.namespace if resource.namespaced else ""
                return listed(resource).get((home, name))

            return kind.parse(cached.trimmed(), lookup).as_shown()

        return parse

    def all_jobs(self, namespace: str | None, selector: str | None = None) -> list[Job]:
        """Of the kinds that the user may list. Raises ApiError if there is no such kind."""
        jobs, refusals = list[Job](), []
        for kind in self.kinds_called(""):
            with suppress_forbidden() as refused:
                found = self.each(kind.resource, JobObject, namespace, labelSelector=selector or "")
                jobs += map(self.parse_many(kind, namespace), found)
            refusals += refused
        if len(refusals) == len(self.kinds):
            raise refusals[0]
        return sorted(jobs, key=lambda job: (job.namespace, natural(job.name)))

    def jobs_with(self, selector: str | None) -> list[Job]:
        """In the namespace. Raises NoAnswerError if there is none."""
        if not (jobs := self.all_jobs(self.namespace, selector)):
            raise self.no_job_with(selector)
        return jobs

    def no_job_with(self, selector: str | None) -> NoAnswerError:
        return NoAnswerError(f"namespace {self.namespace} has no job with the labels {selector}")

    def all_pods(self, namespace: str | None) -> list[Pod]:
        lists = (self.each(PODS, Pod, namespace, labelSelector=s) for s in selectors_of(self.kinds))
        return list(chain.from_iterable(lists))

    def pods_of(self, job: Job, replicas: Set[str] = frozenset()) -> list[Pod]:
        """Those of these replicas or roles, or else all."""
        labelled = self.each(PODS, Pod, job.namespace, labelSelector=selector_of(job))
        return chosen(job, labelled, replicas)

    def workload_of(self, job: Job) -> Json | None:
        """Its latest Workload in Kueue, if it has one."""
        if self.workloads is None:
            return None
        selector = f"{labels.KUEUE_JOB_UID}={job.metadata.uid}"
        reply = self.client.list(self.workloads, job.namespace, label_selector=selector)
        items: list[Json] = json.loads(reply)["items"]
        current = [each for each in items if "deletionTimestamp" not in each["metadata"]]
        return max(current, key=lambda each: each["metadata"]["creationTimestamp"], default=None)

    def job_names(self) -> list[str]:
        """In the namespace, of the kinds that the user may list."""
        names: set[str] = set()
        for kind in self.kinds:
            with suppress_forbidden():
                names.update(each.name for each in self.each(kind.resource, Child, self.namespace))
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
            if (job := self._named("", owner)) and (replica := replica_called(job, name)):
                return job, replica
        hint = did_you_mean(name, (each for each in names if each != name))
        what = "job with a pod" if is_pod else "job"
        raise NoSuchJobError(
            f"namespace {self.namespace} has no {what} {name if is_pod else reference}{hint}"
        )

    def _named(self, prefix: str, name: str) -> Job | None:
        found, refusals = [], []
        for kind in self.kinds_called(prefix) if DNS_SUBDOMAIN.fullmatch(name) else ():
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

    def kinds_called(self, word: str) -> list[Kind]:
        """Given an empty word, all that are installed. Raises NoAnswerError if there is none."""
        if not self.kinds:
            raise NoAnswerError(_NO_CRDS)
        stem = word.lower().partition(".")[0]
        kinds = [k for k in self.kinds if stem in ("", k.name.lower(), k.resource.plural)]
        if not kinds:
            known = ", ".join(kind.name.lower() for kind in self.kinds)
            raise NoAnswerError(f"{word} is not a kind of job in this cluster, which has {known}")
        return kinds


@contextmanager
def suppress_forbidden() -> Iterator[list[ApiError]]:
    """A 403 ends only the block, and is then found in the list that this yields."""
    refusals: list[ApiError] = []
    try:
        yield refusals
    except ApiError as error:
        if error.code != 403:
            raise
        refusals.append(error)


def check_choice(names: Sequence[str], selector: str | None) -> None:
    """An empty selector would match every job, and is usually a variable that was not set."""
    if bool(names) == bool(selector and selector.strip()):
        raise click.UsageError("give either the names of jobs, or -l")


def with_pods(jobs: Iterable[Job], pods: Iterable[Pod]) -> list[tuple[Job, list[Pod]]]:
    labelled: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        labelled[pod.metadata.namespace, job_name_of(pod)].append(pod)
    return [(job, pods_of(job, labelled[job.namespace, job.name])) for job in jobs]


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """False if the time ran out."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
