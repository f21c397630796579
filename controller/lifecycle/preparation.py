"""Fills in what the rules for a job that is under way take for granted."""

from dataclasses import replace as evolve
from datetime import datetime

from msgspec.structs import replace

from controller.api.state import JobState
from controller.api.timer import Timer
from controller.api.times import format_time
from controller.lifecycle import agent, attempts, sidecars
from controller.lifecycle.children import barrier, gang, parking
from controller.lifecycle.observation import Observation
from controller.lifecycle.order import without_finished_roles
from controller.lifecycle.replicas import with_roles_of_pods
from controller.lifecycle.restarts.upgrade import upgraded


def prepared(seen: Observation, timer: Timer) -> Observation:
    seen = with_roles_of_pods(seen) if seen.job.faults else seen
    seen = without_finished_roles(with_state(seen, upgraded(seen)))
    staying = [*barrier.waiting_at_gate(seen, timer), *parking.released(seen, timer)]
    seen = with_state(seen, attempts.present_attempt(seen, staying))
    seen = with_state(barrier.with_kept_pods(seen), agent.without_if_unusable(seen))
    job = seen.job
    if job.status.start_time is None and not job.policy.suspend and not gang.is_unadmitted(seen):
        status = replace(job.status, start_time=format_time(_started_at(seen)))
        seen = evolve(seen, job=evolve(job, status=status))
    return sidecars.without_sidecars(seen, timer)


def with_state(seen: Observation, state: JobState) -> Observation:
    return seen if state is seen.job.state else evolve(seen, job=evolve(seen.job, state=state))


def _started_at(seen: Observation) -> datetime:
    """Now, unless a controller started the job and was stopped before it wrote the status."""
    moments = [pod.metadata.creation_timestamp for pod in seen.pods.values() if not pod.terminating]
    if seen.launcher and not seen.launcher.spec.suspend:
        moments.append(seen.launcher.status.start_time)
    first = min([seen.now, *filter(None, moments)])
    # A pod that the job has adopted may be older than the job.
    return max(first, seen.job.metadata.creation_timestamp or first)
