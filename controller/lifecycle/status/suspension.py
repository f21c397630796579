"""What a suspended job is waiting for."""

from controller.api.notes import RESUMING
from controller.api.reasons import Block, Cause
from controller.api.status import Phase
from controller.api.text import count
from controller.api.timer import Timer
from controller.api.times import LONG_AGO, parse_time
from controller.diagnosis.kueue import Wait, why_queued
from controller.lifecycle.observation import Observation


def why_suspended(seen: Observation, timer: Timer) -> tuple[str, Cause | None]:
    """A note for the Suspended message, and a cause if waiting cannot help."""
    if not seen.job.policy.suspend:
        old = sum(pod.name in seen.pods or not pod.ended for pod in seen.all_pods)
        what = f"{count(old, 'old pod')} to stop" if old else "its old children to be deleted"
        return f"{RESUMING}waits for {what}.", None
    wait = _in_kueue(seen, timer)
    if wait is None:
        return "", None
    cause = Cause(Block.NOT_ADMITTED, wait.message) if wait.hopeless else None
    return f"{wait.message.removesuffix('.')}.", cause


def _in_kueue(seen: Observation, timer: Timer) -> Wait | None:
    job = seen.job
    if current := [each for each in seen.workloads or () if not each.terminating]:
        latest = max(current, key=lambda each: each.metadata.creation_timestamp or LONG_AGO)
        return why_queued(latest, job.kind.settings.blocked_after, timer)
    if not job.queue:
        return None
    if seen.workloads is None:
        return Wait(
            f"It names Kueue's queue {job.queue}, but Kueue is not installed, or the controller "
            "may not read Workloads"
        )
    since = parse_time(job.status.since(Phase.SUSPENDED)) or seen.now
    if not timer.passed(since, job.kind.settings.blocked_after):
        return None
    return Wait(
        f"It names Kueue's queue {job.queue}, but has no Workload. Kueue is down, or its "
        f"integrations.frameworks lacks {job.kind.resource.group}/{job.kind.name.lower()}",
        hopeless=True,
    )
