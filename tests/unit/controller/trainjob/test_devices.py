"""A TrainJob's devices: how they are merged, and the processes and slots that follow from them."""

import pytest

from controller.settings import JobSettings
from tests.support.devices import claim, claim_template, request, using
from tests.support.jobs import env_of
from tests.support.trainjobs import merged, mpi_runtime, patch, pods_of, runtime, trainer

GPU, CHIP, CORES = "nvidia.com/gpu", "example.test/chip", {"cpu": 24}
PER_NODE = {"resourceClaimsPerNode": [{"name": "devices", "resourceClaimTemplateName": "each"}]}


def node(job):
    return pods_of(job)["j-node-0-0"]


def warned(job):
    return [each.problem for each in job.kind.warnings(job) if each.path.endswith("numProcPerNode")]


@pytest.mark.parametrize(
    ("resource", "processes", "is_warned"),
    [
        ("habana.ai/gaudi", "8", False),
        ("google.com/tpu", "8", False),
        (CHIP, "8", False),
        ("amd.com/cpx_nps4", "auto", False),
        ("nvidia.com/gpu.shared", "auto", False),
        ("rdma/hca", "24", False),
        ("aws.amazon.com/neuroncore", "24", True),
        ("example.test/other", "24", True),
    ],
)
def test_torch_starts_a_process_for_each_device_or_warns(resource, processes, is_warned):
    given = {"resourcesPerNode": {"limits": CORES | {resource: 8}}}

    job = merged(runtime(), settings=JobSettings(accelerators=(CHIP,)), trainer=given)

    assert env_of(node(job))["PET_NPROC_PER_NODE"] == processes
    assert bool(warned(job)) == is_warned
    assert not warned(merged(runtime(), trainer=given | {"numProcPerNode": 2}))


@pytest.mark.parametrize(
    ("found", "processes"),
    [
        ([claim_template(request(2))], "auto"),
        ([claim_template(request(4, "tpu.google.com"))], "4"),
        ([claim_template(request(1, "dra.net"))], "24"),
        ([], "auto"),
    ],
)
def test_torch_goes_by_a_claim_and_takes_one_that_it_cannot_read_for_gpus(found, processes):
    template = runtime(trainer(**using(claim_template(), requests=CORES)))

    assert env_of(node(merged(template, objects=found)))["PET_NPROC_PER_NODE"] == processes


def test_only_the_requests_that_the_main_container_uses_make_workers():
    shared = claim(request(2), request(1, name="other"))
    parts = using(shared, claims=[{"name": "devices", "request": "main"}])
    template = runtime(trainer(**parts), policy={"numNodes": 3, "xgboost": {}})

    job = merged(template, objects=[shared])

    assert (env_of(node(job))["DMLC_NUM_WORKER"], job.roles["node-0"].gpus) == ("6", 3)


@pytest.mark.parametrize(("count", "slots"), [(4, 4), (None, 1)])
def test_mpi_has_a_slot_for_each_claimed_device_or_warns(count, slots):
    template = mpi_runtime(mpi={"runLauncherAsNode": False})

    job = merged(template, objects=[claim_template(request(count))], trainer=PER_NODE)

    assert job.jobset.hostfile.count(f" slots={slots}\n") == 3
    assert bool(warned(job)) == (count is None)
    assert "resourceClaims" not in pods_of(job)["j-launcher-0-0"]["spec"]


def test_claims_per_node_replace_those_of_the_runtime_and_the_patches_by_name():
    nic = {"name": "nic", "resourceClaimTemplateName": "nics"}
    of_node = {"name": "node", "resources": {"claims": [{"name": "nic"}]}}
    patches = [patch(resourceClaims=[nic], containers=[of_node])]
    template = runtime(trainer(**using(claim())))

    spec = node(merged(template, trainer=PER_NODE, runtimePatches=patches))["spec"]

    assert spec["resourceClaims"] == [*PER_NODE["resourceClaimsPerNode"], nic]
    assert spec["containers"][0]["resources"] == {"claims": [{"name": "devices"}, {"name": "nic"}]}


@pytest.mark.parametrize(
    ("name", "given", "request_", "limit"),
    [
        (GPU, {"limits": 2}, "2", "2"),
        (GPU, {"limits": 8}, "8", "8"),
        (GPU, {"requests": 2}, "2", "2"),
        (GPU, {"requests": 2, "limits": 3}, "2", "3"),
        ("cpu", {"limits": 2}, "2", "2"),
        ("cpu", {"limits": 8}, "4", "8"),
        ("cpu", {"requests": 2}, "2", "4"),
        ("cpu", {"requests": 8}, "8", "8"),
    ],
)
@pytest.mark.parametrize("is_patch", [False, True])
def test_the_runtimes_amount_gives_way_to_one_that_it_contradicts(
    name, given, request_, limit, is_patch
):
    own = {"resources": {"requests": {name: 4}, "limits": {name: 4}}}
    resources = {side: {name: amount} for side, amount in given.items()}
    spec = {"trainer": {"resourcesPerNode": resources}}
    if is_patch:
        spec = {"runtimePatches": [patch(containers=[{"name": "node", "resources": resources}])]}

    [container] = node(merged(runtime(trainer(container=own)), **spec))["spec"]["containers"]

    assert container["resources"] == {"requests": {name: request_}, "limits": {name: limit}}
