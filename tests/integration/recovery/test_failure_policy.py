"""`failure-policy`: the first rule that matches decides, and otherwise the restart policy."""

import pytest

from controller.kube.resources import PODS
from tests.support.features.failure_policy import running
from tests.support.jobs import mpi, pytorch
from tests.support.lifecycle import (
    launcher_job,
    name_of,
    replacement,
    restarts,
    running_launcher,
    uids,
)
from tests.support.outcomes import wait_until_running

pytestmark = pytest.mark.quick


def test_a_drain_and_an_eviction_can_be_charged(api, controller, nodes):
    job, pods = running(api, pytorch(policy={"backoffLimit": 1}))
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "j-worker-0"}}
    api.client.request("POST", PODS.path(api.namespace, "j-worker-0", "eviction"), body=eviction)
    replacement(api, pods["j-worker-0"])
    wait_until_running(api, job)

    nodes.evict("j-worker-1")

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    assert "was evicted" in message
    assert "EvictionByEvictionAPI" in message


def test_a_launcher_is_retried_alone_until_a_rule_ends_it(api, controller, nodes):
    job, _ = running(api, mpi())
    old = launcher_job(api, job)
    workers = {name: uid for name, uid in uids(api, job).items() if "worker" in name}
    nodes.exit(name_of(running_launcher(api, job)), 1)
    replacement(api, old)

    nodes.exit(name_of(running_launcher(api, job)), 42)

    assert "rules[0]" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert workers.items() <= uids(api, job).items()
    assert restarts(api, job)[0] == 1
