"""A Job's limits, a JobSet's failure policy and our annotations, on one TrainJob."""

import json

import pytest

from controller.kube.resources import PODS
from tests.support.lifecycle import (
    becomes,
    creations,
    restarts,
    states,
)
from tests.support.trainjobs import (
    runtime,
    submit,
    trainer,
    wait_until_healthy,
    with_initializer,
)

pytestmark = pytest.mark.quick

NEVER = {"restartPolicy": "Never"}


def on_exit(code, action):
    return {"action": action, "onExitCodes": {"operator": "In", "values": [code]}}


def test_the_failure_policy_restarts_all_until_max_restarts(api, controller, nodes):
    node = {"pod": NEVER, "backoffLimit": 0}
    job = submit(api, with_initializer(node=node, failurePolicy={"maxRestarts": 1}))
    wait_until_healthy(api, job, "dataset-initializer-0-0")
    nodes.exit("j-dataset-initializer-0-0", 0)
    wait_until_healthy(api, job, attempt=0)

    api.client.delete(PODS, api.namespace, "j-node-0-0")
    wait_until_healthy(api, job, attempt=1)
    nodes.exit("j-node-0-1", 137)
    wait_until_healthy(api, job, attempt=2)
    assert [each["charged"] for each in restarts(api, job)[1]] == [False, True]
    assert states(api, job) == []
    nodes.exit("j-node-0-0", 3)

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    assert message.startswith("maxRestarts 1 is used up. Last, pod j-node-0-0")
    assert creations(controller) == {
        "j-dataset-initializer-0-0": 1,
        "j-node-0-0": 3,
        "j-node-0-1": 3,
    }


def test_our_annotations_restart_the_gang_and_fail_it_whatever_the_runtime_says(
    api, controller, nodes, cli
):
    rules = [on_exit(42, "FailJob") | {"onRoles": ["node"]}]
    settings = {"restart_scope": "job", "failure_policy": rules}
    job = submit(api, runtime(failurePolicy={"maxRestarts": 5}), settings)
    wait_until_healthy(api, job, attempt=0)

    nodes.exit("j-node-0-1", 1)
    wait_until_healthy(api, job, attempt=1)
    becomes(lambda: json.loads(cli("explain", "j", "-ojson").stdout)["state"], "Running")
    nodes.exit("j-node-0-1", 42)

    assert (
        "rules[0] of the failure policy" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    )
    result = cli("wait", "trainjob/j")
    assert (result.returncode, "code 42" in result.stdout) == (1, True)


def test_a_stuck_pod_is_named_and_then_fails_the_start_timeout(api, controller, cli):
    nowhere = {"pod": {"nodeSelector": {"zone": "none"}}}
    job = submit(api, runtime(trainer(**nowhere)))

    assert "j-node-0-0" in api.wait_for(job, "Blocked", "Unschedulable")["message"]
    advice = json.loads(cli("explain", "j", "-ojson").stdout)["nextStep"]
    assert "runtimePatches" in advice
    api.patch(job, {"metadata": {"annotations": {"trainwarden.io/start-timeout": "1s"}}})

    assert "Unschedulable" in api.wait_for(job, "Failed", "StartTimeout")["message"]
    api.wait_for_pods(job, 0)
