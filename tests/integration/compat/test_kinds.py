"""Each kind gets the children that Kubeflow gives it, and ends by Kubeflow's rule."""

import pytest

from tests.support import kubeflow
from tests.support.api import condition
from tests.support.kinds import mxnet, one_of_each, roles, tf
from tests.support.lifecycle import becomes
from tests.support.outcomes import wait_until_running

pytestmark = pytest.mark.quick

FRAMEWORKS = ("pytorch", "tensorflow", "xgboost", "jax", "paddle", "mxnet")


def test_every_kind_gets_kubeflows_children_succeeds_and_is_counted_once(api, cluster, controller):
    jobs = [api.create(job) for job in one_of_each()]
    for job in jobs:
        wait_until_running(api, job, kubeflow.pod_count(job))
    becomes(lambda: kubeflow.departures(api, jobs), {})

    for job in jobs:
        kubeflow.succeed(cluster, api, job)
    for job in jobs:
        assert api.wait_for(job, "Succeeded")["reason"] == f"{job['kind']}Succeeded"

    def counted(what):
        name = f"training_operator_jobs_{what}_total"
        theirs = [controller.metric(name, framework=each) for each in FRAMEWORKS]
        return [*theirs, controller.metric(f"mpi_operator_jobs_{what}_total")]

    becomes(lambda: counted("successful"), [1] * 7)
    assert counted("created") == [1] * 7
    assert counted("failed") == [0] * 7


def test_success_policies_dynamic_workers_and_tuning(api, cluster, controller, namespace):
    everyone = api.create(tf("everyone", successPolicy="AllWorkers"))
    dynamic = api.create(tf("dynamic", enableDynamicWorker=True))
    tuning = api.create(
        mxnet("tuning", roles(TunerTracker=1, TunerServer=1, Tuner=1), jobMode="MXTune")
    )
    for job in (everyone, dynamic, tuning):
        wait_until_running(api, job)

    cluster.nodes.exit(namespace, "everyone-worker-0")
    cluster.nodes.exit(namespace, "dynamic-worker-1", 1)
    cluster.nodes.exit(namespace, "tuning-tuner-0")

    api.wait_for(tuning, "Succeeded")
    api.wait_for(dynamic, "Blocked", "ReplicaEnded")
    becomes(
        lambda: api.refresh(everyone)["status"]["replicaStatuses"]["Worker"].get("succeeded"), 1
    )
    assert condition(api.refresh(everyone), "Succeeded") is None
    cluster.nodes.exit(namespace, "everyone-worker-1")
    cluster.nodes.exit(namespace, "dynamic-worker-0")
    api.wait_for(everyone, "Succeeded")
    api.wait_for(dynamic, "Succeeded")


def test_only_enabled_schemes_are_served(api, start_controller):
    controller = start_controller("--enable-scheme=TFJob")
    jobs = {job["kind"]: api.create(job) for job in one_of_each()}

    wait_until_running(api, jobs.pop("TFJob"))

    assert not [job for job in jobs.values() if "status" in api.refresh(job)]
    lists = {event["objectRef"]["resource"] for event in controller.requests("list")}
    assert {each for each in lists if each.endswith("jobs")} == {"tfjobs"}
