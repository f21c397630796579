"""backoffLimit counts restarts and replacements together, and never forgets one."""

import pytest

from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import (
    becomes,
    counts,
    creations,
    existing,
    name_of,
    replacement,
    running_launcher,
)

pytestmark = pytest.mark.quick


def test_n_allows_n_replacements_though_the_controller_is_killed_after_each(api, controller, nodes):
    roles = {"Master": role(1, "ExitCode"), "Worker": role(1, "ExitCode")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 2}))
    worker = existing(api, "j-worker-0")

    for _ in range(2):
        nodes.exit("j-worker-0", 137)
        worker = replacement(api, worker)
        controller.restart()
    nodes.exit("j-worker-0", 137)

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    assert "j-worker-0" in message
    assert "code 137" in message
    assert creations(controller) == {"j-master-0": 1, "j-worker-0": 3}


def test_an_mpi_launcher_is_counted_under_either_restart_policy(api, controller, nodes):
    for name, restart in (("replaced", "Never"), ("in-place", "OnFailure")):
        roles = {"Launcher": role(1, restart), "Worker": role()}
        job = api.create(mpi(name, roles, policy={"backoffLimit": 0}))
        api.wait_for(job, "Running")
        launcher = name_of(running_launcher(api, job))

        nodes.exit(launcher, 3, message="no route to worker")

        message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
        for fact in (launcher, "code 3", "no route to worker"):
            assert fact in message
        becomes(lambda job=job: counts(api, job), {"Launcher": {"failed": 1}})
