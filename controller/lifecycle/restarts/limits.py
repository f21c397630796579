"""When a backoffLimit is used up, and what roles have spent of limits of their own."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from controller.api.cause import Ending, Failure, Incident, Outcome
from controller.api.job import Job
from controller.api.roles import RestartPolicy, Role
from controller.api.state import (
    JobState,
    Restart,
    format_by_count,
    format_by_role,
    format_indexes,
    parse_by_role,
    parse_indexes,
)
from controller.api.text import count, shorten
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.replicas import PodEnd, Replicas
from controller.lifecycle.restarts.judgement import in_order
from controller.lifecycle.roles import is_complete
from controller.lifecycle.snapshot import Snapshot

_MAX_INDEXES_SHOWN = 80


def used_up(
    limit: int | None, spent: int, restarts: list[Restart], by_kubelet: int, whose: str = ""
) -> Ending | None:
    """As in a batch Job, limit N is passed by pod failure N+1, or by container restart N."""
    if limit is None or spent < limit or (spent == limit and not by_kubelet):
        return None
    summary = f"backoffLimit {limit}{whose} is used up after {count(spent, 'failure')}"
    last = next((each.incident for each in reversed(restarts) if each.charged), None)
    return Ending(Failure.BACKOFF_LIMIT_EXCEEDED, summary, last=last)


def is_like_a_restart(job: Job, failure: Outcome) -> bool:
    """True for a launcher's crash that under mpi-operator would be a container restart."""
    launcher = job.launcher_role
    if launcher is None or failure.role != launcher.name or job.state.run.handling.managed:
        return False
    return launcher.restart_policy is RestartPolicy.ON_FAILURE and not failure.interrupted


def newly_abandoned(job: Job, replicas: Replicas) -> list[PodEnd]:
    """The failures that end a replica for good under a limit per index."""
    ends = replicas.new_ends(ReplicaState.ABANDONED)
    roles = {name for name, role in job.roles.items() if role.backoff_limit_per_index is not None}
    return in_order([end for end in ends if end.outcome.role in roles])


def with_spending(
    snapshot: Snapshot,
    replicas: Replicas,
    state: JobState,
    by_kubelet: Counter[str],
    retried: list[Outcome],
    abandoned: list[PodEnd],
) -> JobState:
    """Adds the new container restarts by role, and the new failures that count."""
    job = snapshot.job
    limits = {name: role.limits for name, role in job.roles.items() if role.limits}
    if not limits:
        return state
    timed = {name for name, each in limits.items() if each.active_deadline_seconds}
    started = {r.role.name for r in replicas.all if r.pod} & timed if timed else set()
    starts = {} if state.restarting else dict.fromkeys(sorted(started), snapshot.now)
    charges = Counter(state.lifetime.role_charges) + by_kubelet
    charges.update(each.role for each in (*retried, *(end.outcome for end in abandoned)))
    by_index = dict(state.lifetime.index_charges)
    for name in {each.role for each in retried}:
        if job.roles[name].backoff_limit_per_index is not None:
            new = Counter(each.index for each in retried if each.role == name)
            by_index[name] = format_by_count(state.lifetime.charges_by_index(name) + new)
    state = state.with_lifetime(role_charges=dict(charges), index_charges=by_index)
    state = state.with_run(role_starts=starts | state.run.role_starts)
    if state.restarting or not abandoned:
        return state
    return _with_abandoned(state, abandoned, snapshot.now)


def _with_abandoned(state: JobState, ends: list[PodEnd], now: datetime) -> JobState:
    """They are stored, so that a replica does not run again when its failed pod is deleted."""
    indexes, first = parse_by_role(state.attempt.abandoned), dict(state.attempt.first_abandoned)
    for end in ends:
        indexes[end.outcome.role].add(end.outcome.index)
        first.setdefault(end.outcome.role, Incident(end.outcome, end.action.matched_rule, now))
    return state.with_attempt(abandoned=format_by_role(indexes), first_abandoned=first)


def failed_roles(
    snapshot: Snapshot,
    state: JobState,
    by_kubelet: Counter[str],
    restarts: list[Restart],
    abandoned: list[PodEnd],
) -> Iterator[Ending]:
    """`state` is up to date, and the other arguments are what is new in it."""
    for name, role in snapshot.job.roles.items():
        if role.limits is None:
            continue
        limit, spent = role.limits.backoff_limit, state.lifetime.role_charges.get(name, 0)
        own = [each for each in restarts if each.outcome and each.outcome.role == name]
        ending = used_up(limit, spent, own, by_kubelet[name], f" of {role.group}")
        final = (Incident(e.outcome, at=snapshot.now) for e in abandoned if e.outcome.role == name)
        if ending and (last := ending.last or next(final, None)):
            yield replace(ending, role=name, last=last)
        if name in state.attempt.abandoned and not is_complete(state, role):
            yield from _by_abandoned(snapshot.job, state, role)
        seconds, since = role.limits.active_deadline_seconds, state.run.role_starts.get(name)
        if seconds is None or since is None or snapshot.job.policy.suspend:
            continue
        if not is_complete(state, role) and snapshot.timer.passed(since, seconds):
            what = f"{role.group} ran past its activeDeadlineSeconds of {seconds}"
            yield Ending(Failure.DEADLINE_EXCEEDED, what, role=name)


def _by_abandoned(job: Job, state: JobState, role: Role) -> Iterator[Ending]:
    """The other replicas run to their end first, unless they need the ones that have failed."""
    failed = parse_indexes(state.attempt.abandoned[role.name])
    ended = failed | parse_indexes(state.attempt.succeeded.get(role.name, ""))
    most = role.limits.max_failed_indexes if role.limits else None
    which = f"{'index' if len(failed) == 1 else 'indexes'} {format_indexes(failed)}"
    summary = f"{shorten(which, _MAX_INDEXES_SHOWN)} of {role.group} failed with no retry left"
    if most is not None and len(failed) > most:
        summary += f", and its maxFailedIndexes is {most}"
    elif len(ended) < role.replicas and job.kind.survives_failure_of(job, role):
        return
    first = state.attempt.first_abandoned.get(role.name)
    yield Ending(Failure.REPLICA_FAILED, summary, last=first, role=role.name, abandoned=len(failed))
