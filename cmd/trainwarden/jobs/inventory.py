"""Reads many jobs at once, with or without their pods."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import click

from controller.api import labels
from controller.api.job import Job, JobObject
from controller.api.pod import Pod
from controller.kube.errors import ApiError
from controller.kube.resources import PODS
from controller.views.pods import pods_of
from trainwarden.exits import NoAnswerError
from trainwarden.jobs.referents import parse_many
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
