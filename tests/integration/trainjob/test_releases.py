"""The fields of Trainer's other releases, under our CRDs."""

import pytest

from controller.kube.errors import ApiError
from tests.support.jobs import env_of
from tests.support.lifecycle import becomes, event_counts
from tests.support.trainjobs import (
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
