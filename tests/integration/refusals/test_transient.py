"""Trouble that is likely to pass is retried, shown once it lasts, and never fails a job."""

from itertools import count

import pytest

from controller.kube.resources import PODS
from tests.support.admission import amend, named, pod, policy, wait_until_refused, webhook
from tests.support.api import state
from tests.support.controller import Controller
from tests.support.jobs import pytorch, role
from tests.support.outcomes import accepted, refused, wait_until_running
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick

CHILDREN = ["j-master-0", "j-worker-0", "j-worker-1"]


def internal_errors(api):
    """A patch that cannot be applied makes the API server answer with a plain 500."""
    return webhook(api, lambda _: amend({"op": "remove", "path": "/absent"}), mutating=True)


def test_a_server_error_is_retried_and_not_shown_at_first(api, start_controller):
    controller = start_controller("--blocked-after=1h")
    with internal_errors(api):
        job = api.create(pytorch())
        eventually(lambda: len(refused(controller, "create", "pods", dry_run=True)) >= 10)
        assert set(refused(controller, "create", "pods", dry_run=True)) == {500}
        assert state(api.refresh(job)) == "Created"

    wait_until_running(api, job)
    assert [event for event in api.events(job) if event["type"] == "Warning"] == []


def test_a_server_error_that_lasts_blocks_a_job_and_does_not_stop_its_clock(api, start_controller):
    start_controller("--blocked-after=1s")
    with internal_errors(api):
        patient = api.create(pytorch("patient"))
        hurried = api.create(pytorch("hurried", policy={"activeDeadlineSeconds": 2}))
        assert "Internal error" in api.wait_for(patient, "Blocked", "APIUnavailable")["message"]
        api.wait_for(hurried, "Failed", "DeadlineExceeded")

    wait_until_running(api, patient)


def test_a_quota_whose_usage_is_not_yet_known_is_retried(api, start_controller):
    start_controller("--blocked-after=1s")
    by_its_controller = "request.userInfo.username.endsWith('controller-manager')"
    with policy(api, by_its_controller, "not yet", on=["UPDATE resourcequotas/status"]):
        hard = {"hard": {"pods": "10"}}
        quota = api.create(named("ResourceQuota", "quota", spec=hard))
        api.patch(quota, {"status": hard}, "status")
        wait_until_refused(api, pod(), "status unknown for quota")
        job = api.create(pytorch())
        assert "status unknown" in api.wait_for(job, "Blocked", "APIUnavailable")["message"]
        api.patch(quota, {"status": {"used": {"pods": "0"}}}, "status")

    wait_until_running(api, job)


def test_a_create_whose_reply_is_lost_makes_nothing_twice(api, cluster):
    controller = Controller(cluster, f"--namespace={api.namespace}")
    real_creates = count()

    def lose_the_first_reply(request):
        if not request["dryRun"] and next(real_creates) == 0:
            network.go_silent()

    with Proxy(cluster.server) as network, webhook(api, lose_the_first_reply):
        controller.kubeconfig = network.kubeconfig(controller.kubeconfig)
        with controller:
            job = api.create(pytorch())
            master = eventually(lambda: api.get(PODS, "j-master-0"))
            network.heal()
            network.cut()
            wait_until_running(api, job)

    assert api.refresh(master)["metadata"]["uid"] == master["metadata"]["uid"]
    assert sorted(accepted(controller, "create", "pods")) == CHILDREN
    assert sorted(accepted(controller, "create", "services")) == CHILDREN
    assert [event for event in api.events(job) if event["type"] == "Warning"] == []


def test_an_edit_that_overtakes_a_write_to_the_job_costs_only_a_retry(api, controller):
    job = pytorch(roles={"Master": role()})
    overtaken = set()

    def edit_first(request):
        target = request.get("subResource", "state")
        if request["userInfo"]["username"] == controller.user and target not in overtaken:
            overtaken.add(target)
            api.patch(job, {"metadata": {"labels": {target: "overtaken"}}})

    with webhook(api, edit_first, on=["UPDATE pytorchjobs", "UPDATE pytorchjobs/status"]):
        api.create(job)
        wait_until_running(api, job, pods=1)

    assert 409 in refused(controller, "update", "pytorchjobs/status")
    assert 409 in refused(controller, "patch", "pytorchjobs")
    assert accepted(controller, "create", "pods") == ["j-master-0"]
    assert api.refresh(job)["metadata"]["labels"] == {"state": "overtaken", "status": "overtaken"}


def test_a_stranger_that_takes_a_pods_name_gets_neither_its_delete_nor_its_stop(api, controller):
    strangers = {}

    def swap_first(request):
        name = request["oldObject"]["metadata"]["name"]
        if request["userInfo"]["username"] == controller.user and name not in strangers:
            api.delete(pod(name), grace_seconds=0)
            strangers[name] = api.create(pod(name))

    jobs = [
        api.create(pytorch(name, {"Master": role()}, policy={"cleanPodPolicy": clean}))
        for name, clean in (("deleted", "All"), ("stopped", "None"))
    ]
    with webhook(api, swap_first, on=["DELETE pods", "UPDATE pods"]):
        for job in jobs:
            wait_until_running(api, job, pods=1)
            api.patch(job, {"spec": {"runPolicy": {"activeDeadlineSeconds": 0}}})
        eventually(lambda: refused(controller, "delete", "pods"))
        eventually(lambda: refused(controller, "patch", "pods"))
        controller.stop()

    assert accepted(controller, "delete", "pods") == accepted(controller, "patch", "pods") == []
    survivors = {name: each["metadata"]["uid"] for name, each in api.list(PODS).items()}
    assert survivors == {name: each["metadata"]["uid"] for name, each in strangers.items()}
