"""What becomes of a job's devices when the cluster changes under it."""

import pytest

from controller.api import labels
from tests.support.devices import claim_template, request, using
from tests.support.jobs import pytorch, role
from tests.support.lifecycle import event_counts


def claiming(template):
    parts = using(template)
    worker = role(script="manual", container=parts["container"], **parts["pod"])
    return pytorch(roles={"Worker": worker})


def test_the_count_outlasts_the_template_and_the_controller(api, controller, nodes):
    template = api.create(claim_template(request(2)))
    job = api.create(claiming(template))
    api.wait_for_pods(job, 1)

    api.delete(template)
    controller.restart()
    nodes.start("j-worker-0")

    api.wait_for(job, "Running")
    assert '"held":2' in api.refresh(job)["metadata"]["annotations"][labels.STATE]


@pytest.mark.parametrize("has_dra", [True, False])
def test_a_pod_that_runs_without_its_claims_is_reported(api, controller, nodes, has_dra):
    job = api.create(claiming(api.create(claim_template(request()))))
    [pod] = api.wait_for_pods(job, 1).values()
    if not has_dra:
        api.patch(pod, {"spec": {"resourceClaims": None}})

    nodes.start("j-worker-0")

    api.wait_for(job, "Running")
    assert event_counts(api, job).get("ClaimsDropped", 0) == (not has_dra)
