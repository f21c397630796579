"""Under Kubeflow's CRDs, beside children that its operators made; and the way back."""

import json

import pytest

from controller.kube.resources import BATCH_JOBS, SECRETS
from tests.support import kubeflow
from tests.support.jobs import mpi, pytorch
from tests.support.kinds import mpi_v1, one_of_each, replica_specs
from tests.support.lifecycle import becomes, existing, name_of, replacement, uid_of, uids, writes
from tests.support.outcomes import run_a_healthy_job, wait_until_running

LONG_AGO = "2020-01-01T00:00:00Z"


def set_status(api, job, *holding, **fields):
    times = {"lastUpdateTime": LONG_AGO, "lastTransitionTime": LONG_AGO}
    conditions = [
        {"type": each, "status": "True", "reason": job["kind"] + each, **times} for each in holding
    ]
    counts = {name: {} for name in replica_specs(job)}
    status = {"conditions": conditions, "replicaStatuses": counts, "startTime": LONG_AGO, **fields}
    return api.patch(job, {"status": status}, subresource="status")


def run_by_kubeflow(api, document):
    """The job, and its children as they were stored."""
    job = api.create(document)
    children = [api.create(child) for child in json.loads(json.dumps(kubeflow.children(job)))]
    return set_status(api, job, "Created", "Running"), children


@pytest.mark.parametrize("mpijob", ["v2beta1", "v1"])
def test_running_jobs_keep_every_child_and_go_on_to_their_end(
    api, cluster, crds, start_controller, mpijob
):
    crds.use("kubeflow", mpijob)
    documents = one_of_each() if mpijob == "v2beta1" else [mpi_v1()]
    jobs, children = zip(*(run_by_kubeflow(api, each) for each in documents), strict=True)
    children = [child for of_job in children for child in of_job]
    pods = {
        name_of(job): api.wait_for_pods(job, kubeflow.pod_count(job), "Running") for job in jobs
    }

    controller = start_controller()
    for job in jobs:
        becomes(lambda job=job: "active" in str(api.refresh(job)["status"]), True)
        wait_until_running(api, job, kubeflow.pod_count(job))
        assert uids(api, job) == {name: uid_of(pod) for name, pod in pods[name_of(job)].items()}
        assert api.refresh(job)["status"]["startTime"] == LONG_AGO
    for old in children:
        new = api.refresh(old)
        assert uid_of(new) == uid_of(old)
        assert old["kind"] != "Secret" or new["data"] == old["data"]
    # Kubeflow's operators would still find all that they look for.
    assert kubeflow.departures(api, jobs, inherited=True) == {}
    changes = {(each["verb"], each["objectRef"]["resource"]) for each in writes(controller)}
    assert not {each for each in changes if each[0] in ("create", "delete") and each[1] != "events"}
    assert controller.metric("training_operator_jobs_created_total") == 0

    for job in jobs:
        kubeflow.succeed(cluster, api, job)
        api.wait_for(job, "Succeeded")


def test_inherited_children_are_watched_like_our_own(api, kubeflows_crds, start_controller):
    job, _ = run_by_kubeflow(api, mpi())
    start_controller()
    wait_until_running(api, job)
    becomes(lambda: len(api.children(job, SECRETS)), 1)

    for name, resource in (("j-ssh", SECRETS), ("j-launcher", BATCH_JOBS)):
        old = {"apiVersion": resource.api_version, **existing(api, name, resource)}
        api.delete(old)
        replacement(api, old)


def test_finished_jobs_are_not_run_again_though_their_children_are_gone(
    api, kubeflows_crds, start_controller
):
    succeeded = [
        set_status(api, api.create(each), "Created", "Succeeded", completionTime=LONG_AGO)
        for each in one_of_each()
    ]
    # As training-operator leaves a failure by exit code, and mpi-operator an eviction.
    failed = [
        set_status(api, api.create(build(f"failed-{build.__name__}")), "Created", "Failed")
        for build in (pytorch, mpi)
    ]

    controller = start_controller()
    run_a_healthy_job(api)

    assert [api.refresh(job) for job in succeeded] == succeeded
    for job in failed:
        status = api.refresh(job)["status"]
        assert status["conditions"] == job["status"]["conditions"]
        assert "completionTime" in status
    created = {each["objectRef"].get("name", "") for each in controller.requests("create", "pods")}
    assert created == {"healthy-master-0"}


def test_going_back_finds_kubeflows_children_and_nothing_that_waits_for_us(
    api, cluster, kubeflows_crds, start_controller
):
    controller = start_controller()
    jobs = [api.create(each) for each in one_of_each()]
    for job in jobs:
        wait_until_running(api, job, kubeflow.pod_count(job))
    becomes(lambda: kubeflow.departures(api, jobs), {})

    controller.stop()

    assert kubeflow.departures(api, jobs) == {}
    for job in jobs:
        assert "finalizers" not in api.refresh(job)["metadata"]
        api.delete(job)
        assert api.refresh(job) is None


def test_our_crds_go_over_kubeflows_and_keep_every_job(api, cluster, crds, start_controller):
    crds.use("kubeflow")
    jobs = [run_by_kubeflow(api, each)[0] for each in one_of_each()]

    crds.replace_with_ours()

    start_controller()
    for job in jobs:
        assert replica_specs(api.refresh(job)) == replica_specs(job)
        becomes(lambda job=job: "active" in str(api.refresh(job)["status"]), True)
        wait_until_running(api, job, kubeflow.pod_count(job))
