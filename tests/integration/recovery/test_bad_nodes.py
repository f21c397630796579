"""`avoid-bad-nodes`: a job leaves a node that fails it, and the node itself is left alone."""

import json

import pytest

from controller.kube.resources import NODES
from tests.support.controller import Controller
from tests.support.health import Account, shipped_grants
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    event_counts,
    name_of,
    restarts,
    uid_of,
    uids,
    wait_for_pass,
)
from tests.support.outcomes import wait_for_event
from tests.support.waiting import eventually

BAD, GOOD = "simulated-0", "simulated-1"
POOL, HEALTH, CONDITION = "example.test/pool", "example.test/health", "ExampleFault"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NOT_BAD = {"key": "metadata.name", "operator": "NotIn", "values": [BAD]}
TERMS = [{"matchExpressions": [{"key": POOL, "operator": "In", "values": [pool]}]} for pool in "ab"]
FAILURES = "trainwarden_node_failures_total"


def label(api, node, labels):
    api.client.merge_patch(NODES, None, node, {"metadata": {"labels": labels}})


def patch_condition(cluster, type_=CONDITION, **fields):
    patch = json.dumps({"status": {"conditions": [{"type": type_, **fields}]}})
    cluster.kubectl("patch", "node", BAD, "--subresource=status", f"--patch={patch}")


@pytest.fixture(autouse=True)
def pools(cluster, api):
    """Only the bad node is in a pool at first, so a test knows where its pods are."""
    label(api, BAD, {POOL: "a"})
    yield
    for node in (BAD, GOOD):
        label(api, node, {POOL: None, HEALTH: None})
    patch_condition(cluster, **{"$patch": "delete"})


def pooled():
    return role(1, "OnFailure", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": TERMS}}})


def create(api, name, build=pytorch, lead="Master", **settings):
    return api.create(recovering(build(name, {lead: pooled()}), **settings))


def running_pod(api, job, after=None):
    """Waits until the job runs, with a pod other than `after`."""

    def running():
        pods = (pod for pod in api.children(job).values() if pod["status"]["phase"] == "Running")
        return next(pod for pod in pods if after is None or uid_of(pod) != uid_of(after))

    pod = eventually(running)
    api.wait_for(job, "Running")
    return pod


def fail_all(nodes, pods):
    for pod in pods:
        assert pod["spec"]["nodeName"] == BAD
        nodes.exit(name_of(pod), 3)


def node_affinity(pod):
    return pod["spec"]["affinity"]["nodeAffinity"]


def assert_only_reads_nodes(controller):
    of_nodes = (
        r for r in controller.requests() if r.get("objectRef", {}).get("resource") == "nodes"
    )
    assert {request["verb"] for request in of_nodes} <= {"get", "list", "watch"}


@pytest.mark.quick
def test_a_second_unexplained_failure_rules_the_node_out(api, controller, nodes):
    job = create(api, "asks", avoid_bad_nodes="true")
    other = create(api, "other", restart_scope="job")
    first = [running_pod(api, job), running_pod(api, other)]

    fail_all(nodes, first)
    second = [running_pod(api, job, first[0]), running_pod(api, other, first[1])]
    assert node_affinity(second[0]) == node_affinity(first[0])

    label(api, GOOD, {POOL: "b"})
    fail_all(nodes, second)

    moved = running_pod(api, job, second[0])
    assert moved["spec"]["nodeName"] == GOOD
    terms = [term | {"matchFields": [NOT_BAD]} for term in TERMS]
    assert node_affinity(moved) == {REQUIRED: {"nodeSelectorTerms": terms}}
    assert BAD in wait_for_event(api, job, "AvoidingNode")["message"]
    assert node_affinity(running_pod(api, other, second[1])) == node_affinity(first[1])
    becomes(lambda: controller.metric(FAILURES, node=BAD, cause="Exit"), 4)
    assert controller.metric(FAILURES) == 4
    assert_only_reads_nodes(controller)


@pytest.mark.quick
def test_with_no_other_node_the_requirement_becomes_a_preference(api, start_controller, nodes):
    start_controller("--blocked-after=1s")
    jobs = [
        create(api, "torch", avoid_bad_nodes="true"),
        create(api, "mpi", mpi, "Launcher", avoid_bad_nodes="true"),
    ]
    pods = [running_pod(api, job) for job in jobs]

    for _ in range(2):
        fail_all(nodes, pods)
        pods = [running_pod(api, job, pod) for job, pod in zip(jobs, pods, strict=True)]

    for job, pod in zip(jobs, pods, strict=True):
        assert BAD in wait_for_event(api, job, "NodeNoLongerRuledOut")["message"]
        assert node_affinity(pod) == {
            REQUIRED: {"nodeSelectorTerms": TERMS},
            PREFERRED: [{"weight": 100, "preference": {"matchFields": [NOT_BAD]}}],
        }
        assert restarts(api, job)[0] == 2


@pytest.mark.parametrize("signal", [f"condition {CONDITION}=True", f"label {HEALTH}=bad"])
@pytest.mark.quick
def test_a_health_report_moves_only_a_job_that_asked(cluster, api, nodes, signal):
    grants = shipped_grants() | {(verb, "", "nodes") for verb in ("list", "watch")}
    account = Account(cluster, api.namespace, grants)
    flags = ("--read-node-health", f"--unhealthy-node-signals={CONDITION}=True,{HEALTH}=bad")
    controller = Controller(
        cluster, f"--namespace={api.namespace}", *flags, kubeconfig=account.kubeconfig
    )
    controller.user = account.user
    with controller:
        job, other = create(api, "asks", avoid_bad_nodes="true"), create(api, "other")
        first, staying = running_pod(api, job), running_pod(api, other)
        label(api, GOOD, {POOL: "b"})

        if signal.startswith("label"):
            label(api, BAD, {HEALTH: "bad"})
        else:
            patch_condition(cluster, status="True")

        assert running_pod(api, job, first)["spec"]["nodeName"] == GOOD
        number, [restart] = restarts(api, job)
        assert (number, restart["charged"]) == (1, False)
        assert f"node {BAD} has the {signal}" in restart["cause"]
        wait_for_pass(api, controller)
        assert restarts(api, other) == (0, [])

        nodes.exit(name_of(staying), 3)
        becomes(lambda: restarts(api, other)[0], 1)
        assert signal in restarts(api, other)[1][0]["cause"]
        assert uids(api, other) == {name_of(staying): uid_of(staying)}
        assert "AvoidingNode" not in event_counts(api, other)
    assert controller.requests("list", "nodes") or controller.requests("watch", "nodes")
    assert_only_reads_nodes(controller)


@pytest.mark.quick
@pytest.mark.alone  # The jobs of other tests would leave the node too.
def test_a_job_that_saves_leaves_a_spot_node_with_no_flag(api, controller):
    def worker():
        template = pooled()
        template["template"]["spec"]["containers"][0]["command"] = ["train"]
        return {"Master": template}

    job = api.create(recovering(pytorch("saves", worker()), recovery="auto", save_before_stop="1s"))
    other = api.create(recovering(pytorch("other", worker()), avoid_bad_nodes="true"))
    first, _ = running_pod(api, job), running_pod(api, other)
    label(api, GOOD, {POOL: "b"})
    taint = {"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}

    try:
        api.client.merge_patch(NODES, None, BAD, {"spec": {"taints": [taint]}})
        assert running_pod(api, job, first)["spec"]["nodeName"] == GOOD
    finally:
        api.client.merge_patch(NODES, None, BAD, {"spec": {"taints": None}})

    number, [restart] = restarts(api, job)
    assert (number, restart["charged"]) == (1, False)
    assert f"node {BAD} is about to be removed: it has the taint {taint['key']}" in restart["cause"]
    assert "Saving" in event_counts(api, job)
    assert restarts(api, other) == (0, [])
    assert not controller.metric(FAILURES)
    assert_only_reads_nodes(controller)


@pytest.mark.alone  # The jobs of other tests would leave the node too.
def test_a_quarantine_moves_a_job_with_recovery_and_any_other_is_in_the_way(
    cluster, api, controller, cli
):
    def cordon(value):
        api.client.merge_patch(NODES, None, BAD, {"spec": {"unschedulable": value}})

    def explained():
        return json.loads(cli("explain", "other", "-ojson").stdout)

    job, other = create(api, "moves", recovery="auto", save_before_stop="1s"), create(api, "other")
    first, staying = running_pod(api, job), running_pod(api, other)
    label(api, GOOD, {POOL: "b"})

    try:
        cordon(True)
        patch_condition(cluster, "GpuMemWatch", status="True", message="ErrorCode:48")

        assert running_pod(api, job, first)["spec"]["nodeName"] == GOOD
        number, [restart] = restarts(api, job)
        assert (number, restart["charged"]) == (1, False)
        words = wait_for_event(api, other, "HoldsUpRepair")["message"]
        assert "is cordoned and has the condition GpuMemWatch=True (ErrorCode:48)" in words
        assert (explained()["state"], explained()["message"]) == ("Running", words)

        patch_condition(cluster, "GpuMemWatch", status="False")
        becomes(lambda: explained()["message"], "")
    finally:
        cordon(None)
        patch_condition(cluster, "GpuMemWatch", **{"$patch": "delete"})
    assert uids(api, other) == {name_of(staying): uid_of(staying)}
    assert restarts(api, job)[0] == 1
