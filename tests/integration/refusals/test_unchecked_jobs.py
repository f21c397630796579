"""Under a CRD that checks nothing, the controller checks it all, and no job can upset it."""

import random

import pytest

from controller.api.schema import MAX_REPLICAS, MAX_SPEC_BYTES
from controller.kube.resources import PODS
from localcluster import Cluster, Nodes
from tests.support.api import resource_of, state
from tests.support.controller import install, shipped
from tests.support.jobs import mpi, pytorch, role
from tests.support.mutations import (
    damaged_annotations,
    damaged_spec,
    damaged_status,
    shipped_kinds,
    valid_job,
)
from tests.support.outcomes import accepted, run_a_healthy_job, wait_until_running
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

ROLES = "spec.pytorchReplicaSpecs"
DAMAGED_JOBS = 120


def without_schema(crd):
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    versions = [
        {**each, "schema": {"openAPIV3Schema": anything}, "subresources": {"status": {}}}
        for each in crd["spec"]["versions"]
    ]
    return {**crd, "spec": {**crd["spec"], "versions": versions}}


@pytest.fixture(scope="module")
def cluster():
    crds = [each for each in shipped() if each["kind"] == "CustomResourceDefinition"]
    with needed_by("integration"), Cluster(Nodes.SIMULATED, audit=True) as cluster:
        install(cluster, [without_schema(crd) for crd in crds])
        yield cluster


def faults_of(api, document):
    return api.wait_for(api.create(document), "Failed", "InvalidSpec")["message"]


def test_negative_limits_fail_their_job_and_neither_delete_it_nor_stop_others(api, controller):
    negative = {"activeDeadlineSeconds": -1, "ttlSecondsAfterFinished": -1}
    job = pytorch(policy={**negative, "cleanPodPolicy": "Running"})

    assert faults_of(api, job).split("; ") == [
        "spec.runPolicy.ttlSecondsAfterFinished: must be at least 0, not -1",
        "spec.runPolicy.activeDeadlineSeconds: must be at least 0, not -1",
    ]
    run_a_healthy_job(api)
    assert state(api.refresh(job)) == "Failed"
    assert accepted(controller, "create", "pods") == ["healthy-master-0"]


def test_all_faults_are_listed_at_once_by_their_paths(api, controller):
    roles = {
        "Master": role(2, "Sometimes", container={"name": "main"}),
        "Worker": role("two", container={"image": None, "ports": [{"containerPort": 70000}]}),
        "Chief": role(),
    }
    job = pytorch("1st", roles, policy={"backoffLimit": 1.5, "suspend": "no"}, nprocPerNode=4)
    job["metadata"]["annotations"] = {"trainwarden.io/unheard-of": "1"}

    assert {fault.partition(": ")[0] for fault in faults_of(api, job).split("; ")} == {
        "metadata.name",
        "metadata.annotations[trainwarden.io/unheard-of]",
        "spec.nprocPerNode",
        "spec.runPolicy.backoffLimit",
        "spec.runPolicy.suspend",
        f"{ROLES}.Chief",
        f"{ROLES}.Master.replicas",
        f"{ROLES}.Master.restartPolicy",
        f"{ROLES}.Master.template.spec.containers",
        f"{ROLES}.Worker.replicas",
        f"{ROLES}.Worker.template.spec.containers[0].image",
        f"{ROLES}.Worker.template.spec.containers[0].ports[0].containerPort",
    }


def test_a_job_past_a_limit_is_told_the_limit_and_costs_no_request(api, controller):
    billions = pytorch("billions", {"Master": role(), "Worker": role(2_000_000_000)})
    in_total = mpi("in-total", {"Launcher": role(), "Worker": role(MAX_REPLICAS)})
    oversized = pytorch("oversized", {"Master": role(command="x" * 2 * MAX_SPEC_BYTES)})

    assert f"Worker.replicas: must be at most {MAX_REPLICAS}" in faults_of(api, billions)
    assert f"the limit is {MAX_REPLICAS}" in faults_of(api, in_total)
    assert f"the limit is {MAX_SPEC_BYTES}" in faults_of(api, oversized)
    assert controller.requests(resource="pods", verb="create") == []


def test_a_spec_that_is_no_spec_at_all_still_gets_an_answer(api, controller):
    for number, spec in enumerate([None, "text", [], 7, {}, {"pytorchReplicaSpecs": {}}]):
        assert faults_of(api, {**pytorch(f"j{number}"), "spec": spec}).startswith("spec")


def test_a_bad_edit_blocks_a_job_that_has_run_and_it_can_still_finish(api, cluster, controller):
    job = api.create(pytorch(policy={"cleanPodPolicy": "All"}))
    wait_until_running(api, job)

    api.patch(job, {"spec": {"pytorchReplicaSpecs": "gone"}})

    assert ROLES in api.wait_for(job, "Blocked", "InvalidSpec")["message"]
    assert len(api.list(PODS)) == 3
    cluster.nodes.exit(api.namespace, "j-master-0", 0)
    api.wait_for(job, "Succeeded")
    api.wait_for_pods(job, 0)


def test_no_damaged_job_goes_unanswered_or_keeps_another_from_running(api, start_controller):
    rng = random.Random(1)
    kinds = shipped_kinds()
    jobs = []
    for number in range(DAMAGED_JOBS):
        document = valid_job(kinds[number % len(kinds)], f"j{number}")
        job = api.create(damaged_spec(document, rng) if rng.random() < 0.8 else document)
        if rng.random() < 0.3:
            annotations = damaged_annotations(job["metadata"]["uid"], rng)
            job = api.patch(job, {"metadata": {"annotations": annotations}})
        if rng.random() < 0.3:
            body = {**job, "status": damaged_status(rng)}
            name = job["metadata"]["name"]
            api.client.update(resource_of(job), api.namespace, name, body, subresource="status")
        jobs.append(job)

    controller = start_controller()
    run_a_healthy_job(api)

    def all_answered():
        assert controller.metric("workqueue_depth") == 0
        current = [job for kind in kinds for job in api.list(kind.resource).values()]
        for job in current:
            assert isinstance(job.get("status"), dict), job
            assert job["status"].get("conditions"), job
        return current

    answered = eventually(all_answered)
    expired = [
        name for kind in kinds for name in accepted(controller, "delete", kind.resource.plural)
    ]
    assert len(answered) + len(expired) == len(jobs) + 1
    assert "InternalError" not in str(answered)
    assert controller.get("/livez")[0] == controller.get("/readyz")[0] == 200
    # The damage must be neither always fatal nor always harmless, or this test would show little.
    assert all(word in str(answered) for word in ("InvalidSpec", "PodRejected", "JobRunning"))
