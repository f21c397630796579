"""Reads why a child does not go away, and why a launcher Job creates no pod."""

from collections.abc import Sequence

from controller.api.objects import BatchJob, Child, WarningEvent
from controller.api.pod import Pod
from controller.api.reasons import Block, Cause
from controller.api.timer import Timer
from controller.api.times import format_time
from controller.diagnosis.refusals import Severity, classify_message
from controller.diagnosis.wording import describe_pod


def is_overdue(child: Child, patience: float, timer: Timer) -> bool:
    """True if the child should have been gone for a while."""
    due = child.metadata.deletion_timestamp
    return due is not None and timer.passed(due, patience)


def why_not_gone(kind: str, child: Child, patience: float, timer: Timer) -> Cause | None:
    due = child.metadata.deletion_timestamp
    if due is None or not is_overdue(child, patience, timer):
        return None
    what = describe_pod(child) if isinstance(child, Pod) else f"{kind} {child.name}"
    why = "its node may be down"
    running = isinstance(child, Pod) and child.metadata.deletion_grace_period_seconds
    if child.metadata.finalizers and not running:
        why = f"it is held by the finalizers {', '.join(child.metadata.finalizers)}"
    message = f"{what}: should have been gone by {format_time(due)}; {why}"
    return Cause(Block.STUCK_TERMINATING, message)


def lacks_pod(launcher: BatchJob, pods: Sequence[Pod]) -> bool:
    """True if the Job should be creating a pod, or backing off before it does."""
    return launcher.released and all(pod.status.phase == "Failed" for pod in pods)


def launcher_refusal(
    launcher: BatchJob | None, pods: Sequence[Pod], event: WarningEvent | None
) -> tuple[Severity, Cause] | None:
    """The API server's refusal of the Job controller, which may be refused what we are not."""
    if not (launcher and event and event.uid == launcher.uid and lacks_pod(launcher, pods)):
        return None
    # Events outlive their cause, so one from before the latest progress says nothing.
    if launcher.resuming:
        return None
    progress = (launcher.status.start_time, *(pod.metadata.creation_timestamp for pod in pods))
    if event.reason != "FailedCreate" or any(when and event.at < when for when in progress):
        return None
    severity, reason = classify_message(event.message) or (Severity.WAITING, Block.FORBIDDEN)
    return severity, Cause(reason, f"Job {launcher.name}: {event.message}")
