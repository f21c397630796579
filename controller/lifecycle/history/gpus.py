"""Counts GPU time. A pod holds its GPUs from its binding until it has ended.

Both times are read from the pod, so nothing has to be written while pods only come up and run.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from controller.api.history import GpuTime, Period
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.reasons import Block
from controller.api.times import NEVER, after
from controller.lifecycle.roles import with_roles

# Kubernetes rounds its times down to the second.
_ROUNDING_SECONDS = 0.5
# A pod's phase shows its end within this long, and until then it was counted as held.
_PHASE_LAG_SECONDS = 10


class Holder(NamedTuple):
    gpus: int
    since: datetime
    until: datetime


def holders_of(job: Job, pods: Iterable[Pod], now: datetime, *, gone: bool = False) -> list[Holder]:
    by_role = {name: role.gpus for name, role in job.roles.items()}
    bound = [pod for pod in pods if pod.spec.node_name] if any(by_role.values()) else ()
    found = []
    for pod, role in with_roles(job, bound):
        if gpus := by_role.get(role, 0):
            since = min(_bound_at(pod, now), now)
            until = min(_ended_at(pod, since), now) if pod.ended else now if gone else NEVER
            found.append(Holder(gpus, since, until))
    return found


def held_at(holders: Iterable[Holder], moment: datetime) -> int:
    return sum(each.gpus for each in holders if each.since <= moment < each.until)


def counted_up_to(
    time: GpuTime, period: Period, until: datetime, holders: Sequence[Holder]
) -> GpuTime:
    """Adds what was spent in the present period since the last count."""
    start = max(time.until or period.at, period.at)
    if until < start or not (holders or time.held):
        return time
    latest, earliest = after(start, _ROUNDING_SECONDS), after(start, -_PHASE_LAG_SECONDS)
    seconds = 0.0
    for each in holders:
        began = start if each.since <= latest else each.since
        seconds += each.gpus * max((min(each.until, until) - began).total_seconds(), 0)
    # Pods that went unseen are taken to have held theirs all the time.
    known = sum(each.gpus for each in holders if each.since <= latest and each.until >= earliest)
    seconds += max(time.held - known, 0) * (until - start).total_seconds()
    time = replace(time, until=until, held=held_at(holders, until))
    if period.may_be_busy:
        return replace(time, undecided=_sum(time.undecided, seconds))
    return _booked(time, period.idle_cause, seconds)


def decided(time: GpuTime, *, was_busy: bool) -> GpuTime:
    """A stall is over. If the job has gone on by itself, it was only quiet."""
    cause = "" if was_busy else Block.NO_PROGRESS.value
    return _booked(replace(time, undecided=0), cause, time.undecided)


def _booked(time: GpuTime, cause: str, seconds: float) -> GpuTime:
    if not cause:
        return replace(time, useful=_sum(time.useful, seconds))
    lost = _sum(time.lost.get(cause, 0), seconds)
    return replace(time, lost=time.lost | {cause: lost}) if lost else time


def _sum(first: float, second: float) -> float:
    return round(first + second, 2)


def _bound_at(pod: Pod, now: datetime) -> datetime:
    bound = pod.condition("PodScheduled").last_transition_time or pod.metadata.creation_timestamp
    return after(bound, _ROUNDING_SECONDS) if bound else now


def _ended_at(pod: Pod, bound: datetime) -> datetime:
    exits = filter(None, (status.state.terminated for status in pod.all_statuses))
    last = max((each.finished_at for each in exits if each.finished_at), default=None)
    seen_at = pod.timeline.ended
    if last is None:
        return (pod.has_started and seen_at) or bound
    exited = pod.cluster_time(last)
    # The scheduler frees a pod's GPUs when its phase shows the end. Our watch may have been late.
    is_timely = seen_at and seen_at <= after(exited, _PHASE_LAG_SECONDS)
    return seen_at if seen_at and is_timely else after(exited, 1)
