"""Tracks whether all of a job's replicas have started, and since when it has waited for that."""

from collections import Counter
from datetime import datetime

from msgspec.structs import replace

from controller.api.children import Progress
from controller.api.job import Job
from controller.api.state import JobState
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.replicas import Replicas

_STARTED = (ReplicaState.RUNNING, ReplicaState.SUCCEEDED)


def not_started(replicas: Replicas) -> list[str]:
    return [replica.name for replica in replicas.all if replica.state not in _STARTED]


def is_training(job: Job, replicas: Replicas, progress: Progress) -> bool:
    if not job.kind.is_running(job, progress):
        return False
    up = Counter(
        r.role.name for r in replicas.all if r.state in (*_STARTED, ReplicaState.ABANDONED)
    )
    needed = (
        r for r in job.roles.values() if r.name not in replicas.later and not r.rule.auxiliary
    )
    return all(up[role.name] >= job.kind.min_replicas(job, role) for role in needed)


def follow(job: Job, replicas: Replicas, state: JobState, now: datetime) -> JobState:
    if state.restarting:
        state = replace(state, starting_again=state.ran)
    if state.ran and not state.starting_again:
        return state
    if replicas.pods_in(*_STARTED) and not state.restarting and not not_started(replicas):
        if not all(job.roles[name].rule.auxiliary for name in replicas.later):
            return replace(state, starting_since=None)  # Their time begins with their turn.
        return replace(state, ran=True, starting_again=False, starting_since=None)
    if job.recovery.start_timeout is None:
        return replace(state, starting_since=None)
    # The time counts from when the timeout first applies, so that a new default gives old jobs
    # all of it. A job restart's back-off is left out, because that delay is ours.
    since = max(now, (state.restarting and state.retry_at) or now)
    return replace(state, starting_since=state.starting_since or since)
