"""An MPI launcher's failure says if its workers had not started, and the advice suits the API."""

from dataclasses import replace as evolve

import pytest
from msgspec.structs import replace

from controller.api.cause import ProgramError, RootCause
from controller.views.job_view import job_view
from tests.support import jobs, trainjobs
from tests.support.jobs import mpi, role
from tests.support.observations import (
    at,
    container,
    exited,
    launcher_job,
    message,
    parsed,
    plan_for,
    pod,
    running,
    shown,
    stored,
    waiting,
)

NONE = "No worker had started"


def roles(restart="Never"):
    return {"Launcher": role(1, restart), "Worker": role(2)}


def v2beta1(**spec):
    return parsed(mpi(roles=roles(), policy={"backoffLimit": 0}, **spec))


def v1():
    return parsed(jobs.job("MPIJob", "mpiReplicaSpecs", "mpi", "j", roles()))


def trainjob():
    runtime = trainjobs.mpi_runtime(launcher={"backoffLimit": 0, "pod": {"restartPolicy": "Never"}})
    del runtime["spec"]["template"]["spec"]["replicatedJobs"][1]["dependsOn"]
    return trainjobs.merged(runtime)


def launcher_fails(job, *workers):
    """`workers` has the state of each worker's container, or None for a worker without a pod."""
    main = job.kind.main_container or "main"
    [lead] = (each for each in job.roles.values() if each.rule.launches)
    names = [name for each in job.roles if each != lead.name for name in job.pod_names(each)]
    pods = [
        pod(name, "Running" if "running" in state else "Pending", container(state, main))
        for name, state in zip(names, workers, strict=True)
        if state
    ]
    failed = pod(job.pod_name(lead.name, 0), "Failed", container(exited(255), main))
    if job.launcher_role:
        return plan_for(job, *pods, launcher=launcher_job(), launcher_pods=[failed])
    return plan_for(job, *pods, failed)


def advice(job):
    return job_view(job, [], at(0)).next_step


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (v2beta1(), "`launcherCreationPolicy: WaitForWorkersReady`"),
        (v1(), "kubectl-delivery"),
        (trainjob(), "`dependsOn: [{name: node, status: Ready}]`"),
    ],
)
def test_the_failure_says_so_and_the_advice_is_to_make_the_launcher_wait(job, words):
    plan = launcher_fails(job, waiting("ContainerCreating"), None)

    assert shown(plan).startswith("Failed") and f"code 255. {NONE}" in message(plan)
    assert words in advice(stored(job, plan))
    assert "backoffLimit" not in advice(stored(job, plan))


def test_it_names_the_late_worker_and_why_that_is_stuck():
    plan = launcher_fails(v2beta1(), running(), waiting("ImagePullBackOff"))

    assert "1 of 2 workers had not started: j-worker-1" in message(plan)
    assert "Among the workers, pod j-worker-1 on node node-1: container main lacks" in message(plan)


def test_a_retry_says_so_too():
    job = parsed(mpi(roles=roles("OnFailure")))
    plan = launcher_fails(job, None, None)

    assert shown(plan) == "Restarting" and NONE in message(plan)
    assert "WaitForWorkersReady" in advice(stored(job, plan))


def test_nothing_is_said_of_workers_that_run_or_have_run():
    job = v2beta1()
    has_run = evolve(job, state=job.state.with_lifetime(ran=True))

    assert "started" not in message(launcher_fails(job, running(), running()))
    assert "started" not in message(launcher_fails(has_run, running(), None))


def test_a_launcher_that_already_waits_is_not_told_to():
    job = v2beta1(launcherCreationPolicy="WaitForWorkersReady")

    assert "launcherCreationPolicy" not in advice(stored(job, launcher_fails(job, None, None)))


@pytest.mark.parametrize(("error", "is_early"), [("WorkersUnreachable", 1), ("ImportError", 0)])
def test_an_error_of_the_launchers_own_keeps_its_advice(error, is_early):
    job = stored(v2beta1(), launcher_fails(v2beta1(), None, None))
    cause = RootCause("launcher", "j-launcher", "node-1", ProgramError(error, "words"), at(0))
    last = replace(job.ending.last, outcome=replace(job.ending.outcome, root_cause=cause))
    job = evolve(job, state=replace(job.state, ending=replace(job.ending, last=last)))

    assert ("WaitForWorkersReady" in advice(job)) == is_early
