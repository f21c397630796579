"""Reads from its PodGroup why a gang scheduler holds a job back."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from controller.api.cause import Block, Cause
from controller.api.job import Job
from controller.api.objects import ObservedCondition, PodGroup, WarningEvent, find_condition
from controller.api.pod import Pod
from controller.api.times import LONG_AGO, Timer
from controller.diagnosis.wording import quote
from controller.kube.resources import KAI_POD_GROUPS, VOLCANO_POD_GROUPS

# Volcano looks at its queues once a second.
_CYCLE_SECONDS = 3


def why_not_admitted(
    job: Job, group: PodGroup, pods: Sequence[Pod], event: WarningEvent | None, timer: Timer
) -> Cause | None:
    pending = job.pod_group_resource == VOLCANO_POD_GROUPS and group.pending
    # A launcher's pod belongs to its Job, so it does not show that the gang has been created.
    has_pods = any(pod.owner.kind != "Job" for pod in pods)
    if all(pod.spec.node_name for pod in pods) and (has_pods or not pending):
        return None
    waits = f"PodGroup {group.name} is not admitted"
    wanted = job.policy.scheduling.get("minAvailable", 0)
    if wanted > job.total_replicas:
        sizes = f"minAvailable is {wanted}, and the job has {job.total_replicas} replicas"
        return Cause(Block.GANG_NOT_ADMITTED, f"{waits}: {sizes}")
    if pending and event and event.uid == group.uid:
        return Cause(Block.GANG_NOT_ADMITTED, f"{waits} ({event.reason}){quote(event.message)}")
    # KAI leaves this condition as it was once any pod has a node.
    of_kai = find_condition(group.status.scheduling_conditions, "UnschedulableOnNodePool")
    if of_kai.status == "True" and not any(pod.spec.node_name and not pod.ended for pod in pods):
        waits = f"PodGroup {group.name} waits in KAI's queue {group.spec.get('queue')}"
        return Cause(Block.GANG_NOT_ADMITTED, f"{waits}{quote(of_kai.message)}")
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


def outside_gang(job: Job, pods: Iterable[Pod]) -> list[str]:
    """The names of the pods that KAI has in a PodGroup of its own making, and not in the job's.

    Such a pod is older than the job's PodGroup, or KAI is too old to leave it there.
    """
    if job.pod_group_resource != KAI_POD_GROUPS:
        return []
    return [pod.name for pod in pods if pod.metadata.annotations.kai_pod_group != job.name]


def _time_of(condition: ObservedCondition) -> datetime:
    return condition.last_transition_time or LONG_AGO
