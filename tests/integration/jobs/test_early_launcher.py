"""A launcher that fails while its workers are still starting says so."""

import json

from tests.support.jobs import mpi, role
from tests.support.lifecycle import name_of, running_launcher


def test_the_failure_says_that_no_worker_had_started(api, controller, nodes, cli):
    roles = {"Launcher": role(), "Worker": role(2, script="pending")}
    job = api.create(mpi(roles=roles, policy={"backoffLimit": 1}))

    nodes.exit(name_of(running_launcher(api, job)), 255)

    assert "No worker had started" in api.wait_for(job, "Failed")["message"]
    advice = json.loads(cli("explain", "j", "-ojson").stdout)["nextStep"]
    assert "launcherCreationPolicy: WaitForWorkersReady" in advice
