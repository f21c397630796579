"""A job's pods, as a user names and orders them."""

import re
from collections.abc import Iterable, Set

from controller.api import labels
from controller.api.job import Job, Kind
from controller.api.pod import Pod
from controller.api.schema import MAX_NAME_LENGTH
from controller.lifecycle.roles import replica_name, slots

# JobSet's pods end in the index of their Job, their own index, and five random characters.
_OF_JOBSET = re.compile(r"(.+-[0-9]+-[0-9]+)(?:-[a-z0-9]{5})?")


def selectors_of(kinds: Iterable[Kind]) -> list[str]:
    """The label selectors for all pods of these kinds, under any operator. No pod matches two."""
    others = {kind.name_label for kind in kinds} - {labels.JOB_NAME}
    return [labels.OPERATOR_NAME, *(f"{key},!{labels.OPERATOR_NAME}" for key in sorted(others))]


def selector_of(job: Job) -> str:
    # A name that is too long for a label fails its job, and would fail the request.
    return f"{job.kind.name_label}={job.name[:MAX_NAME_LENGTH].rstrip('-.')}"


def job_name_of(pod: Pod) -> str:
    """Jobs of several kinds may have that name, and `pods_of` tells whose pod it is."""
    marks = pod.metadata.labels
    return marks.jobset_name or marks.job_name


def pods_of(job: Job, labelled: Iterable[Pod]) -> list[Pod]:
    """The job's own pods and its Jobs', in the order of its roles and then by index."""
    order = [name.lower() for name in job.roles]

    def position(pod: Pod) -> tuple[int, str, int]:
        role, index = slot_of(job, pod)
        return order.index(role) if role in order else len(order), role, index or 0

    return sorted((pod for pod in labelled if _owns(job, pod)), key=position)


def _owns(job: Job, pod: Pod) -> bool:
    if pod.owner.kind != "Job":
        return pod.owner.uid == job.metadata.uid
    # A pod does not name its Job's owner. One that is older than the job is of an earlier job of
    # that name, unless our controller has adopted its Job.
    created, born = job.metadata.creation_timestamp, pod.metadata.creation_timestamp
    is_older = created and born and born < created and not pod.metadata.annotations.template_digest
    return not is_older and job.kind.owns_through_job(job, pod)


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


def replica_called(job: Job, pod_name: str) -> str:
    """Empty unless one of the job's pods has, or would have, that name."""
    launcher, name = job.launcher_role, pod_name
    if launcher and pod_name.rpartition("-")[0] == job.pod_name(launcher.name, 0):
        return launcher.name.lower()
    if job.kind.name_label == labels.JOBSET_NAME and (found := _OF_JOBSET.fullmatch(pod_name)):
        name = found[1]
        if not job.roles:  # The user may not read its runtime.
            return name.removeprefix(f"{job.name}-")
    exists = any(index < job.replicas(role) for role, index in slots(job, [name]))
    return name.removeprefix(f"{job.name}-") if exists else ""
