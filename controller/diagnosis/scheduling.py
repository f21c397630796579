"""Reads from a pod that has no node why it has none."""

import re

from controller.api.objects import WarningEvent
from controller.api.pod import Pod
from controller.api.reasons import Block, Cause, Hint
from controller.api.timer import Timer
from controller.api.times import format_time
from controller.diagnosis.refusals import classify_message
from controller.diagnosis.wording import quote

_DEFAULT_SCHEDULER = "default-scheduler"
# The cluster's own scheduler is surely there, and may have thousands of pods before this one.
_BACKLOG_SECONDS = 300
# Kubernetes creates a pod's ResourceClaims at once.
_CLAIM_SECONDS = 5
_UNBOUND_CLAIM = "unbound immediate PersistentVolumeClaims"
_MISSING_CLAIM = re.compile(
    r'(?:persistentvolumeclaim|resourceclaim\S*) "[^"]+" not found'
    r'|could not find ResourceClaim "[^"]+"'
)


def why_unscheduled(
    pod: Pod, event: WarningEvent | None, patience: float, timer: Timer
) -> Cause | None:
    scheduled = pod.condition("PodScheduled")
    if awaits_claim(pod, timer) and (finding := _no_claim(pod, event, patience, timer)):
        return finding
    if scheduled.reason == "SchedulingGated":
        return Cause(
            Block.SCHEDULING_GATED, f"is held by a scheduling gate{quote(scheduled.message)}"
        )
    if scheduled.status == "False":
        if missing := _MISSING_CLAIM.search(scheduled.message):
            return Cause(Block.MISSING_DEPENDENCY, f"cannot be scheduled{quote(missing[0])}")
        hint = Hint.UNBOUND_CLAIM if _UNBOUND_CLAIM in scheduled.message else None
        return Cause(Block.UNSCHEDULABLE, f"cannot be scheduled{quote(scheduled.message)}", hint)
    name = pod.spec.scheduler_name or _DEFAULT_SCHEDULER
    created = pod.metadata.creation_timestamp or timer.now
    if not timer.passed(created, _BACKLOG_SECONDS if name == _DEFAULT_SCHEDULER else patience):
        return None
    what = f'has not started since {format_time(created)}; the scheduler "{name}" has not taken it'
    return Cause(Block.POD_NOT_STARTED, what, Hint.NO_SCHEDULER)


def awaits_claim(pod: Pod, timer: Timer) -> bool:
    """True if a ResourceClaim is late. Only an event on the pod says why."""
    created = pod.metadata.creation_timestamp or timer.now
    is_waiting = not pod.spec.node_name and bool(pod.unclaimed_templates)
    return is_waiting and timer.passed(created, _CLAIM_SECONDS)


def _no_claim(pod: Pod, event: WarningEvent | None, patience: float, timer: Timer) -> Cause | None:
    what = f"has no claim from ResourceClaimTemplate {', '.join(pod.unclaimed_templates)}"
    if event and event.uid == pod.uid and event.reason == "FailedResourceClaimCreation":
        known = classify_message(event.message)
        return Cause(
            known[1] if known else Block.MISSING_DEPENDENCY, f"{what}{quote(event.message)}"
        )
    is_due = timer.passed(pod.metadata.creation_timestamp or timer.now, patience)
    return Cause(Block.MISSING_DEPENDENCY, what) if is_due else None
