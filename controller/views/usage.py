"""GPU time as users read it: in hours, with the share that was useful, and who holds GPUs idle."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from controller.api.history import History, RunState
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.roles import GpuCounts
from controller.api.times import after, format_duration
from controller.diagnosis.causes import cause_of_failure
from controller.lifecycle.goodput import GPU_TIME, WALL_TIME, Split, Timeline
from controller.lifecycle.history import as_of, held_at, holders_of, timeline_of
from controller.views.remedies import remedies_for
from controller.views.summary import View, summarize

# Every job is in these for a while.
_PASSING = (RunState.STARTING, RunState.RESTARTING, RunState.SUSPENDED)
_PASSING_SECONDS = 60
# Every job has some moments that no step explains. Below this share they get no mention.
_NEGLIGIBLE = 0.01


class GpuHours(View, frozen=True):
    """`useful` and the losses add up to `total`."""

    total: float
    useful: float
    # By cause, the largest first.
    lost: dict[str, float]
    # The part of `useful` that no known step explains, and that may have been lost as well.
    unverified: float
    is_upper_bound: bool
    # For one job: what would have kept more.
    advice: tuple[str, ...] = ()

    @property
    def useful_share(self) -> str:
        return "at most " * self.is_upper_bound + share(self.useful, self.total)


class Goodput(View, frozen=True):
    """A job's wall time, without the time in which it was queued or suspended."""

    seconds: float
    # The parts, which add up to `seconds`. Finishing is what follows the last step of a success.
    kept_seconds: float
    finishing_seconds: float
    unverified_seconds: float
    lost: dict[str, float]
    # From 0 to 1: the share of the steps that were kept, and what it may be with the unverified.
    share: float
    share_at_most: float
    # Only for a job that has had no GPU. Otherwise its GpuHours have the advice.
    advice: tuple[str, ...] = ()


class Idle(View, frozen=True):
    namespace: str
    name: str
    kind: str
    gpus: int
    since: datetime
    state: str
    cause: str
    why: str
    uid: str = ""


class OfJob(View, frozen=True):
    namespace: str
    name: str
    kind: str
    state: str
    gpus: int
    gpu_hours: GpuHours
    uid: str = ""
    deleted: bool = False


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


class _Counted(NamedTuple):
    job: Job
    gpus: int
    timeline: Timeline
    split: Split


def usage_of(jobs: Iterable[tuple[Job, Sequence[Pod]]], now: datetime) -> Usage:
    histories = [(job, as_of(job, pods, now)) for job, pods in jobs]
    counted = []
    for job, history in (pair for pair in histories if pair[1].gpu_time.total):
        timeline = timeline_of(job, history, now)
        counted.append(_Counted(job, history.gpu_time.held, timeline, timeline.of_gpus()))
    counted.sort(key=lambda each: -each.split.total)
    by_namespace: dict[str, list[_Counted]] = defaultdict(list)
    in_failed_jobs: dict[str, float] = defaultdict(float)
    for each in counted:
        by_namespace[each.job.namespace].append(each)
        if each.split.useful and (cause := cause_of_failure(each.job)):
            in_failed_jobs[cause] += each.split.useful
    namespaces = [_of_namespace(name, own) for name, own in by_namespace.items()]
    return Usage(
        gpus=sum(each.gpus for each in counted),
        gpu_hours=_in_hours([each.split for each in counted]),
        in_failed_jobs=by_size(in_failed_jobs),
        idle=_idle_in(histories, now),
        namespaces=sorted(namespaces, key=lambda each: -each.gpu_hours.total),
        jobs=list(map(_of_job, counted)),
        nodes=_of_nodes(history for _, history in histories),
        jobs_without_history=sum(_lacks_history(job) for job, _ in histories),
    )


def _of_namespace(name: str, jobs: Sequence[_Counted]) -> OfNamespace:
    gpus = sum(each.gpus for each in jobs)
    return OfNamespace(name, len(jobs), gpus, _in_hours([each.split for each in jobs]))


def _of_job(counted: _Counted) -> OfJob:
    job, gpus, timeline, split = counted
    gpu_hours = _in_hours([split], _gpu_advice(job, timeline, split))
    summary = summarize(job)
    what = job.namespace, job.name, job.kind.name, summary.state
    return OfJob(*what, gpus, gpu_hours, summary.uid, summary.deleted)


def gpu_hours_of(job: Job, history: History, now: datetime) -> GpuHours | None:
    """None for a job that has had no GPU. `history` is what `as_of` gave for that moment."""
    if not history.gpu_time.total:
        return None
    timeline = timeline_of(job, history, now)
    split = timeline.of_gpus()
    return _in_hours([split], _gpu_advice(job, timeline, split))


def _gpu_advice(job: Job, timeline: Timeline, split: Split) -> tuple[str, ...]:
    found = remedies_for(job, timeline, GPU_TIME, _NEGLIGIBLE * split.total)
    return tuple(each.worded(f"{figure(hours(each.amount))} GPU-hours") for each in found)


def goodput_of(job: Job, history: History, now: datetime) -> Goodput | None:
    """None for a job that has never run. `history` is what `as_of` gave for that moment."""
    timeline = timeline_of(job, history, now)
    split = timeline.of_wall()
    if not (job.state.lifetime.ran and split.total):
        return None
    least = max(_NEGLIGIBLE * split.total, 1)
    found = () if history.gpu_time.total else remedies_for(job, timeline, WALL_TIME, least)
    lost = sorted(split.lost.items(), key=lambda pair: -pair[1])
    return Goodput(
        seconds=round(split.total, 3),
        kept_seconds=round(split.kept, 3),
        finishing_seconds=round(split.finishing, 3),
        unverified_seconds=round(split.unverified, 3),
        lost={cause: round(seconds, 3) for cause, seconds in lost},
        share=round(split.kept / split.total, 4),
        share_at_most=round((split.kept + split.unverified) / split.total, 4),
        advice=tuple(each.worded(format_duration(each.amount)) for each in found),
    )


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
            what = period.state.value, period.idle_cause, _why(job, history), job.metadata.uid
            found.append(Idle(job.namespace, job.name, job.kind.name, gpus, period.at, *what))
    return sorted(found, key=lambda each: -each.gpus)


def _why(job: Job, history: History) -> str:
    period = history.periods[-1]
    if period.state is RunState.ENDED:
        pods = "pods still run" if job.leaves_pods_running else "pods are being stopped"
        return f"{job.status.phase}, but its {pods}"
    if period.state is RunState.QUEUED and not job.policy.suspend:
        wanted = GpuCounts(job.roles.values()).total
        return f"Has {history.gpu_time.held} of {wanted} GPUs, and the rest is {period.reason}"
    return ": ".join(filter(None, (period.reason or period.state.value, period.note)))


def _in_hours(splits: Collection[Split], advice: tuple[str, ...] = ()) -> GpuHours:
    lost: dict[str, float] = defaultdict(float)
    for cause, seconds in (pair for each in splits for pair in each.lost.items()):
        lost[cause] += seconds
    total, useful = sum(each.total for each in splits), sum(each.useful for each in splits)
    unverified = sum(each.unverified for each in splits)
    is_bound = unverified > 0 and unverified >= _NEGLIGIBLE * useful
    return GpuHours(hours(total), hours(useful), by_size(lost), hours(unverified), is_bound, advice)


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
