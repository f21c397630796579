"""The children that belong to the whole job: its Secret, hostfile, PodGroup and the like."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from controller.api.job import Job
from controller.api.objects import PodGroup
from controller.api.roles import Attachment, ReplicaIndexes, RoleType
from controller.api.schema import Json
from controller.diagnosis.gangs import outside_gang
from controller.kube.resources import (
    BATCH_JOBS,
    HPAS,
    POD_GROUPS,
    ROLES,
    SERVICE_ACCOUNTS,
    VOLCANO_POD_GROUPS,
    Resource,
)
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Create, Delete, Patch, Steps, deletions
from controller.lifecycle.snapshot import Snapshot

# These claim capacity, change the job or open its pods, so they exist only while it is under way.
_WHILE_UNDER_WAY = (HPAS, ROLES, *POD_GROUPS)
# Admission looks these up, so even a dry run of a pod needs them.
_NEEDED_FOR_ADMISSION = (SERVICE_ACCOUNTS, *POD_GROUPS)
# Mappings whose keys are data, so that one too many is a difference. Elsewhere a key that we do
# not name is the server's default or someone else's business.
_MATCHED_KEY_FOR_KEY = frozenset({"data", "selector", "minResources", "topologyConstraint"})


def keep(snapshot: Snapshot, indexes: ReplicaIndexes, steps: Steps, *, new_pods: bool) -> None:
    """Adds the steps for a job that is under way."""
    wanted = _wanted(snapshot.job, snapshot.facts, indexes)
    for attachment in wanted:
        # Someone else's is not in our cache, so it is looked for only when a pod needs it.
        if new_pods or not attachment.shared:
            _ensure(snapshot, attachment, steps)
    if not any(attachment.resource == HPAS for attachment in wanted):
        steps.changes += deletions(HPAS, snapshot.owned(HPAS).values())


def keep_while_suspended(snapshot: Snapshot, steps: Steps) -> None:
    for attachment in _wanted(snapshot.job, snapshot.facts, ReplicaIndexes()):
        if attachment.resource not in _WHILE_UNDER_WAY and not attachment.shared:
            _ensure(snapshot, attachment, steps)


def release(snapshot: Snapshot) -> list[Delete]:
    """Deletes those that a suspended or finished job must not keep."""
    return [each for r in _WHILE_UNDER_WAY for each in deletions(r, snapshot.owned(r).values())]


def missing(facts: Facts) -> Iterator[tuple[Resource, str]]:
    """Children that the cache lacks, of the sorts that Kubeflow's operators do not label."""
    job = facts.job
    for rule in job.kind.role_rules:
        if rule.type is RoleType.LAUNCHER and facts.launcher is None:
            yield BATCH_JOBS, f"{job.name}-{rule.name.lower()}"
    for attachment in () if job.faults else _wanted(job, facts, ReplicaIndexes()):
        if attachment.owned and attachment.name not in facts.owned(attachment.resource):
            yield attachment.resource, attachment.name


def _wanted(job: Job, facts: Facts, indexes: ReplicaIndexes) -> list[Attachment]:
    indexes = replace(indexes, outside_gang=outside_gang(job, facts.pods.values()))
    group = None if facts.unavailable else job.kind.pod_group(job, indexes, facts.cluster)
    return [*job.kind.attachments(job, indexes), *([group] if group else [])]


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


def waits_for_admission(job: Job) -> bool:
    uses_volcano = job.pod_group_resource == VOLCANO_POD_GROUPS
    return uses_volcano and job.kind.conventions.waits_for_volcano


def is_unadmitted(job: Job, facts: Facts) -> bool:
    group = pod_group_of(job, facts)
    return waits_for_admission(job) and (group is None or group.terminating or group.pending)


def pod_group_of(job: Job, facts: Facts) -> PodGroup | None:
    resource = job.pod_group_resource
    found = facts.owned(resource).get(job.name) if resource else None
    return found if isinstance(found, PodGroup) else None


def drift(wanted: Json, actual: Json, *, key_for_key: bool = False) -> Json:
    """Empty if `actual` is as wanted. A wanted None means that the key must be absent."""
    patch: Json = dict.fromkeys(actual.keys() - wanted.keys()) if key_for_key else {}
    for key, value in wanted.items():
        found = actual.get(key)
        if isinstance(value, dict) and isinstance(found, dict):
            if inner := drift(value, found, key_for_key=key in _MATCHED_KEY_FOR_KEY):
                patch[key] = inner
        elif value != found:
            patch[key] = value
    return patch


def merge(base: Json, overlay: Json) -> Json:
    merged = dict(base)
    for key, value in overlay.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge(base[key], value) if both else value
    return merged
