"""The one answer to "how did this pod end?".

Order comes from our watch and from the API server's own fields. When they cannot tell whether a
pod ended before it was deleted, it counts as deleted: we would rather run it again than claim a
result.
"""

import re

from msgspec.structs import replace

from controller.api.cause import ContainerExit, Disruption, Outcome
from controller.api.objects import ObservedCondition
from controller.api.pod import VOLCANO_EVICTION, ContainerStatus
from controller.api.text import abridge, shorten
from controller.api.times import NEVER, after
from controller.diagnosis.wording import MAX_QUOTE
from controller.lifecycle.snapshot import PodView

# How long past its grace period a deleted pod may plausibly have taken to stop.
_SLOW_KUBELET_SECONDS = 300

_BY_CONDITION_REASON = {
    "PreemptionByScheduler": Disruption.PREEMPTED,
    VOLCANO_EVICTION: Disruption.PREEMPTED,
    "DeletionByTaintManager": Disruption.NODE_LOST,
    "DeletionByPodGC": Disruption.NODE_LOST,
}
_SHUTDOWN_REASONS = ("Terminated", "NodeShutdown", "Shutdown")
# Only the kubelet's message tells these evictions from those for node pressure.
_OVER_STORAGE_LIMIT = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral storage")


def outcome_of(pod: PodView) -> Outcome:
    """For a pod that still runs, this describes its latest container exit and any disruption."""
    deleted = (pod.terminating or pod.gone) and not _ended_before_deletion(pod)
    disruption = _disruption(pod, deleted)
    condition, timeline = _mark_of(pod), pod.timeline
    reason, message, seen_at = pod.reason, pod.message, pod.ended_seen_at
    if disruption in (Disruption.NODE_PRESSURE, Disruption.NODE_SHUTDOWN):
        # The kubelet reports these only after the containers have stopped.
        message, seen_at = message or condition.message, None
    elif disruption:
        reason, message = (condition.reason, condition.message) if pod.targeted else ("", "")
        seen_at = min(filter(None, (timeline.targeted, timeline.deleted)), default=None)
    elif reason == "Evicted":
        seen_at = None

    others = (_exit_of(status) for status in pod.containers if status is not pod.main)
    return Outcome(
        *(pod.role_name, pod.index, pod.name, pod.spec.node_name, seen_at),
        succeeded=pod.phase == "Succeeded" and not disruption and reason != "Evicted",
        disruption=disruption,
        deleted=deleted,
        reason=reason,
        message=shorten(message, MAX_QUOTE),
        main_exit=_exit_of(pod.main),
        other_exits=tuple(exit_ for exit_ in others if exit_ and exit_.code),
        conditions=_conditions_asked_about(pod),
    )


def outcome_of_restart(pod: PodView) -> Outcome:
    """The exits that made the kubelet restart containers, whatever has become of the pod since."""
    restarted = (
        replace(status, state=status.last_state) if status.last_state.terminated else status
        for status in pod.containers
        if status.restart_count
    )
    exits = list(filter(None, map(_exit_of, restarted)))
    return Outcome(
        *(pod.role_name, pod.index, pod.name, pod.spec.node_name),
        main_exit=next((each for each in exits if each.container == pod.main.name), None),
        other_exits=tuple(each for each in exits if each.container != pod.main.name and each.code),
    )


def is_interrupted(pod: PodView) -> bool:
    """True if something else has stopped the pod, or is stopping it."""
    may_be = pod.gone or pod.terminating or pod.targeted or pod.reason
    return bool(may_be) and outcome_of(pod).interrupted


def vanished(name: str, role: str, index: int) -> Outcome:
    """The outcome of a pod that went while no controller was watching."""
    return Outcome(role, index, name, disruption=Disruption.DELETED, deleted=True)


def _conditions_asked_about(pod: PodView) -> tuple[tuple[str, str], ...]:
    rules = pod.role.limits.rules if pod.role and pod.role.limits else ()
    asked = {each.type for rule in rules for each in rule.on_pod_conditions}
    return tuple((each.type, each.status) for each in pod.status.conditions if each.type in asked)


def _mark_of(pod: PodView) -> ObservedCondition:
    """The condition that says why the pod is disrupted."""
    if not pod.is_evicted_by_volcano:
        return pod.condition("DisruptionTarget")
    ready = pod.condition("Ready")
    return ready if ready.reason == VOLCANO_EVICTION else ObservedCondition(reason=VOLCANO_EVICTION)


def _disruption(pod: PodView, deleted: bool) -> Disruption | None:
    condition = _mark_of(pod)
    if pod.reason in _SHUTDOWN_REASONS or (pod.targeted and "shutdown" in condition.message):
        return Disruption.NODE_SHUTDOWN
    if pod.reason == "Evicted" and not deleted:
        return None if _OVER_STORAGE_LIMIT.search(pod.message) else Disruption.NODE_PRESSURE
    if condition.reason == "TerminationByKubelet" and pod.phase == "Failed":
        return Disruption.NODE_PRESSURE
    # A pod that restarts in place outlives its failure, so it can be marked afterwards.
    failed, marked = pod.timeline.exited, pod.timeline.targeted
    if pod.targeted and not (failed and marked and failed < marked):
        return _BY_CONDITION_REASON.get(condition.reason, Disruption.DRAINED)
    return Disruption.DELETED if deleted else None


def _ended_before_deletion(pod: PodView) -> bool:
    if not pod.has_ended or not pod.terminating:
        return pod.has_ended
    ended, deleted = pod.ended_seen_at, pod.timeline.deleted
    if ended and deleted and ended != deleted:
        return ended < deleted
    # We saw both at once. The API server gives no grace period to a pod that has ended.
    metadata = pod.metadata
    if metadata.deletion_grace_period_seconds:
        return False
    # A deletion raises the generation, so this kubelet had not heard of it when it reported.
    if 0 < pod.status.observed_generation < metadata.generation:
        return True
    # The kubelet's final delete also clears the grace period, and moves the timestamp to the
    # present. So only an exit from long before that timestamp proves anything.
    exit_ = pod.main.state.terminated
    slowest = pod.spec.termination_grace_period_seconds + _SLOW_KUBELET_SECONDS
    finished = pod.cluster_time(exit_.finished_at) if exit_ and exit_.finished_at else NEVER
    return after(finished, slowest) < (metadata.deletion_timestamp or NEVER)


def _exit_of(status: ContainerStatus) -> ContainerExit | None:
    if (last := status.last_exit) is None:
        return None
    message = abridge(last.message, MAX_QUOTE)
    return ContainerExit(status.name, last.exit_code, last.reason, message, last.finished_at)
