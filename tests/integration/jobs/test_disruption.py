"""Disruption is no result, and whatever is deleted from a job under way comes back."""

import pytest

from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, PODS, SECRETS, SERVICES
from tests.support.jobs import IMAGE, mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    LABEL,
    becomes,
    counts,
    existing,
    hold,
    let_go,
    name_of,
    replacement,
    running_launcher,
    uid_of,
    uids,
    wait_for_pass,
)

pytestmark = pytest.mark.quick

NO_RETRIES = {"backoffLimit": 0}


def lone_master(api, restart, **options):
    """A job that any result of its one pod would end, and that pod."""
    name = restart.lower()
    job = api.create(pytorch(name, {"Master": role(1, restart, **options)}, policy=NO_RETRIES))
    return job, existing(api, f"{name}-master-0")


def test_a_drained_pod_is_replaced_free_and_the_drain_is_named(api, controller, namespace):
    job, master = lone_master(api, "Never", script="manual")
    becomes(lambda: "nodeName" in api.refresh(master)["spec"], True)
    api.patch(master, {"status": {"phase": "Running"}}, "status")
    api.wait_for(job, "Running")

    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name_of(master)},
    }
    api.client.request("POST", PODS.path(namespace, name_of(master), "eviction"), body=eviction)

    assert "EvictionByEvictionAPI" in api.wait_for(job, "Restarting")["message"]
    assert counts(api, job) == {"Master": {"active": 1}}
    api.delete(master, grace_seconds=0)
    replacement(api, master)


def test_exit_0_after_deletion_is_no_success_however_late_the_pod_goes(api, controller, nodes):
    sidecars = [{"name": "proxy", "image": IMAGE}]
    job, master = lone_master(
        api, "Never", script="manual", sidecars=sidecars, terminationGracePeriodSeconds=1
    )
    nodes.start(name_of(master))
    api.wait_for(job, "Running")
    hold(api, master)
    api.delete(master)
    nodes.exit(name_of(master), 0)
    becomes(lambda: counts(api, job), {})
    clock = api.create(pytorch("clock", {"Master": role()}, policy={"activeDeadlineSeconds": 3}))
    api.wait_for(clock, "Failed")

    # The kubelet's last step, which moves the deletionTimestamp to the present.
    controller.kill()
    api.delete(master, grace_seconds=0)
    controller.start()
    api.patch(job, {"spec": {"runPolicy": {"suspend": True}}})

    api.wait_for(job, "Suspended")
    let_go(api, master)


def test_a_deleted_service_comes_back_and_an_unlabelled_pod_is_not_run_twice(api, controller):
    job = api.create(pytorch())
    worker = api.wait_for_pods(job, 3, "Running")["j-worker-0"]
    service, before = existing(api, "j-master-0", SERVICES), uids(api, job)

    api.delete(service)
    api.patch(worker, {"metadata": {"labels": {f"{LABEL}operator-name": None}}})

    replacement(api, service)
    becomes(lambda: api.refresh(worker)["metadata"]["labels"], worker["metadata"]["labels"])
    wait_for_pass(api, controller)
    becomes(lambda: counts(api, job), {"Master": {"active": 1}, "Worker": {"active": 2}})
    api.wait_for(job, "Running")
    assert uids(api, job) == before


def test_every_deleted_child_of_an_mpi_job_comes_back(api, controller, nodes):
    job = api.create(recovering(mpi(policy=NO_RETRIES), trust_exit_zero="true"))
    api.wait_for(job, "Running")
    first_launcher = running_launcher(api, job)

    for resource, name in (
        (SERVICES, "j"),
        (CONFIG_MAPS, "j-config"),
        (SECRETS, "j-ssh"),
        (PODS, "j-worker-1"),
        (BATCH_JOBS, "j-launcher"),
    ):
        child = api.get(resource, name)
        api.delete(child)
        replacement(api, child)

    becomes(lambda: api.refresh(first_launcher), None)
    nodes.exit(name_of(running_launcher(api, job)))
    api.wait_for(job, "Succeeded")


def test_edits_to_an_mpi_jobs_service_host_files_and_key_names_are_undone(api, controller):
    job = api.create(mpi())
    api.wait_for(job, "Running")
    service, files = api.get(SERVICES, "j"), api.get(CONFIG_MAPS, "j-config")
    secret = api.get(SECRETS, "j-ssh")

    api.patch(service, {"spec": {"selector": {"a": "b"}, "publishNotReadyAddresses": True}})
    api.patch(files, {"data": {"hostfile": "elsewhere\n", "extra": "x"}})
    api.patch(secret, {"data": {"ssh-publickey": None}})

    becomes(lambda: api.refresh(service)["spec"], service["spec"])
    becomes(lambda: api.refresh(files)["data"], files["data"])
    becomes(lambda: api.refresh(secret)["data"].keys(), secret["data"].keys())
    mended = api.refresh(secret)
    assert uid_of(mended) == uid_of(secret)
    # The halves must match, so both are new.
    assert mended["data"]["ssh-privatekey"] != secret["data"]["ssh-privatekey"]
