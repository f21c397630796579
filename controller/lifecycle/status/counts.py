"""A job's `replicaStatuses`."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from controller.api.children import Progress
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.status import JobStatus, ReplicaStatus
from controller.api.timer import Timer
from controller.diagnosis.children import is_overdue
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import Replicas, by_role

_ENDED_BY_ITSELF = (ReplicaState.RETRY, ReplicaState.FAILED, ReplicaState.ABANDONED)


def under_way(
    seen: Observation, replicas: Replicas, progress: Progress
) -> dict[str, ReplicaStatus]:
    job = seen.job
    active = _running(seen)
    succeeded = Counter({name: len(each) for name, each in progress.succeeded.items()})
    failed: Counter[str] = Counter()
    for end in replicas.ends:
        if end.pod and not end.gone and end.verdict.state in _ENDED_BY_ITSELF:
            (succeeded if end.outcome.succeeded else failed)[end.outcome.role] += 1
    failed |= _launcher_failures(seen)
    roles = {name: role for name, role in job.roles.items() if role.replicas_valid or seen.pods}
    if job.launcher_role and seen.launcher is None and not succeeded[job.launcher_role.name]:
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


def holding_room(seen: Observation, timer: Timer) -> Iterator[Pod]:
    """Kueue takes an `active` of zero to mean that the job's quota is free.

    A pod that may never go is left out, or the next job in the queue would wait without end.
    """
    patience = seen.job.kind.settings.blocked_after
    going = (pod for pod in seen.all_pods if seen.holds_room(pod) and not pod.node_is_lost)
    return (pod for pod in going if not is_overdue(pod, patience, timer))


def suspended(seen: Observation, timer: Timer) -> dict[str, ReplicaStatus]:
    job = seen.job
    counts = _with_active(seen, by_role(job, holding_room(seen, timer)))
    if job.kind.conventions.prepares_while_suspended:
        return dict.fromkeys(job.roles, ReplicaStatus()) | counts
    return counts


def finished(seen: Observation) -> dict[str, ReplicaStatus]:
    return _with_active(seen, _running(seen))


def with_running_as_succeeded(job: Job, status: JobStatus) -> dict[str, ReplicaStatus]:
    """Argo and Kubeflow Pipelines wait until `succeeded` reaches the number of workers."""
    return {
        name: replace(each, succeeded=max(each.succeeded, min(total, job.replicas(name))))
        for name, each in status.replica_statuses.items()
        for total in [each.succeeded + each.active]
    }


def with_failure(status: JobStatus, role_name: str) -> dict[str, ReplicaStatus]:
    """A role can fail while all its pods run: by its deadline, or by its kubelets' restarts."""
    old = status.replica_statuses.get(role_name, ReplicaStatus())
    return status.replica_statuses | {role_name: replace(old, failed=max(old.failed, 1))}


def _with_active(seen: Observation, active: Counter[str]) -> dict[str, ReplicaStatus]:
    """The results stay as they were, except that a launcher Job counts its last failure late."""
    failed = _launcher_failures(seen)
    counts = {name: ReplicaStatus(active=number) for name, number in active.items()}
    for name, old in seen.job.status.replica_statuses.items():
        failures = max(old.failed, failed[name])
        counts[name] = ReplicaStatus(active[name], old.succeeded, failures, old.selector)
    return counts


def _launcher_failures(seen: Observation) -> Counter[str]:
    role, launcher = seen.job.launcher_role, seen.launcher
    return Counter({role.name: launcher.status.failed} if role and launcher else {})


def _running(seen: Observation) -> Counter[str]:
    return by_role(seen.job, (pod for pod in seen.all_pods if pod.status.phase == "Running"))
