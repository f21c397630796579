"""A bad edit of a job that has run blocks it. It keeps its pods, and can still end."""

import pytest

from tests.support.jobs import IMAGE, mpi, pytorch
from tests.support.lifecycle import (
    annotate,
    becomes,
    counts,
    edit_role,
    name_of,
    phases,
    replacement,
    running_launcher,
    scale,
    set_policy,
    uids,
)
from tests.support.outcomes import wait_until_running

pytestmark = pytest.mark.quick


def containers(**main):
    return {"template": {"spec": {"containers": [{"name": "pytorch", "image": IMAGE, **main}]}}}


def running(api, manifest):
    job = api.create(manifest)
    wait_until_running(api, job)
    return job


def test_the_job_keeps_its_pods_and_goes_on_when_the_edit_is_undone(api, controller):
    job = running(api, pytorch())
    before = uids(api, job)

    edit_role(api, job, "Worker", {"replicas": 1, **containers(name="misnamed")})

    message = api.wait_for(job, "Blocked", "InvalidSpec")["message"]
    assert "spec.pytorchReplicaSpecs.Worker.template.spec.containers" in message
    assert counts(api, job) == {"Master": {"active": 1}, "Worker": {"active": 2}}

    edit_role(api, job, "Worker", {"replicas": 2, **containers()})

    api.wait_for(job, "Running")
    assert uids(api, job) == before
    assert controller.requests("delete") == []


def test_a_replacement_that_the_server_refuses_blocks_the_job(api, controller):
    job = running(api, pytorch())
    worker = api.children(job)["j-worker-0"]
    edit_role(api, job, "Worker", containers(volumeMounts=[{"name": "none", "mountPath": "/x"}]))

    api.delete(worker)

    assert "volumeMounts[0].name" in api.wait_for(job, "Blocked", "PodRejected")["message"]
    assert phases(api, job) == {"master-0": "Running", "worker-1": "Running"}

    edit_role(api, job, "Worker", containers())

    replacement(api, worker)
    api.wait_for(job, "Running")


def test_an_mpi_job_whose_workers_are_set_to_none_keeps_them_and_finishes(api, controller, nodes):
    job = running(api, mpi(policy={"cleanPodPolicy": "Running"}))
    before = uids(api, job)

    scale(api, job, None)

    assert "Worker.replicas" in api.wait_for(job, "Blocked", "InvalidSpec")["message"]
    assert uids(api, job) == before

    nodes.exit(name_of(running_launcher(api, job)))

    api.wait_for(job, "Succeeded")
    becomes(lambda: phases(api, job), {"launcher": "Succeeded"})


def test_an_mpi_job_with_a_misspelt_annotation_can_be_suspended(api, controller):
    job = running(api, mpi())
    annotate(api, job, {"trainwarden.io/no-such-feature": "1"})
    assert "no-such-feature" in api.wait_for(job, "Blocked", "InvalidSpec")["message"]

    set_policy(api, job, suspend=True)

    api.wait_for_pods(job, 0)
    becomes(lambda: counts(api, job), {})
