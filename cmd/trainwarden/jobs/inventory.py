"""Reads many jobs at once, with their pods, the objects that they refer to and their Workloads."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import click

from controller.api import labels
from controller.api.job import Job, JobObject, Kind
from controller.api.objects import Child, cached_as
from controller.api.pod import Pod
from controller.api.schema import Json
from controller.kube.discovery import served_resources
from controller.kube.errors import ApiError
from controller.kube.resources import PODS, WORKLOADS, Resource
from controller.views.pods import pods_of
from trainwarden.exits import NoAnswerError
from trainwarden.session import NO_CRDS, Session
from trainwarden.terminal import natural


def all_jobs(session: Session, namespace: str | None, selector: str | None = None) -> list[Job]:
    """Of the kinds that the user may list. Raises ApiError if there is no such kind."""
    if not session.kinds:
        raise NoAnswerError(NO_CRDS)
    jobs, refusals = list[Job](), []
    for kind in session.kinds:
        found = session.each(kind.resource, JobObject, namespace, labelSelector=selector or "")
        try:
            jobs += map(parse_many(session, kind, namespace), (each.trimmed() for each in found))
        except ApiError as error:
            if error.code != 403:
                raise
            refusals.append(error)
    if len(refusals) == len(session.kinds):
        raise refusals[0]
    return sorted(jobs, key=lambda job: (job.namespace, natural(job.name)))


def check_choice(names: Sequence[str], selector: str | None) -> None:
    """An empty selector would match every job, and is usually a variable that was not set."""
    if bool(names) == bool(selector and selector.strip()):
        raise click.UsageError("give either the names of jobs, or -l")


def chosen_jobs(session: Session, names: Sequence[str], selector: str | None) -> list[Job]:
    check_choice(names, selector)
    jobs = list(map(session.find, names)) or all_jobs(session, session.namespace, selector)
    if not jobs:
        raise no_job_with(session, selector)
    return list({job.metadata.uid: job for job in jobs}.values())


def no_job_with(session: Session, selector: str | None) -> NoAnswerError:
    return NoAnswerError(f"namespace {session.namespace} has no job with the labels {selector}")


def all_pods(session: Session, namespace: str | None) -> list[Pod]:
    return list(session.each(PODS, Pod, namespace, labelSelector=labels.OPERATOR_NAME))


def with_pods(jobs: Iterable[Job], pods: Iterable[Pod]) -> list[tuple[Job, list[Pod]]]:
    labelled: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        labelled[pod.metadata.namespace, pod.metadata.labels.job_name].append(pod)
    return [(job, pods_of(job, labelled[job.namespace, job.name])) for job in jobs]


def parse_many(session: Session, kind: Kind, namespace: str | None) -> Callable[[JobObject], Job]:
    """What the user may not list counts as absent. The result raises KubeError."""

    @cache
    def listed(resource: Resource) -> dict[tuple[str, str], Child]:
        is_child = resource in kind.child_resources
        selector = f"{labels.OPERATOR_NAME}={kind.operator_name}" if is_child else ""
        try:
            items = session.each(resource, cached_as(resource), namespace, labelSelector=selector)
            return {(each.metadata.namespace, each.name): each for each in items}
        except ApiError as error:
            if error.code in (403, 404):
                return {}
            raise

    def parse(cached: JobObject) -> Job:
        def lookup(resource: Resource, name: str) -> Child | None:
            home = cached.metadata.namespace if resource.namespaced else ""
            return listed(resource).get((home, name))

        return kind.parse(cached, lookup).as_decided()

    return parse


def workload_resource(session: Session) -> Resource | None:
    """None without Kueue."""
    served = served_resources(session.client, WORKLOADS[0].group)
    return next((each for each in WORKLOADS if (each.version, each.plural) in served), None)


def workload_of(session: Session, resource: Resource, job: Job) -> Json | None:
    """The latest. Raises ApiError if the user may not list Workloads."""
    selector = f"{labels.KUEUE_JOB_UID}={job.metadata.uid}"
    found = json.loads(session.client.list(resource, job.namespace, label_selector=selector))
    current = (each for each in found["items"] if "deletionTimestamp" not in each["metadata"])
    latest: Json | None = max(
        current, key=lambda each: each["metadata"]["creationTimestamp"], default=None
    )
    return latest
