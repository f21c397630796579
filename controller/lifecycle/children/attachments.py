"""The children that belong to the whole job: its Secret, hostfile, PodGroup and the like."""

from collections.abc import Iterator
from functools import partial

from controller.api.children import Attachment, Progress
from controller.api.job import Job
from controller.api.roles import Duty
from controller.api.schema import Json
from controller.kube.resources import (
    BATCH_JOBS,
    HPAS,
    POD_GROUPS,
    ROLES,
    SERVICE_ACCOUNTS,
    Resource,
)
from controller.lifecycle.children.drift import drift, merge
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Create, Delete, Patch, Steps, deletions
from controller.lifecycle.snapshot import Snapshot

# These claim capacity, change the job or open its pods, so they exist only while it is under way.
_WHILE_UNDER_WAY = (HPAS, ROLES, *POD_GROUPS)
# Admission looks these up, so even a dry run of a pod needs them.
_NEEDED_FOR_ADMISSION = (SERVICE_ACCOUNTS, *POD_GROUPS)


def keep(snapshot: Snapshot, progress: Progress, steps: Steps, *, new_pods: bool) -> None:
    """Adds the steps for a job that is under way."""
    wanted = _wanted(snapshot.job, snapshot.facts, progress)
    for attachment in wanted:
        # Someone else's is not in our cache, so it is looked for only when a pod needs it.
        if new_pods or not attachment.shared:
            _ensure(snapshot, attachment, steps)
    if not any(attachment.resource == HPAS for attachment in wanted):
        steps.changes += deletions(HPAS, snapshot.owned(HPAS).values())


def keep_while_suspended(snapshot: Snapshot, steps: Steps) -> None:
    for attachment in _wanted(snapshot.job, snapshot.facts, Progress()):
        if attachment.resource not in _WHILE_UNDER_WAY and not attachment.shared:
            _ensure(snapshot, attachment, steps)


def release(snapshot: Snapshot) -> list[Delete]:
    """Deletes those that a suspended or finished job must not keep."""
    return [each for r in _WHILE_UNDER_WAY for each in deletions(r, snapshot.owned(r).values())]


def missing(facts: Observation) -> Iterator[tuple[Resource, str]]:
    """Children that the cache lacks, of the sorts that Kubeflow's operators do not label."""
    job = facts.job
    for rule in job.kind.role_rules:
        if rule.duty is Duty.LAUNCHER and facts.launcher is None:
            yield BATCH_JOBS, f"{job.name}-{rule.name.lower()}"
    for attachment in () if job.faults else _wanted(job, facts, Progress()):
        if attachment.owned and attachment.name not in facts.owned(attachment.resource):
            yield attachment.resource, attachment.name


def _wanted(job: Job, facts: Observation, progress: Progress) -> list[Attachment]:
    group = None if facts.unavailable else job.kind.pod_group(job, progress, facts.cluster)
    return [*job.kind.attachments(job, progress), *([group] if group else [])]


def _ensure(snapshot: Snapshot, attachment: Attachment, steps: Steps) -> None:
    resource, name = attachment.resource, attachment.name
    found = snapshot.owned(resource).get(name)
    if found is None:
        body = partial(_new, snapshot.job, attachment)
        create = Create(resource, name, body, attachment.shared, attachment.owned)
        if attachment.is_source:
            steps.sources.append(create)
        elif resource in _NEEDED_FOR_ADMISSION:
            steps.prerequisites.append(create)
        else:
            steps.then([create])
    elif not found.terminating and (difference := drift(attachment.content, found.content())):
        steps.changes.append(Patch(resource, found, partial(_filled, attachment, difference)))


def _new(job: Job, attachment: Attachment) -> Json:
    metadata = job.child_metadata(attachment.name, attachment.labels)
    if not attachment.owned:
        metadata = {"name": attachment.name, "labels": attachment.labels}
    if attachment.annotations:
        metadata["annotations"] = attachment.annotations
    resource = attachment.resource
    head = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
    return head | _filled(attachment, merge(attachment.initial, attachment.content))


def _filled(attachment: Attachment, body: Json) -> Json:
    return merge(body, attachment.generate()) if attachment.generate else body
