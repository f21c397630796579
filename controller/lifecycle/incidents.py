"""What a job remembers of its restarts: the latest few, the first cause, and the back-off."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from controller.api.cause import Incident, Outcome, RootCause
from controller.api.state import JobState, Restart, RestartScope
from controller.api.text import abridge
from controller.api.times import LONG_AGO, Timer, after
from controller.diagnosis.wording import MAX_INCIDENT, describe_incident

FIRST_BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 60
# After this long without an incident, the next is not taken for a result of the last.
QUIET_SECONDS = 600
MAX_RECENT_RESTARTS = 5


def restart_for(
    incident: Incident, scope: RestartScope, now: datetime, *, charged: bool = False
) -> Restart:
    outcome = incident.outcome
    note = incident.note if outcome else ""
    return Restart(now, _in_words(incident), charged, outcome, note=note, scope=scope)


def record(state: JobState, restarts: Sequence[Restart], number: int, now: datetime) -> JobState:
    """`number` can exceed `len(restarts)`: a container may restart often between two passes."""
    if not restarts:
        return state
    first, old = recent_first_incident(state, now), state.lifetime
    failures = (
        first if first and _may_be_secondary(each.outcome) else each.incident
        for each in restarts
        if each.outcome and not each.outcome.disruption
    )
    # The first ones are the likeliest causes, and the one that the status names must stay too.
    latest, shown = list(restarts[:MAX_RECENT_RESTARTS]), _shown_among(restarts)
    if shown and shown not in latest:
        latest[-1] = shown
    return state.with_lifetime(
        first_failure=old.first_failure or next(failures, None),
        restart_count=old.restart_count + number,
        recent_restarts=(*old.recent_restarts, *latest)[-MAX_RECENT_RESTARTS:],
    ).with_run(
        first_incident=first or restarts[0].incident,
        last_incident_at=now.replace(microsecond=0),
        backoff_round=state.run.backoff_round if first else 0,
    )


def note(state: JobState, incident: Incident, now: datetime) -> JobState:
    """Remembers an incident that restarts nothing, in case it is the first of several."""
    if recent_first_incident(state, now):
        return state
    at = min(incident.at or now, now).replace(microsecond=0)
    first = replace(incident, at=at)
    return state.with_run(first_incident=first, last_incident_at=at, backoff_round=0)


def recent_first_incident(state: JobState, now: datetime) -> Incident | None:
    """What the present trouble began with. None after a quiet spell."""
    is_recent = now < after(state.run.last_incident_at or LONG_AGO, QUIET_SECONDS)
    return state.run.first_incident if is_recent else None


def shown_restart(state: JobState) -> Restart | None:
    """The one that the Restarting condition names: of pods replaced together, the first."""
    return _shown_among(state.lifetime.recent_restarts)


def back_off(state: JobState, now: datetime) -> JobState:
    """Pods that end during one back-off share it, so many that die together are one round."""
    if not may_replace(state, Timer(now)):
        return state
    round_ = state.run.backoff_round
    delay = min(FIRST_BACKOFF_SECONDS * 2 ** min(round_, 16), MAX_BACKOFF_SECONDS)
    return state.with_run(backoff_round=round_ + 1, retry_at=after(now, delay))


def may_replace(state: JobState, timer: Timer) -> bool:
    """True if the back-off is over. One beyond our maximum is invalid, and is ignored."""
    retry_at = state.run.retry_at
    if retry_at is None or retry_at > after(timer.now, MAX_BACKOFF_SECONDS):
        return True
    return timer.passed(retry_at)


def with_better_cause(state: JobState, better: RootCause) -> JobState:
    """Replaces the job's root cause, in every stored failure that was put down to it."""
    wrong = state.run.root_cause

    def correct(outcome: Outcome | None) -> Outcome | None:
        return outcome and corrected(outcome, wrong, better)

    def of_incident(incident: Incident | None) -> Incident | None:
        return incident and replace(incident, outcome=correct(incident.outcome))

    def of_restart(old: Restart) -> Restart:
        new = replace(old, outcome=correct(old.outcome), follows=correct(old.follows))
        return old if new == old else replace(new, cause=_in_words(new.incident))

    state = state.with_run(root_cause=better, first_incident=of_incident(state.run.first_incident))
    state = state.with_lifetime(
        recent_restarts=tuple(map(of_restart, state.lifetime.recent_restarts)),
        first_failure=of_incident(state.lifetime.first_failure),
    )
    if ending := state.ending:
        parts = {key: of_incident(getattr(ending, key)) for key in ("last", "first", "of_worker")}
        state = replace(state, ending=replace(ending, **parts))
    return state


def corrected(outcome: Outcome, old: RootCause | None, better: RootCause) -> Outcome:
    return replace(outcome, root_cause=better) if old and outcome.root_cause == old else outcome


def _shown_among(restarts: Sequence[Restart]) -> Restart | None:
    ours = [each for each in restarts if each.scope not in (None, RestartScope.CONTAINER)]
    if not ours or ours[-1].scope is not RestartScope.POD:
        return ours[-1] if ours else None
    return next(each for each in ours if (each.time, each.scope) == (ours[-1].time, ours[-1].scope))


def _in_words(incident: Incident) -> str:
    return abridge(describe_incident(incident), MAX_INCIDENT)


def _may_be_secondary(outcome: Outcome) -> bool:
    """Exit code 1, with no error of its own, is how a rank ends that has lost a peer."""
    is_explained = outcome.root_cause is not None and outcome.root_cause.certain
    return outcome.exit is not None and outcome.exit.code == 1 and not is_explained
