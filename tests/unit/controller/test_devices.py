"""Which devices a job's pods hold, what a quota charges for them, and what is stored of that."""

import json

import msgspec
import pytest

from controller.api import labels
from controller.api.job import JobObject
from controller.api.roles import GpuCounts
from controller.api.state_codec import encode_state
from controller.kinds.pytorch import PyTorchJob
from controller.quota import usage
from controller.settings import JobSettings
from tests.support.devices import GPU_CLASS, claim, claim_template, lookup_of, request, using
from tests.support.jobs import pytorch, role

CHIP = "example.test/chip"


def parsed(roles, *objects, state=None, **settings):
    document = pytorch(roles=roles)
    annotations = {labels.STATE: encode_state(state)} if state else {}
    document["metadata"] |= {"namespace": "ns", "uid": "u", "annotations": annotations}
    cached = msgspec.json.decode(json.dumps(document), type=JobObject)
    return PyTorchJob(JobSettings(**settings)).parse(cached, lookup_of(*objects))


def claiming(source, replicas=1, **resources):
    parts = using(source, **resources)
    return role(replicas, container=parts["container"], **parts["pod"])


@pytest.mark.parametrize(
    ("name", "is_counted"),
    [
        *(
            (name, True)
            for name in """nvidia.com/gpu nvidia.com/mig-1g.10gb amd.com/gpu amd.com/cpx_nps4
            amd.com/spx_nps1 google.com/tpu huawei.com/Ascend910 huawei.com/Ascend910B2
            aws.amazon.com/neuron aws.amazon.com/neurondevice habana.ai/gaudi gpu.intel.com/i915
            gpu.intel.com/xe npu.intel.com/accel""".split()  # noqa: SIM905
        ),
        *(
            (name, False)
            for name in """cpu nvidia.com/gpumem nvidia.com/gpumem-percentage nvidia.com/gpucores
            nvidia.com/priority nvidia.com/gpu.shared huawei.com/Ascend910B2-memory
            huawei.com/Ascend310P-core aws.amazon.com/neuroncore gpu.intel.com/i915_monitoring
            gpu.intel.com/millicores vpc.amazonaws.com/efa rdma/hca example.test/input
            example.test/output""".split()  # noqa: SIM905
        ),
    ],
)
def test_whole_accelerators_are_counted_and_shares_are_not(name, is_counted):
    job = parsed({"Master": role(container={"resources": {"limits": {name: 4}}})})

    assert job.roles["Master"].gpus == 4 * is_counted


def first_available(*counts):
    choices = [{"name": f"c{n}", **request(n)["exactly"]} for n in counts]
    return {"name": "main", "firstAvailable": choices}


@pytest.mark.parametrize(
    ("requests", "gpus", "charged"),
    [
        ([request(2), request(3, name="more")], 5, 5),
        ([{"name": "main", "exactly": {"deviceClassName": GPU_CLASS}}], 1, 1),
        ([request(2), request(1, "compute-domain-default-channel.nvidia.com", "imex")], 2, 2),
        ([request(2, "mig.nvidia.com")], 2, 0),
        ([request(2, "h100", name="gpus")], 2, 0),
        ([request(2, "dra.net", name="gpu-nic")], 0, 0),
        ([request(None)], 1, 32),
        ([first_available(4, 2)], 2, 4),
        ([request(2, adminAccess=True)], 0, 2),
        ([request(1, capacity={"requests": {"memory": "8Gi"}})], 0, 1),
    ],
)
def test_a_claim_counts_the_least_that_it_gets_and_is_charged_the_most(requests, gpus, charged):
    template = claim_template(*requests)

    job = parsed({"Master": claiming(template)}, template)

    assert job.roles["Master"].gpus == gpus
    [cost] = usage.of_pod(job.roles["Master"].template, (), job.devices).dependents
    assert cost.amounts.get(f"{GPU_CLASS}.deviceclass.resource.k8s.io/devices", 0) == charged * 1000


def test_a_claim_that_pods_share_is_counted_once_and_charged_to_none_of_them():
    shared, own = claim(request(4)), {"nvidia.com/gpu": 1}

    job = parsed({"Master": claiming(shared), "Worker": claiming(shared, 2, limits=own)}, shared)

    counts = GpuCounts(job.roles.values())
    assert (counts.of("Master", 0), counts.of("Worker", 0), counts.total) == (4, 1, 6)
    assert not usage.of_pod(job.roles["Master"].template, (), job.devices).dependents


def test_a_reader_without_the_flag_or_the_template_counts_by_what_was_stored():
    template = claim_template(request(2, "chips"), request(None, name="rest"))
    roles = {"Master": claiming(template, limits={CHIP: 4})}
    ours = parsed(roles, template, accelerators=(CHIP, "chips", "example.test/unused"))
    state = ours.state.with_lifetime(devices=ours.devices)

    assert ours.devices.added == ("chips", CHIP)
    assert ours.roles["Master"].gpus == parsed(roles, state=state).roles["Master"].gpus == 7
    assert parsed(roles).roles["Master"].gpus == 0


@pytest.mark.parametrize("odd", [7, "a", [7], [{"name": []}], [{"name": "a", "request": {}}], {}])
def test_lists_and_templates_of_any_shape_count_as_nothing(odd):
    template = claim_template() | {"spec": {"spec": {"devices": {"requests": odd}}}}
    master = role(container={"resources": {"claims": odd}}, resourceClaims=odd)

    job = parsed({"Master": master, "Worker": claiming(template)}, template)

    assert [each.gpus for each in job.roles.values()] == [0, 0]
