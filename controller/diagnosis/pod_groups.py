"""Reads from a PodGroup why its gang is not admitted."""

from datetime import datetime

from controller.api.job import Job
from controller.api.objects import ObservedCondition, PodGroup, WarningEvent
from controller.api.reasons import Block, Cause
from controller.api.timer import Timer
from controller.api.times import LONG_AGO
from controller.diagnosis.wording import quote
from controller.kube.resources import VOLCANO_POD_GROUPS

# Volcano looks at its queues once a second.
_CYCLE_SECONDS = 3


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
