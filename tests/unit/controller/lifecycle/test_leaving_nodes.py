"""A job leaves a node that is going or is in quarantine, or else says that it is in the way."""

import msgspec
import pytest

from controller.api import labels
from controller.api.cluster import REMOVAL_TAINTS, USUAL_SIGNALS, Node, Removal, Taint
from controller.api.logs import RankFindings
from controller.api.pace import Pace, Stage
from controller.api.progress import Progress, Stretch
from controller.api.state import StopReason
from controller.lifecycle.children import barrier
from controller.lifecycle.children.pods import build_pod, marks_of
from controller.views.job_view import job_view
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import (
    at,
    container,
    deleted,
    ended,
    parsed,
    plan_for,
    pod,
    running,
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


def faulty(condition=None, state=None, *, cordoned=True, status="True"):
    document = {
        "metadata": {"name": "n", "labels": {"dgxc.nvidia.com/nvsentinel-state": state or ""}},
        "spec": {"unschedulable": cordoned},
        "status": {"conditions": [{"type": condition or "Ready", "status": status}]},
    }
    return msgspec.convert(document, Node).judged_by(USUAL_SIGNALS)


QUARANTINE = faulty("GpuMemWatch").removal


@pytest.mark.parametrize(
    ("found", "is_unhealthy", "is_quarantined"),
    [
        (faulty("SysLogsXIDError"), True, True),
        (faulty("GpuNvlinkWatch", cordoned=False), True, False),
        (faulty("GpuNvlinkWatch", status="False"), False, False),
        (faulty("XIDErrors", cordoned=False), True, False),
        (faulty(state="draining"), False, True),
        (faulty(state="draining", cordoned=False), False, False),
        (faulty(), False, False),
    ],
)
def test_a_quarantine_takes_a_cordon_and_a_sign_of_a_fault(found, is_unhealthy, is_quarantined):
    assert bool(found.trouble) == is_unhealthy
    assert bool(found.removal and found.removal.is_quarantine) == is_quarantined


def warnings(plan):
    return [each.reason for each in plan.events if each.type == "Warning"]


def test_a_node_in_quarantine_is_left_once_free_and_after_a_save():
    job, pods = training()

    plan = plan_with(job, pods, 1, 2, 3, removal=QUARANTINE)

    [restart] = plan.state.lifetime.recent_restarts
    assert (plan.state.is_saving, restart.charged, warnings(plan)) == (True, False, [])
    assert restart.cause == (
        "a sign that node node-1 is in quarantine, as are 2 more nodes: it is cordoned and has the "
        "condition GpuMemWatch=True"
    )
    job, pods = training(state={"leaving_nodes": plan.state.run.leaving_nodes})
    again = plan_with(job, pods, 1, removal=QUARANTINE)
    assert (again.state.restarting, warnings(again)) == (False, ["HoldsUpRepair"])


@pytest.mark.parametrize(
    ("pod_spec", "settings", "stage", "moves"),
    [
        ({}, {}, Stage.TRAINING, True),
        ({}, {"recovery": "off", "avoid_bad_nodes": "true"}, Stage.TRAINING, True),
        ({}, {}, Stage.FINISHING, False),
        ({}, {"avoid_bad_nodes": "false"}, Stage.TRAINING, False),
        ({"nodeName": "node-1"}, {}, Stage.TRAINING, False),
    ],
)
def test_a_job_that_cannot_save_leaves_it_if_it_avoids_bad_nodes(pod_spec, settings, stage, moves):
    job, pods = training(pod_spec, STEPS, **settings)
    ranks = RankFindings(pace=Pace(stage, 1, has_framework=False))

    plan = plan_with(job, pods, 1, removal=QUARANTINE, ranks=ranks)

    assert (plan.state.restarting, "HoldsUpRepair" in warnings(plan)) == (moves, not moves)


def test_any_other_job_says_that_it_is_in_the_way_for_as_long_as_it_is():
    job, pods = training(recovery="off")

    plan = plan_with(job, pods, 1, 2, removal=QUARANTINE)

    job = stored(job, plan)
    view = job_view(job, pods, at(0))
    assert (view.state, warnings(plan), deleted(plan)) == ("Running", ["HoldsUpRepair"], [])
    assert "pod j-worker-1 is on node node-1 (and 1 more such node), which is cord" in view.message
    assert "trainwarden restart j" in view.next_step
    assert not plan_with(job, pods, 1, 2, removal=QUARANTINE).events
    assert not job_view(stored(job, plan_with(job, pods)), pods, at(0)).message


def test_a_failure_there_names_the_quarantine_and_counts_against_the_node():
    job, pods = training(recovery="off")
    pods[0] = ended("j-worker-0", 137, attempt=1, spec={"nodeName": "node-0"}, reason="Terminated")

    plan = plan_with(job, pods, 0, removal=QUARANTINE)

    assert plan.node_failures == [("node-0", "NodeShutdown")]
    assert "Node node-0 is cordoned and has" in plan.state.latest_restart.cause


@pytest.mark.parametrize(
    ("health", "recovery", "news"),
    [
        ("Unhealthy", "auto", ["AvoidingNode"]),
        ("Unhealthy", "off", ["OnUnhealthyNode"]),
        ("Unknown", "auto", []),
        ("Healthy", "auto", []),
    ],
)
def test_an_unhealthy_device_counts_as_a_report_on_its_node(health, recovery, news):
    job, pods = training(recovery=recovery)
    devices = [
        {"resourceID": "GPU-0", "health": "Healthy"},
        {"resourceID": "GPU-1", "health": health},
    ]
    main = container(running()) | {
        "allocatedResourcesStatus": [{"name": "nvidia.com/gpu", "resources": devices}]
    }
    pods[1] = msgspec.structs.replace(pods[1], status=pod("any", "Running", main).status)

    plan = plan_with(job, pods)

    assert (warnings(plan), plan.state.is_saving) == (news, news == ["AvoidingNode"])
    for event in plan.events[: len(news)]:
        assert "node-1, which has an unhealthy device (GPU-1 of nvidia.com/gpu)" in event.message
