"""What a suspended job is waiting for."""

from controller.api.reasons import Block, Cause, Hint
from controller.api.status import Phase
from controller.api.text import count
from controller.api.timer import Timer
from controller.api.times import LONG_AGO, parse_time
from controller.diagnosis.kueue import QueueWait, why_queued
from controller.lifecycle.snapshot import Snapshot


def why_suspended(snapshot: Snapshot, timer: Timer) -> tuple[str, Hint | None, Cause | None]:
    """The message of the Suspended condition and its hint, and a cause if waiting cannot help."""
    if not snapshot.job.policy.suspend:
        old = sum(pod.name in snapshot.pods or not pod.ended for pod in snapshot.all_pods)
        what = f"{count(old, 'old pod')} to stop" if old else "its old children to be deleted"
        return f"Resuming: waits for {what}.", Hint.RESUMING, None
    wait = _in_kueue(snapshot, timer)
    if wait is None:
        return "", None, None
    cause = Cause(Block.NOT_ADMITTED, wait.message, wait.hint) if wait.hopeless else None
    return f"{wait.message.removesuffix('.')}.", Hint.IN_QUEUE, cause


def _in_kueue(snapshot: Snapshot, timer: Timer) -> QueueWait | None:
    job = snapshot.job
    if current := [each for each in snapshot.facts.workloads or () if not each.terminating]:
        latest = max(current, key=lambda each: each.metadata.creation_timestamp or LONG_AGO)
        return why_queued(latest, job.kind.settings.blocked_after, timer)
    if not job.queue:
        return None
    if snapshot.facts.workloads is None:
        return QueueWait(
            f"It names Kueue's queue {job.queue}, but Kueue is not installed, or the controller "
            "may not read Workloads"
        )
    since = parse_time(job.status.since(Phase.SUSPENDED)) or snapshot.now
    if not timer.passed(since, job.kind.settings.blocked_after):
        return None
    return QueueWait(
        f"It names Kueue's queue {job.queue}, but has no Workload. Kueue is down, or its "
        f"integrations.frameworks lacks {job.kind.resource.group}/{job.kind.name.lower()}",
        hopeless=True,
        hint=Hint.NO_WORKLOAD,
    )
