"""Moves a job off the nodes that are about to be removed, while all its ranks can still save.

A spot node's notice comes before its drain, and allows more time than a pod's grace period. The
node has done nothing wrong, so it is no suspect, and any number of them may go together.

A node in quarantine is left in the same way. No drain may ever come there, so a job that avoids bad
nodes leaves it even if its ranks cannot save.
"""

from controller.api.cause import Incident
from controller.api.cluster import Removal
from controller.api.job import Job
from controller.api.pace import Pace, Stage
from controller.api.state import JobState, StopReason
from controller.api.text import count
from controller.lifecycle import node_health
from controller.lifecycle.attempts import Stop
from controller.lifecycle.logs.position import step_so_far
from controller.lifecycle.plan import Plan
from controller.lifecycle.replicas import LIVE, Replicas
from controller.lifecycle.snapshot import Snapshot

# The state has limited room. Pods on any further nodes stay until they are drained.
MAX_REMEMBERED = 500
# No watch wakes a job for a node on which it has no pod.
_RECHECK_SECONDS = 30


def follow(snapshot: Snapshot, replicas: Replicas, plan: Plan) -> Stop | None:
    """Remembers the nodes that the job leaves, and proposes the restart that leaves them."""
    job, state, removals = snapshot.job, plan.state, snapshot.facts.node_removals
    if removals is None or job.faults or job.policy.suspend:
        return None
    # A node is left only once, since a pod that names its node comes back to it.
    known = {name: each for name, each in state.run.leaving_nodes.items() if name in removals}
    pods = snapshot.all_pods if state.restarting else replicas.pods_in(*LIVE)
    nodes = {pod.spec.node_name for pod in pods if not pod.terminating} if removals else set()
    unknown = sorted(nodes & removals.keys() - known.keys())
    new = _worth_leaving(snapshot, state, unknown)[: max(MAX_REMEMBERED - len(known), 0)]
    known |= {name: _may_return(job, removals[name]) for name in new}
    plan.state = state.with_run(leaving_nodes=known)
    if any(known.values()):
        snapshot.timer.passed(snapshot.now, _RECHECK_SECONDS)
    if not new:
        return None
    first = removals[new[0]]
    alike = sum(removals[name].is_quarantine == first.is_quarantine for name in new) - 1
    others = f", as are {count(alike, 'more node')}" * (alike > 0)
    fate = "is in quarantine" if first.is_quarantine else "is about to be removed"
    note = f"a sign that node {new[0]} {fate}{others}: it {first.sign}"
    return Stop(StopReason.BAD_NODE, Incident(note=note))


def _worth_leaving(snapshot: Snapshot, state: JobState, nodes: list[str]) -> list[str]:
    if not nodes:
        return []
    job, faulty = snapshot.job, node_health.quarantined(snapshot)
    # A pod that names its node comes back to it in spite of a cordon.
    named = {role.template["spec"].get("nodeName") for role in job.roles.values()}
    nodes = [name for name in nodes if not (name in faulty and name in named)]
    if job.saves_before_stop and _gains_by_moving(snapshot, state):
        return nodes
    is_finishing = _pace(snapshot).stage is Stage.FINISHING and not state.restarting
    leaves_faulty = state.run.handling.avoids_nodes and not is_finishing
    return [name for name in nodes if name in faulty and leaves_faulty]


def _pace(snapshot: Snapshot) -> Pace:
    return snapshot.facts.ranks.pace if snapshot.facts.ranks else Pace()


def _gains_by_moving(snapshot: Snapshot, state: JobState) -> bool:
    """False if it is known that the ranks would not save, or that they may be about to finish."""
    if state.restarting or state.settling:
        return True
    if not any(pod.metadata.annotations.agent for pod in snapshot.all_pods):
        return False
    pace = _pace(snapshot)
    if pace.stage is Stage.FINISHING:
        return False
    if state.run.handling.save_signal or pace.has_framework:
        return True
    # A job that shows no step yet is starting, and loses nothing by starting elsewhere.
    return pace.has_framework is None and step_so_far(snapshot) is None


def _may_return(job: Job, removal: Removal) -> bool:
    """True if the scheduler might put a new pod on that node, unless the pod rules it out.

    Pods do that only where they must, because Karpenter adds no node for a pod that does.
    """
    if (taint := removal.taint) is None or taint.effect == "PreferNoSchedule":
        return True
    specs = (role.template["spec"] for role in job.roles.values())
    return any(
        each.get("key") in (None, "", taint.key) and each.get("effect") in (None, "", taint.effect)
        for spec in specs
        for each in spec.get("tolerations") or ()
    )
