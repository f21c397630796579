"""A TrainJob's gang under KAI Scheduler. The tests play KAI, by what its source shows."""

import pytest

from controller.api.roles import ReplicaIndexes
from controller.kube.resources import KAI_POD_GROUPS
from controller.lifecycle.children.pods import build_pod
from localcluster import SCRIPT_ANNOTATION
from tests.support.jobs import job as training_job
from tests.support.jobs import labelled, pytorch, role
from tests.support.lifecycle import event_counts, existing
from tests.support.observations import parsed
from tests.support.trainjobs import (
    merged,
    mpi_runtime,
    runtime,
    submit,
    trainer,
    trainjob,
    wait_until_healthy,
    with_initializer,
)

KAI = {"schedulerName": "kai-scheduler"}


def under_kai(metadata=None, **pod):
    template = runtime(trainer(pod=KAI | pod))
    [job] = template["spec"]["template"]["spec"]["replicatedJobs"]
    job["template"]["spec"]["template"]["metadata"] = metadata or {}
    return template


def group_of(job, **indexes):
    return job.kind.pod_group(job, ReplicaIndexes(**indexes), {})


def joined(job):
    """By role, the PodGroup that its first pod names."""
    pods = {name: build_pod(job, each, 0) for name, each in job.roles.items()}
    return {n: pod["metadata"]["annotations"].get("pod-group-name") for n, pod in pods.items()}


@pytest.mark.parametrize(
    ("of_job", "of_pod", "expected"),
    [
        ({}, {}, {"queue": "default-queue", "priorityClassName": "train", "preemptibility": None}),
        ({}, {"kai.scheduler/queue": "b"}, {"queue": "b"}),
        ({"kai.scheduler/queue": "a"}, {"kai.scheduler/queue": "b"}, {"queue": "a"}),
        ({"project": "p"}, {"kai.scheduler/node-pool": "n"}, {"queue": "p-n"}),
        ({"priorityClassName": "build"}, {}, {"priorityClassName": "build"}),
        ({"kai.scheduler/preemptibility": "preemptible"}, {}, {"preemptibility": "preemptible"}),
        ({"kai.scheduler/preemptibility": "yes"}, {}, {"preemptibility": None}),
    ],
)
def test_the_group_has_what_kai_would_have_read(of_job, of_pod, expected):
    job = merged(under_kai({"labels": of_pod}), labelled(trainjob(), **of_job))

    spec = group_of(job).content["spec"]

    assert {key: spec[key] for key in expected} == expected and spec["minMember"] == 2


def test_a_topology_and_a_node_pool_reach_the_group():
    document = labelled(trainjob(), **{"kai.scheduler/node-pool": "n"})
    placement = {"kai.scheduler/topology": "t", "kai.scheduler/topology-required-placement": "rack"}
    document["metadata"]["annotations"] = placement

    group = group_of(merged(under_kai(), document))

    wanted = {"topology": "t", "requiredTopologyLevel": "rack"}
    assert group.content["spec"]["topologyConstraint"] == wanted
    assert group.labels == {"kai.scheduler/node-pool": "n"}


def test_only_pods_that_train_under_kai_are_members():
    prepared = merged(with_initializer(pod=KAI, node={"pod": KAI}))
    mixed = merged(mpi_runtime(workers={"pod": KAI}))
    own = merged(under_kai({"annotations": {"pod-group-name": "mine"}}))

    assert joined(prepared) == {"dataset-initializer-0": None, "node-0": "j"}
    assert group_of(prepared) is None
    assert joined(mixed) == {"node-0": "j", "launcher-0": None}
    assert group_of(mixed, running={"node-0": [0, 1]}).content["spec"]["minMember"] == 2
    assert (joined(own), group_of(own)) == ({"node-0": "mine"}, None)


def test_pods_that_kai_regroups_are_reported_and_not_waited_for(api, controller, nodes):
    job = submit(api, under_kai({"annotations": {SCRIPT_ANNOTATION: "manual"}}))
    pods = api.wait_for_pods(job, 2)
    api.patch(pods["j-node-0-1"], {"metadata": {"annotations": {"pod-group-name": "pg-other"}}})
    for name in pods:
        nodes.start(name)

    wait_until_healthy(api, job)

    [warning] = [each for each in api.events(job) if each["reason"] == "GangNotFormed"]
    assert "j-node-0-1 outside PodGroup j" in warning["message"]
    assert existing(api, "j", KAI_POD_GROUPS)["spec"]["minMember"] == 1


def test_a_whole_gang_is_not_reported(api, controller):
    wait_until_healthy(api, job := submit(api, under_kai()))

    assert "GangNotFormed" not in event_counts(api, job)


def test_a_kind_that_kai_does_not_group_is_warned():
    roles = {"Worker": role(2, **KAI)}
    paddle = parsed(training_job("PaddleJob", "paddleReplicaSpecs", "paddle", "j", roles))
    torch = parsed(pytorch(roles={"Master": role(**KAI), "Worker": role(2, **KAI)}))

    [warning] = paddle.kind.warnings(paddle)
    assert "does not make a gang" in str(warning) and not [*torch.kind.warnings(torch)]


def test_another_schedulers_policy_is_named_as_having_no_effect():
    job = merged(runtime(trainer(pod=KAI), gang={"volcano": {}}))

    [warning] = job.kind.warnings(job)
    assert "podGroupPolicy: has no effect" in str(warning)
