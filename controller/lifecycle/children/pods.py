"""Builds the pod of one replica."""

from collections.abc import Iterable, Iterator
from dataclasses import replace as evolve
from functools import partial
from hashlib import sha256

import msgspec

from controller.agent.injection import add_agent, main_container
from controller.api import commands, labels, variables
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.recovery import Scope
from controller.api.roles import RestartPolicy, Role
from controller.api.schema import Json
from controller.api.state import JobState
from controller.kube.resources import PODS
from controller.lifecycle.plan import Create
from controller.lifecycle.roles import slot_finder

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_HIGHEST_WEIGHT = 100


def build_pod(job: Job, role: Role, index: int) -> Json:
    pod = job.kind.pod(job, role, index)
    job.kind.join_pod_group(job, role, pod)
    _fit_for_attempt(job.state, pod)
    add_agent(job, role, pod)
    variables.resolve_references(pod["spec"], main_container(job, pod))
    avoid_nodes(job.state, pod)
    return pod


def marks_of(job: Job, role: Role) -> dict[str, str]:
    """The annotations that tell later from which version of the spec a pod was built."""
    size = job.kind.world_size(job)
    marks = {labels.WORLD_SIZE: str(size)} if size else {}
    return marks | {labels.TEMPLATE_DIGEST: template_digest(job, role)}


def current_pods(job: Job, pods: Iterable[Pod]) -> Iterator[Pod]:
    """The pods that the job's present spec would build the same way."""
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
    """The digest is the same in every attempt, even if a kind labels pods with their attempt."""
    first = evolve(job, state=job.state.with_attempt(number=1))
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


def has_pod_volume(job: Job, role: Role) -> bool:
    """True if the main container can write files that live as long as its pod."""
    volumes = role.template["spec"].get("volumes", ())
    names = {each.get("name") for each in volumes if "emptyDir" in each or "ephemeral" in each}
    mounts = commands.main_container(job, role).get("volumeMounts", ())
    # What a dead rank leaves in shared memory is only in the way.
    return any(each.get("name") in names and each.get("mountPath") != "/dev/shm" for each in mounts)


def _fit_for_attempt(state: JobState, pod: Json) -> None:
    number, handling = str(state.attempt.number), state.run.handling
    if state.marks_pods:
        pod["metadata"].setdefault("annotations", {})[labels.ATTEMPT] = number
    if handling.managed:
        pod["spec"]["restartPolicy"] = RestartPolicy.NEVER.value
    if handling.scope is Scope.JOB:
        variables.add_attempt(pod["spec"], state.attempt.number)


def ruled_out(state: JobState) -> str:
    """The annotation of a new pod that has the requirement. Empty if there is none."""
    return ",".join(_nodes_ruled_out(state))


def _nodes_ruled_out(state: JobState) -> list[str]:
    leaving = (name for name, is_open in state.run.leaving_nodes.items() if is_open)
    return sorted({*leaving, *(() if state.run.avoids_loosely else state.avoided_nodes)})


def avoid_nodes(state: JobState, pod: Json) -> None:
    spec, required = pod["spec"], _nodes_ruled_out(state)
    preferred = state.avoided_nodes if state.run.avoids_loosely else []
    # A kubelet rejects a pod that names its node and also rules it out.
    if not (required or preferred) or spec.get("nodeName"):
        return
    affinity = spec.get("affinity") or {}
    of_nodes = dict(affinity.get("nodeAffinity") or {})
    if preferred:
        preference = {"weight": _HIGHEST_WEIGHT, "preference": {"matchFields": _none_of(preferred)}}
        of_nodes[_PREFERRED] = [*(of_nodes.get(_PREFERRED) or ()), preference]
    if required:
        # A node needs to match only one term, so each gets the requirement.
        given = (of_nodes.get(_REQUIRED) or {}).get("nodeSelectorTerms") or ()
        terms = [
            term | {"matchFields": [*(term.get("matchFields") or ()), *_none_of(required)]}
            for term in list(filter(None, given)) or [{}]
        ]
        of_nodes[_REQUIRED] = {"nodeSelectorTerms": terms}
        pod["metadata"].setdefault("annotations", {})[labels.AVOIDED_NODES] = ruled_out(state)
    spec["affinity"] = affinity | {"nodeAffinity": of_nodes}


def _none_of(nodes: list[str]) -> list[Json]:
    """A requirement on a field takes exactly one value."""
    return [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in nodes]
