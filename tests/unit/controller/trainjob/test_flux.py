"""What the Flux policy makes of a job."""

import re
from base64 import b64decode

import pytest

from controller.api.roles import ReplicaIndexes
from controller.kinds.trainjob import flux
from controller.lifecycle.replicas import with_results
from tests.support.trainjobs import merged, pods_of, runtime, trainer

ENTRYPOINT = ["/bin/bash", "/etc/flux-config/entrypoint.sh"]


def flux_job(node=None, **given):
    return merged(runtime(node or trainer(), policy={"numNodes": 3, "flux": {}}), trainer=given)


def spec_of(job):
    return pods_of(job)["j-node-0-0"]["spec"]


def test_the_script_gets_the_jobs_shape_and_each_word_of_its_command():
    job = flux_job(
        command=["sh", "-c"],
        args=["train --lr 1"],
        numProcPerNode=4,
        resourcesPerNode={"limits": {"nvidia.com/gpu": 2}},
    )

    [main] = spec_of(job)["containers"]
    shape = ["j-node-0-[0-2]", "j", "3", "4", "2"]
    assert main["command"] == [*ENTRYPOINT, *shape, "sh", "-c", "train --lr 1"]
    assert "args" not in main
    assert not list(job.kind.warnings(job))


def test_one_node_without_a_command_runs_only_its_broker():
    [main] = spec_of(flux_job(numNodes=1))["containers"]

    assert main["command"] == [*ENTRYPOINT, "j-node-0-0", "j", "1", "1", "0"]


def test_a_variable_chooses_the_image_that_flux_comes_from():
    chosen = flux_job(env=[{"name": "FLUX_VIEW_IMAGE", "value": "example.test/view:2"}])

    assert spec_of(chosen)["initContainers"][0]["image"] == "example.test/view:2"
    assert spec_of(flux_job())["initContainers"][0]["image"] == flux.VIEW_IMAGE


def test_only_the_first_pods_success_is_the_jobs():
    job = flux_job()

    assert job.kind.has_succeeded(job, with_results(job, {"node-0": {0}}))
    assert not job.kind.has_succeeded(job, with_results(job, {"node-0": {1, 2}}))


def test_the_runtimes_own_shared_memory_stays():
    own = {"name": "shm", "mountPath": "/dev/shm"}
    node = trainer(container={"volumeMounts": [own]}, pod={"volumes": [{"name": "shm"}]})

    mounts = spec_of(flux_job(node))["containers"][0]["volumeMounts"]

    assert [each for each in mounts if each["mountPath"] == "/dev/shm"] == [own]


def test_every_volume_has_its_source():
    job = flux_job()
    children = {each.name for each in job.kind.attachments(job, ReplicaIndexes())}

    volumes = {each["name"]: each for each in spec_of(job)["volumes"]}

    assert volumes["flux-config"]["configMap"]["name"] in children
    assert volumes["flux-curve"]["secret"]["secretName"] in children


def test_each_job_gets_a_key_pair_of_its_own_in_zeromqs_encoding():
    texts = [b64decode(flux.new_certificate()["data"]["curve.cert"]).decode() for _ in range(2)]

    assert len(set(re.findall(r'-key = "(.{40})"', "".join(texts)))) == 4
    # The example in ZeroMQ's RFC 32.
    assert flux.z85(bytes.fromhex("864FD26FB559F75B")) == "HelloWorld"


FROM_A_SECRET = {
    "name": "FLUX_VIEW_IMAGE",
    "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}},
}


@pytest.mark.parametrize(
    ("node", "given", "words"),
    [
        (trainer(copies=3), {}, "replicas: must be 1 under the flux policy"),
        (trainer(pod={"initContainers": [{"name": "flux-installer", "image": "a"}]}), {}, "adds"),
        (trainer(), {"env": [FROM_A_SECRET]}, "must give FLUX_VIEW_IMAGE as a value"),
        (trainer(), {"numProcPerNode": "gpu"}, "must be a number under the flux policy"),
    ],
)
def test_what_cannot_work_is_refused(node, given, words):
    assert words in " ".join(map(str, flux_job(node, **given).faults))
