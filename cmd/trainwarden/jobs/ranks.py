"""Finds the replica in which a rank runs, as the job's spec lays the ranks out."""

import re
from collections.abc import Iterable, Iterator

from controller.api.job import Job
from controller.api.roles import ReplicaIndexes, Role
from trainwarden.terminal import NoAnswerError

_RANK = re.compile(r"[0-9]{1,9}")
_HOST = re.compile(r"^([^.\s:]+)\S*?(?: slots=|:)([0-9]{1,9})$", re.MULTILINE)
_TORCHRUN = re.compile(r"\btorchrun\b|torch\.distributed\.(run|launch)\b|\btune run\b")
_PROCESSES = re.compile(r"--nproc[-_]per[-_]node[= ]+[\"']?([^\s\"']+)")


def replica_of_rank(job: Job, rank: int) -> str:
    """As in `worker-1`."""
    places = [] if job.faults else _in_hostfile(job) or list(_in_roles(job))
    if not places:
        raise NoAnswerError(f"{job.name} has no fixed ranks; name a replica, as in worker-0")
    first = 0
    for pod_name, ranks in places:
        if rank < (first := first + ranks):
            return pod_name.removeprefix(f"{job.name}-")
    raise NoAnswerError(f"{job.name} has no rank {rank}: its spec shows ranks 0 to {first - 1}")


def _in_hostfile(job: Job) -> list[tuple[str, int]]:
    files = (each.content.get("data", {}) for each in job.kind.attachments(job, ReplicaIndexes()))
    text = next((data["hostfile"] for data in files if "hostfile" in data), "")
    return [(host, int(slots)) for host, slots in _HOST.findall(text)]


def _in_roles(job: Job) -> Iterator[tuple[str, int]]:
    for role in job.roles.values() if job.kind.world_size(job) else ():
        if role.replicas and not role.rule.auxiliary:
            ranks = _ranks_per_pod(job, role)
            yield from ((name, ranks) for name in job.pod_names(role.name))


def _ranks_per_pod(job: Job, role: Role) -> int:
    for container in job.kind.pod(job, role, 0)["spec"]["containers"]:
        words = " ".join((*container.get("command", ()), *container.get("args", ())))
        env = {each.get("name"): each.get("value", "") for each in container.get("env", ())}
        given = _PROCESSES.search(words)
        processes = given[1] if given else env.get("PET_NPROC_PER_NODE", "")
        # Without a command, the image's own may be torchrun.
        if processes and (_TORCHRUN.search(words) or not container.get("command")):
            return int(processes) if processes.isdecimal() else max(role.gpus, 1)
    return 1


def replica_names(job: Job, words: Iterable[str]) -> set[str]:
    """For `chosen`. A number is a rank."""
    return {replica_of_rank(job, int(w)) if _RANK.fullmatch(w) else w.lower() for w in words if w}
