"""Builds the pod of one replica."""

from collections.abc import Iterable, Iterator
from dataclasses import replace as evolve
from functools import partial
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from controller.agent.injection import add_agent
from controller.api import labels
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.roles import Role
from controller.api.schema import Json
from controller.kube.resources import PODS
from controller.lifecycle import attempts
from controller.lifecycle.children.placement import avoid_nodes
from controller.lifecycle.plan import Create
from controller.lifecycle.replicas import slot_finder


def build_pod(job: Job, role: Role, index: int) -> Json:
    pod = job.kind.pod(job, role, index)
    job.kind.join_pod_group(job, role, pod)
    attempts.mark(job.state, pod)
    add_agent(job, role, pod)
    avoid_nodes(job.state, pod)
    return pod


def marks_of(job: Job, role: Role) -> dict[str, str]:
    """The annotations that tell later from which version of the spec a pod was built."""
    size = job.kind.world_size(job)
    marks = {labels.WORLD_SIZE: str(size)} if size else {}
    return marks | {labels.TEMPLATE_DIGEST: template_digest(job, role)}


def current_pods(job: Job, pods: Iterable[Pod]) -> Iterator[Pod]:
    """Those that the job's spec, as it is now, would build the same way."""
    marks = {name: marks_of(job, role) for name, role in job.roles.items() if role.replicas}
    slot_of = slot_finder(job)
    for pod in pods:
        role, index = slot_of(pod.name) or ("", 0)
        found = pod.metadata.annotations
        if index < job.replicas(role) and (found.template_digest, found.world_size) == (
            marks[role][labels.TEMPLATE_DIGEST],
            marks[role].get(labels.WORLD_SIZE, ""),
        ):
            yield pod


def marked_pod(job: Job, role: Role, index: int, marks: dict[str, str]) -> Json:
    pod = build_pod(job, role, index)
    pod["metadata"]["annotations"] = {**pod["metadata"].get("annotations", {}), **marks}
    return pod


def template_digest(job: Job, role: Role) -> str:
    """It is the same in every attempt, although a kind may label its pods with the attempt."""
    first = evolve(job, state=replace(job.state, attempt=1))
    return digest(job.kind.pod(first, role, 0))


def digest(template: Json) -> str:
    return sha256(msgspec.json.encode(template, order="sorted")).hexdigest()[:16]


def sample_pod(job: Job, role: Role) -> Json:
    """A pod for a dry run. It has a generated name, since the real one may be taken."""
    pod = build_pod(job, role, 0)
    pod["metadata"]["generateName"] = f"{pod['metadata'].pop('name')}-"
    return pod


def dry_run(job: Job, role: Role) -> Create:
    """For a pod that is created later, or by a Job. Otherwise we would hear of a refusal late."""
    return Create(PODS, job.pod_name(role.name, 0), partial(sample_pod, job, role), role=role.name)
