"""Decides which period a job is in."""

from collections.abc import Iterator
from datetime import datetime

from controller.api.history import REQUESTED, RESTART, Period, RunState
from controller.api.job import Job
from controller.api.reasons import Block
from controller.api.state import JobState, Restart, StopReason
from controller.api.status import JobStatus, Phase
from controller.api.text import shorten
from controller.api.times import LONG_AGO, parse_time
from controller.diagnosis.causes import cause_of
from controller.diagnosis.wording import describe_incident
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Plan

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


def implied(job: Job) -> Period:
    """The one period of a job that has stored none: it is new, or from an earlier release."""
    status, created = job.status, job.metadata.creation_timestamp or LONG_AGO
    state, since = RunState.STARTING, None
    if status.finished:
        state, since = RunState.ENDED, status.completion_time
    elif status.holds(Phase.SUSPENDED):
        state, since = _when_suspended(job), status.since(Phase.SUSPENDED)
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


def begun_by(
    job: Job, facts: Observation, plan: Plan, last: Period, now: datetime
) -> Iterator[Period]:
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
        has_left_queue = any(
            each.eviction and not each.spec.active for each in facts.workloads or ()
        )
        state = RunState.SUSPENDED if has_left_queue else _when_suspended(job)
        yield period(state, *_eviction(facts))
    elif plan.is_training and reason not in _STOPS_WORK and not is_restarting:
        stalled = stall and period(RunState.STALLED, Block.NO_PROGRESS, stall.message)
        yield stalled or period(RunState.RUNNING)
    elif reason:
        state = RunState.STARTING if reason in _SLOW_START else RunState.STALLED
        yield period(RunState.QUEUED if reason in _WAITS_FOR_ROOM else state, reason, message)
    elif plan.state.run.rejoin and is_restarting and last.state is RunState.RUNNING:
        yield period(RunState.RESTARTING, RESTART, describe_incident(plan.state.run.rejoin.loss))
    elif last.state not in (RunState.RUNNING, RunState.RESTARTING) and not plan.state.settling:
        # In those two, a pod that is not up has yet to be judged, or is on its way.
        yield period(RunState.STARTING)


def _when_suspended(job: Job) -> RunState:
    return RunState.QUEUED if job.queue else RunState.SUSPENDED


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
    blocked = status.condition(Phase.BLOCKED)
    return (blocked.reason, blocked.message) if blocked and blocked.status == "True" else ("", "")


def _eviction(facts: Observation) -> tuple[str, str]:
    evictions = filter(None, (workload.eviction for workload in facts.workloads or ()))
    return next(((each.reason, each.message) for each in evictions), ("", ""))
