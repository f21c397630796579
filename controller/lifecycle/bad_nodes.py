"""Decides which nodes are to blame for a job's failures, and which it leaves and avoids.

Logs are the tenant's text. So what they show steers only the job that wrote them.
"""

from controller.api.cause import (
    DEVICES_REFUSED,
    HUNG,
    KILLED,
    SIGKILL_CODE,
    UNEXPLAINED,
    Disruption,
    Incident,
    Outcome,
)
from controller.api.error_classes import ERROR_CLASSES
from controller.api.pod import Pod
from controller.api.state import JobState, StopReason, SuspectNode
from controller.api.text import name_some, shorten
from controller.api.times import after
from controller.diagnosis.causes import cause_of
from controller.lifecycle import node_health
from controller.lifecycle.attempts import Stop
from controller.lifecycle.children.pods import ruled_out
from controller.lifecycle.plan import Plan
from controller.lifecycle.replicas import LIVE, Replicas
from controller.lifecycle.restarts.record import Update
from controller.lifecycle.snapshot import Snapshot

MAX_SUSPECTS = 8
_MEMORY_SECONDS = 6 * 3600
# When more than this many look guilty at once, the fault is probably none of theirs.
_MAX_GUILTY = 2
_MAX_WHY = 240
_NO_KNOWN_CAUSE = (*UNEXPLAINED, HUNG)
# Someone has asked for these ends, so they say nothing about the node.
_REQUESTED = (Disruption.DELETED, Disruption.DRAINED, Disruption.PREEMPTED)


def failures_by_node(update: Update) -> list[Outcome]:
    """The failures that this pass has judged, each once: peers that fail share its root cause."""
    told = {each.outcome.root_cause for each in update.old.lifetime.recent_restarts if each.outcome}
    found = []
    for each in update.failures:
        is_told = each.root_cause is not None and each.root_cause in told
        told.add(each.root_cause)
        if each.blamed_node and not is_told and each.disruption not in _REQUESTED:
            found.append(each)
    return list(filter(cause_of, found))


def failures_to_count(snapshot: Snapshot, update: Update) -> list[tuple[str, str]]:
    """The node and the cause of each failure that other tenants and administrators may hear of.

    A tenant can write any node into the job's state, or into a template's nodeName. So a node
    counts only if its kubelet has reported on one of the job's pods.
    """
    failures = failures_by_node(update)
    pods = snapshot.known_pods if failures else ()
    answered = (pod for pod in pods if pod.status.start_time or pod.has_started or pod.reason)
    # A node that goes as it said it would has not failed.
    removals = snapshot.facts.node_removals or {}
    going = {name for name, each in removals.items() if not each.is_quarantine}
    nodes = {pod.spec.node_name for pod in answered} - going
    return [(each.blamed_node, cause_of(each)) for each in failures if each.blamed_node in nodes]


def follow(snapshot: Snapshot, replicas: Replicas, update: Update, plan: Plan) -> Stop | None:
    """Updates the job's suspects, and proposes a restart if it runs on a node that has gone bad."""
    old = plan.state
    if not old.run.handling.avoids_nodes:
        plan.state = old.with_lifetime(suspect_nodes=()).with_run(avoids_loosely=False)
        return None
    now = snapshot.now.replace(microsecond=0)
    suspects = {
        each.name: each
        for each in old.lifetime.suspect_nodes
        if snapshot.now < after(each.at, _MEMORY_SECONDS)
    }
    guilty = {each.blamed_node: each for each in failures_by_node(update)}
    for node, outcome in guilty.items() if len(guilty) <= _MAX_GUILTY else ():
        if verdict := _verdict(outcome, is_second=node in suspects):
            suspects.pop(node, None)
            suspects[node] = SuspectNode(node, now, *verdict)
    # Once the list is full, each move would forget a node to which the job might then return.
    may_move = len(suspects) < MAX_SUSPECTS and not old.settling
    sick = _sick_nodes(snapshot, replicas, old) if may_move else {}
    suspects |= {name: SuspectNode(name, now, why) for name, why in sick.items()}

    plan.state = old.with_lifetime(suspect_nodes=tuple(suspects.values())[-MAX_SUSPECTS:])
    avoided = plan.state.avoided_nodes
    new = [suspects[name] for name in avoided if name not in old.avoided_nodes]
    for each in new:
        plan.warn("AvoidingNode", f"New pods avoid node {each.name}, which {each.why}")
    if new or not avoided:
        plan.state = plan.state.with_run(avoids_loosely=False)
    elif not old.run.avoids_loosely and (pod := _left_without_node(snapshot, replicas)):
        plan.state, nodes = plan.state.with_run(avoids_loosely=True), name_some(avoided)
        message = f"No other node has taken pod {pod.name}, so new pods may run on {nodes} again"
        plan.warn("NodeNoLongerRuledOut", message)
    why = "; ".join(f"the report that node {name} {why}" for name, why in sick.items())
    return Stop(StopReason.BAD_NODE, Incident(note=why)) if sick else None


def misplaced(snapshot: Snapshot) -> list[str]:
    """The UIDs of the pods that have no node, and rule out more nodes than the job does by now."""
    state = snapshot.job.state
    # Any other job's pods can have the annotation only from their template.
    if not (state.run.handling.avoids_nodes or state.run.handling.saves_before_stop):
        return []
    wanted = ("", ruled_out(state))
    return [
        pod.uid
        for pod in snapshot.all_pods
        if not pod.spec.node_name and pod.metadata.annotations.avoided_nodes not in wanted
    ]


def _verdict(outcome: Outcome, *, is_second: bool) -> tuple[str, bool] | None:
    """What the node is suspected of, and whether that is enough to avoid it."""
    cause, known = outcome.root_cause, ERROR_CLASSES.get(cause_of(outcome))
    if outcome.node_trouble:
        return outcome.node_trouble, True
    if outcome.was_rejected:
        # A lack of room is often only a race with the scheduler, which passes by itself.
        return f"rejected a pod ({outcome.reason})", is_second or outcome.reason == DEVICES_REFUSED
    if cause and cause.alike >= _MAX_GUILTY:
        return None
    if cause and known and known.blames_node:
        return shorten(f"showed a {known.name}: {cause.error.line}", _MAX_WHY), True
    if cause_of(outcome) not in _NO_KNOWN_CAUSE or _may_have_run_out_of_memory(outcome):
        return None
    return f"had the failing rank {'twice' if is_second else 'once'}, for no known cause", is_second


def _may_have_run_out_of_memory(outcome: Outcome) -> bool:
    """SIGKILL most often means that, and containerd does not always add the reason OOMKilled."""
    if cause := outcome.root_cause:
        return cause.error.error_class == KILLED
    return outcome.exit is not None and outcome.exit.code == SIGKILL_CODE


def _sick_nodes(snapshot: Snapshot, replicas: Replicas, state: JobState) -> dict[str, str]:
    # Only force removes a pod from a silent node. Until then no new attempt can begin.
    can_leave_lost = snapshot.job.recovery.force_delete_after is not None
    found, avoided, unhealthy = {}, state.avoided_nodes, node_health.unhealthy(snapshot)
    for pod in (pod for pod in replicas.pods_in(*LIVE) if pod.spec.node_name not in avoided):
        node = pod.spec.node_name
        if node in unhealthy:
            found[node] = unhealthy[node]
        elif pod.node_is_lost and can_leave_lost:
            found[node] = "has stopped reporting"
    return found if len(found) <= _MAX_GUILTY else {}


def _left_without_node(snapshot: Snapshot, replicas: Replicas) -> Pod | None:
    # The job is first shown as Blocked, and an autoscaler gets the time to react.
    timer, patience = snapshot.timer, 2 * snapshot.job.kind.settings.blocked_after
    for pod in replicas.pods_in(*LIVE):
        scheduled = pod.condition("PodScheduled")
        is_refused = scheduled.status == "False" and scheduled.reason != "SchedulingGated"
        since = scheduled.last_transition_time if is_refused else None
        if since and pod.metadata.annotations.avoided_nodes and timer.passed(since, patience):
            return pod
    return None
