"""Two more ways to end a pod: one that keeps its logs, and one that does not wait for its node."""

from datetime import datetime

from controller.api import labels
from controller.api.cause import Block
from controller.api.pod import Pod
from controller.api.schema import Json
from controller.api.times import LONG_AGO, format_time, parse_time
from controller.diagnosis.refusals import Refusal, Severity
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Delete, Patch, Steps, deletions
from controller.lifecycle.snapshot import Snapshot, has_overdue_sidecars

# How long past its grace period a pod that was told to stop may take to end.
STOP_TIMEOUT_SECONDS = 60
# A webhook that is down usually comes back, and the pod can then be stopped with its log.
WEBHOOK_PATIENCE_SECONDS = 300


def stop(snapshot: Snapshot, pod: Pod) -> Patch | Delete | None:
    """Ends a pod and keeps its logs: the kubelet kills a pod that is past its own deadline.

    A pod with a log is deleted only if that can end it and the deadline cannot.
    """
    if not pod.has_started:
        return Delete(PODS, pod)
    since = requested_at(pod)
    is_told = pod.spec.active_deadline_seconds == 1
    may_force = snapshot.job.recovery.force_delete_after is not None
    if pod.node_is_lost and not may_force:
        # A deletion would wait for the node too. The pod's time to stop begins when that is back.
        return None if is_told and since is None else _request(pod, None)
    if since is None:
        # An earlier release gave no time. Its request stands even if we may not add one.
        at_least = time_to_stop(pod) if is_told else 0
        # Our clock may be behind the API server's.
        now = max(snapshot.now, pod.metadata.creation_timestamp or LONG_AGO)
        return _request(pod, now, or_delete=_stays_refused(snapshot, at_least))
    if is_told and _kubelet_has_seen_spec(pod) and not may_force:
        return None  # It is killing the pod already, and would do no more for a deletion.
    if snapshot.timer.passed(since, time_to_stop(pod)):
        return Delete(PODS, pod)
    return None if is_told else _request(pod, since, or_delete=_stays_refused(snapshot, 0))


def requested_at(pod: Pod) -> datetime | None:
    """When we told the pod to stop. A time from before its creation came with its template."""
    since = parse_time(pod.metadata.annotations.stop_requested_at)
    return since if since and since >= (pod.metadata.creation_timestamp or LONG_AGO) else None


def time_to_stop(pod: Pod) -> int:
    return pod.spec.termination_grace_period_seconds + STOP_TIMEOUT_SECONDS


def lasting_refusal(facts: Facts) -> Refusal | None:
    refusal = facts.refusal
    return refusal if refusal and refusal.severity is not Severity.TRANSIENT else None


def last_resorts(snapshot: Snapshot, steps: Steps) -> list[Patch | Delete]:
    """Ends the pods that will not end by themselves, unless one of `steps` already does."""
    job, timer = snapshot.job, snapshot.timer
    stops = (stop(snapshot, p) for p in snapshot.all_pods if has_overdue_sidecars(job, p, timer))
    actions = [*filter(None, stops), *_forced_deletions(snapshot)]
    handled = {change.child.uid for change in steps.changes} if actions else ()
    return [action for action in actions if action.child.uid not in handled]


def _request(pod: Pod, since: datetime | None, *, or_delete: bool = False) -> Patch:
    body: Json = {
        "metadata": {"annotations": {labels.STOP_REQUESTED_AT: since and format_time(since)}},
        "spec": {"activeDeadlineSeconds": 1},
    }
    return Patch(PODS, pod, lambda: body, exact=False, or_delete=or_delete)


def _stays_refused(snapshot: Snapshot, at_least: int) -> bool:
    """True if the job's requests have been refused for too long to wait for a change."""
    if (refusal := lasting_refusal(snapshot.facts)) is None:
        return False
    patience = WEBHOOK_PATIENCE_SECONDS if refusal.reason is Block.WEBHOOK_UNAVAILABLE else 0
    return snapshot.timer.passed(refusal.since, max(patience, at_least))


def _kubelet_has_seen_spec(pod: Pod) -> bool:
    """False on a node that reports no generation, such as a virtual one without deadlines."""
    return pod.status.observed_generation >= pod.metadata.generation > 0


def _forced_deletions(snapshot: Snapshot) -> list[Delete]:
    """`force-delete-after`: for pods whose kubelet has not confirmed their end."""
    patience = snapshot.job.recovery.force_delete_after
    if patience is None:
        return []

    def is_stuck(pod: Pod) -> bool:
        # Without a grace period, only a finalizer can be holding it, and force would not help.
        due = pod.metadata.deletion_grace_period_seconds and pod.metadata.deletion_timestamp
        return bool(due and snapshot.timer.passed(due, patience))

    launchers = list(filter(is_stuck, snapshot.launcher_pods))
    stuck = (*filter(is_stuck, snapshot.pods.values()), *launchers)
    actions = [Delete(PODS, pod, force=True) for pod in stuck]
    found = snapshot.launcher
    if launchers and found and not found.ended and not snapshot.job.status.finished:
        # The Job would wait for that pod to end, holding it by a finalizer. A new Job does not.
        actions += deletions(BATCH_JOBS, [found])
    return actions
