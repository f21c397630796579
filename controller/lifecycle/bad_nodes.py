"""Decides which nodes are to blame for a job's failures, and which it leaves and avoids.

Logs are the tenant's text. So what they show steers only the job that wrote them.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controller.api.cause import HUNG, UNEXPLAINED, Disruption, Incident, Outcome
from controller.api.error_classes import ERROR_CLASSES
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.state import JobState, StopReason, SuspectNode
from controller.api.text import name_some, shorten
from controller.api.times import Timer, after
from controller.diagnosis.causes import cause_of
from controller.lifecycle.attempts import Stop
from controller.lifecycle.children.pods import ruled_out
from controller.lifecycle.plan import JobEvent
from controller.lifecycle.replicas import LIVE, Replicas
from controller.lifecycle.restarts.record import Update
from controller.lifecycle.snapshot import Snapshot

MAX_SUSPECTS = 8
_MEMORY_SECONDS = 6 * 3600
# When more than this many look guilty at once, the fault is probably none of theirs.
_MAX_GUILTY = 2
_MAX_WHY = 240
_NO_KNOWN_CAUSE = (*UNEXPLAINED, HUNG)


class NodeFailure(NamedTuple):
    node: str
    # A class of error, or a word such as NodeLost.
    cause: str
    outcome: Outcome


def failures_by_node(update: Update) -> list[NodeFailure]:
    """The failures that this pass has judged, each once: peers that fail share its root cause."""
    outcomes = (*(each.outcome for each in update.restarts), *(e.outcome for e in update.fatal))
    earlier = update.old.lifetime.recent_restarts
    told = {each.outcome.root_cause for each in earlier if each.outcome}
    found = []
    for outcome in filter(None, outcomes):
        is_told = outcome.root_cause is not None and outcome.root_cause in told
        told.add(outcome.root_cause)
        if outcome.blamed_node and not is_told and (cause := _cause_of(outcome)):
            found.append(NodeFailure(outcome.blamed_node, cause, outcome))
    return found


def failures_to_count(snapshot: Snapshot, update: Update) -> list[tuple[str, str]]:
    """The node and the cause of each failure that other tenants and administrators may hear of.

    A tenant can write any node into the job's state, or into a template's nodeName. So a node
    counts only if its kubelet has taken up one of the job's pods.
    """
    failures = failures_by_node(update)
    pods = snapshot.known_pods if failures else ()
    nodes = {pod.spec.node_name for pod in pods if pod.status.start_time or pod.has_started}
    return [(each.node, each.cause) for each in failures if each.node in nodes]


def follow(
    snapshot: Snapshot, replicas: Replicas, update: Update, old: JobState, timer: Timer
) -> tuple[JobState, Stop | None, list[JobEvent]]:
    """Updates the job's suspects, and proposes a restart if it runs on a node that has gone bad."""
    if not old.run.handling.avoids_nodes:
        state = old.with_lifetime(suspect_nodes=()).with_run(avoids_loosely=False)
        return state, None, []
    now = snapshot.now.replace(microsecond=0)
    suspects = {
        each.name: each
        for each in old.lifetime.suspect_nodes
        if snapshot.now < after(each.at, _MEMORY_SECONDS)
    }
    for failure in _few(failures_by_node(update)):
        if verdict := _verdict(failure, is_second=failure.node in suspects):
            suspects.pop(failure.node, None)
            suspects[failure.node] = SuspectNode(failure.node, now, *verdict)
    # Once the list is full, each move would forget a node to which the job might then return.
    may_move = len(suspects) < MAX_SUSPECTS and not old.settling
    sick = _sick_nodes(snapshot, replicas, old) if may_move else {}
    suspects |= {name: SuspectNode(name, now, why) for name, why in sick.items()}

    state = old.with_lifetime(suspect_nodes=tuple(suspects.values())[-MAX_SUSPECTS:])
    new = [suspects[name] for name in state.avoided_nodes if name not in old.avoided_nodes]
    job_events = [
        JobEvent("Warning", "AvoidingNode", f"New pods avoid node {each.name}, which {each.why}")
        for each in new
    ]
    if new or not state.avoided_nodes:
        state = state.with_run(avoids_loosely=False)
    elif pod := _left_without_node(snapshot.job, replicas, state, timer):
        state = state.with_run(avoids_loosely=True)
        nodes = name_some(state.avoided_nodes)
        message = f"No other node has taken pod {pod.name}, so new pods may run on {nodes} again"
        job_events.append(JobEvent("Warning", "NodeNoLongerRuledOut", message))
    why = "; ".join(f"the report that node {name} {why}" for name, why in sick.items())
    return state, Stop(StopReason.BAD_NODE, Incident(note=why)) if sick else None, job_events


def misplaced(snapshot: Snapshot) -> list[str]:
    """The UIDs of the pods that have no node, and rule out more nodes than the job does by now."""
    state = snapshot.job.state
    wanted = ("", ruled_out(state))
    return [
        pod.uid
        for pod in (snapshot.all_pods if state.run.handling.avoids_nodes else ())
        if not pod.spec.node_name and pod.metadata.annotations.avoided_nodes not in wanted
    ]


def _cause_of(outcome: Outcome) -> str:
    """Empty for an end that someone has asked for, such as a drain or a preemption."""
    own = (None, Disruption.NODE_LOST, Disruption.NODE_SHUTDOWN, Disruption.NODE_PRESSURE)
    return cause_of(outcome) if outcome.disruption in own else ""


def _few(failures: list[NodeFailure]) -> Iterable[NodeFailure]:
    by_node = {each.node: each for each in failures}
    return by_node.values() if len(by_node) <= _MAX_GUILTY else ()


def _verdict(failure: NodeFailure, *, is_second: bool) -> tuple[str, bool] | None:
    """What the node is suspected of, and whether that is enough to avoid it."""
    outcome, known = failure.outcome, ERROR_CLASSES.get(failure.cause)
    cause = outcome.root_cause
    if outcome.node_trouble:
        return outcome.node_trouble, True
    if cause and cause.alike >= _MAX_GUILTY:
        return None
    if cause and known and known.blames_node:
        return shorten(f"showed a {known.name}: {cause.error.line}", _MAX_WHY), True
    if failure.cause not in _NO_KNOWN_CAUSE:
        return None
    return f"had the failing rank {'twice' if is_second else 'once'}, for no known cause", is_second


def _sick_nodes(snapshot: Snapshot, replicas: Replicas, state: JobState) -> dict[str, str]:
    found = {
        name: why for name, why in _troubles(snapshot, replicas) if name not in state.avoided_nodes
    }
    return found if len(found) <= _MAX_GUILTY else {}


def _troubles(snapshot: Snapshot, replicas: Replicas) -> Iterator[tuple[str, str]]:
    # Only force removes a pod from a silent node. Until then no new attempt can begin.
    can_leave_lost = snapshot.job.recovery.force_delete_after is not None
    for pod in replicas.pods_in(*LIVE):
        node = pod.spec.node_name
        if node in snapshot.facts.unhealthy_nodes:
            yield node, snapshot.facts.unhealthy_nodes[node]
        elif pod.node_is_lost and can_leave_lost:
            yield node, "has stopped reporting"


def _left_without_node(job: Job, replicas: Replicas, state: JobState, timer: Timer) -> Pod | None:
    # The job is first shown as Blocked, and an autoscaler gets the time to react.
    patience = 2 * job.kind.settings.blocked_after
    for pod in () if state.run.avoids_loosely else replicas.pods_in(*LIVE):
        scheduled = pod.condition("PodScheduled")
        is_refused = scheduled.status == "False" and scheduled.reason != "SchedulingGated"
        since = scheduled.last_transition_time if is_refused else None
        if since and pod.metadata.annotations.avoided_nodes and timer.passed(since, patience):
            return pod
    return None
