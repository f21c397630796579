"""What happens to a finished job's children, and to the job. Every ending takes this path."""

from datetime import datetime

from controller.api.job import CleanPodPolicy, Job
from controller.api.reasons import Failure
from controller.api.status import Phase
from controller.api.timer import Timer
from controller.kube.resources import PODS, SERVICES
from controller.lifecycle.children import attachments, launcher
from controller.lifecycle.children.converge import replica_services
from controller.lifecycle.children.stopping import stop
from controller.lifecycle.plan import Delete, Patch, Steps, deletions
from controller.lifecycle.snapshot import Snapshot

_FAILURES_THAT_STOP_ALL = frozenset(Failure) - {Failure.REPLICA_FAILED}


def clean_up(snapshot: Snapshot, ended_at: datetime, timer: Timer) -> Steps:
    job, steps = snapshot.job, Steps()
    policy = job.policy.clean_pod_policy
    failed = job.status.condition(Phase.FAILED)
    stop_all = bool(failed and failed.status == "True" and failed.reason in _FAILURES_THAT_STOP_ALL)
    conventions = job.kind.conventions
    if job.is_cancelled:
        stop_all, policy = True, CleanPodPolicy.NONE
    elif conventions.stops_pods_at_end:
        stop_all = job.status.holds(Phase.FAILED)
        policy = CleanPodPolicy.NONE if stop_all else CleanPodPolicy.RUNNING
    steps.changes += attachments.release(snapshot)
    has_ttl = conventions.ttl_deletes or (snapshot.launcher and not snapshot.launcher.ended)
    expired = bool(has_ttl) and has_expired(job, ended_at, timer)
    if conventions.ttl_deletes and expired:
        for resource in conventions.ttl_deletes:
            steps.changes += deletions(resource, snapshot.owned(resource).values())
        return steps
    if snapshot.launcher and not snapshot.launcher.terminating:
        steps.changes += launcher.retire(snapshot, snapshot.launcher, policy, expired, timer)

    kept = set()
    for pod in snapshot.pods.values():
        if pod.terminating:
            continue
        action: Patch | Delete | None = None
        if policy is CleanPodPolicy.ALL or (policy is CleanPodPolicy.RUNNING and not pod.has_ended):
            action = Delete(PODS, pod)
        elif not pod.has_ended and (stop_all or pod.status.phase == "Pending"):
            # A pod that starts after the end would take its GPUs and wait for peers for ever.
            action = stop(snapshot, pod, timer)
        elif pod.has_ended and not pod.ended:
            action = stop(snapshot, pod, timer)  # It waits for an attempt that will not come.
        if action:
            steps.changes.append(action)
        if not isinstance(action, Delete):
            kept.add(pod.name)
    steps.changes += deletions(
        SERVICES, [s for s in replica_services(snapshot) if s.name not in kept]
    )
    return steps


def has_expired(job: Job, ended_at: datetime, timer: Timer) -> bool:
    """True if the TTL is up. It waits while `suspend` is set, as Kubeflow's does."""
    ttl = job.policy.ttl_seconds_after_finished
    return ttl is not None and not job.policy.suspend and timer.passed(ended_at, ttl)
