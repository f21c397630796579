"""The steps that give a job the children it should have: while it runs, and while suspended."""

from collections.abc import Iterator, Sequence
from functools import partial

from controller.kube.resources import BATCH_JOBS, PODS, SERVICES, Resource
from controller.lifecycle import launcher
from controller.lifecycle.census import Census, launcher_role
from controller.lifecycle.drift import drift, merge
from controller.lifecycle.fates import Fate
from controller.lifecycle.ledger import may_replace
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Action, Create, Delete, Patch, Steps, Timer
from controller.model.job import Job, Role
from controller.model.kind import Attachment, Progress
from controller.model.objects import Child
from controller.model.schema import Json
from controller.model.state import JobState, short_uid


def converge(seen: Observation, census: Census, state: JobState, timer: Timer) -> Steps:
    """For a job without faults that is under way."""
    job, steps = seen.job, Steps()
    backoff_over = may_replace(state, timer)

    steps.changes += deletions(PODS, census.surplus)
    wanted = {replica.name for replica in census.replicas}
    steps.changes += deletions(
        SERVICES, [s for s in replica_services(seen) if s.name not in wanted]
    )
    if backoff_over:
        # An ended pod stays through its back-off, so its log can be read.
        accounted = set(state.retiring)
        ended = census.pods_with(Fate.RETRY, Fate.RETRY_FREE)
        steps.changes += deletions(PODS, [pod for pod in ended if short_uid(pod.uid) in accounted])

    _attach(seen, census.progress, steps)
    creations: list[Action] = []
    first_of_role: dict[str, Create] = {}
    services = seen.owned(SERVICES)
    for replica in census.replicas:
        role, index, name = replica.role, replica.index, replica.name
        if replica.fate is Fate.MISSING and backoff_over:
            create = Create(PODS, name, partial(_pod, seen, role, index))
            creations.append(create)
            first_of_role.setdefault(role.name, create)
        if job.kind.has_replica_services and name not in services:
            service = partial(job.kind.replica_service, job, role, index)
            creations.append(Create(SERVICES, name, service))
    steps.then(creations)

    lead = launcher_role(job)
    # Before the first pod, so that one bad role never leaves the others holding GPUs.
    if not seen.pods and (first_of_role or seen.launcher is None):
        steps.checks += first_of_role.values()
        if lead and not seen.launcher_pods:
            steps.checks.append(launcher.check(job, lead, partial(_pod, seen, lead, 0)))
    if lead and not launcher.unready_workers(seen, census):
        launcher.release(seen, lead, partial(_pod, seen, lead, 0), state, timer, steps)
    return steps


def tear_down(seen: Observation) -> Steps:
    """For a suspended job. What holds no resources stays, or is made, as Kubeflow has it."""
    job, steps = seen.job, Steps()
    launcher.hold(seen, steps)
    steps.changes += deletions(PODS, list(seen.pods.values()))
    steps.changes += deletions(SERVICES, replica_services(seen))
    if job.policy.suspend and not job.faults:
        _attach(seen, Progress(job, {}, {}), steps)
        if lead := launcher_role(job):
            launcher.create_held(seen, lead, partial(_pod, seen, lead, 0), steps)
    return steps


def missing_singletons(seen: Observation) -> Iterator[tuple[Resource, str]]:
    """Children that the cache lacks, of the sorts that Kubeflow's operators do not label."""
    job = seen.job
    if launcher.is_used_by(job.kind) and seen.launcher is None:
        yield BATCH_JOBS, f"{job.name}-launcher"
    for attachment in () if job.faults else job.kind.attachments(job, Progress(job, {}, {})):
        if attachment.name not in seen.owned(attachment.resource):
            yield attachment.resource, attachment.name


def replica_services(seen: Observation) -> list[Child]:
    return list(seen.owned(SERVICES).values()) if seen.job.kind.has_replica_services else []


def deletions(resource: Resource, doomed: Sequence[Child]) -> list[Delete]:
    return [Delete(resource, child) for child in doomed if not child.terminating]


def _pod(seen: Observation, role: Role, index: int) -> Json:
    return seen.job.kind.pod(seen.job, role, index)


def _attach(seen: Observation, progress: Progress, steps: Steps) -> None:
    for attachment in seen.job.kind.attachments(seen.job, progress):
        resource, name = attachment.resource, attachment.name
        found = seen.owned(resource).get(name)
        if found is None:
            steps.then([Create(resource, name, partial(_new_attachment, seen.job, attachment))])
        elif not found.terminating and (difference := drift(attachment.content, found.content())):
            steps.changes.append(Patch(resource, found, partial(_filled, attachment, difference)))


def _new_attachment(job: Job, attachment: Attachment) -> Json:
    metadata = job.child_metadata(attachment.name, attachment.labels)
    if attachment.annotations:
        metadata["annotations"] = attachment.annotations
    resource = attachment.resource
    head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    return head | _filled(attachment, merge(attachment.initial, attachment.content))


def _filled(attachment: Attachment, body: Json) -> Json:
    return merge(body, attachment.generate()) if attachment.generate else body
