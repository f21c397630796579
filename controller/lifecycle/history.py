"""Keeps the record of what a job has been doing, and of what its GPUs were spent on.

A pod holds its GPUs from its binding until it has ended. Both times are read from the pod, so
nothing has to be written while pods only come up and run.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from controller.api.cause import Block
from controller.api.history import (
    KEPT_FIRST,
    MAX_PERIODS,
    REQUESTED,
    RESTART,
    GpuTime,
    History,
    NodeFailures,
    Period,
    RunState,
)
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.progress import Progress
from controller.api.roles import GpuCounts
from controller.api.state import VERSION, JobState, Restart, StopReason
from controller.api.status import JobStatus, Phase
from controller.api.text import shorten
from controller.api.times import LONG_AGO, NEVER, after, parse_time
from controller.diagnosis.causes import cause_of
from controller.diagnosis.wording import describe_incident
from controller.lifecycle.facts import Facts
from controller.lifecycle.goodput import Timeline
from controller.lifecycle.plan import Plan
from controller.lifecycle.roles import replica_name, slot_finder

_MAX_NODE_FAILURES = 16
_MAX_REASON, _MAX_NOTE = 40, 160
_WAITS_FOR_ROOM = (
    Block.QUOTA_EXCEEDED,
    Block.GANG_NOT_ADMITTED,
    Block.UNSCHEDULABLE,
    Block.SCHEDULING_GATED,
)
_SLOW_START = (Block.CONTAINER_CREATING, Block.POD_NOT_STARTED, Block.WORKERS_NOT_READY)
# These stop the training although every pod runs.
_STOPS_WORK = (
    Block.TOO_FEW_REPLICAS,
    Block.NODE_LOST,
    Block.WORLD_SIZE_MISMATCH,
    Block.CRASH_LOOP_BACK_OFF,
    Block.SIDECAR_RUNNING,
    Block.POD_NOT_READY,
)
# Kubernetes rounds its times down to the second.
_ROUNDING_SECONDS = 0.5
# A pod's phase shows its end within this long, and until then it was counted as held.
_PHASE_LAG_SECONDS = 10


class Holder(NamedTuple):
    gpus: int
    since: datetime
    until: datetime


def follow(job: Job, facts: Facts, plan: Plan) -> None:
    """Sets `plan.history`, and adds it to the state on a transition or when a GPU is released."""
    now = facts.now.replace(microsecond=facts.now.microsecond // 1000 * 1000)
    if plan.waits_for_logs or job.state.version > VERSION:
        return
    departed = holders_of(job, facts.departed, now, gone=True)
    holders = [*holders_of(job, facts.all_pods, now), *departed]
    old = history = _stored(job)
    for period in begun_by(job, facts, plan, old.periods[-1], now):
        if _is_new(period, history.periods[-1]):
            history = _begun(history, period, holders, plan.status, plan.state.lifetime.progress)
    if plan.node_failures and not _has_unwritten_ending(job):
        history = _with_failures(history, plan.node_failures)
    plan.history = history = _counted(history, holders, now)

    before, after = old.gpu_time, history.gpu_time
    start = before.until or old.periods[-1].at
    if history.periods[-1].state is RunState.ENDED:
        # The status says when a job ended, so most endings need no write of their own.
        has_ended_now = history.periods != old.periods and not job.status.finished
        is_news = after.held != before.held or (has_ended_now and bool(after.total or plan.stall))
    elif not (facts.all_pods or facts.departed) and awaits_first_room(job, plan.status):
        # Store no history while a new job waits for quota. Hundreds may be waiting, and the
        # Blocked condition already records the wait.
        is_news = False
    else:
        is_news = history.periods != old.periods or after.held < before.held
        # Once it has run, a job without a history would pass for one of an earlier release.
        is_news |= plan.state.lifetime.ran != job.state.lifetime.ran
    is_news |= history.node_failures != old.node_failures
    if is_news or any(each.until > start for each in departed):
        plan.state = plan.state.with_lifetime(history=history)


def as_of(job: Job, pods: Iterable[Pod], now: datetime) -> History:
    """For readers: the stored history, with its ending and with GPU time counted up to now."""
    now = job.up_to(now)
    history, holders = _stored(job), holders_of(job, pods, now)
    if job.status.finished and history.periods[-1].state is not RunState.ENDED:
        ending = Period(parse_time(job.status.completion_time) or now, RunState.ENDED)
        history = _begun(history, ending, holders, job.status, job.state.lifetime.progress)
    return _counted(history, holders, now)


def timeline_of(job: Job, history: History, now: datetime) -> Timeline:
    """`history` is what `as_of` gave for that moment."""
    succeeded = job.status.holds(Phase.SUCCEEDED)
    return Timeline(history, job.state.lifetime.progress, job.up_to(now), succeeded=succeeded)


def _stored(job: Job) -> History:
    """The stored history, which always has at least one period."""
    history = job.state.lifetime.history
    kept = history.periods[:-1] if _has_unwritten_ending(job) else history.periods
    return replace(history, periods=kept or (implied(job),))


def _has_unwritten_ending(job: Job) -> bool:
    """The state is stored before the status, and that second write may have failed."""
    last = job.state.lifetime.history.periods[-1:]
    return any(each.state is RunState.ENDED for each in last) and not job.status.finished


def _is_new(period: Period, last: Period) -> bool:
    """A period begins with a new state, a new reason that is not empty, or any restart."""
    has_new_reason = period.reason not in ("", last.reason)
    return period.state is not last.state or has_new_reason or period.state is RunState.RESTARTING


def _begun(
    history: History,
    period: Period,
    holders: Sequence[Holder],
    status: JobStatus,
    progress: Progress,
) -> History:
    last = history.periods[-1]
    period = replace(period, at=max(period.at, last.at, history.gpu_time.until or last.at))
    history = _counted(history, holders, period.at)
    was_busy = period.state is RunState.RUNNING or status.holds(Phase.SUCCEEDED)
    time = decided(history.gpu_time, was_busy=was_busy)
    period = replace(period, useful_before=time.useful if time.until else None)
    periods = (*history.periods, period)
    history = replace(history, periods=periods, gpu_time=time)
    if (excess := len(periods) - MAX_PERIODS) <= 0:
        return history
    newest = periods[KEPT_FIRST + excess :]
    return replace(
        history,
        periods=periods[:KEPT_FIRST] + newest,
        omitted=history.omitted + excess,
        settled=Timeline(history, progress, period.at).settled_up_to(newest[0].at),
    )


def _counted(history: History, holders: Sequence[Holder], until: datetime) -> History:
    time = counted_up_to(history.gpu_time, history.periods[-1], until, holders)
    return replace(history, gpu_time=time)


def _with_failures(history: History, failures: Sequence[tuple[str, str]]) -> History:
    counts = Counter({(each.node, each.cause): each.count for each in history.node_failures})
    most = (counts + Counter(failures)).most_common(_MAX_NODE_FAILURES)
    return replace(history, node_failures=tuple(NodeFailures(*key, n) for key, n in most))


def implied(job: Job) -> Period:
    """The one period of a job that has stored none: it is new, or from an earlier release."""
    status, created = job.status, job.metadata.creation_timestamp or LONG_AGO
    state, since = RunState.STARTING, None
    if status.finished:
        state, since = RunState.ENDED, status.completion_time
    elif status.holds(Phase.SUSPENDED):
        state = RunState.QUEUED if job.queue else RunState.SUSPENDED
        since = status.since(Phase.SUSPENDED)
    elif status.holds(Phase.RUNNING) and job.state.lifetime.ran:
        state, since = RunState.RUNNING, status.since(Phase.RUNNING)
    elif awaits_first_room(job, status):
        reason, message = _block_of(status)
        note = shorten(message, _MAX_NOTE)
        return Period(created, RunState.QUEUED, reason, note, job.state.attempt.number)
    return Period(parse_time(since) or created, state, attempt=job.state.attempt.number)


def awaits_first_room(job: Job, status: JobStatus) -> bool:
    """True if it has stored no history and waits for a quota, which is then all of its history."""
    is_new = not (job.state.lifetime.history.periods or job.state.lifetime.ran)
    return is_new and _block_of(status)[0] == Block.QUOTA_EXCEEDED


def begun_by(job: Job, facts: Facts, plan: Plan, last: Period, now: datetime) -> Iterator[Period]:
    """The periods that the job goes through in this pass. The first may only repeat `last`."""

    def period(state: RunState, reason: str = "", note: str = "", at: datetime = now) -> Period:
        words = shorten(reason, _MAX_REASON), shorten(note, _MAX_NOTE)
        return Period(min(at, now), state, *words, plan.state.attempt.number)

    status, stall = plan.status, plan.stall
    if stall and last.state is RunState.RUNNING:
        last = period(RunState.STALLED, Block.NO_PROGRESS, stall.message, stall.since or now)
        yield last
    if restart := _new_restart(job.state, plan.state):
        noticed = restart.outcome and restart.outcome.seen_at
        reason = _reason_of(restart, plan.state)
        last = period(RunState.RESTARTING, reason, restart.cause, noticed or now)
        yield last

    reason, message = _block_of(status)
    is_restarting = plan.state.restarting or status.holds(Phase.RESTARTING)
    if status.finished:
        ended_at = parse_time(job.status.completion_time) if job.status.finished else None
        yield period(RunState.ENDED, at=ended_at or now)
    elif status.holds(Phase.SUSPENDED):
        evicted = [(w.eviction, w.spec.active) for w in facts.workloads or () if w.eviction]
        is_queued = job.queue and all(is_active for _, is_active in evicted)
        reason, message = next(((each.reason, each.message) for each, _ in evicted), ("", ""))
        yield period(RunState.QUEUED if is_queued else RunState.SUSPENDED, reason, message)
    elif plan.is_training and reason not in _STOPS_WORK and not is_restarting:
        stalled = stall and period(RunState.STALLED, Block.NO_PROGRESS, stall.message)
        yield stalled or period(RunState.RUNNING)
    elif reason:
        yield period(state_while_blocked(reason), reason, message)
    elif plan.state.run.rejoin and is_restarting and last.state is RunState.RUNNING:
        yield period(RunState.RESTARTING, RESTART, describe_incident(plan.state.run.rejoin.loss))
    elif last.state not in (RunState.RUNNING, RunState.RESTARTING) and not plan.state.settling:
        # While a job runs or restarts, a pod that is not up is about to be judged or replaced.
        yield period(RunState.STARTING)


def state_while_blocked(reason: str, *, is_training: bool = False) -> RunState:
    """`is_training` is true if every replica that training needs is up."""
    if is_training and reason not in _STOPS_WORK:
        return RunState.RUNNING
    if reason in _WAITS_FOR_ROOM:
        return RunState.QUEUED
    return RunState.STARTING if reason in _SLOW_START else RunState.STALLED


def _new_restart(old: JobState, new: JobState) -> Restart | None:
    """Of several, the one that the Restarting condition names."""
    number = new.lifetime.restart_count - old.lifetime.restart_count
    added = new.lifetime.recent_restarts[-number:] if number > 0 else ()
    return added[-1 if new.restarting else 0] if added else None


def _reason_of(restart: Restart, state: JobState) -> str:
    if restart.outcome:
        return cause_of(restart.outcome) or RESTART
    is_requested = state.stopping and state.stopping.reason is StopReason.REQUEST
    return REQUESTED if is_requested else RESTART


def _block_of(status: JobStatus) -> tuple[str, str]:
    blocked = status.holding(Phase.BLOCKED)
    return (blocked.reason, blocked.message) if blocked else ("", "")


def holders_of(job: Job, pods: Iterable[Pod], now: datetime, *, gone: bool = False) -> list[Holder]:
    roles = job.roles.values()
    counts = GpuCounts(roles)
    bound = [pod for pod in pods if pod.spec.node_name] if any(r.gpus for r in roles) else ()
    found, slot_of = [], slot_finder(job)
    for pod in bound:
        if (slot := slot_of(replica_name(pod))) and (gpus := counts.of(*slot)):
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
