"""DRA with the real scheduler. ResourceSlices that the test writes stand in for a driver."""

import json

import pytest

from controller.kube.resources import QUOTAS
from localcluster.simulated_nodes import NAMES
from tests.support.cli import trainwarden
from tests.support.controller import Controller
from tests.support.devices import claim_template, device_class, request, resource_slice, using
from tests.support.health import Account, shipped_grants
from tests.support.jobs import env_of, pytorch, role
from tests.support.lifecycle import becomes, restarts
from tests.support.trainjobs import runtime, submit, trainer
from tests.support.waiting import eventually


@pytest.fixture
def chips(api, cluster):
    """The name of a DeviceClass of which one node has four devices."""
    name = f"{api.namespace}.example.test"
    objects = [device_class(name), resource_slice(name, NAMES[0], 4)]
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    cluster.kubectl("create", "-f=-", stdin=manifest)
    yield name
    cluster.kubectl("delete", "-f=-", stdin=manifest)


def without_claims():
    return {grant for grant in shipped_grants() if grant[1] != "resource.k8s.io"}


def claiming(name, template, pods):
    parts = using(template)
    return pytorch(name, {"Worker": role(pods, container=parts["container"], **parts["pod"])})


def test_claimed_devices_are_counted_and_a_wait_for_them_is_explained(
    api, cluster, chips, start_controller, cli
):
    # This user may not read claims, and gives no flag.
    reader = Account(cluster, api.namespace, without_claims())

    def held():
        result = trainwarden("usage", "-ojson", "-n", api.namespace, KUBECONFIG=reader.kubeconfig)
        return json.loads(result.stdout)["gpus"]

    controller = start_controller(f"--accelerators={chips}")
    pair = api.create(claim_template(request(2, chips), name="pair"))
    api.wait_for(api.create(claiming("first", pair, 2)), "Running")
    becomes(held, 4)
    becomes(lambda: controller.metric("trainwarden_gpus_held", job_namespace=api.namespace), 4)

    second = api.create(claiming("second", pair, 1))
    message = api.wait_for(second, "Blocked", "Unschedulable")["message"]
    assert f"2 devices of class {chips} through ResourceClaimTemplate pair" in message
    assert "get resourceslices" in json.loads(cli("explain", "second", "-ojson").stdout)["nextStep"]

    charged = f"{chips}.deviceclass.resource.k8s.io/devices"
    spec = {"hard": {charged: 9}}
    api.create({"apiVersion": "v1", "kind": QUOTAS.kind, "metadata": {"name": "q"}, "spec": spec})
    eventually(lambda: api.get(QUOTAS, "q")["status"].get("used") == {charged: "6"})
    third = api.create(claiming("third", pair, 2))
    assert charged in api.wait_for(third, "Blocked", "QuotaExceeded")["message"]
    assert not api.children(third)


def test_a_controller_that_may_not_read_claims_still_runs_their_jobs(api, cluster, chips):
    account = Account(cluster, api.namespace, without_claims())
    with Controller(cluster, f"--namespace={api.namespace}", kubeconfig=account.kubeconfig) as ours:
        template = api.create(claim_template(request(1, f"late.{chips}")))
        job = api.create(claiming("j", template, 1))
        message = api.wait_for(job, "Blocked", "MissingDependency")["message"]

        assert f"device class late.{chips} does not exist" in message
        assert "May not list and watch DRA claims" in ours.log


def test_pods_that_came_before_their_template_get_its_number_of_workers(
    api, chips, start_controller
):
    start_controller("--trainjob", f"--accelerators={chips}", "--blocked-after=1h")
    template = claim_template(request(2, chips))
    node = trainer(**using(template))
    pulling = {"annotations": {"localcluster.test/script": "pending"}}
    node["template"]["spec"]["template"]["metadata"] = pulling
    job = submit(api, runtime(node, policy={"numNodes": 2, "xgboost": {}}))
    api.wait_for_pods(job, 2)

    api.create(template)

    becomes(lambda: [env_of(p)["DMLC_NUM_WORKER"] for p in api.children(job).values()], ["4"] * 2)
    assert restarts(api, job)[0] == 0
