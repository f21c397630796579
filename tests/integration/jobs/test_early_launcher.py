"""A launcher that fails while its workers are still starting says so."""

import json

import pytest

from tests.support.jobs import mpi, role
from tests.support.lifecycle import becomes, name_of, restarts, running_launcher


@pytest.mark.parametrize(("policy", "limit"), [("OnFailure", 2), ("Never", 1)])
def test_the_failure_says_that_no_worker_had_started(api, controller, nodes, cli, policy, limit):
    """Under mpi-operator too, each of these limits is used up by the second exit."""
    roles = {"Launcher": role(restart=policy), "Worker": role(2, script="pending")}
    job = api.create(mpi(roles=roles, policy={"backoffLimit": limit}))

    nodes.exit(name_of(running_launcher(api, job)), 255)
    becomes(lambda: restarts(api, job)[0], 1)
    nodes.exit(name_of(running_launcher(api, job)), 255)

    assert "No worker had started" in api.wait_for(job, "Failed")["message"]
    advice = json.loads(cli("explain", "j", "-ojson").stdout)["nextStep"]
    assert "launcherCreationPolicy: WaitForWorkersReady" in advice
