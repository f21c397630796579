"""Adds up the histories of many jobs. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from controller.api.history import GpuTime, History
from controller.api.job import Job
from controller.api.pod import Pod
from controller.diagnosis.causes import cause_of_failure
from controller.lifecycle.history.record import as_of
from trainwarden.jobs.gpu_hours import GpuHours, by_size, in_hours
from trainwarden.jobs.idle import Idle, idle_among
from trainwarden.jobs.summary import summarize


class _Part(msgspec.Struct, frozen=True, rename="camel"):
    pass


class OfJob(_Part, frozen=True):
    namespace: str
    name: str
    kind: str
    state: str
    gpus: int
    gpu_hours: GpuHours


class OfNamespace(_Part, frozen=True):
    namespace: str
    jobs: int
    gpus: int
    gpu_hours: GpuHours


class OfNode(_Part, frozen=True):
    node: str
    failures: int
    jobs: int
    causes: dict[str, int]


class Usage(_Part, frozen=True):
    """Each list has the largest first. `gpus` is how many are held now."""

    gpus: int
    gpu_hours: GpuHours
    # The part of the useful hours that ran in jobs which then failed, by the cause of that.
    in_failed_jobs: dict[str, float]
    idle: list[Idle]
    namespaces: list[OfNamespace]
    jobs: list[OfJob]
    nodes: list[OfNode]
    # Jobs that ran with GPUs under an earlier release, and whose time is therefore unknown.
    jobs_without_history: int


def usage_of(jobs: Iterable[tuple[Job, Sequence[Pod]]], now: datetime) -> Usage:
    histories = [(job, as_of(job, pods, now)) for job, pods in jobs]
    counted = [(job, each.gpu_time) for job, each in histories if each.gpu_time.total]
    counted.sort(key=lambda pair: -pair[1].total)
    by_namespace: dict[str, list[GpuTime]] = defaultdict(list)
    in_failed_jobs: dict[str, float] = defaultdict(float)
    for job, time in counted:
        by_namespace[job.namespace].append(time)
        if time.useful and (cause := cause_of_failure(job.state, job.status)):
            in_failed_jobs[cause] += time.useful
    namespaces = [
        OfNamespace(name, len(times), sum(each.held for each in times), in_hours(times))
        for name, times in by_namespace.items()
    ]
    return Usage(
        gpus=sum(time.held for _, time in counted),
        gpu_hours=in_hours([time for _, time in counted]),
        in_failed_jobs=by_size(in_failed_jobs),
        idle=idle_among(histories, now),
        namespaces=sorted(namespaces, key=lambda each: -each.gpu_hours.total),
        jobs=[_of_job(job, time) for job, time in counted],
        nodes=_of_nodes(history for _, history in histories),
        jobs_without_history=sum(_lacks_history(job) for job, _ in histories),
    )


def _of_job(job: Job, time: GpuTime) -> OfJob:
    state = summarize(job).state
    return OfJob(job.namespace, job.name, job.kind.name, state, time.held, in_hours([time]))


def _of_nodes(histories: Iterable[History]) -> list[OfNode]:
    causes: dict[str, Counter[str]] = defaultdict(Counter)
    jobs: Counter[str] = Counter()
    for history in histories:
        jobs.update({each.node for each in history.node_failures})
        for each in history.node_failures:
            causes[each.node][each.cause] += each.count
    nodes = (OfNode(n, c.total(), jobs[n], dict(c.most_common())) for n, c in causes.items())
    return sorted(nodes, key=lambda each: (-each.failures, each.node))


def _lacks_history(job: Job) -> bool:
    has_gpus = any(role.gpus for role in job.roles.values())
    is_older = job.state.ran and job.state.defaults is None
    return has_gpus and is_older and job.status.finished
