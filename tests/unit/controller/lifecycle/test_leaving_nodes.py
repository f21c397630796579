"""A job that can save leaves a node before that node is drained."""

import msgspec
import pytest

from controller.api import labels
from controller.api.cluster import REMOVAL_TAINTS, Node, Removal, Taint
from controller.api.logs import RankFindings
from controller.api.pace import Pace, Stage
from controller.api.progress import Progress, Stretch
from controller.api.state import StopReason
from controller.lifecycle.children import barrier
from controller.lifecycle.children.pods import build_pod, marks_of
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import (
    at,
    deleted,
    ended,
    parsed,
    plan_for,
    pod,
    status_of,
    stored,
)

SPOT = Taint(REMOVAL_TAINTS[0], "NoSchedule")
TAINTED = Removal(f"has the taint {SPOT.key}", SPOT)
WORKERS = 6


def node(taint=None, **condition):
    spec = {"unschedulable": True, "taints": [{"key": taint, "effect": "NoSchedule"}] * bool(taint)}
    conditions = [{"type": "VMEventScheduled", "status": "True", **condition}] * bool(condition)
    document = {"metadata": {"name": "n"}, "spec": spec, "status": {"conditions": conditions}}
    return msgspec.convert(document, Node).judged_by(())


@pytest.mark.parametrize(
    ("found", "sign"),
    [
        (node("karpenter.sh/disrupted"), "has the taint karpenter.sh/disrupted"),
        (node(message="Preempt Scheduled"), "has the condition VMEventScheduled=True (Preempt Sc"),
        (node("node.kubernetes.io/unschedulable"), None),
        (node("aws-node-termination-handler/rebalance-recommendation"), None),
        (node("DeletionCandidateOfClusterAutoscaler"), None),
        (node(message="Freeze Scheduled"), None),
        (node(status="False"), None),
    ],
)
def test_only_a_sign_that_promises_a_removal_counts(found, sign):
    assert found.removal.sign.startswith(sign) if sign else found.removal is None
    assert not found.trouble


def training(pod_spec=None, state=None, **settings):
    """A job with one pod on each node, and those pods."""
    workers = role(WORKERS, "OnFailure", command="train", **pod_spec or {})
    document = recovering(pytorch(roles={"Worker": workers}), **{"recovery": "auto"} | settings)
    handling = parsed(document).recovery.handling
    state = {
        "ran": True,
        "handling": handling,
        "live": {"Worker": f"0-{WORKERS - 1}"},
        **(state or {}),
    }
    job = parsed(document, status=status_of("Running"), **state)
    marks = marks_of(job, job.roles["Worker"])
    pods = [pod(f"j-worker-{n}", attempt=1, spec={"nodeName": f"node-{n}"}) for n in range(WORKERS)]
    return job, [marked(each, marks, agent=handling.agent) for each in pods]


def marked(made, marks, *, agent):
    annotations = msgspec.structs.replace(
        made.metadata.annotations,
        template_digest=marks[labels.TEMPLATE_DIGEST],
        world_size=marks.get(labels.WORLD_SIZE, ""),
        agent="true" * agent,
        attempt_run="0" * agent,
    )
    metadata = msgspec.structs.replace(made.metadata, annotations=annotations)
    return msgspec.structs.replace(made, metadata=metadata)


def plan_with(job, pods, *leaving, removal=TAINTED, **more):
    removals = {f"node-{n}": removal for n in leaving}
    return plan_for(job, *pods, node_removals=removals, may_add_agent=True, logs={}, **more)


def test_many_nodes_are_left_in_one_free_restart_that_saves_first_and_blames_none():
    job, pods = training()

    plan = plan_with(job, pods, 1, 2, 3, 99)

    state, [restart] = plan.state, plan.state.lifetime.recent_restarts
    assert (state.stopping.reason, state.is_saving, deleted(plan)) == (
        StopReason.BAD_NODE,
        True,
        [],
    )
    assert restart.cause == (
        "a sign that node node-1 is about to be removed, as are 2 more nodes: it has the taint "
        "aws-node-termination-handler/spot-itn"
    )
    assert (restart.charged, state.lifetime.suspect_nodes, plan.node_failures) == (False, (), [])

    state = plan_with(stored(job, plan), pods, 1, 2, 3, 4).state
    kept = barrier.kept(job, {each.name: each for each in pods}, state)
    assert [each.name for each in kept] == ["j-worker-0", "j-worker-5"]
    assert state.lifetime.restart_count == 1


STEPS = {"progress": Progress((Stretch(1, 0, 50, at(-50), at(0)),))}


@pytest.mark.parametrize(
    ("settings", "state", "pace", "moves"),
    [
        ({}, STEPS, Pace(Stage.TRAINING, 1, has_framework=True), True),
        ({"avoid_bad_nodes": "false"}, {}, Pace(), True),
        ({"save_signal": "USR1"}, STEPS, Pace(Stage.TRAINING, 1, has_framework=False), True),
        ({}, STEPS, Pace(Stage.TRAINING, 1, has_framework=False), False),
        ({}, STEPS, Pace(), False),
        ({}, STEPS, Pace(Stage.FINISHING, 1, has_framework=True), False),
        ({"save_before_stop": "off"}, {}, Pace(), False),
        ({"save_before_stop": "1m", "agent": "false"}, {}, Pace(), False),
    ],
)
def test_a_job_that_would_not_save_stays(settings, state, pace, moves):
    job, pods = training(state=state, **settings)

    assert plan_with(job, pods, 1, ranks=RankFindings(pace=pace)).state.restarting == moves


@pytest.mark.parametrize(
    ("toleration", "removal", "is_ruled_out"),
    [
        ({"key": "nvidia.com/gpu", "operator": "Exists"}, TAINTED, False),
        ({"operator": "Exists", "effect": "NoExecute"}, TAINTED, False),
        ({"operator": "Exists"}, TAINTED, True),
        ({"key": "other"}, Removal("has the condition VMEventScheduled=True"), True),
    ],
)
def test_new_pods_rule_the_node_out_only_if_no_taint_keeps_them_off(
    toleration, removal, is_ruled_out
):
    job, pods = training({"tolerations": [toleration]})
    job = stored(job, plan_with(job, pods, 1, removal=removal))

    new = build_pod(job, job.roles["Worker"], 1)

    assert ("node-1" in str(new["spec"].get("affinity"))) == is_ruled_out


def test_a_node_is_left_once_and_forgotten_with_its_sign():
    job, pods = training(state={"leaving_nodes": {"node-1": True}})

    assert not plan_with(job, pods, 1).state.restarting
    assert plan_for(job, *pods, may_add_agent=True).state.run.leaving_nodes == {"node-1": True}
    assert plan_with(job, pods).state.run.leaving_nodes == {}


@pytest.mark.parametrize(("leaving", "failures"), [((), [("node-0", "NodeShutdown")]), ((0,), [])])
def test_a_shutdown_that_was_announced_is_no_failure_of_the_node(leaving, failures):
    job, pods = training(save_before_stop="off")
    pods[0] = ended("j-worker-0", 137, attempt=1, spec={"nodeName": "node-0"}, reason="Terminated")

    assert plan_with(job, pods, *leaving).node_failures == failures
