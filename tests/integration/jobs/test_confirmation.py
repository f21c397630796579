"""A success is announced only once the kubelets of the lead's peers have borne it out."""

import pytest

from controller.api import labels
from localcluster import SCRIPT_ANNOTATION
from tests.support.jobs import pytorch, role
from tests.support.lifecycle import annotate, counts, history
from tests.support.outcomes import wait_until_running

pytestmark = pytest.mark.quick


def two(lead):
    return {name: role(1, "OnFailure") for name in (lead, "Worker")}


def running(api, document):
    job = api.create(document)
    wait_until_running(api, job, 2)
    return job, api.children(job)


def test_a_healthy_job_needs_no_logs_and_shows_no_result_until_it_is_confirmed(
    api, start_controller, nodes
):
    start_controller("--no-read-logs")
    job, pods = running(api, pytorch(roles=two("Master")))

    nodes.exit("j-master-0", 0)

    api.wait_for(job, "Succeeded")
    statuses = [each["status"] for each in history(api, job) if "status" in each]
    [waiting] = [s for s in statuses if "Success waits for" in s["conditions"][-1]["message"]][-1:]
    assert not waiting["replicaStatuses"]["Master"].get("succeeded")
    assert api.refresh(pods["j-worker-0"])["spec"]["tolerations"][-1]["key"] == labels.ASKED_AT


def test_a_kubelet_that_does_not_answer_blocks_the_success_even_across_a_restart(
    api, start_controller, nodes, cli
):
    controller = start_controller("--blocked-after=2s")
    job, pods = running(api, pytorch(roles=two("Master")))
    annotate(api, pods["j-worker-0"], {SCRIPT_ANNOTATION: "silent"})

    nodes.exit("j-master-0", 0)

    assert "j-worker-0" in api.wait_for(job, "Blocked", "SuccessUnconfirmed")["message"]
    controller.restart()
    assert "trust-exit-zero=true" in cli("explain", "j").stdout
    assert "Master" not in counts(api, job)
    annotate(api, job, {labels.TRUST_EXIT_ZERO: "true"})
    api.wait_for(job, "Succeeded")
