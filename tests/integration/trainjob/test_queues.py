"""Kueue's writes and reads of a TrainJob, in its order, and a ResourceQuota. Kueue does not run."""

import pytest

from controller.kube.errors import ApiError
from controller.kube.resources import CONFIG_MAPS
from tests.support.admission import limit_pods
from tests.support.lifecycle import (
    becomes,
    existing,
    status,
    wait_for_pass,
    writes,
)
from tests.support.trainjobs import (
    KUEUE,
    jobs_status,
    patch,
    runtime,
    submit,
    trainer,
    wait_until_healthy,
    with_initializer,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick

EMPTY = {"manager": KUEUE, "trainingRuntimeSpec": {"template": {"spec": {}}}}


def tolerating(key):
    return [{"key": key, "operator": "Exists"}]


def test_it_is_admitted_preempted_and_admitted_elsewhere(api, controller):
    template = runtime(trainer(pod={"tolerations": tolerating("own")}))
    job = submit(api, template, suspend=True, runtimePatches=[EMPTY])
    api.wait_for(job, "Suspended", "Suspended")
    existing(api, "j-runtime-snapshot", CONFIG_MAPS)
    assert jobs_status(api, job) == {"node": {"suspended": 1}}

    def admit(flavor, selector):
        marks = {"labels": {flavor: "yes"}, "annotations": {flavor: "yes"}}
        filled = patch(KUEUE, metadata=marks, tolerations=tolerating(flavor), nodeSelector=selector)
        api.patch(job, {"spec": {"runtimePatches": [filled]}})
        api.patch(job, {"spec": {"suspend": False}})
        wait_until_healthy(api, job)
        becomes(lambda: jobs_status(api, job), {"node": {"active": 1, "ready": 1}})
        pods = list(api.children(job).values())
        for pod in pods:
            tolerated = [
                each["key"] for each in pod["spec"]["tolerations"] if "/" not in each["key"]
            ]
            assert tolerated == ["own", flavor]
            assert pod["spec"].get("nodeSelector", {}) == selector
            for place in ("labels", "annotations"):
                assert pod["metadata"][place].keys() & {"spot", "reserved"} == {flavor}

    admit("spot", {"kubernetes.io/os": "linux"})
    api.patch(job, {"spec": {"suspend": True}})
    becomes(lambda: jobs_status(api, job), {"node": {"suspended": 1}})
    assert not [p for p in api.children(job).values() if p["status"]["phase"] == "Running"]
    api.patch(job, {"spec": {"runtimePatches": [EMPTY]}})
    admit("reserved", {})


def test_it_is_active_until_a_slow_pod_has_stopped(api, start_controller):
    controller = start_controller("--trainjob")
    manual = patch(metadata={"annotations": {"localcluster.test/script": "manual"}})
    job = submit(api, runtimePatches=[manual])
    pods = api.wait_for_pods(job, 2)
    for name in pods:
        eventually(lambda name=name: existing(api, name)["spec"].get("nodeName"))

    api.patch(job, {"spec": {"suspend": True}})
    for name in pods:
        eventually(lambda name=name: existing(api, name)["metadata"].get("deletionTimestamp"))
    wait_for_pass(api, controller)
    assert jobs_status(api, job) == {"node": {"active": 1, "suspended": 1}}

    for pod in pods.values():
        api.delete(pod, grace_seconds=0)
    becomes(lambda: jobs_status(api, job), {"node": {"suspended": 1}})


def test_a_job_of_multikueue_is_left_untouched(api, controller):
    job = submit(api, managedBy="kueue.x-k8s.io/multikueue")

    controller.restart()
    wait_for_pass(api, controller)

    assert api.refresh(job) == job
    assert writes(controller) == []


def test_the_progress_that_someone_else_reports_is_kept(api, controller, nodes):
    job = submit(api)
    wait_until_healthy(api, job)
    progress = {"progressPercentage": 40, "lastUpdatedTime": "2030-01-01T00:00:00Z"}
    api.patch(job, {"status": {"trainerStatus": progress}}, subresource="status")

    api.patch(job, {"spec": {"suspend": True}})

    api.wait_for(job, "Suspended")
    assert status(api, job)["trainerStatus"] == progress


def test_under_a_quota_each_stage_starts_whole_or_not_at_all(api, controller, nodes):
    limit_pods(api, {"pods": "3"})
    first = submit(api, runtime(name="first"), name="first")
    wait_until_healthy(api, first)
    job = submit(api, with_initializer())
    wait_until_healthy(api, job, "dataset-initializer-0-0")

    nodes.exit("j-dataset-initializer-0-0", 0)
    eventually(lambda: "TrainJob first" in api.wait_for(job, "Blocked", "QuotaExceeded")["message"])
    assert list(api.children(job)) == ["j-dataset-initializer-0-0"]

    api.delete(first)
    wait_until_healthy(api, job)


def test_our_crd_takes_kueues_rewriting_and_keeps_its_entry(api, controller):
    given = {"env": [{"name": "A", "value": ""}], "args": [], "numNodes": 2}
    given["resourcesPerNode"] = {"limits": {"cpu": "0.1"}, "requests": {}}
    job = submit(api, trainer=given, suspend=True, runtimePatches=[EMPTY])
    rewritten = {"env": [{"name": "A"}], "args": None}
    rewritten["resourcesPerNode"] = {"limits": {"cpu": "100m"}, "requests": None}

    api.patch(job, {"spec": {"trainer": rewritten, "suspend": False}})

    wait_until_healthy(api, job)
    with pytest.raises(ApiError, match="numNodes is immutable"):
        api.patch(job, {"spec": {"trainer": {"numNodes": 3}}})
    with pytest.raises(ApiError, match="Kueue's entry in runtimePatches must stay"):
        api.patch(job, {"spec": {"runtimePatches": [patch()]}})
