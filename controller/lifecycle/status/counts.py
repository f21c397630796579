"""Counts a job's replicas for its status, in the way that its API expects."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from controller.api.cause import Ending
from controller.api.job import Job
from controller.api.roles import ReplicaIndexes
from controller.api.state import UnshownStatus, parse_by_role
from controller.api.status import JobStatus, Phase, ReplicaStatus
from controller.api.times import parse_time
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.plan import Plan
from controller.lifecycle.replicas import Replicas, with_results
from controller.lifecycle.snapshot import PodView, Snapshot, by_role

_ENDED_BY_ITSELF = (ReplicaState.RETRY, ReplicaState.FAILED, ReplicaState.ABANDONED)


def under_way(
    snapshot: Snapshot, replicas: Replicas, indexes: ReplicaIndexes
) -> dict[str, ReplicaStatus]:
    job = snapshot.job
    active = _running(snapshot)
    succeeded = Counter({name: len(each) for name, each in indexes.succeeded.items()})
    failed: Counter[str] = Counter()
    for end in replicas.ends:
        if end.pod and not end.gone and end.action.state in _ENDED_BY_ITSELF:
            (succeeded if end.outcome.succeeded else failed)[end.outcome.role] += 1
    failed |= _launcher_failures(snapshot)
    roles = {name: role for name, role in job.roles.items() if role.replicas_valid or snapshot.pods}
    if job.launcher_role and snapshot.launcher is None and not succeeded[job.launcher_role.name]:
        roles.pop(job.launcher_role.name, None)
    return {
        name: ReplicaStatus(
            active=active[name],
            succeeded=succeeded[name],
            failed=failed[name],
            selector=job.kind.selector(job, roles[name]) if name in roles else "",
        )
        for name in (*roles, *active)
    }


def is_training(job: Job, replicas: Replicas, indexes: ReplicaIndexes) -> bool:
    """True if every replica that training needs is up."""
    if not job.kind.is_running(job, indexes):
        return False
    states = (ReplicaState.RUNNING, ReplicaState.SUCCEEDED, ReplicaState.ABANDONED)
    up = Counter(each.role.name for each in replicas.all if each.state in states)
    present = (role for role in job.roles.values() if role.name not in replicas.later)
    needed = (role for role in present if not role.rule.auxiliary)
    return all(up[role.name] >= job.kind.min_replicas(job, role) for role in needed)


def holding_room(snapshot: Snapshot) -> Iterator[PodView]:
    """Kueue takes an `active` of zero to mean that the job's quota is free.

    A pod that may never go is left out, or the next job in the queue would wait without end.
    """
    for pod in snapshot.all_pods:
        due = pod.metadata.deletion_timestamp
        if not (pod.ended or pod.node_is_lost or (due and snapshot.is_overdue(due))):
            yield pod


def suspended(snapshot: Snapshot) -> dict[str, ReplicaStatus]:
    job = snapshot.job
    counts = _with_active(snapshot, by_role(holding_room(snapshot)))
    if job.kind.conventions.prepares_while_suspended:
        return dict.fromkeys(job.roles, ReplicaStatus()) | counts
    return counts


def finished(snapshot: Snapshot) -> dict[str, ReplicaStatus]:
    return _with_active(snapshot, _running(snapshot))


def at_ending(job: Job, status: JobStatus, ending: Ending) -> dict[str, ReplicaStatus]:
    counts = dict(status.replica_statuses)
    if ending.role:
        # A role can fail while all its pods run: by its deadline, or by its kubelets' restarts.
        old = counts.get(ending.role, ReplicaStatus())
        counts[ending.role] = replace(old, failed=max(old.failed, 1))
    elif ending.failure is None and job.kind.conventions.counts_running_as_succeeded:
        # Argo and Kubeflow Pipelines wait until `succeeded` reaches the number of workers.
        for name, old in status.replica_statuses.items():
            total = min(old.succeeded + old.active, job.replicas(name))
            counts[name] = replace(old, succeeded=max(old.succeeded, total))
    return counts


def _with_active(snapshot: Snapshot, active: Counter[str]) -> dict[str, ReplicaStatus]:
    """The results stay as they were, except that a launcher Job counts its last failure late."""
    failed = _launcher_failures(snapshot)
    counts = {name: ReplicaStatus(active=number) for name, number in active.items()}
    for name, old in snapshot.job.status.replica_statuses.items():
        failures = max(old.failed, failed[name])
        counts[name] = ReplicaStatus(active[name], old.succeeded, failures, old.selector)
    return counts


def _launcher_failures(snapshot: Snapshot) -> Counter[str]:
    role, launcher = snapshot.job.launcher_role, snapshot.launcher
    return Counter({role.name: launcher.status.failed} if role and launcher else {})


def _running(snapshot: Snapshot) -> Counter[str]:
    return by_role(pod for pod in snapshot.all_pods if pod.phase == "Running")


def fit_to_api(snapshot: Snapshot, plan: Plan) -> None:
    """For an API that counts whole roles, or that has no place for a job's progress."""
    job, conventions = snapshot.job, snapshot.job.kind.conventions
    if plan.waits_for_logs:
        return
    if conventions.counts_whole_roles:
        plan.status = replace(plan.status, replica_statuses=_whole_roles(snapshot, plan))
    if not conventions.shows_progress and not plan.status.finished:
        plan.state = plan.state.with_run(unshown=_unshown(job, plan.status))


def _unshown(job: Job, status: JobStatus) -> UnshownStatus:
    phases = (Phase.RUNNING, Phase.RESTARTING)
    holding = (each for each in status.conditions if each.type in phases and each.status == "True")
    is_first_run = parse_time(status.start_time) == job.metadata.creation_timestamp
    return UnshownStatus(tuple(holding), None if is_first_run else status.start_time)


def _whole_roles(snapshot: Snapshot, plan: Plan) -> dict[str, ReplicaStatus]:
    """By group. A role is active until its last pod has gone, so that Kueue keeps its quota."""
    job, status = snapshot.job, plan.status
    results = with_results(job, parse_by_role(plan.state.attempt.succeeded)).succeeded
    live = list(holding_room(snapshot))
    active = by_role(live)
    ready = by_role(pod for pod in live if pod.ready and not pod.terminating)
    is_suspended, has_failed = status.holds(Phase.SUSPENDED), status.holds(Phase.FAILED)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, role in job.roles.items():
        of_pods = status.replica_statuses.get(name, ReplicaStatus())
        done = max(len(results.get(name, ())), of_pods.succeeded)
        # Kueue frees the quota of a role that has succeeded, so it must never run again.
        is_final = (role.prepares and not plan.state.confirming) or status.finished
        if done >= role.replicas and is_final and (role.replicas or not has_failed):
            counts[role.group]["succeeded"] += 1
            continue
        is_up = not (is_suspended or status.finished) and ready[name] + done >= role.replicas
        facts = {
            "ready": is_up,
            "active": active[name] > 0,
            "suspended": is_suspended,
            "failed": has_failed and of_pods.failed > 0,
        }
        counts[role.group].update(key for key, holds in facts.items() if holds)
    if job.status.finished or job.faults:
        # The results stay as they were stored.
        for group, each in job.status.replica_statuses.items():
            counts[group] |= Counter(succeeded=each.succeeded, failed=each.failed)
    return {group: msgspec.convert(each, ReplicaStatus) for group, each in counts.items()}
