"""What counts as the loss of a replica, after which its peers' exit 0 is no result."""

import pytest

from controller.kube.resources import BATCH_JOBS
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.observations import (
    condition,
    container,
    deleted,
    ended,
    exited,
    launcher_job,
    parsed,
    plan_for,
    pod,
    running,
    shown,
    status_of,
    stored,
    waiting,
)
from tests.support.stories import Story

M, W = "j-master-0", "j-worker-0"
JOB = pytorch(roles={"Master": role(), "Worker": role()})


@pytest.mark.parametrize("when", [30, 100, 3600])
def test_a_loss_does_not_expire(when):
    story = Story(JOB, pod(M), pod(W)).until(0).see(pod(W, deleted=0)).until(20)
    story.see(departed=[ended(W, 143, 20, deleted=0)])
    story.see(pod(W, "Running", container(running(21)), uid="next"))

    story.until(when).see(ended(M, 0, when)).until(when + 60)

    assert (story.shown, story.state.restarting, story.state.lifetime.counted_failures) == (
        "Restarting",
        True,
        0,
    )


def test_a_replacement_is_not_held_to_account_for_its_own_predecessor():
    story = Story(JOB, pod(M), pod(W)).see(departed=[pod(M)]).until(5)

    assert story.see(ended(M, 0, 5, uid="next")).until(10).shown == "Succeeded"


def test_a_scale_down_voids_the_exits_that_follow_it_and_no_earlier_one():
    extra = pod("j-worker-1")
    assert Story(JOB, ended(M, 0, -1), pod(W), extra).until(5).shown == "Succeeded"

    job = stored(JOB, plan_for(JOB, pod(M), pod(W), extra))
    plan = plan_for(job, ended(M, 0, 5), pod(W), now=5)

    assert (shown(plan), plan.state.lifetime.counted_failures) == ("Restarting", 0)
    assert plan.state.run.first_incident.outcome.pod == "j-worker-1"
    assert plan.state.run.first_incident.outcome.reason == "ScaledDown"


SILENT = [condition("Ready", "False"), condition("ContainersReady")]
PEERS = {
    "about to be preempted": (pod(W, conditions=[condition("DisruptionTarget")]), "Restarting"),
    "on a silent node": (pod(W, conditions=SILENT), "Blocked/NodeLost"),
    "deleted just after": (pod(W, deleted=-5), "Succeeded"),
    "deleted before it started": (
        pod(W, "Pending", container(waiting("ContainerCreating")), deleted=-20),
        "Succeeded",
    ),
}


@pytest.mark.parametrize(("worker", "expected"), PEERS.values(), ids=PEERS)
def test_which_peers_count_as_lost(worker, expected):
    story = Story(JOB, ended(M, 0, -10), worker).until(5)

    assert (story.shown, story.state.restarting) == (expected, expected != "Succeeded")


@pytest.mark.parametrize(("when", "charges"), [(-20, 1), (-200, 0)])
def test_an_mpi_worker_that_was_killed_and_restarted_in_place_is_lost_too(when, charges):
    document = mpi(roles={"Launcher": role(), "Worker": role(1, "OnFailure")})
    worker = pod(W, "Running", container(running(), last=exited(137, when), restarts=1))

    plan = plan_for(document, worker, launcher=launcher_job(), launcher_pods=[ended("l", 0)])

    assert (plan.state.lifetime.counted_failures, plan.state.restarting) == (charges, bool(charges))


def test_a_suspension_does_not_excuse_a_failure_that_came_just_before_it():
    document = pytorch(roles={"Worker": role(2, "Never")}, policy={"suspend": True})
    document = recovering(document, restart_scope="job")
    job = parsed(document, status=status_of("Running"), handling=parsed(document).recovery.handling)

    assert shown(plan_for(job, ended(W, 3, 0), pod("j-worker-1"))) == "Failed/ReplicaFailed"


def test_a_job_with_retries_of_its_own_is_replaced_when_its_pod_is_deleted():
    document, launcher = mpi(roles={"Launcher": role()}), launcher_job(failed=1)
    going = [pod("j-launcher-x", deleted=0)]
    job = stored(document, plan_for(document, launcher=launcher, launcher_pods=going))

    plan = plan_for(job, launcher=launcher, now=30)

    assert (shown(plan), deleted(plan, BATCH_JOBS)) == ("Restarting", ["j-launcher"])


@pytest.mark.parametrize(
    "crashed",
    [ended("l", 255, 1), pod("l", "Running", container(running(), last=exited(255), restarts=1))],
    ids=["ended", "restarted in place"],
)
def test_a_launcher_that_crashes_for_want_of_a_drained_worker_is_not_charged(crashed):
    job = mpi(roles={"Launcher": role(), "Worker": role()}, policy={"backoffLimit": 0})
    gave_up = launcher_job(condition("Failed", reason="BackoffLimitExceeded"))

    for _ in range(2):
        plan = plan_for(job, pod(W, deleted=0), launcher=gave_up, launcher_pods=[crashed], now=1)
        job = stored(job, plan)

    assert (
        shown(plan),
        plan.state.lifetime.counted_failures,
        plan.state.lifetime.container_restarts,
    ) == ("Restarting", 0, {})


def test_nor_is_it_if_the_worker_has_gone_by_the_time_that_the_kubelet_restarts_it():
    job = mpi(roles={"Launcher": role(), "Worker": role()})
    crash = exited(255, 1)
    steps = [
        (container(running()), [ended(W, 143, 0, deleted=0)]),
        (container(crash), []),
        (container(running(3), last=crash, restarts=1), []),
    ]

    for now, (status, gone) in enumerate(steps, 1):
        launcher = {"launcher": launcher_job(), "launcher_pods": [pod("l", "Running", status)]}
        job = stored(job, plan_for(job, departed=gone, now=now, **launcher))

    assert (
        job.state.restarting,
        job.state.lifetime.counted_failures,
        job.state.lifetime.container_restarts,
    ) == (True, 0, {})


@pytest.mark.parametrize(("when", "expected"), [(-1, "Succeeded"), (1, "Suspended")])
def test_an_exit_0_that_may_answer_a_suspension_is_never_trusted(when, expected):
    document = pytorch(roles={"Master": role(), "Worker": role()}, policy={"suspend": True})
    job = parsed(recovering(document, trust_exit_zero="true"), status=status_of("Suspended"))

    assert shown(plan_for(job, ended(M, 0, when), pod(W, deleted=0), now=2)) == expected
