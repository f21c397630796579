"""Ends the launcher of a job that has ended, so that its log stays and no other launcher starts.

The Job controller deletes a running pod when its Job is suspended, meets its deadline or gives
up. It gives up when more pods have failed than its backoffLimit or, under OnFailure, when the
running pod's restarts reach that limit. Otherwise it replaces a pod 10 s or more after it failed.
"""

from collections.abc import Sequence

from controller.api.job import CleanPodPolicy
from controller.api.objects import BatchJob
from controller.api.pod import Pod
from controller.api.reasons import Failure
from controller.api.roles import RestartPolicy
from controller.api.schema import Json
from controller.api.status import Phase
from controller.api.timer import Timer
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle.children.drift import drift
from controller.lifecycle.children.stopping import lasting_refusal, stop
from controller.lifecycle.plan import Delete, Patch, deletions
from controller.lifecycle.snapshot import Snapshot


def retire_launcher(
    snapshot: Snapshot, found: BatchJob, policy: CleanPodPolicy, expired: bool, timer: Timer
) -> list[Patch | Delete]:
    """`expired` is true if the job's TTL is up."""
    pods, retries = snapshot.launcher_pods, found.spec.backoff_limit or 0
    changes: list[Patch | Delete] = []
    wanted: Json = {"ttlSecondsAfterFinished": snapshot.job.policy.ttl_seconds_after_finished}
    if not found.ended and not _is_about_to_end(found, pods):
        # Kubernetes applies a TTL only to a Job that ended.
        if expired:
            return [Delete(BATCH_JOBS, found)]
        live = [pod for pod in pods if not pod.ended and not pod.terminating]
        if not (policy is CleanPodPolicy.NONE and live and all(pod.has_started for pod in live)):
            wanted["suspend"] = True
        elif not _has_run_out_of_restarts(snapshot, found, live):
            limit = _limit_while_stopping(found, pods, live)
            wanted |= {"backoffLimit": limit, "activeDeadlineSeconds": None}
            # The spare retries go first, or the Job would replace the pod that we stop.
            if limit >= retries or lasting_refusal(snapshot.facts):
                changes += filter(None, (stop(snapshot, pod, timer) for pod in live))
    if policy is CleanPodPolicy.ALL and not found.released:
        # The Job stays, as the record of the launcher's result, and can create no other pod.
        changes += deletions(PODS, pods)
    if difference := drift({"spec": wanted}, found.content()):
        # A lower limit rests on the Job's count of failures, which our cache may have missed.
        is_lower = wanted.get("backoffLimit", retries) < retries
        changes.append(Patch(BATCH_JOBS, found, lambda: difference, exact=is_lower))
    return changes


def _limit_while_stopping(found: BatchJob, pods: Sequence[Pod], live: Sequence[Pod]) -> int:
    """The backoffLimit with which the Job keeps its running pod and, if it can, starts no other."""
    failed, restarts = max(found.status.failed, _failed(pods)), _restarts(live)
    if restarts < max(failed, 1):
        return failed
    # No limit does both, so this Job is suspended once its pod has ended. The kubelet may have
    # one more restart to report.
    return max(found.spec.backoff_limit or 0, restarts + 2)


def _has_run_out_of_restarts(snapshot: Snapshot, found: BatchJob, live: Sequence[Pod]) -> bool:
    """True if the job failed by the launcher's restarts, for which the Job is deleting the pod."""
    failed = snapshot.job.status.condition(Phase.FAILED)
    if failed is None or failed.reason != Failure.BACKOFF_LIMIT_EXCEEDED:
        return False
    is_stopping = any(pod.was_stopped for pod in live)
    return not is_stopping and _restarts(live) >= (found.spec.backoff_limit or 1)


def _is_about_to_end(found: BatchJob, pods: Sequence[Pod]) -> bool:
    """True if the Job controller has only to catch up with pods that have ended."""
    limit = found.spec.backoff_limit
    has_succeeded = any(pod.status.phase == "Succeeded" for pod in pods)
    return has_succeeded or (limit is not None and _failed(pods) > limit)


def _failed(pods: Sequence[Pod]) -> int:
    return sum(pod.status.phase == "Failed" for pod in pods)


def _restarts(live: Sequence[Pod]) -> int:
    """As the Job controller counts them, which includes those of native sidecars."""
    counted = (pod for pod in live if pod.spec.restart_policy == RestartPolicy.ON_FAILURE)
    return sum(status.restart_count for pod in counted for status in pod.all_statuses)
