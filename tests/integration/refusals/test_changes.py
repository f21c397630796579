"""Refusals that meet a job under way. They block it, and it can still finish and be cleaned up."""

import json

from controller.api import labels
from controller.kube.resources import PODS
from tests.support.admission import named, pod, policy
from tests.support.api import state
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import annotate
from tests.support.outcomes import (
    accepted,
    refused,
    wait_for_event,
    wait_for_more,
    wait_until_running,
)
from tests.support.waiting import eventually


def running(api, name="j", **spec):
    job = api.create(pytorch(name, **spec))
    wait_until_running(api, job)
    eventually(lambda: '"ran":true' in json.dumps(api.refresh(job)).replace("\\", ""))
    return job


def edit_workers(api, job, patch):
    api.patch(job, {"spec": {"pytorchReplicaSpecs": {"Worker": patch}}})


def set_policy(api, job, **run_policy):
    api.patch(job, {"spec": {"runPolicy": run_policy}})


def forbid(api, controller, *requests):
    by_controller = f"request.userInfo.username == '{controller.user}'"
    return policy(api, by_controller, "hands off", on=requests)


def test_a_rejected_replacement_blocks_a_job_that_has_run(api, cluster, controller):
    mounts = {"volumeMounts": [{"name": "absent", "mountPath": "/data"}]}
    broken = pytorch(roles={"Worker": role(2, container=mounts)})["spec"]["pytorchReplicaSpecs"]
    mended, finishing, suspended = jobs = [
        running(api, name, policy={"cleanPodPolicy": "All"})
        for name in ("mended", "finishing", "suspended")
    ]
    annotate(api, finishing, {"trainwarden.io/trust-exit-zero": "true"})
    for job in jobs:
        edit_workers(api, job, broken["Worker"])
        # Its answer to an edit shows that the controller has seen the one before.
        edit_workers(api, job, {"replicas": 3})
        api.wait_for(job, "Blocked", "PodRejected")
        api.delete(pod(f"{job['metadata']['name']}-worker-0"))
    for job in jobs:
        name = f"{job['metadata']['name']}-worker-0"
        eventually(lambda name=name: refused(controller, "create", "pods", name=name, dry_run=True))
        assert "volumeMounts[0].name" in api.wait_for(job, "Blocked", "PodRejected")["message"]
        api.wait_for_pods(job, 2, "Running")

    edit_workers(api, mended, pytorch()["spec"]["pytorchReplicaSpecs"]["Worker"])
    cluster.nodes.exit(api.namespace, "finishing-master-0", 0)
    set_policy(api, suspended, suspend=True)

    wait_until_running(api, mended)
    api.wait_for(finishing, "Succeeded")
    api.wait_for(suspended, "Suspended")
    api.wait_for_pods(finishing, 0)
    api.wait_for_pods(suspended, 0)


def test_a_refused_state_annotation_blocks_a_job_and_holds_back_its_retries(
    api, cluster, controller
):
    roles = {"Master": role(1, "ExitCode"), "Worker": role(2, "ExitCode")}
    retrying, finishing = (running(api, name, roles=roles) for name in ("retrying", "finishing"))

    with forbid(api, controller, "UPDATE pytorchjobs"):
        for name, code in (("retrying", 137), ("finishing", 0)):
            cluster.nodes.exit(api.namespace, f"{name}-worker-0", code)
        for job in (retrying, finishing):
            message = api.wait_for(job, "Blocked", "AdmissionDenied")["message"]
            assert "annotation" in message
            assert "hands off" in message
        for name in ("finishing-worker-1", "finishing-master-0"):
            cluster.nodes.exit(api.namespace, name, 0)
        api.wait_for(finishing, "Succeeded")
        # A replacement that was not charged first could be repeated without limit.
        assert controller.requests("delete", "pods") == []

    wait_until_running(api, retrying)
    assert (
        json.loads(api.refresh(retrying)["metadata"]["annotations"][labels.STATE])["charges"] == 1
    )


def test_a_job_whose_state_annotation_is_refused_still_ends_and_is_cleaned_up(
    api, cluster, controller
):
    roles = {"Master": role(), "Worker": role(2, "Never")}
    job = running(api, "j", roles=roles)
    set_policy(api, job, cleanPodPolicy="All")

    with forbid(api, controller, "UPDATE pytorchjobs"):
        cluster.nodes.exit(api.namespace, "j-worker-0", 3)

        assert "code 3" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]
        api.wait_for_pods(job, 0)


def test_a_job_that_cannot_record_a_save_is_cancelled_without_one(api, controller):
    document = pytorch(roles={"Master": role(command="train")})
    job = api.create(recovering(document, save_before_stop="5m"))
    wait_until_running(api, job, pods=1)

    with forbid(api, controller, "UPDATE pytorchjobs"):
        annotate(api, job, {labels.CANCEL: job["metadata"]["uid"]})

        api.wait_for(job, "Failed", "Cancelled")


def test_a_pod_that_may_not_be_deleted_blocks_a_suspension_and_shields_no_other(api, controller):
    job = running(api)

    with policy(api, "oldObject.metadata.name == 'j-master-0'", "hands off", on=["DELETE pods"]):
        set_policy(api, job, suspend=True)
        message = api.wait_for(job, "Blocked", "AdmissionDenied")["message"]
        assert "delete pod j-master-0" in message
        assert list(api.wait_for_pods(job, 1)) == ["j-master-0"]
        assert api.refresh(job)["status"]["replicaStatuses"]["Master"]["active"] == 1

    api.wait_for_pods(job, 0)
    api.wait_for(job, "Suspended")


def test_a_refused_cleanup_is_reported_and_retried_and_leaves_the_ending_alone(
    api, cluster, controller
):
    job = running(api, policy={"cleanPodPolicy": "All"})

    with forbid(api, controller, "DELETE pods"):
        cluster.nodes.exit(api.namespace, "j-master-0", 0)
        assert "hands off" in wait_for_event(api, job, "FailedDeletePod")["message"]
        assert state(api.refresh(job)) == "Succeeded"

    api.wait_for_pods(job, 0)


def test_a_pod_that_may_not_be_stopped_is_deleted(api, controller):
    job = running(api)

    with forbid(api, controller, "UPDATE pods"):
        set_policy(api, job, activeDeadlineSeconds=0)
        api.wait_for(job, "Failed", "DeadlineExceeded")
        api.wait_for_pods(job, 0)

    assert set(refused(controller, "patch", "pods")) == {422}


def test_a_job_that_may_not_be_deleted_after_its_ttl_says_so_and_is_cleaned_up(
    api, cluster, controller
):
    job = running(api, policy={"cleanPodPolicy": "All", "ttlSecondsAfterFinished": 0})

    with forbid(api, controller, "DELETE pytorchjobs"):
        cluster.nodes.exit(api.namespace, "j-master-0", 0)
        assert "hands off" in wait_for_event(api, job, "FailedDeleteJob")["message"]
        api.wait_for_pods(job, 0)

    eventually(lambda: api.refresh(job) is None)


def test_a_job_whose_status_may_not_be_written_says_so_in_an_event(api, controller):
    with forbid(api, controller, "UPDATE pytorchjobs/status"):
        job = api.create(pytorch())
        assert "hands off" in wait_for_event(api, job, "FailedUpdateStatus")["message"]

    wait_until_running(api, job)
    assert len(accepted(controller, "create", "pods")) == len(api.list(PODS))


def test_a_taken_name_is_not_probed_by_real_creates_while_a_delete_is_refused(api, controller):
    job = running(api)

    with forbid(api, controller, "DELETE pods"):
        edit_workers(api, job, {"replicas": 1})
        api.wait_for(job, "Blocked", "AdmissionDenied")
        # As if ours had been deleted and another made before the controller could.
        stranger = {"metadata": {"ownerReferences": None}}
        api.patch(named("Service", "j-worker-0"), stranger)
        eventually(lambda: refused(controller, "create", "services"))
        wait_for_more(lambda: accepted(controller, "get", "services"))

    assert refused(controller, "create", "services") == [409]
