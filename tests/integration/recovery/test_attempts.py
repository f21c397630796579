"""A pod belongs to one attempt, and a state from a later release is not ours to overwrite."""

import json

import pytest

from controller.kube.resources import BATCH_JOBS
from tests.support.jobs import mpi, pytorch, recovering
from tests.support.lifecycle import (
    STATE_ANNOTATION,
    annotate,
    becomes,
    launcher_job,
    name_of,
    replacement,
    restarts,
    running_launcher,
    uids,
    wait_for_attempt,
)
from tests.support.outcomes import wait_until_running

pytestmark = pytest.mark.quick


def state_of(api, job):
    return json.loads(api.refresh(job)["metadata"]["annotations"][STATE_ANNOTATION])


def create_again(api, old):
    """As if its create request had been under way all along."""
    kept = ("name", "labels", "annotations", "ownerReferences")
    metadata = {key: old["metadata"][key] for key in kept}
    return api.create({**old, "metadata": metadata, "status": None})


def test_a_pod_of_the_last_attempt_that_turns_up_late_is_removed(api, controller, nodes):
    job = api.create(recovering(pytorch(), restart_scope="job"))
    first = wait_for_attempt(api, job, 1)
    nodes.exit("j-worker-0", 1)
    second = wait_for_attempt(api, job, 2)

    controller.kill()
    api.delete(second["j-worker-1"], grace_seconds=0)
    late = create_again(api, {"apiVersion": "v1", "kind": "Pod", **first["j-worker-1"]})
    annotate(api, job, {STATE_ANNOTATION: json.dumps(state_of(api, job) | {"live": {}})})
    controller.start()

    replacement(api, late)
    wait_for_attempt(api, job, 2)
    assert restarts(api, job)[0] == 1


def test_a_launcher_job_of_the_last_attempt_that_turns_up_late_is_removed(api, controller, nodes):
    job = api.create(recovering(mpi(), restart_scope="job"))
    wait_for_attempt(api, job, 1)
    first = launcher_job(api, job)
    nodes.exit("j-worker-0", 1)
    wait_for_attempt(api, job, 2)

    controller.kill()
    pod = running_launcher(api, job)
    api.delete(launcher_job(api, job))
    becomes(lambda: (api.get(BATCH_JOBS, name_of(first)), api.refresh(pod)), (None, None))
    del first["spec"]["selector"]
    template = first["spec"]["template"]["metadata"]
    template["labels"] = {k: v for k, v in template["labels"].items() if "kubeflow" in k}
    late = create_again(api, {"apiVersion": "batch/v1", "kind": "Job", **first})
    annotate(api, job, {STATE_ANNOTATION: json.dumps(state_of(api, job) | {"live": {}})})
    controller.start()

    replacement(api, late)
    wait_for_attempt(api, job, 2)
    assert restarts(api, job)[0] == 1


def test_unknown_keys_are_kept_and_a_later_version_blocks_the_job(api, controller, nodes):
    job = api.create(pytorch())
    wait_until_running(api, job)
    annotate(api, job, {STATE_ANNOTATION: json.dumps(state_of(api, job) | {"later": [1]})})
    nodes.exit("j-worker-0", 1)
    becomes(lambda: restarts(api, job)[0], 1)
    known, pods = state_of(api, job), uids(api, job)
    assert known["later"] == [1]

    annotate(api, job, {STATE_ANNOTATION: json.dumps(known | {"version": 2})})
    assert "version 2" in api.wait_for(job, "Blocked", "StateTooNew")["message"]
    assert (state_of(api, job), uids(api, job)) == (known | {"version": 2}, pods)

    annotate(api, job, {STATE_ANNOTATION: json.dumps(known)})
    becomes(lambda: api.refresh(job)["status"]["conditions"][-1]["type"], "Running")
