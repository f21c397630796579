"""Per kind: what is valid, which pods are the master, and what Running and Succeeded mean."""

import pytest

from controller.api.roles import ReplicaIndexes
from tests.support.jobs import pytorch, role
from tests.support.kinds import jax, mpi_v1, mxnet, paddle, parsed, pod_of, roles, tf, xgboost

TUNING = mxnet("j", roles(TunerTracker=1, TunerServer=1, Tuner=1), jobMode="MXTune")


def pods_of(job):
    return {(role.name, index) for role in job.roles.values() for index in range(role.replicas)}


def succeeded(job, pods):
    done = indexes(pods)
    return ReplicaIndexes(
        {}, done, [name for name in done if len(done[name]) == job.replicas(name)]
    )


def indexes(pods):
    return {name: [index for each, index in pods if each == name] for name, _ in pods}


@pytest.mark.parametrize(
    ("document", "masters"),
    [
        (tf("j", roles(Chief=1, Worker=2)), {("Chief", 0)}),
        (tf("j", roles(Master=1, Worker=2)), {("Master", 0)}),
        (tf(), {("Worker", 0)}),
        (xgboost(), {("Master", 0)}),
        (jax(), {("Worker", 0)}),
        (paddle("j", roles(Master=2, Worker=1)), {("Master", 0), ("Master", 1)}),
        (mxnet("j", roles(Scheduler=1, Server=2, Worker=1)), {("Server", 0), ("Server", 1)}),
        (mpi_v1(), {("Launcher", 0)}),
        # Kubeflow labels none of these, so its SDK shows no logs.
        (paddle(), {("Worker", 0)}),
        (mxnet("j", roles(Worker=1)), {("Worker", 0)}),
        (TUNING, {("Tuner", 0)}),
    ],
)
def test_the_master_label(document, masters):
    labels = {
        pod: pod_of(document, *pod)["metadata"]["labels"] for pod in pods_of(parsed(document))
    }
    marks = {pod: each.get("training.kubeflow.org/job-role") for pod, each in labels.items()}
    assert {pod for pod, mark in marks.items() if mark == "master"} == masters


BOTH_WORKERS = {("Worker", 0), ("Worker", 1)}


@pytest.mark.parametrize(
    ("document", "awaited"),
    [
        (tf(), {("Worker", 0)}),
        (tf(successPolicy="AllWorkers"), BOTH_WORKERS),
        (tf("j", roles(Chief=1, Worker=2), successPolicy="AllWorkers"), {("Chief", 0)}),
        (tf("j", roles(Master=1, Worker=1, Evaluator=1)), {("Master", 0)}),
        (tf("j", roles(PS=1, Evaluator=1)), {("PS", 0), ("Evaluator", 0)}),
        (xgboost(), {("Master", 0)}),
        (jax(), BOTH_WORKERS),
        (paddle(), BOTH_WORKERS),
        (paddle("j", roles(Master=2, Worker=1)), {("Master", 0), ("Master", 1)}),
        (paddle("j", roles(Master=1), elasticPolicy={}), {("Master", 0)}),
        (mxnet(), {("Scheduler", 0)}),
        (mxnet("j", roles(Worker=1)), {("Worker", 0)}),
        (TUNING, {("Tuner", 0)}),
        (pytorch("j", roles(Worker=2)), BOTH_WORKERS),
        (pytorch(elasticPolicy={}), {("Master", 0)}),
        (mpi_v1(), {("Launcher", 0)}),
    ],
)
def test_a_job_needs_exactly_these_pods_to_succeed_and_runs_while_they_do(document, awaited):
    job = parsed(document)
    assert not job.faults
    assert job.kind.has_succeeded(job, succeeded(job, awaited))
    for pod in awaited:
        assert not job.kind.has_succeeded(job, succeeded(job, pods_of(job) - {pod}))
        assert job.kind.is_running(job, ReplicaIndexes(indexes({pod})))
    others = {pod for pod in pods_of(job) if pod[0] not in indexes(awaited)}
    assert not job.kind.is_running(job, ReplicaIndexes(indexes(others)))


@pytest.mark.parametrize(
    ("build", "role_name", "policy"),
    [
        *((build, "Worker", "Never") for build in (tf, xgboost, jax, mxnet, mpi_v1)),
        (mpi_v1, "Launcher", "Never"),
        (paddle, "Worker", "OnFailure"),
    ],
)
def test_the_default_restart_policy(build, role_name, policy):
    assert pod_of(build(), role_name)["spec"]["restartPolicy"] == policy


@pytest.mark.parametrize(
    ("document", "path"),
    [
        (tf("j", roles(Chief=1, Master=1)), "spec.tfReplicaSpecs.Master"),
        (tf(successPolicy="allworkers"), "spec.successPolicy"),
        (tf("j", roles(Worker=1, worker=1)), "spec.tfReplicaSpecs.worker"),
        (xgboost("j", roles(Worker=1)), "spec.xgbReplicaSpecs.Master"),
        (xgboost("j", roles(Master=2)), "spec.xgbReplicaSpecs.Master.replicas"),
        (jax("j", roles(Master=1, Worker=1)), "spec.jaxReplicaSpecs.Master"),
        (jax("j", roles(Worker=0)), "spec.jaxReplicaSpecs"),
        (jax(policy={"managedBy": "example.test/other"}), "spec.runPolicy.managedBy"),
        (
            mxnet("j", {"Worker": role(container={"name": "main"})}),
            "spec.mxReplicaSpecs.Worker.template.spec.containers",
        ),
        (mpi_v1("j", roles(Worker=1)), "spec.mpiReplicaSpecs.Launcher"),
        (mpi_v1("j", roles(Launcher=2)), "spec.mpiReplicaSpecs.Launcher.replicas"),
        (mpi_v1(mainContainer="two words"), "spec.mainContainer"),
        (pytorch(nprocPerNode="0"), "spec.nprocPerNode"),
        (pytorch("j", roles(Master=1), elasticPolicy={}), "spec.elasticPolicy"),
        (
            pytorch(nprocPerNode="2", elasticPolicy={"nProcPerNode": 2}),
            "spec.elasticPolicy.nProcPerNode",
        ),
        (
            pytorch(elasticPolicy={"minReplicas": 3, "maxReplicas": 2}),
            "spec.elasticPolicy.minReplicas",
        ),
        (pytorch(backoffLimit=1, policy={"backoffLimit": 2}), "spec.backoffLimit"),
    ],
)
def test_a_mistake_is_named_by_its_field(document, path):
    assert [fault.path for fault in parsed(document).faults] == [path]


def test_a_pod_field_that_we_have_never_heard_of_reaches_the_pod():
    worker = role(container={"futureKnob": 1}, futureGroup={"size": 2})
    spec = pod_of(jax("j", {"Worker": worker}), "Worker")["spec"]
    assert (spec["futureGroup"], spec["containers"][0]["futureKnob"]) == ({"size": 2}, 1)
