"""What becomes of a pod that ends, under each restartPolicy."""

import pytest

from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    conditions,
    counts,
    creations,
    event_counts,
    name_of,
    replacement,
    running_launcher,
    states,
)

pytestmark = pytest.mark.quick


def test_exit_code_replaces_a_pod_that_a_signal_ended(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(), "Worker": role(2, "ExitCode")}))
    pods = api.wait_for_pods(job, 3, "Running")
    api.wait_for(job, "Running")

    nodes.exit("j-worker-0", 128)

    replacement(api, pods["j-worker-0"])
    becomes(lambda: states(api, job), ["Created", "Running", "Restarting", "Running"])
    assert conditions(api, job) == [
        "Created=True/PyTorchJobCreated",
        "Running=True/PyTorchJobRunning",
    ]
    becomes(lambda: counts(api, job), {"Master": {"active": 1}, "Worker": {"active": 2}})
    becomes(lambda: creations(controller), {"j-master-0": 1, "j-worker-0": 2, "j-worker-1": 1})
    becomes(lambda: event_counts(api, job).get("PyTorchJobRestarting"), 1)
    [event] = [each for each in api.events(job) if each["reason"] == "PyTorchJobRestarting"]
    assert event["type"] == "Warning"
    assert "j-worker-0" in event["message"]
    assert "code 128" in event["message"]


def test_an_ended_mpi_worker_is_replaced_under_on_failure(api, controller, nodes):
    roles = {"Launcher": role(), "Worker": role(2, "OnFailure")}
    document = mpi(roles=roles, policy={"backoffLimit": 0})
    job = api.create(recovering(document, trust_exit_zero="true"))
    api.wait_for(job, "Running")
    pods, launcher = api.children(job), running_launcher(api, job)

    nodes.exit("j-worker-0", 0)
    nodes.evict("j-worker-1")

    for name in ("j-worker-0", "j-worker-1"):
        replacement(api, pods[name])
    api.wait_for(job, "Running")
    nodes.exit(name_of(launcher))
    api.wait_for(job, "Succeeded")
