"""The fields of Trainer's other releases, under our CRDs."""

import pytest

from controller.kube.errors import ApiError
from tests.support.jobs import env_of
from tests.support.lifecycle import becomes, event_counts
from tests.support.trainjobs import (
    patch,
    replicated,
    runtime,
    submit,
    trainer,
    trainjob,
    wait_until_healthy,
)

EXCLUSIVE, HOST = "alpha.jobset.sigs.k8s.io/exclusive-topology", "kubernetes.io/hostname"


def test_the_crds_store_trainer_2_1s_fields_and_slices_run(api, controller):
    template = runtime(
        trainer(copies=2), policy={"numNodes": 4, "torch": {"numProcPerNode": "gpu"}}
    )
    template["spec"]["template"]["metadata"] = {"annotations": {EXCLUSIVE: HOST}}
    volume = {"name": "saves", "emptyDir": {}}
    overrides = [{"targetJobs": [{"name": "node"}], "spec": {"volumes": [volume]}}]

    job = submit(api, template, podTemplateOverrides=overrides)

    wait_until_healthy(api, job, "node-0-0", "node-0-1", "node-1-0", "node-1-1")
    nodes = [pod["spec"]["nodeName"] for _, pod in sorted(api.children(job).items())]
    assert nodes[0] == nodes[1] != nodes[2] == nodes[3]
    for pod in api.children(job).values():
        assert volume in pod["spec"]["volumes"]
        assert env_of(pod)["PET_NPROC_PER_NODE"] == "gpu"
    with pytest.raises(ApiError, match="must be a number, or Kueue"):
        api.create(trainjob("word", trainer={"numProcPerNode": "auto"}))


def test_a_runtime_with_a_native_gang_fails_its_job_by_name(api, controller):
    template = runtime()
    template["spec"]["scheduling"] = {"schedulingPolicy": {"gang": {}}}

    failed = api.wait_for(submit(api, template), "Failed", "InvalidSpec")

    assert "TrainingRuntime/r spec.scheduling: is not served" in failed["message"]


def test_a_job_that_came_before_its_runtime_still_gets_its_warnings(api, controller):
    job = api.create(trainjob(trainer={"command": ["train"]}))
    api.wait_for(job, "Blocked", "MissingDependency")

    api.create(runtime(replicated()))

    becomes(lambda: event_counts(api, job).get("IneffectiveSetting"), 1)


def test_a_rule_matches_a_condition_that_another_controller_gave_the_pod(api, controller):
    rule = {"action": "FailJob", "onPodConditions": [{"type": "ConfigIssue"}]}
    node = trainer(pod={"restartPolicy": "Never"}, podFailurePolicy={"rules": [rule]})
    job = submit(api, runtime(node))
    wait_until_healthy(api, job)

    pod = api.children(job)["j-node-0-1"]
    marked = [*pod["status"]["conditions"], {"type": "ConfigIssue", "status": "True"}]
    api.patch(pod, {"status": {"conditions": marked}}, subresource="status")
    api.delete(pod)

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert "rules[0] of its podFailurePolicy" in message


@pytest.mark.parametrize(
    ("of_runtime", "of_job", "place"),
    [
        ({"a": "not a label"}, {}, "TrainingRuntime/r spec.template.spec.replicatedJobs[0]"),
        ({}, {"a": "not a label"}, "spec.runtimePatches[0].trainingRuntimeSpec"),
    ],
)
def test_a_rejected_pod_names_the_object_with_the_bad_value(
    api, controller, of_runtime, of_job, place
):
    template = runtime(trainer(pod={"nodeSelector": of_runtime}))
    patches = [patch(nodeSelector=of_job)] if of_job else []

    failed = api.wait_for(submit(api, template, runtimePatches=patches), "Failed", "PodRejected")

    assert f"That comes from {place}" in failed["message"]
