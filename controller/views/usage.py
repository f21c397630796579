"""GPU time as users read it: in hours, with the share that was useful, and who holds GPUs idle."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from controller.api.history import GpuTime, History, RunState
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.times import after
from controller.diagnosis.causes import cause_of_failure
from controller.lifecycle.history import as_of, held_at, holders_of
from controller.views.summary import View, summarize

# Every job is in these for a while.
_PASSING = (RunState.STARTING, RunState.RESTARTING, RunState.SUSPENDED)
_PASSING_SECONDS = 60


class GpuHours(View, frozen=True):
    total: float
    # An upper bound: work that a restart made the job do again counts too.
    useful: float
    # By cause, the largest first.
    lost: dict[str, float]

    @property
    def useful_share(self) -> str:
        return share(self.useful, self.total)


class Idle(View, frozen=True):
    namespace: str
    name: str
    kind: str
    gpus: int
    since: datetime
    state: str
    cause: str
    why: str


class OfJob(View, frozen=True):
    namespace: str
    name: str
    kind: str
    state: str
    gpus: int
    gpu_hours: GpuHours


class OfNamespace(View, frozen=True):
    namespace: str
    jobs: int
    gpus: int
    gpu_hours: GpuHours


class OfNode(View, frozen=True):
    node: str
    failures: int
    jobs: int
    causes: dict[str, int]


class Usage(View, frozen=True):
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
        if time.useful and (cause := cause_of_failure(job)):
            in_failed_jobs[cause] += time.useful
    namespaces = [
        OfNamespace(name, len(times), sum(each.held for each in times), in_hours(times))
        for name, times in by_namespace.items()
    ]
    return Usage(
        gpus=sum(time.held for _, time in counted),
        gpu_hours=in_hours([time for _, time in counted]),
        in_failed_jobs=by_size(in_failed_jobs),
        idle=_idle_in(histories, now),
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
    is_older = job.state.lifetime.ran and job.state.lifetime.defaults is None
    return has_gpus and is_older and job.status.finished


def gpus_held(job: Job, pods: Sequence[Pod], now: datetime) -> int:
    return held_at(holders_of(job, pods, now), now)


def _idle_in(jobs: Iterable[tuple[Job, History]], now: datetime) -> list[Idle]:
    """The jobs that hold GPUs and do nothing with them. Those that hold the most come first."""
    found = []
    for job, history in jobs:
        period, gpus = history.periods[-1], history.gpu_time.held
        is_passing = period.state in _PASSING and now < after(period.at, _PASSING_SECONDS)
        if gpus and period.idle_cause and not is_passing:
            what = period.state.value, period.idle_cause, _why(job, history)
            found.append(Idle(job.namespace, job.name, job.kind.name, gpus, period.at, *what))
    return sorted(found, key=lambda each: -each.gpus)


def _why(job: Job, history: History) -> str:
    period = history.periods[-1]
    if period.state is RunState.ENDED:
        pods = "pods still run" if job.leaves_pods_running else "pods are being stopped"
        return f"{job.status.phase}, but its {pods}"
    if period.state is RunState.QUEUED and not job.policy.suspend:
        wanted = sum(role.gpus * role.replicas for role in job.roles.values())
        return f"Has {history.gpu_time.held} of {wanted} GPUs, and the rest is {period.reason}"
    return ": ".join(filter(None, (period.reason or period.state.value, period.note)))


def in_hours(times: Collection[GpuTime]) -> GpuHours:
    lost = sum((each.losses for each in times), Counter[str]())
    total, useful = sum(each.total for each in times), sum(each.useful for each in times)
    return GpuHours(hours(total), hours(useful), by_size(lost))


def hours(seconds: float) -> float:
    return round(seconds / 3600, 6)


def by_size(seconds: Mapping[str, float]) -> dict[str, float]:
    return {cause: hours(seconds[cause]) for cause in sorted(seconds, key=lambda c: -seconds[c])}


def figure(amount: float) -> str:
    """Three digits, and never an exponent."""
    decimals = next((n for n, least in enumerate((100, 10, 1, 0.1)) if amount >= least), 4)
    return f"{amount:,.{decimals}f}" if amount else "0"


def share(part: float, whole: float) -> str:
    if not whole:
        return "-"
    return "<1%" if 0 < part < whole / 100 else f"{part / whole:.0%}"
