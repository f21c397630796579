"""Jobs that the last release left half-way lose no pod, result or charge to an upgrade.

A charge is shown by its effect: the job survives the failure before its limit, and not the next.
"""

import json
from contextlib import ExitStack

import pytest

from controller.kube.resources import BATCH_JOBS, SECRETS, SERVICES
from tests.support import kubeflow, release
from tests.support.controller import Controller
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.kinds import one_of_each
from tests.support.lifecycle import (
    STATE_ANNOTATION,
    becomes,
    counts,
    creations,
    existing,
    hold,
    launcher_job,
    launcher_pods,
    let_go,
    name_of,
    phases,
    replacement,
    restarts,
    running_launcher,
    seconds_between,
    set_policy,
    uid_of,
    uids,
    wait_for_attempt,
    wait_for_pass,
    writes,
)
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

# An MPIJob differs from all other kinds, in that a batch Job makes its launcher's pod.
BOTH = (pytorch, mpi)


@pytest.fixture
def start_released(cluster, namespace):
    with ExitStack() as cleanup:
        yield lambda *flags: cleanup.enter_context(
            Controller(cluster, f"--namespace={namespace}", *flags, command=release.command())
        )


@pytest.fixture
def old(start_released):
    return start_released()


def stored_state(api, job):
    return json.loads(api.refresh(job)["metadata"]["annotations"][STATE_ANNOTATION])


def wait_for_restarts(api, job, number):
    becomes(lambda: restarts(api, job)[0], number)


def crash(api, nodes, job, pod_name, code=137):
    """Fails a pod, and waits until the job has recorded one more restart."""
    before, _ = restarts(api, job)
    nodes.exit(pod_name, code)
    wait_for_restarts(api, job, before + 1)


def crash_and_replace(api, nodes, job, pod_name):
    pod = existing(api, pod_name)
    crash(api, nodes, job, pod_name)
    replacement(api, pod)


def fails_at_the_next(api, nodes, job, pod_name):
    """The job has survived so far, and one more failure uses up its backoffLimit."""
    api.wait_for(job, "Running")
    nodes.exit(pod_name, 137)
    api.wait_for(job, "Failed", "BackoffLimitExceeded")


def test_healthy_jobs_of_every_kind_run_on_through_a_rolling_update(
    api, cluster, start_released, start_controller
):
    electing = ("--leader-elect", "--leader-election-namespace=trainwarden")
    old = start_released(*electing)
    whole = [recovering(build(f"whole-{build.__name__}"), restart_scope="job") for build in BOTH]
    jobs = [api.create(each) for each in (*one_of_each(), *whole)]
    for job in jobs:
        wait_until_running(api, job, kubeflow.pod_count(job))
    before = [uids(api, job) for job in jobs]

    new = start_controller(*electing)
    assert not new.metric("mpi_operator_is_leader")
    assert old.stop() == 0
    wait_for_pass(api, new)
    children = {"pods", "services", "configmaps", "secrets", "jobs"}
    assert [w["requestURI"] for w in writes(new) if w["objectRef"]["resource"] in children] == []

    for job in jobs:
        kubeflow.succeed(cluster, api, job)
    for job in jobs:
        api.wait_for(job, "Succeeded")
        assert restarts(api, job) == (0, [])
    assert [uids(api, job) for job in jobs] == before


def test_a_replacement_in_back_off_waits_it_out_and_is_charged_once(
    api, nodes, old, start_controller
):
    roles = {"Master": role(1, "ExitCode"), "Worker": role(1, "ExitCode")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 3}))
    wait_until_running(api, job, 2)
    # The third back-off lasts 4 s, which leaves time to upgrade in it.
    for _ in range(2):
        crash_and_replace(api, nodes, job, "j-worker-0")
    failed = existing(api, "j-worker-0")
    crash(api, nodes, job, "j-worker-0")
    old.kill()
    assert uids(api, job)["j-worker-0"] == uid_of(failed)
    retry_at = stored_state(api, job)["retryAt"]
    record = restarts(api, job)

    new = start_controller()

    replacement(api, failed)
    wait_until_running(api, job, 2)
    assert restarts(api, job) == record
    [create] = new.requests("create", "pods", dry_run=False)
    assert seconds_between(retry_at, create["requestReceivedTimestamp"]) >= 0
    fails_at_the_next(api, nodes, job, "j-master-0")
    assert creations(new) == {"j-worker-0": 1}


def test_a_failure_that_neither_controller_saw_happen_is_charged_once(
    api, nodes, old, start_controller
):
    roles = {"Master": role(1, "ExitCode"), "Worker": role(1, "ExitCode")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 2}))
    wait_until_running(api, job, 2)
    crash_and_replace(api, nodes, job, "j-worker-0")
    wait_until_running(api, job, 2)
    old.kill()
    failed = existing(api, "j-worker-0")
    nodes.exit("j-worker-0", 137)

    new = start_controller()

    replacement(api, failed)
    assert restarts(api, job)[0] == 2
    fails_at_the_next(api, nodes, job, "j-master-0")
    assert creations(new) == {"j-worker-0": 1}


def test_a_restart_of_the_whole_job_goes_on_and_is_charged_once(api, nodes, old, start_controller):
    documents = (build(build.__name__, policy={"backoffLimit": 1}) for build in BOTH)
    jobs = [api.create(recovering(each, restart_scope="job")) for each in documents]
    held = [wait_for_attempt(api, job, 1)[f"{name_of(job)}-worker-0"] for job in jobs]
    for job, pod in zip(jobs, held, strict=True):
        hold(api, pod)
        nodes.exit(f"{name_of(job)}-worker-1", 137)
    becomes(lambda: [list(phases(api, job)) for job in jobs], [["worker-0"]] * len(jobs))
    old.kill()
    records = [restarts(api, job) for job in jobs]

    new = start_controller()

    wait_for_pass(api, new)
    assert creations(new) == creations(new, BATCH_JOBS) == {}
    for job, pod in zip(jobs, held, strict=True):
        assert "worker-1" in api.wait_for(job, "Restarting")["message"]
        let_go(api, pod)
    for job, record in zip(jobs, records, strict=True):
        wait_for_attempt(api, job, 2)
        assert restarts(api, job) == record
        nodes.exit(f"{name_of(job)}-worker-0", 137)
    for job in jobs:
        api.wait_for(job, "Failed", "BackoffLimitExceeded")
    assert set(creations(new).values()) == {1}


def test_a_deleted_pod_that_is_still_stopping_is_replaced_once_and_free(
    api, nodes, old, start_controller
):
    roles = {"Master": role(), "Worker": role(script="manual")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 0}))
    nodes.start("j-worker-0")
    wait_until_running(api, job, 2)
    api.delete(worker := existing(api, "j-worker-0"))
    wait_for_restarts(api, job, 1)
    old.kill()
    record = restarts(api, job)

    new = start_controller()

    nodes.exit("j-worker-0", 143)
    becomes(lambda: counts(api, job), {"Master": {"active": 1}})
    api.delete(worker, grace_seconds=0)
    replacement(api, worker)
    nodes.start("j-worker-0")
    wait_until_running(api, job, 2)
    assert (creations(new), restarts(api, job)) == ({"j-worker-0": 1}, record)


def test_a_deleted_launcher_that_exits_0_between_the_two_controllers_runs_again(
    api, nodes, old, start_controller
):
    roles = {"Launcher": role(script="manual"), "Worker": role()}
    job = api.create(mpi(roles=roles, policy={"backoffLimit": 0}))
    [launcher] = eventually(lambda: launcher_pods(api, job))
    nodes.start(name_of(launcher))
    wait_until_running(api, job, 2)
    api.delete(launcher)
    eventually(lambda: stored_state(api, job)["disruptedLauncher"])
    old.kill()
    nodes.exit(name_of(launcher), 0)
    becomes(lambda: launcher_job(api, job)["status"].get("succeeded"), 1)
    api.delete(launcher, grace_seconds=0)
    becomes(lambda: launcher_pods(api, job), [])

    start_controller()

    [second] = eventually(lambda: launcher_pods(api, job))
    nodes.start(name_of(second))
    api.wait_for(job, "Running")
    nodes.exit(name_of(second), 0)
    api.wait_for(job, "Succeeded")


def test_the_kubelets_restarts_still_count_whether_or_not_their_pod_is_left(
    api, nodes, old, start_controller
):
    job = api.create(pytorch(policy={"backoffLimit": 6}))
    wait_until_running(api, job)
    for name in ("j-master-0", "j-worker-0", "j-worker-1"):
        crash(api, nodes, job, name)
    api.delete(gone := existing(api, "j-worker-0"))
    replacement(api, gone)
    wait_until_running(api, job)
    wait_for_restarts(api, job, 4)
    old.kill()
    # Only the stored state still knows of this pod's restart, and only the master of its second.
    api.delete(gone := existing(api, "j-worker-1"), grace_seconds=0)
    nodes.exit("j-master-0", 1)

    new = start_controller()

    replacement(api, gone)
    wait_until_running(api, job)
    crash(api, nodes, job, "j-worker-0")
    fails_at_the_next(api, nodes, job, "j-worker-0")
    assert creations(new) == {"j-worker-1": 1}


def test_a_replica_that_succeeded_and_lost_its_pod_does_not_run_again(
    api, nodes, old, start_controller
):
    job = api.create(pytorch(roles={"Worker": role(3, "Never")}))
    wait_until_running(api, job)
    for name in ("j-worker-0", "j-worker-1"):
        nodes.exit(name, 0)
    becomes(lambda: counts(api, job), {"Worker": {"active": 1, "succeeded": 2}})
    api.delete(existing(api, "j-worker-0"))
    api.wait_for_pods(job, 2)
    old.kill()
    api.delete(existing(api, "j-worker-1"))
    api.wait_for_pods(job, 1)

    new = start_controller()

    wait_for_pass(api, new)
    nodes.exit("j-worker-2", 0)
    api.wait_for(job, "Succeeded")
    assert counts(api, job) == {"Worker": {"succeeded": 3}}
    assert (creations(new), restarts(api, job)) == ({}, (0, []))


def test_a_job_that_finished_between_the_two_controllers_succeeds(
    api, cluster, old, start_controller
):
    jobs = [api.create(build(build.__name__)) for build in BOTH]
    for job in jobs:
        wait_until_running(api, job)
    old.kill()
    for job in jobs:
        kubeflow.succeed(cluster, api, job)

    new = start_controller()

    for job in jobs:
        api.wait_for(job, "Succeeded")
    assert creations(new) == creations(new, BATCH_JOBS) == {}


def test_a_launcher_that_failed_in_place_has_only_the_retries_that_were_left(
    api, nodes, old, start_controller
):
    roles = {"Launcher": role(1, "OnFailure"), "Worker": role(2)}
    job = api.create(mpi(roles=roles, policy={"backoffLimit": 3}))
    wait_until_running(api, job)
    launcher = name_of(running_launcher(api, job))
    crash(api, nodes, job, launcher)
    old.kill()
    before, record = uids(api, job), restarts(api, job)

    new = start_controller()

    wait_for_pass(api, new)
    assert restarts(api, job) == record
    crash(api, nodes, job, launcher)
    assert uids(api, job) == before
    fails_at_the_next(api, nodes, job, launcher)
    assert creations(new) == creations(new, BATCH_JOBS) == {}


def test_a_launcher_whose_pod_failed_has_only_the_retries_that_were_left(
    api, nodes, old, start_controller
):
    roles = {"Launcher": role(1, "Never"), "Worker": role(2)}
    job = api.create(mpi(roles=roles, policy={"backoffLimit": 1}))
    wait_until_running(api, job)
    crash(api, nodes, job, name_of(running_launcher(api, job)))
    becomes(lambda: launcher_job(api, job)["status"].get("failed"), 1)
    old.kill()
    record = restarts(api, job)

    new = start_controller()

    wait_for_pass(api, new)
    launcher = name_of(running_launcher(api, job))
    assert restarts(api, job) == record
    fails_at_the_next(api, nodes, job, launcher)
    assert creations(new) == {}


def test_suspended_jobs_stay_so_and_resume_with_their_charges(api, nodes, old, start_controller):
    roles = {"Master": role(1, "ExitCode"), "Worker": role(2, "OnFailure")}
    spent = api.create(pytorch("spent", roles, policy={"backoffLimit": 3}))
    paused = api.create(mpi("paused"))
    queued = api.create(mpi("queued", policy={"suspend": True}))
    for job in (spent, paused):
        wait_until_running(api, job)
    crash(api, nodes, spent, "spent-worker-0")
    crash_and_replace(api, nodes, spent, "spent-master-0")
    jobs = (spent, paused, queued)
    for job in jobs:
        set_policy(api, job, suspend=True)
    for job in jobs:
        api.wait_for(job, "Suspended")
        api.wait_for_pods(job, 0)
    kept = [
        existing(api, f"{name}{suffix}", resource)
        for name in ("paused", "queued")
        for suffix, resource in (("-launcher", BATCH_JOBS), ("-ssh", SECRETS), ("", SERVICES))
    ]
    old.kill()

    new = start_controller()

    wait_for_pass(api, new)
    assert creations(new) == {}
    for job in jobs:
        api.wait_for(job, "Suspended")
        set_policy(api, job, suspend=False)
    for job in jobs:
        wait_until_running(api, job)
    assert [uid_of(api.refresh(each)) for each in kept] == [uid_of(each) for each in kept]
    for job in (paused, queued):
        nodes.exit(name_of(running_launcher(api, job)), 0)
        api.wait_for(job, "Succeeded")
    crash_and_replace(api, nodes, spent, "spent-master-0")
    fails_at_the_next(api, nodes, spent, "spent-master-0")
