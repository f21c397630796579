"""The Job controller makes a launcher's pod, and a refusal of it is still the MPIJob's to tell."""

import pytest

from controller.kube.resources import NAMESPACES
from tests.support.admission import (
    amend,
    limit_pods,
    named,
    pod,
    policy,
    wait_until_refused,
    webhook,
)
from tests.support.api import condition
from tests.support.jobs import mpi, role
from tests.support.lifecycle import launcher_job, set_policy
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("controller")

JOB_CONTROLLER = "system:kube-controller-manager"


def enforce_baseline(api):
    enforce = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}
    api.client.merge_patch(NAMESPACES, None, api.namespace, enforce)
    wait_until_refused(api, pod(hostPID=True), "PodSecurity")


def assert_fails_and_leaves_nothing_running(api, job):
    message = api.wait_for(job, "Failed", "PodRejected")["message"]
    assert "j-launcher" in message
    assert "violates PodSecurity" in message
    eventually(lambda: all(p["status"]["phase"] == "Failed" for p in api.children(job).values()))


def test_no_worker_starts_while_the_launcher_would_be_refused(api):
    job = api.create(mpi(roles={"Launcher": role(serviceAccountName="lead"), "Worker": role(2)}))

    assert "j-launcher" in api.wait_for(job, "Blocked", "MissingDependency")["message"]
    assert api.children(job) == {}

    api.create(named("ServiceAccount", "lead"))
    wait_until_running(api, job)


def test_a_quota_without_room_for_the_launcher_holds_back_the_workers_too(api):
    quota = limit_pods(api, {"pods": "2"})
    job = api.create(mpi())

    assert "needs 3 pods" in api.wait_for(job, "Blocked", "QuotaExceeded")["message"]
    assert api.children(job) == {}

    api.delete(quota)
    wait_until_running(api, job)


def test_a_denial_that_only_the_job_controller_gets_blocks_the_job(api):
    with policy(api, f"request.userInfo.username == '{JOB_CONTROLLER}'", "no batch pods"):
        job = api.create(mpi())
        assert "no batch pods" in api.wait_for(job, "Blocked", "AdmissionDenied")["message"]

    wait_until_running(api, job)


def test_such_a_denial_is_told_again_after_a_resume(api):
    with policy(api, f"request.userInfo.username == '{JOB_CONTROLLER}'", "no batch pods"):
        job = api.create(mpi())
        api.wait_for(job, "Blocked", "AdmissionDenied")
        set_policy(api, job, suspend=True)
        api.wait_for(job, "Suspended")
        eventually(lambda: condition(launcher_job(api, job), "Suspended"))
        eventually(lambda: condition(api.refresh(job), "Blocked") is None)

        set_policy(api, job, suspend=False)

        assert "no batch pods" in api.wait_for(job, "Blocked", "AdmissionDenied")["message"]

    wait_until_running(api, job)


def test_a_rejection_that_only_the_job_controller_gets_fails_the_job(api):
    def spoil(request):
        if request["userInfo"]["username"] == JOB_CONTROLLER:
            return amend({"op": "add", "path": "/spec/hostPID", "value": True})
        return None

    enforce_baseline(api)
    with webhook(api, spoil, mutating=True):
        assert_fails_and_leaves_nothing_running(api, api.create(mpi()))


def test_a_launcher_rejected_once_its_workers_are_up_fails_the_job(api, cluster):
    roles = {"Launcher": role(hostPID=True), "Worker": role(script="pending")}
    job = api.create(mpi(roles=roles, launcherCreationPolicy="WaitForWorkersReady"))
    api.wait_for_pods(job, 1)

    enforce_baseline(api)
    cluster.nodes.start(api.namespace, "j-worker-0")

    assert_fails_and_leaves_nothing_running(api, job)


def test_a_rejected_replacement_of_a_launcher_that_has_run_only_blocks_the_job(api, cluster):
    job = api.create(mpi(roles={"Launcher": role(1, "Never", hostPID=True), "Worker": role(2)}))
    wait_until_running(api, job)
    (launcher,) = (name for name in api.children(job) if "launcher" in name)

    enforce_baseline(api)
    cluster.nodes.exit(api.namespace, launcher, 1)

    assert "violates PodSecurity" in api.wait_for(job, "Blocked", "PodRejected")["message"]
    phases = {name: each["status"]["phase"] for name, each in api.children(job).items()}
    assert phases == {"j-worker-0": "Running", "j-worker-1": "Running"}
