"""Reads why a queue holds a job back: from Kueue's Workload, or from a gang's PodGroup."""

from dataclasses import dataclass
from datetime import datetime

from controller.api.cause import Block, Cause, Hint
from controller.api.cluster import Workload
from controller.api.job import Job
from controller.api.objects import ObservedCondition, PodGroup, WarningEvent
from controller.api.times import LONG_AGO, Timer
from controller.diagnosis.wording import quote
from controller.kube.resources import VOLCANO_POD_GROUPS

# Reasons of QuotaReserved=False that waiting cannot cure.
_HOPELESS_REASONS = ("Inadmissible", "Misconfigured", "ExceedsMaxQuota", "NoMatchingFlavor")
# Older releases have one reason for every lack of quota, so only these words tell.
_ABOVE_WHOLE_QUOTA = "> maximum capacity"
_MORE_NEEDED = "more needed"
# Kueue may go on with "due to" and its own reason.
_DEACTIVATED = "The workload is deactivated"
# Volcano looks at its queues once a second.
_CYCLE_SECONDS = 3


@dataclass(frozen=True, slots=True)
class QueueWait:
    message: str
    # True if only a person can end it.
    hopeless: bool = False
    hint: Hint | None = None


def why_queued(workload: Workload, patience: float, timer: Timer) -> QueueWait:
    name = f"Workload {workload.name}"
    reserved, evicted = workload.condition("QuotaReserved"), workload.condition("Evicted")
    eviction = f" ({evicted.reason}){quote(evicted.message)}" if workload.eviction else ""
    if not workload.spec.active:
        if evicted.status == "True" and evicted.message.startswith(_DEACTIVATED):
            eviction = evicted.message.removeprefix(_DEACTIVATED)
        return QueueWait(f"{name} is deactivated{eviction}", hopeless=True, hint=Hint.DEACTIVATED)

    if reserved.status == "True" and evicted.status != "True":
        checks = (each for each in workload.status.admission_checks if each.state != "Ready")
        if check := next(checks, None):
            return QueueWait(f"{name} waits for admission check {check.name}{quote(check.message)}")
        admitted = workload.condition("Admitted")
        since = admitted.last_transition_time if admitted.status == "True" else None
        if since and timer.passed(since, patience):
            what = "has not resumed the job, which holds its quota meanwhile"
            return QueueWait(f"Kueue has admitted {name}, but {what}", True, Hint.NOT_RESUMED)
        return QueueWait(f"Kueue has reserved quota for {name}")
    before = f"Kueue evicted {name}{eviction}" if eviction else ""
    if reserved.status != "False" or reserved.message == evicted.message:
        return QueueWait(before or f"Kueue has yet to consider {name}")

    # Of several flavors, one may be too small while another is only full.
    pod_sets = reserved.message.split("; ")
    too_large = any(_ABOVE_WHOLE_QUOTA in each and _MORE_NEEDED not in each for each in pod_sets)
    hopeless = too_large or reserved.reason in _HOPELESS_REASONS
    verb = "cannot be admitted" if hopeless else "waits in Kueue"
    now = f"{'It' if before else name} {verb} ({reserved.reason}){quote(reserved.message)}"
    return QueueWait(f"{before.removesuffix('.')}. {now}" if before else now, hopeless)


def why_not_admitted(
    job: Job,
    group: PodGroup,
    event: WarningEvent | None,
    *,
    has_pods: bool,
    has_unscheduled: bool,
    timer: Timer,
) -> Cause | None:
    pending = job.pod_group_resource == VOLCANO_POD_GROUPS and group.pending
    if not (has_unscheduled or (pending and not has_pods)):
        return None
    waits = f"PodGroup {group.name} is not admitted"
    wanted = job.policy.scheduling.get("minAvailable", 0)
    if wanted > job.total_replicas:
        sizes = f"minAvailable is {wanted}, and the job has {job.total_replicas} replicas"
        return Cause(Block.GANG_NOT_ADMITTED, f"{waits}: {sizes}")
    if pending and event and event.uid == group.uid:
        return Cause(Block.GANG_NOT_ADMITTED, f"{waits} ({event.reason}){quote(event.message)}")
    verdict = max(group.status.conditions, key=_time_of, default=ObservedCondition())
    if (verdict.type, verdict.status) == ("Unschedulable", "True"):
        return Cause(Block.GANG_NOT_ADMITTED, f"{waits} ({verdict.reason}){quote(verdict.message)}")
    created = group.metadata.creation_timestamp or timer.now
    if pending and timer.passed(created, job.kind.settings.blocked_after):
        return Cause(Block.GANG_NOT_ADMITTED, f"{waits}, and Volcano gives no reason. Is it up?")
    return None


def is_held(job: Job, group: PodGroup, timer: Timer) -> bool:
    """True if Volcano has had time to admit it. Since 1.12, only an event says why it did not."""
    pending = job.pod_group_resource == VOLCANO_POD_GROUPS and group.pending
    return pending and timer.passed(group.metadata.creation_timestamp or timer.now, _CYCLE_SECONDS)


def _time_of(condition: ObservedCondition) -> datetime:
    return condition.last_transition_time or LONG_AGO
