"""What `convert`, `validate` and `doctor` make of the files and CRDs of Trainer's releases."""

import pytest
import yaml
from click.testing import CliRunner

from controller.install.crds import crds_of
from controller.kinds.trainjob.kind import TrainJob
from controller.settings import JobSettings
from tests.support.trainjobs import merged, patch, pods_of, replicated, runtime, trainer, trainjob
from trainwarden.cli import main
from trainwarden.doctor.trainer_crds import judge

GPU = "nvidia.com/gpu"


def run(command, *documents):
    text = yaml.safe_dump_all(documents)
    return CliRunner().invoke(main, [command, "-"], input=text, catch_exceptions=False)


def converted(*documents):
    result = run("convert", *documents)
    assert result.exit_code == 0, result.stderr
    return *yaml.safe_load_all(result.stdout), result.stderr


def override(*names, **spec):
    return {"targetJobs": [{"name": name} for name in names], "spec": spec}


@pytest.mark.parametrize(("of_runtime", "of_job"), [("auto", "auto"), (4, None), (4, "auto")])
def test_convert_gives_the_same_pods_without_the_older_fields(of_runtime, of_job):
    policy = {"torch": {"numProcPerNode": of_runtime, "elasticPolicy": {}}}
    template = runtime(trainer(), replicated("side"), policy=policy)
    job = trainjob(
        trainer={"numProcPerNode": of_job},
        labels={"team": "a"},
        podTemplateOverrides=[
            override("node", "side", nodeSelector={"a": "1", "b": "1"}),
            override("node", nodeSelector={"a": "2"}),
        ],
        runtimePatches=[patch("trainwarden.io/convert-1", nodeSelector={"b": "3"})],
    )

    new_job, new_template, remarks = converted(job, template)

    assert pods_of(merged(new_template, new_job)) == pods_of(merged(template, job))
    assert new_template["spec"]["mlPolicy"] == {"torch": {}}
    assert set(new_job["spec"]) == {"runtimeRef", "trainer", "runtimePatches"}
    assert len({each["manager"] for each in new_job["spec"]["runtimePatches"]}) == 3
    assert ("give any other job" in remarks, "elasticPolicy" in remarks) == (of_runtime == 4, True)
    assert converted(new_job, new_template) == (new_job, new_template, "")


def test_convert_says_when_a_word_is_lost_and_refuses_a_faulty_job():
    job, remarks = converted(trainjob(trainer={"numProcPerNode": "cpu"}))

    assert job["spec"]["trainer"] == {}
    assert "spec.trainer.numProcPerNode: is left out" in remarks
    assert run("convert", trainjob(podTemplateOverrides=[{"spec": 1}])).exit_code == 1


def test_validate_blames_the_object_that_has_the_bad_resource():
    halves = {"limits": {GPU: "500m"}}
    memory = {"resourcesPerNode": {"limits": {"memory": "1Gi"}}}

    of_runtime = runtime(trainer(container={"resources": halves})), trainjob(trainer=memory)
    of_job = runtime(), trainjob(trainer={"resourcesPerNode": {"requests": {GPU: 1}}})

    assert "error: TrainingRuntime/r spec.template" in run("validate", *of_runtime).stdout
    assert f"error: spec.trainer.resourcesPerNode.limits.{GPU}:" in run("validate", *of_job).stdout


def test_validate_names_an_unknown_field_once_and_refuses_an_optimizationjob():
    sweep = trainjob() | {"kind": "OptimizationJob"}

    assert run("validate", runtime(), trainjob(novelty=1)).stdout.count("novelty") == 1
    assert "error: kind: OptimizationJob is not served" in run("validate", sweep).stdout


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        (["podTemplateOverrides"], "warning", "Trainer 2.1: they are older than 2.2"),
        (["runtimePatches"], "ok", "Trainer 2.2"),
        (["runtimePatches", "resourceClaimsPerNode"], "ok", "Trainer 2.4 or later"),
    ],
)
def test_doctor_knows_trainers_crd_by_its_fields(fields, status, words):
    schema = {"properties": {"spec": {"properties": {name: {} for name in fields}}}}

    answer = judge({"spec": {"versions": [{"schema": {"openAPIV3Schema": schema}}]}})

    assert answer[0] == status
    assert words in answer[1]


def test_doctor_knows_our_crd_and_an_earlier_one():
    crd = crds_of(TrainJob(JobSettings()))[0]
    assert judge(crd) == ("ok", "TrainJob's CRDs are trainwarden's")

    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    del schema["properties"]["spec"]["properties"]["podTemplateOverrides"]
    assert "earlier trainwarden" in judge(crd)[1]
