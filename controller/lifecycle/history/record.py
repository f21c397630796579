"""Brings a job's history up to date, and decides whether that is worth a write."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace

from controller.api.history import KEPT_FIRST, MAX_PERIODS, History, NodeFailures, Period, RunState
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.state import VERSION
from controller.api.status import JobStatus, Phase
from controller.api.times import parse_time
from controller.lifecycle.history import gpus, periods
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Plan

_MAX_NODE_FAILURES = 16


def follow(job: Job, facts: Observation, plan: Plan) -> None:
    """Sets `plan.history`, and adds it to the state on a transition or when a GPU is released."""
    now = facts.now.replace(microsecond=facts.now.microsecond // 1000 * 1000)
    if plan.waits_for_logs or job.state.version > VERSION:
        return
    departed = gpus.holders_of(job, facts.departed, now, gone=True)
    holders = [*gpus.holders_of(job, facts.all_pods, now), *departed]
    old = history = _stored(job)
    for period in periods.begun_by(job, facts, plan, old.periods[-1], now):
        if _is_new(period, history.periods[-1]):
            history = _begun(history, period, holders, plan.status)
    if not _has_unwritten_ending(job):
        history = _with_failures(history, plan.node_failures)
    plan.history = history = _counted(history, holders, now)

    before, after = old.gpu_time, history.gpu_time
    start = before.until or old.periods[-1].at
    if history.periods[-1].state is RunState.ENDED:
        # The status says when a job ended, so most endings need no write of their own.
        has_ended_now = history.periods != old.periods and not job.status.finished
        is_news = after.held != before.held or (has_ended_now and bool(after.total or plan.stall))
    elif not (facts.all_pods or facts.departed) and periods.awaits_first_room(job, plan.status):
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
    history, holders = _stored(job), gpus.holders_of(job, pods, now)
    if job.status.finished and history.periods[-1].state is not RunState.ENDED:
        ending = Period(parse_time(job.status.completion_time) or now, RunState.ENDED)
        history = _begun(history, ending, holders, job.status)
    return _counted(history, holders, now)


def _stored(job: Job) -> History:
    """It has at least one period."""
    history = job.state.lifetime.history
    kept = history.periods[:-1] if _has_unwritten_ending(job) else history.periods
    return replace(history, periods=kept or (periods.implied(job),))


def _has_unwritten_ending(job: Job) -> bool:
    """The state is stored before the status, and that second write may have failed."""
    last = job.state.lifetime.history.periods[-1:]
    return any(each.state is RunState.ENDED for each in last) and not job.status.finished


def _is_new(period: Period, last: Period) -> bool:
    """A period keeps its reason when that is no longer shown, and each restart has its own."""
    has_new_reason = period.reason not in ("", last.reason)
    return period.state is not last.state or has_new_reason or period.state is RunState.RESTARTING


def _begun(
    history: History, period: Period, holders: Sequence[gpus.Holder], status: JobStatus
) -> History:
    last = history.periods[-1]
    period = replace(period, at=max(period.at, last.at, history.gpu_time.until or last.at))
    history = _counted(history, holders, period.at)
    was_busy = period.state is RunState.RUNNING or status.holds(Phase.SUCCEEDED)
    kept = (*history.periods, period)
    excess = max(len(kept) - MAX_PERIODS, 0)
    return replace(
        history,
        periods=kept[:KEPT_FIRST] + kept[KEPT_FIRST + excess :],
        omitted=history.omitted + excess,
        gpu_time=gpus.decided(history.gpu_time, was_busy=was_busy),
    )


def _counted(history: History, holders: Sequence[gpus.Holder], until: datetime) -> History:
    time = gpus.counted_up_to(history.gpu_time, history.periods[-1], until, holders)
    return replace(history, gpu_time=time)


def _with_failures(history: History, failures: Sequence[tuple[str, str]]) -> History:
    if not failures:
        return history
    counts = Counter({(each.node, each.cause): each.count for each in history.node_failures})
    most = (counts + Counter(failures)).most_common(_MAX_NODE_FAILURES)
    return replace(history, node_failures=tuple(NodeFailures(*key, n) for key, n in most))
