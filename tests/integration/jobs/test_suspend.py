"""Suspending and resuming, as Kueue does it."""

import pytest

from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, SECRETS, SERVICES
from tests.support.jobs import env_of, mpi, pytorch, role
from tests.support.lifecycle import (
    becomes,
    conditions,
    counts,
    creations,
    edit_role,
    existing,
    launcher_job,
    launcher_pods,
    name_of,
    phases,
    running_launcher,
    scale,
    set_policy,
    states,
    status,
    uid_of,
    wait_for_pass,
)

pytestmark = pytest.mark.quick

ADMISSION = {"template": {"spec": {"nodeSelector": {"kubernetes.io/os": "linux"}}}}


def test_a_pytorch_job_created_suspended_starts_from_the_spec_it_is_resumed_with(api, controller):
    job = api.create(pytorch(policy={"suspend": True}))

    api.wait_for(job, "Suspended")
    assert conditions(api, job) == [
        "Created=True/PyTorchJobCreated",
        "Suspended=True/PyTorchJobSuspended",
    ]
    assert status(api, job).keys() == {"conditions"}

    edit_role(api, job, "Worker", ADMISSION)
    set_policy(api, job, suspend=False)

    api.wait_for(job, "Running")
    assert conditions(api, job) == [
        "Created=True/PyTorchJobCreated",
        "Suspended=False/PyTorchJobResumed",
        "Running=True/PyTorchJobRunning",
    ]
    assert states(api, job) == ["Suspended", "Created", "Running"]
    assert "startTime" in status(api, job)
    assert "nodeSelector" in existing(api, "j-worker-0")["spec"]
    assert creations(controller)["j-worker-0"] == 1


def test_an_mpi_job_created_suspended_has_all_but_its_pods(api, controller):
    job = api.create(mpi(policy={"suspend": True}))

    assert launcher_job(api, job)["spec"]["suspend"] is True

    wait_for_pass(api, controller, mpi)
    assert all(api.children(job, resource) for resource in (SERVICES, CONFIG_MAPS, SECRETS))
    assert conditions(api, job) == [
        "Created=True/MPIJobCreated",
        "Running=False/MPIJobSuspended",
        "Suspended=True/MPIJobSuspended",
    ]
    assert "startTime" not in status(api, job)
    assert api.children(job) == {}

    set_policy(api, job, suspend=False)

    api.wait_for(job, "Running")
    assert "Suspended=False/MPIJobResumed" in conditions(api, job)
    assert creations(controller, BATCH_JOBS) == {"j-launcher": 1}


def test_an_mpi_job_resumes_with_every_edit_new_workers_and_its_old_keys(api, controller, nodes):
    policy = {"cleanPodPolicy": "Running", "backoffLimit": 0}
    job = api.create(mpi(roles={"Launcher": role(), "Worker": role(3)}, policy=policy))
    api.wait_for(job, "Running")
    keys = api.get(SECRETS, "j-ssh")["data"]
    nodes.exit("j-worker-0", 1)

    controller.kill()
    set_policy(api, job, suspend=True)
    scale(api, job, 1)
    controller.start()
    api.wait_for_pods(job, 0)
    becomes(lambda: [each for each in counts(api, job).values() if "active" in each], [])

    edited = {"name": "main", "image": "example.test/new:2", "env": [{"name": "A", "value": "b"}]}
    edit_role(api, job, "Launcher", {"template": {"spec": {"containers": [edited]}}})
    edit_role(api, job, "Launcher", ADMISSION)
    set_policy(api, job, suspend=False)

    api.wait_for(job, "Running")
    assert phases(api, job) == {"launcher": "Running", "worker-0": "Running"}
    launcher = running_launcher(api, job)
    assert launcher["spec"]["containers"][0]["image"] == "example.test/new:2"
    assert env_of(launcher)["A"] == "b"
    assert "nodeSelector" in launcher["spec"]
    assert api.get(SECRETS, "j-ssh")["data"] == keys


def test_an_old_launcher_that_exits_0_as_it_is_suspended_is_no_success(api, controller, nodes):
    roles = {"Launcher": role(script="manual"), "Worker": role()}
    job = api.create(mpi(roles=roles, policy={"backoffLimit": 0}))
    becomes(lambda: len(launcher_pods(api, job)), 1)
    [old] = launcher_pods(api, job)
    nodes.start(name_of(old))
    api.wait_for(job, "Running")

    set_policy(api, job, suspend=True)
    becomes(lambda: "deletionTimestamp" in api.refresh(old)["metadata"], True)
    becomes(lambda: counts(api, job), {"Launcher": {"active": 1}})
    set_policy(api, job, suspend=False)
    nodes.exit(name_of(old), 0)
    api.delete(old, grace_seconds=0)

    becomes(lambda: [uid_of(pod) == uid_of(old) for pod in launcher_pods(api, job)], [False])
    nodes.start(name_of(launcher_pods(api, job)[0]))
    api.wait_for(job, "Running")


def test_a_resumed_launcher_still_waits_for_its_workers(api, controller, nodes):
    roles = {"Launcher": role(), "Worker": role(2, script="pending")}
    job = api.create(
        mpi(roles=roles, policy={"suspend": True}, launcherCreationPolicy="WaitForWorkersReady")
    )
    api.wait_for(job, "Suspended")

    set_policy(api, job, suspend=False)
    nodes.start("j-worker-0")

    becomes(lambda: counts(api, job).get("Worker"), {"active": 1})
    assert all(each["spec"]["suspend"] for each in api.children(job, BATCH_JOBS).values())

    nodes.start("j-worker-1")
    api.wait_for(job, "Running")
