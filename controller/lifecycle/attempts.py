"""An attempt is one run of all of a job's processes. Only this module changes its phase.

    Active ──► Settling ────┐      A failure waits for its cause to be reported.
       │   ──► Confirming ──┤      An exit 0 waits for its peers to be seen alive.
       └────────────────────┴─► Stopping ──► Active, with the next number

Every planned stop goes through `stop`, whatever its reason. `stops.py` decides on those.

Each restart, of one pod or of all, answers an incident. A job remembers its latest restarts, the
incident that its present trouble began with, and its back-off.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from controller.api.cause import Ending, Incident, Outcome, RootCause
from controller.api.job import Job
from controller.api.state import (
    Active,
    Attempt,
    Confirming,
    JobState,
    Restart,
    RestartScope,
    Run,
    Settling,
    Stopping,
    StopReason,
    format_by_role,
    parse_by_role,
    short_uid,
)
from controller.api.text import abridge
from controller.api.times import LONG_AGO, Timer, after
from controller.diagnosis.wording import MAX_INCIDENT, describe_incident
from controller.lifecycle.roles import kept_results
from controller.lifecycle.snapshot import Snapshot

# After these, a healthy pod that has the agent restarts only its processes.
_IN_PLACE = (StopReason.FAILURE, StopReason.ROLE_FAILURE, StopReason.VOID_EXIT, StopReason.BAD_NODE)
# The kubelet's own restarts would have kept a pod's volumes, so a restart for these keeps them too.
_PARKING = (StopReason.VOID_EXIT, StopReason.RANKS_APART)
FIRST_BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 60
# A restart in place keeps the pods' logs, and the kubelet has a back-off of its own. So we add none
# to this many in a row.
_PROMPT_ROUNDS_IN_PLACE = 3
# After this long without an incident, the next is not taken for a result of the last.
QUIET_SECONDS = 600
MAX_RECENT_RESTARTS = 5


class Stop(NamedTuple):
    """A decision to stop all of a job's pods."""

    reason: StopReason
    # For a stop that restarts the job: why, and whether that is charged.
    incident: Incident = Incident()
    charged: bool = False
    # For a stop that ends the job.
    ending: Ending | None = None


def stop(state: JobState, planned: Stop, now: datetime, *, has_gates: bool = False) -> JobState:
    """`has_gates` is true if the job has pods that can restart in place."""
    reason = planned.reason
    if not reason.restarts:
        # Any other phase is kept: the training is over by then, and later passes need its data.
        return replace(state, phase=Stopping(reason)) if state.phase == Active() else state
    run = state.run
    state = stopping(state, reason, now, has_gates=has_gates)
    restart = restart_for(planned.incident, scope_of(state), now, charged=planned.charged)
    if reason is StopReason.RANKS_APART:
        restart = replace(restart, outcome=None, follows=restart.outcome)
    state = record_restarts(state, [restart], 1, now)
    if reason is StopReason.REQUEST:
        # A restart that a user asked for is no incident, and does not increase the back-off.
        return replace(state, run=replace(run, rejoin=None, starting_again=state.lifetime.ran))
    if reason is StopReason.RANKS_APART:
        # The loss has had its back-off already. We keep watching whether the ranks train again.
        return state.with_run(rejoin=run.rejoin, backoff_round=run.backoff_round)
    return back_off(state, now)


def stopping(state: JobState, reason: StopReason, now: datetime, *, has_gates: bool) -> JobState:
    """Ends the attempt so that another can begin. The caller records the restart."""
    in_place_since = now if has_gates and reason in _IN_PLACE else None
    results = format_by_role(withheld(state.attempt.succeeded, state.confirming))
    phase = Stopping(reason, in_place_since, now if reason in _PARKING else None)
    state = state.with_lifetime(reruns=state.lifetime.reruns + (reason is not StopReason.FAILURE))
    state = state.with_run(rejoin=None, starting_again=state.lifetime.ran)
    return replace(state, attempt=Attempt(state.attempt.number, results), phase=phase)


def scope_of(state: JobState) -> RestartScope:
    """What we restart in this phase."""
    if not state.stopping:
        return RestartScope.POD
    return RestartScope.JOB_IN_PLACE if state.stopping.in_place_since else RestartScope.JOB


def waiting(state: JobState, phase: Settling | Confirming | None) -> JobState:
    """The attempt goes on, perhaps with a failure or a success whose judgement has to wait."""
    return state if state.restarting else replace(state, phase=phase or Active())


def without_restart_in_place(state: JobState) -> JobState:
    phase = state.stopping
    return replace(state, phase=replace(phase, in_place_since=None)) if phase else state


def under_way(state: JobState) -> JobState:
    """Drops an ending or a suspension that never reached the status. It is decided again."""
    is_unshown = state.stopping and not state.restarting
    return replace(state, phase=Active() if is_unshown else state.phase, ending=None)


def next_attempt(job: Job, state: JobState) -> JobState:
    attempt = Attempt(state.attempt.number + 1, kept_results(job))
    return replace(state, attempt=attempt, phase=Active())


def resumed(snapshot: Snapshot) -> JobState:
    """After a suspension every unfinished role runs again. What was spent stays spent."""
    job, old = snapshot.job, snapshot.job.state
    had_begun = bool(old.attempt.live or old.restarting or old.settling)
    # A launcher Job keeps its ended pods through a suspension.
    counted = tuple(short_uid(pod.uid) for pod in snapshot.launcher_pods)
    return JobState(
        old.version,
        old.uid,
        replace(old.lifetime, restart_request=job.restart_request, held_ending=None),
        Run(starting_again=old.lifetime.ran, counted_pods=counted),
        Attempt(old.attempt.number + (old.marks_pods and had_begun), kept_results(job)),
    )


def withheld(results: Mapping[str, str], success: Confirming | None) -> dict[str, set[int]]:
    """The results without the one that has yet to be confirmed."""
    kept = parse_by_role(results)
    if success:
        kept[success.exit.role].discard(success.exit.index)
    return {name: indexes for name, indexes in kept.items() if indexes}


def restart_for(
    incident: Incident, scope: RestartScope, now: datetime, *, charged: bool = False
) -> Restart:
    outcome = incident.outcome
    note = incident.note if outcome else ""
    return Restart(now, _in_words(incident), charged, outcome, note=note, scope=scope)


def record_restarts(
    state: JobState, restarts: Sequence[Restart], number: int, now: datetime
) -> JobState:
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


def note_incident(state: JobState, incident: Incident, now: datetime) -> JobState:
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
    if scope_of(state) is RestartScope.JOB_IN_PLACE and round_ < _PROMPT_ROUNDS_IN_PLACE:
        delay = 0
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
        if outcome and wrong and outcome.root_cause == wrong:
            return replace(outcome, root_cause=better)
        return outcome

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
    if phase := state.settling:
        state = replace(state, phase=replace(phase, failure=correct(phase.failure)))
    if ending := state.ending:
        parts = {key: of_incident(getattr(ending, key)) for key in ("last", "first", "of_worker")}
        state = replace(state, ending=replace(ending, **parts))
    return state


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
