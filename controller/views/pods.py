"""A job's pods, as a user names and orders them."""

import re
from collections.abc import Iterable, Set

from controller.api import labels
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.schema import MAX_NAME_LENGTH
from controller.lifecycle.roles import replica_name, slots


def selector_of(job: Job) -> str:
    # A name that is too long for a label fails its job, and would fail the request.
    return f"{labels.JOB_NAME}={job.name[:MAX_NAME_LENGTH].rstrip('-.')}"


def pods_of(job: Job, labelled: Iterable[Pod]) -> list[Pod]:
    """The job's own pods and its launcher's, in the order of its roles and then by index."""
    launcher = ("Job", f"{job.name}-launcher") if job.kind.framework is None else None
    order = [name.lower() for name in job.roles]

    def position(pod: Pod) -> tuple[int, str, int]:
        role, index = slot_of(job, pod)
        return order.index(role) if role in order else len(order), role, index or 0

    owned = (
        pod
        for pod in labelled
        if pod.owner.uid == job.metadata.uid or (pod.owner.kind, pod.owner.name) == launcher
    )
    return sorted(owned, key=position)


def short_name(job: Job, pod: Pod) -> str:
    """As in `worker-3` or `launcher`."""
    return replica_name(pod).removeprefix(f"{job.name}-")


def slot_of(job: Job, pod: Pod) -> tuple[str, int | None]:
    return _slot_called(short_name(job, pod))


def _slot_called(name: str) -> tuple[str, int | None]:
    numbered = re.fullmatch(r"(.+)-([0-9]{1,9})", name)
    return (numbered[1], int(numbered[2])) if numbered else (name, None)


def names_of(job: Job, replica: str, pod_name: str) -> set[str]:
    """All that a user may call a replica by: its own name, its pod's, and those of its role."""
    stem, index = _slot_called(replica)
    names = {replica, stem, pod_name}
    group = job.roles[stem].group if stem in job.roles else stem
    if stem == f"{group}-0":
        # As Trainer's SDK does, `node-0` means the first pod, and not the first Job.
        return names - {stem} | {group, f"{group}-{index}"}
    return names | {group}


def chosen(job: Job, labelled: Iterable[Pod], names: Set[str]) -> list[Pod]:
    """Without names, all."""
    pods = pods_of(job, labelled)
    return [p for p in pods if not names or names & names_of(job, short_name(job, p), p.name)]


def main_container(job: Job, pod: Pod) -> str:
    return job.kind.main_container or pod.default_container


def is_replica(job: Job, pod_name: str) -> bool:
    return any(index < job.replicas(role) for role, index in slots(job, [pod_name]))
