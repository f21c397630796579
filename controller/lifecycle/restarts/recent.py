"""What a job remembers of its restarts: the latest few, the first cause, and the back-off."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from controller.api.outcome import Outcome
from controller.api.state import JobState, Restart
from controller.api.text import abridge
from controller.api.timer import Timer
from controller.api.times import LONG_AGO, after
from controller.diagnosis.wording import describe
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.replicas import PodEnd

FIRST_BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 60
# After this long without an incident, the next is not taken for a result of the last.
QUIET_SECONDS = 600
MAX_RECENT_RESTARTS = 5
MAX_CAUSE = 900


def replacement(end: PodEnd, now: datetime) -> Restart:
    charged = end.verdict.state is ReplicaState.RETRY
    return Restart(now, describe(end.outcome), charged, end.outcome)


def record(state: JobState, restarts: Sequence[Restart], number: int, now: datetime) -> JobState:
    """`number` can exceed `len(restarts)`: a container may restart often between two passes."""
    if not restarts:
        return state
    second = now.replace(microsecond=0)
    latest = (
        replace(each, time=second, cause=abridge(each.cause, MAX_CAUSE))
        for each in restarts[:MAX_RECENT_RESTARTS]
    )
    first = recent_first_incident(state, now)
    failures = (
        first if first and _may_be_echo(each.outcome) else each.cause
        for each in restarts
        if each.outcome and not each.outcome.disruption
    )
    return replace(
        state,
        first_failure=state.first_failure or abridge(next(failures, ""), MAX_CAUSE),
        restart_count=state.restart_count + number,
        recent_restarts=(*state.recent_restarts, *latest)[-MAX_RECENT_RESTARTS:],
        first_incident=first or abridge(restarts[0].cause, MAX_CAUSE),
        last_incident_at=second,
        backoff_round=state.backoff_round if first else 0,
    )


def _may_be_echo(outcome: Outcome) -> bool:
    """Exit code 1, with no error of its own, is how a rank ends that has lost a peer."""
    is_explained = outcome.root_cause is not None and outcome.root_cause.certain
    return outcome.exit is not None and outcome.exit.code == 1 and not is_explained


def note(state: JobState, cause: str, at: datetime, now: datetime) -> JobState:
    """Remembers an incident that restarts nothing, in case it is the first of several."""
    if recent_first_incident(state, now):
        return state
    at = min(at, now).replace(microsecond=0)
    return replace(
        state, first_incident=abridge(cause, MAX_CAUSE), last_incident_at=at, backoff_round=0
    )


def back_off(state: JobState, now: datetime) -> JobState:
    """Pods that end during one back-off share it, so many that die together are one round."""
    if not may_replace(state, Timer(now)):
        return state
    delay = min(FIRST_BACKOFF_SECONDS * 2 ** min(state.backoff_round, 16), MAX_BACKOFF_SECONDS)
    return replace(state, backoff_round=state.backoff_round + 1, retry_at=after(now, delay))


def may_replace(state: JobState, timer: Timer) -> bool:
    """True if the back-off is over. One that is too long to be ours never holds a job."""
    if state.retry_at is None or state.retry_at > after(timer.now, MAX_BACKOFF_SECONDS):
        return True
    return timer.passed(state.retry_at)


def recent_first_incident(state: JobState, now: datetime) -> str:
    """What the present trouble began with; empty after a quiet spell."""
    recent = now < after(state.last_incident_at or LONG_AGO, QUIET_SECONDS)
    return state.first_incident if recent else ""
