"""An attempt is one run of all of a job's processes. Only this module changes its phase.

    Active ──► Settling ────┐      A failure waits for its cause to be reported.
       │   ──► Confirming ──┤      An exit 0 waits for its peers to be seen alive.
       └────────────────────┴─► Stopping ──► Active, with the next number

Every planned stop goes through `stop`, whatever its reason. `stops.py` decides on those.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from controller.api.cause import Ending, Incident, RootCause
from controller.api.job import Job
from controller.api.state import (
    Active,
    Attempt,
    Confirming,
    JobState,
    RestartScope,
    Run,
    Settling,
    Stopping,
    StopReason,
    format_indexes,
    parse_indexes,
    short_uid,
)
from controller.lifecycle import incidents
from controller.lifecycle.roles import kept_results
from controller.lifecycle.snapshot import Snapshot

# After these, a healthy pod that has the agent restarts only its processes.
_IN_PLACE = (StopReason.FAILURE, StopReason.ROLE_FAILURE, StopReason.VOID_EXIT, StopReason.BAD_NODE)
# The kubelet's own restarts would have kept a pod's volumes, so a restart for these keeps them too.
_PARKING = (StopReason.VOID_EXIT, StopReason.RANKS_APART)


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
    restart = incidents.restart_for(planned.incident, scope_of(state), now, charged=planned.charged)
    if reason is StopReason.RANKS_APART:
        restart = replace(restart, outcome=None, follows=restart.outcome)
    state = incidents.record(state, [restart], 1, now)
    if reason is StopReason.REQUEST:
        # A restart that a user asked for is no incident, and does not increase the back-off.
        return replace(state, run=replace(run, rejoin=None, starting_again=state.lifetime.ran))
    if reason is StopReason.RANKS_APART:
        # The loss has had its back-off already. We keep watching whether the ranks train again.
        return state.with_run(rejoin=run.rejoin, backoff_round=run.backoff_round)
    return incidents.back_off(state, now)


def stopping(state: JobState, reason: StopReason, now: datetime, *, has_gates: bool) -> JobState:
    """Ends the attempt so that another can begin. The caller records the restart."""
    in_place_since = now if has_gates and reason in _IN_PLACE else None
    results = withheld(state.attempt.succeeded, state.confirming)
    return replace(
        state.with_run(rejoin=None, starting_again=state.lifetime.ran).with_lifetime(
            reruns=state.lifetime.reruns + (reason is not StopReason.FAILURE)
        ),
        attempt=Attempt(state.attempt.number, results),
        phase=Stopping(reason, in_place_since, now if reason in _PARKING else None),
    )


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


def with_better_cause(state: JobState, better: RootCause) -> JobState:
    if phase := state.settling:
        failure = incidents.corrected(phase.failure, state.run.root_cause, better)
        state = replace(state, phase=replace(phase, failure=failure))
    return incidents.with_better_cause(state, better)


def under_way(state: JobState) -> JobState:
    """Drops an ending or a suspension that never reached the status. It is decided again."""
    is_unshown = state.stopping and not state.restarting
    if is_unshown or state.ending:
        return replace(state, phase=Active() if is_unshown else state.phase, ending=None)
    return state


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


def withheld(results: Mapping[str, str], success: Confirming | None) -> dict[str, str]:
    """The results without the one that has yet to be confirmed."""
    kept = dict(results)
    if success and (role := success.exit.role) in kept:
        kept[role] = format_indexes(parse_indexes(kept[role]) - {success.exit.index})
    return {name: text for name, text in kept.items() if text}
