"""Roles with a backoffLimit, a deadline and rules of their own, as the Jobs of a JobSet have."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from controller.api.job import Job
from controller.api.reasons import Ending, Failure, RoleFailure
from controller.api.state import JobState, Restart, parse_indexes
from controller.api.text import count
from controller.api.timer import Timer
from controller.lifecycle.replicas import Replicas


def follow(
    job: Job,
    replicas: Replicas,
    state: JobState,
    by_kubelet: Counter[str],
    replacements: list[Restart],
    now: datetime,
) -> JobState:
    """Charges the new restarts to their roles, and starts the clock of each role that has a pod."""
    limits = {name: role.limits for name, role in job.roles.items() if role.limits}
    if not limits:
        return state
    replaced = Counter(r.outcome.role for r in replacements if r.charged and r.outcome)
    timed = {name for name, each in limits.items() if each.active_deadline_seconds}
    started = {r.role.name for r in replicas.all if r.pod} & timed if timed else set()
    starts = {} if state.restarting else dict.fromkeys(sorted(started), now)
    return replace(
        state,
        role_charges=dict(Counter(state.role_charges) + by_kubelet + replaced),
        role_starts=starts | state.role_starts,
    )


def passed(
    job: Job, state: JobState, by_kubelet: Counter[str], restarts: list[Restart], timer: Timer
) -> Iterator[Ending]:
    """`state` is up to date, and `restarts` are those that are new in it."""
    latest = {each.outcome.role: each for each in restarts if each.charged and each.outcome}
    for name, role in job.roles.items():
        if role.limits is None:
            continue
        limit, spent = role.limits.backoff_limit, state.role_charges.get(name, 0)
        # N allows N replacements. A kubelet's restart trips it at N, as in a batch Job.
        if name in latest and (spent > limit or (by_kubelet[name] and spent >= limit)):
            used_up = f"backoffLimit {limit} of {role.group} is used up"
            message = f"{used_up} after {count(spent, 'failure')}. Last, {latest[name].cause}"
            details = RoleFailure(name, latest[name].outcome)
            yield Ending(Failure.BACKOFF_LIMIT_EXCEEDED, message, details)
        seconds, since = role.limits.active_deadline_seconds, state.role_starts.get(name)
        if seconds is None or since is None or job.policy.suspend:
            continue
        is_done = len(parse_indexes(state.succeeded.get(name, ""))) >= role.replicas
        if not is_done and timer.passed(since, seconds):
            message = f"{role.group} ran past its activeDeadlineSeconds of {seconds}"
            yield Ending(Failure.DEADLINE_EXCEEDED, message, RoleFailure(name))
