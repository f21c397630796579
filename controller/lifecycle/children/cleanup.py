"""What happens to a finished job's children, and to the job. Every ending takes this path."""

from collections.abc import Sequence
from datetime import datetime

from controller.api.job import CleanPodPolicy, Job
from controller.api.objects import BatchJob
from controller.api.pod import Pod
from controller.api.reasons import Failure
from controller.api.status import Phase
from controller.api.timer import Timer
from controller.kube.resources import BATCH_JOBS, PODS, SERVICES
from controller.lifecycle.children import attachments
from controller.lifecycle.children.converge import replica_services
from controller.lifecycle.children.stopping import stop
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Delete, Patch, Steps, deletions

_FAILURES_THAT_STOP_ALL = frozenset(Failure) - {Failure.REPLICA_FAILED}


def clean_up(seen: Observation, ended_at: datetime, timer: Timer) -> Steps:
    job, steps = seen.job, Steps()
    policy = job.policy.clean_pod_policy
    failed = job.status.condition(Phase.FAILED)
    stop_all = bool(failed and failed.status == "True" and failed.reason in _FAILURES_THAT_STOP_ALL)
    conventions = job.kind.conventions
    if job.is_cancelled:
        stop_all, policy = True, CleanPodPolicy.NONE
    elif conventions.stops_pods_at_end:
        stop_all = job.status.holds(Phase.FAILED)
        policy = CleanPodPolicy.NONE if stop_all else CleanPodPolicy.RUNNING
    steps.changes += attachments.release(seen)
    if conventions.ttl_deletes and has_expired(job, ended_at, timer):
        for resource in conventions.ttl_deletes:
            steps.changes += deletions(resource, seen.owned(resource).values())
        return steps
    if seen.launcher and not seen.launcher.terminating:
        _retire_launcher(seen, seen.launcher, ended_at, timer, steps)

    kept = set()
    for pod in seen.pods.values():
        if pod.terminating:
            continue
        action: Patch | Delete | None = None
        if policy is CleanPodPolicy.ALL or (policy is CleanPodPolicy.RUNNING and not pod.ended):
            action = Delete(PODS, pod)
        elif not pod.ended and (stop_all or pod.status.phase == "Pending"):
            # A pod that starts after the end would take its GPUs and wait for peers for ever.
            action = stop(pod, ended_at, timer)
        elif pod.ended and seen.holds_room(pod):
            action = stop(pod, ended_at, timer)  # It waits for an attempt that will not come.
        if action:
            steps.changes.append(action)
        if not isinstance(action, Delete):
            kept.add(pod.name)
    steps.changes += deletions(SERVICES, [s for s in replica_services(seen) if s.name not in kept])
    return steps


def has_expired(job: Job, ended_at: datetime, timer: Timer) -> bool:
    """True if the TTL is up. It waits while `suspend` is set, as Kubeflow's does."""
    ttl = job.policy.ttl_seconds_after_finished
    return ttl is not None and not job.policy.suspend and timer.passed(ended_at, ttl)


def _retire_launcher(
    seen: Observation, found: BatchJob, ended_at: datetime, timer: Timer, steps: Steps
) -> None:
    job = seen.job
    spec: dict[str, object] = {}
    if found.spec.ttl_seconds_after_finished != job.policy.ttl_seconds_after_finished:
        spec["ttlSecondsAfterFinished"] = job.policy.ttl_seconds_after_finished
    if not found.ended and not _is_about_to_end(found, seen.launcher_pods):
        # Kubernetes applies a TTL only to a Job that ended.
        if has_expired(job, ended_at, timer):
            steps.changes.append(Delete(BATCH_JOBS, found))
            return
        live = [pod for pod in seen.launcher_pods if not pod.ended and not pod.terminating]
        if not (job.keeps_pods_at_end and live and all(pod.has_started for pod in live)):
            spec |= {"suspend": True} if found.released else {}
        elif found.spec.backoff_limit != 0 and not _needs_its_retries(found, live):
            # This comes first, or the Job would replace the pod that we stop.
            spec["backoffLimit"] = 0
        else:
            steps.changes += filter(None, (stop(pod, ended_at, timer) for pod in live))
    if spec:
        steps.changes.append(Patch(BATCH_JOBS, found, lambda: {"spec": spec}, exact=False))


def _is_about_to_end(launcher: BatchJob, pods: Sequence[Pod]) -> bool:
    """True if the Job controller has only to catch up with pods that have ended."""
    phases, limit = [pod.status.phase for pod in pods], launcher.spec.backoff_limit
    return "Succeeded" in phases or (limit is not None and phases.count("Failed") > limit)


def _needs_its_retries(launcher: BatchJob, live: Sequence[Pod]) -> bool:
    """True if the Job would delete a pod that has restarted, but only once it has no retries.

    Such a pod is stopped first, and its Job is suspended afterwards.
    """
    restarts = sum(status.restart_count for pod in live for status in pod.all_statuses)
    return 0 < restarts < (launcher.spec.backoff_limit or 0)
