"""The fields of Trainer's other releases, under our CRDs."""

import pytest

from controller.kube.errors import ApiError
from tests.support.jobs import env_of
from tests.support.trainjobs import runtime, submit, trainer, trainjob, wait_until_healthy


def test_the_crds_store_trainer_2_1s_fields_and_slices_run(api, controller):
    template = runtime(
        trainer(copies=2), policy={"numNodes": 2, "torch": {"numProcPerNode": "gpu"}}
    )
    volume = {"name": "saves", "emptyDir": {}}
    overrides = [{"targetJobs": [{"name": "node"}], "spec": {"volumes": [volume]}}]

    job = submit(api, template, podTemplateOverrides=overrides)

    wait_until_healthy(api, job, "node-0-0", "node-1-0")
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
