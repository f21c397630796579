"""Changing the number of workers of a job that runs."""

import pytest

from controller.kube.resources import CONFIG_MAPS, SERVICES
from tests.support.jobs import env_of, mpi, pytorch, role
from tests.support.lifecycle import (
    becomes,
    counts,
    creations,
    edit_role,
    existing,
    running_launcher,
    scale,
    states,
    uids,
)
from tests.support.outcomes import wait_until_running

pytestmark = pytest.mark.quick


def assert_replicas(api, job, *names):
    expected = {f"j-{name}" for name in names}
    becomes(lambda: (set(api.children(job)), set(api.children(job, SERVICES))), (expected,) * 2)


def test_scaling_touches_only_the_indexes_concerned_and_fails_nothing(api, controller):
    roles = {"Master": role(1, "Never"), "Worker": role(1, "Never")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 0}))
    wait_until_running(api, job, 2)
    first = uids(api, job)

    scale(api, job, 3)
    assert_replicas(api, job, "master-0", "worker-0", "worker-1", "worker-2")
    assert env_of(existing(api, "j-worker-2"))["WORLD_SIZE"] == "4"
    assert "4 replicas" in api.wait_for(job, "Blocked", "WorldSizeMismatch")["message"]

    scale(api, job, 1)
    assert_replicas(api, job, "master-0", "worker-0")
    assert uids(api, job) == first
    api.wait_for(job, "Running")

    scale(api, job, 0)
    assert_replicas(api, job, "master-0")
    becomes(lambda: counts(api, job), {"Master": {"active": 1}})
    assert states(api, job) == ["Created", "Running", "Blocked", "Running", "Blocked"]
    assert set(creations(controller).values()) == {1}


def test_mpi_host_files_follow_the_workers_and_the_launcher_runs_on(api, controller):
    def hosts():
        texts = api.get(CONFIG_MAPS, "j-config")["data"].values()
        return [text.count(".svc") for text in texts]

    # This shifts the workers' index labels by one.
    job = api.create(mpi(runLauncherAsWorker=True))
    api.wait_for(job, "Running")
    first = uids(api, job)

    scale(api, job, 4)
    becomes(hosts, [5, 5])
    scale(api, job, 2)
    becomes(hosts, [3, 3])

    becomes(lambda: uids(api, job), first)
    assert running_launcher(api, job)
    assert states(api, job) == ["Created", "Running"]

    edit_role(api, job, "Worker", None)
    api.wait_for_pods(job, 1)
    becomes(hosts, [1, 1])
