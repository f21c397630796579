"""A TrainJob from its runtime to its end."""

import json

import pytest

from controller.kube.resources import CLAIMS, CONFIG_MAPS, PODS, SECRETS, SERVICES
from tests.support.api import condition
from tests.support.jobs import env_of
from tests.support.lifecycle import (
    becomes,
    creations,
    event_counts,
    existing,
    history,
    phases,
    states,
    status,
    uid_of,
    uids,
    wait_for_pass,
    writes,
)
from tests.support.trainjobs import (
    jobs_status,
    mpi_runtime,
    patch,
    runtime,
    submit,
    trainer,
    trainjob,
    wait_until_healthy,
    with_initializer,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick

INITIALIZER = "j-dataset-initializer-0-0"
GONE = {"metadata": {"deletionTimestamp": "past"}}
MOUNT = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}


def claims(when_deleted):
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    templates = [{"metadata": {"name": "data"}, "spec": spec}]
    return [{"templates": templates, "retentionPolicy": {"whenDeleted": when_deleted}}]


def test_a_healthy_run_has_no_condition_until_it_is_complete(api, start_controller, nodes):
    # A new API server delays its first watch of runtimes, so the controller has to list this one.
    job = submit(api)
    controller = start_controller("--trainjob", "--blocked-after=2s")

    wait_until_healthy(api, job)
    assert jobs_status(api, job) == {"node": {"active": 1, "ready": 1}}
    service = api.get(SERVICES, "j")["spec"]
    assert (service["clusterIP"], service["publishNotReadyAddresses"]) == ("None", True)
    nodes.exit("j-node-0-0", 0)
    becomes(lambda: phases(api, job)["node-0-0"], "Succeeded")
    wait_for_pass(api, controller)
    assert states(api, job) == []
    nodes.exit("j-node-0-1", 0)

    api.wait_for(job, "Complete", "AllJobsCompleted")
    assert jobs_status(api, job) == {"node": {"succeeded": 1}}
    assert [each["type"] for each in status(api, job)["conditions"]] == ["Complete"]
    becomes(lambda: event_counts(api, job).get("TrainJobSucceeded"), 1)
    of_job = {"job_namespace": api.namespace, "framework": "trainjob"}
    assert controller.metric("training_operator_jobs_successful_total", **of_job) == 1
    assert controller.metric("training_operator_jobs_created_total", **of_job) == 1


def test_a_running_job_costs_a_new_controller_no_write(api, controller):
    network = {"subdomain": "elsewhere"}
    jobs = [submit(api, runtime(network=network)), submit(api, mpi_runtime(name="m"), name="m")]
    wait_until_healthy(api, jobs[0])
    wait_until_healthy(api, jobs[1], "node-0-0", "node-0-1", "launcher-0-0")
    wait_for_pass(api, controller)
    before = [w for w in writes(controller) if w["objectRef"]["resource"] != "events"]

    controller.restart()
    wait_for_pass(api, controller)

    assert [w for w in writes(controller) if w["objectRef"]["resource"] != "events"] == before
    assert controller.metric("trainwarden_jobs", kind="TrainJob", state="Running") == 2


def test_without_the_flag_it_is_left_alone(api, start_controller):
    job = submit(api)

    wait_for_pass(api, start_controller())

    assert api.refresh(job) == job
    assert not api.children(job)


def test_it_waits_for_a_missing_runtime_and_then_keeps_its_copy(api, controller):
    job = api.create(trainjob())
    message = api.wait_for(job, "Blocked", "MissingDependency")["message"]
    assert "TrainingRuntime r does not exist" in message

    template = api.create(runtime())
    wait_until_healthy(api, job)
    snapshot = json.loads(api.get(CONFIG_MAPS, "j-runtime-snapshot")["data"]["runtime"])
    assert (snapshot["kind"], snapshot["spec"]) == ("TrainingRuntime", template["spec"])

    api.delete(template)
    api.patch(job, {"spec": {"suspend": True}})
    api.wait_for_pods(job, 0)
    api.create(runtime(policy={"numNodes": 5}))
    api.patch(job, {"spec": {"suspend": False}})
    wait_until_healthy(api, job)
    assert states(api, job) == ["Blocked", "Suspended"]


def test_a_job_that_loses_both_runtime_and_snapshot_keeps_its_pods(api, controller, nodes):
    job = submit(api)
    wait_until_healthy(api, job)
    before = uids(api, job)

    api.delete(runtime())
    api.client.delete(CONFIG_MAPS, api.namespace, "j-runtime-snapshot")
    api.wait_for(job, "Blocked", "MissingDependency")
    nodes.exit("j-node-0-0", 0)
    wait_for_pass(api, controller)
    assert jobs_status(api, job)["node"]["active"] == 1
    api.create(runtime())

    existing(api, "j-runtime-snapshot", CONFIG_MAPS)
    nodes.exit("j-node-0-1", 0)
    api.wait_for(job, "Complete")
    assert uids(api, job) == before


def test_a_bad_runtime_or_patch_or_name_fails_the_job_with_its_field(api, controller):
    api.create(runtime())
    api.create(runtime(trainer(after={"data": "Complete"}), name="order"))
    api.create(runtime(trainer(container=MOUNT), name="volume"))
    jobs = {
        "dependsOn[0].name": trainjob("order", "order"),
        "no replicated job nodes; did you mean node?": trainjob(
            runtimePatches=[patch(job="nodes")]
        ),
        "may have at most 54": trainjob("n" * 55),
        "volumeMounts[0].name": trainjob("volume", "volume"),
    }

    for words, job in jobs.items():
        failed = api.wait_for(api.create(job), "Failed")
        assert words in failed["message"]
        assert failed["reason"] == ("PodRejected" if "Mounts" in words else "InvalidSpec")
    assert not creations(controller)


def test_a_strangers_child_blocks_the_job_and_is_left_alone(api, controller):
    names = {"Service": "j", "ConfigMap": "j-runtime-snapshot"}
    strangers = [
        api.create({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | extra)
        for (kind, name), extra in zip(
            names.items(), [{"spec": {"clusterIP": "None"}}, {}], strict=True
        )
    ]
    job = submit(api)

    for stranger in reversed(strangers):
        eventually(
            lambda s=stranger: s["kind"] in api.wait_for(job, "Blocked", "NameTaken")["message"]
        )
        assert api.refresh(stranger) == stranger
        assert not api.children(job)
        api.delete(stranger)
    wait_until_healthy(api, job)


def test_nodes_start_after_the_initializer_which_never_runs_again(api, controller, nodes, cli):
    uri = {"dataset": {"storageUri": "cache://a/b"}}
    job = submit(api, with_initializer(), initializer=uri)
    wait_until_healthy(api, job, "dataset-initializer-0-0")
    first = existing(api, INITIALIZER)
    assert env_of(first)["STORAGE_URI"] == "cache://a/b"
    assert jobs_status(api, job) == {"dataset-initializer": {"active": 1, "ready": 1}, "node": {}}
    assert "dataset-initializer must succeed before node can start" in cli("jobs").stdout

    nodes.exit(INITIALIZER, 0)
    wait_until_healthy(api, job)
    api.patch(job, {"spec": {"suspend": True}})
    done = {"dataset-initializer": {"succeeded": 1}}
    becomes(lambda: jobs_status(api, job), done | {"node": {"suspended": 1}})
    api.patch(job, {"spec": {"suspend": False}})
    wait_until_healthy(api, job)

    assert uid_of(api.refresh(first)) == uid_of(first)
    assert creations(controller)[INITIALIZER] == 1
    assert jobs_status(api, job) == done | {"node": {"active": 1, "ready": 1}}


def test_a_later_role_that_can_never_run_fails_the_job_before_any_download(api, controller):
    job = submit(api, with_initializer(node={"container": MOUNT}))

    assert "j-node-0-0" in api.wait_for(job, "Failed", "PodRejected")["message"]
    assert not creations(controller)


def test_the_launcher_waits_for_ready_workers_which_go_when_it_succeeds(api, controller, nodes):
    template = mpi_runtime()
    workers = template["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]
    workers["template"]["metadata"] = {"annotations": {"localcluster.test/script": "pending"}}
    job = submit(api, template)
    api.wait_for_pods(job, 2)
    nodes.start("j-node-0-0")
    wait_for_pass(api, controller)
    assert api.get(PODS, "j-launcher-0-0") is None

    nodes.start("j-node-0-1")
    wait_until_healthy(api, job, "node-0-0", "node-0-1", "launcher-0-0")
    hosts = api.get(CONFIG_MAPS, "j-mpi-hostfile")["data"]["hostfile"].splitlines()
    assert hosts == [f"j-{each} slots=1" for each in ("node-0-0.j", "node-0-1.j", "launcher-0-0")]
    assert api.get(SECRETS, "j-mpi-ssh-auth")["immutable"]
    nodes.exit("j-launcher-0-0", 0)

    api.wait_for(job, "Complete")
    becomes(lambda: phases(api, job), {"launcher": "Succeeded"})
    becomes(lambda: jobs_status(api, job), {"node": {}, "launcher": {"succeeded": 1}})


def test_the_ttl_deletes_the_children_but_for_a_retained_claim_and_the_ending_stays(
    api, controller
):
    def ended(name, when_deleted):
        jobset = {"volumeClaimPolicies": claims(when_deleted), "ttlSecondsAfterFinished": 0}
        template = runtime(trainer(container=MOUNT), name=name, **jobset)
        return submit(api, template, name=name, activeDeadlineSeconds=4)

    jobs = ended("goes", "Delete"), ended("stays", "Retain")
    volumes = existing(api, "goes-node-0-0")["spec"]["volumes"]
    assert {"name": "data", "persistentVolumeClaim": {"claimName": "data-goes"}} in volumes

    for job in jobs:
        api.wait_for(job, "Failed", "DeadlineExceeded")
        api.wait_for_pods(job, 0)
    eventually(lambda: "deletionTimestamp" in (api.get(CLAIMS, "data-goes") or GONE)["metadata"])
    kept = api.get(CLAIMS, "data-stays")["metadata"]
    assert not kept.keys() & {"ownerReferences", "deletionTimestamp"}
    becomes(lambda: api.list(SERVICES), {})
    wait_for_pass(api, controller)
    assert set(creations(controller).values()) == {1}
    assert condition(history(api, jobs[0])[-1], "Failed")["status"] == "True"
