"""When a job is over, with which reason, and in which words."""

import pytest

from controller.api.cause import Block
from controller.api.schema import INT64_MAX
from controller.diagnosis.refusals import Severity
from controller.kube.resources import CONFIG_MAPS
from controller.lifecycle.decide import decide
from tests.support.jobs import mpi, pytorch, role
from tests.support.observations import (
    WAIT,
    actions,
    at,
    condition,
    container,
    ended,
    exited,
    launcher_job,
    message,
    observe,
    parsed,
    plan_for,
    pod,
    refusal,
    running,
    shown,
    stamp,
    status_of,
    waiting,
)

M, W0, W1 = "j-master-0", "j-worker-0", "j-worker-1"
REJECTED = refusal(Severity.PERMANENT, Block.POD_REJECTED)
BAD_IMAGE = container(waiting("InvalidImageName"))


def never(**spec):
    return pytorch(roles={"Master": role(1, "Never"), "Worker": role(2, "Never")}, **spec)


def under_way(document, *types, **state):
    return parsed(document, status=status_of(*types), **state)


def gave_up(since, code=1, reason=""):
    last = exited(code, -1, since=since, reason=reason)
    return pod(W0, "Pending", init=[container(running(-1), WAIT, last=last, restarts=1)])


WORKERS_ONLY = pytorch(roles={"Worker": role(2)})
INVALID = pytorch(policy={"backoffLimit": -1})
MASTER = pod(M, "Running", container(running(-50)))
ALL_DONE = [ended(name, 0) for name in (M, W0, W1)]

CASES = {
    "the master's success is not taken for granted": (
        observe(never(), ended(M, 0), pod(W0), pod(W1)),
        "Running",
    ),
    "the workers' success is not the master's": (
        observe(never(), pod(M), ended(W0, 0), ended(W1, 0)),
        "Running",
    ),
    "without a master one worker is not enough": (
        observe(WORKERS_ONLY, ended(W0, 0), pod(W1)),
        "Running",
    ),
    "without a master all are": (observe(WORKERS_ONLY, ended(W0, 0), ended(W1, 0)), "Succeeded"),
    "a success outlives its pod": (
        observe(parsed(WORKERS_ONLY, succeeded={"Worker": "0"}), ended(W1, 0)),
        "Succeeded",
    ),
    "a failure wins a tie with success": (
        observe(never(), ended(M, 0), ended(W0, 1)),
        "Failed/ReplicaFailed",
    ),
    "success wins a tie with the deadline": (
        observe(under_way(never(policy={"activeDeadlineSeconds": 1})), *ALL_DONE),
        "Succeeded",
    ),
    "success wins a tie with a suspension": (
        observe(never(policy={"suspend": True}), *ALL_DONE),
        "Succeeded",
    ),
    "a failed worker": (observe(never(), pod(M), ended(W0, 1)), "Failed/ReplicaFailed"),
    "a pod that was scaled away has no say": (
        observe(never(), pod(M), ended("j-worker-2", 1)),
        "Running",
    ),
    "an invalid spec": (observe(INVALID), "Failed/InvalidSpec"),
    "an invalid spec, suspended": (
        observe(pytorch(policy={"backoffLimit": -1, "suspend": True})),
        "Failed/InvalidSpec",
    ),
    "a bad edit of a job that runs": (observe(INVALID, pod(M)), "Blocked/InvalidSpec"),
    "a bad edit of a job that has run": (observe(parsed(INVALID, ran=True)), "Blocked/InvalidSpec"),
    "a bad edit does not keep it from succeeding": (
        observe(parsed({**INVALID, "spec": 7}, ran=True), ended(M, 0), ended(W0, 0)),
        "Succeeded",
    ),
    "a rejected pod": (observe(never(), refusal=REJECTED), "Failed/PodRejected"),
    "a rejected replacement": (
        observe(parsed(never(), ran=True), refusal=REJECTED),
        "Blocked/PodRejected",
    ),
    "a rejected launcher, beside workers that only wait for it": (
        observe(mpi(), pod(W0), pod(W1), refusal=REJECTED),
        "Failed/PodRejected",
    ),
    "a rejected child that is no pod": (
        observe(
            mpi(), refusal=refusal(Severity.PERMANENT, Block.POD_REJECTED, resource=CONFIG_MAPS)
        ),
        "Failed/InvalidSpec",
    ),
    "an invalid image name": (observe(never(), pod(M, "Pending", BAD_IMAGE)), "Failed/PodRejected"),
    "an invalid image name in a replacement": (
        observe(parsed(never(), ran=True), pod(M, "Pending", BAD_IMAGE)),
        "Blocked/ImagePullFailed",
    ),
    "a whole wait while the master ran": (
        observe(pytorch(), MASTER, gave_up(since=-49)),
        "Failed/MasterUnreachable",
    ),
    "a wait that began before the master": (
        observe(pytorch(), MASTER, gave_up(since=-51)),
        "Running",
    ),
    "a wait that was killed": (
        observe(pytorch(), MASTER, gave_up(since=-49, code=137, reason="OOMKilled")),
        "Running",
    ),
    "a wait for a master that does not run": (
        observe(pytorch(), pod(M, "Pending", created=-1), gave_up(since=-49)),
        "Created",
    ),
    "a launcher that succeeded, before its Job says so": (
        observe(
            mpi(),
            ended(W0, 0),
            ended(W1, 0),
            launcher=launcher_job(),
            launcher_pods=[ended("l", 0)],
        ),
        "Succeeded",
    ),
    "a launcher Job that completed, with no pod to show for it": (
        observe(mpi(), launcher=launcher_job(condition("Complete"))),
        "Created",
    ),
    "a launcher Job that gave up, which only our own count may do": (
        observe(mpi(), launcher=launcher_job(condition("Failed", reason="BackoffLimitExceeded"))),
        "Created",
    ),
    "an MPIJob past its deadline": (
        observe(under_way(mpi(policy={"activeDeadlineSeconds": 100})), launcher=launcher_job()),
        "Failed/DeadlineExceeded",
    ),
    "an MPIJob past its deadline with no launcher yet": (
        observe(under_way(mpi(policy={"activeDeadlineSeconds": 100}))),
        "Failed/DeadlineExceeded",
    ),
}


@pytest.mark.parametrize(("seen", "expected"), CASES.values(), ids=CASES)
def test_the_verdict(seen, expected):
    plan = decide(seen)

    assert shown(plan) == expected
    assert (plan.status.completion_time is not None) == plan.status.finished
    if plan.status.finished:
        assert actions(plan) == [], "an ending is written before anything is deleted"


def test_the_deadline_is_a_timer_from_the_start_time():
    job = under_way(never(policy={"activeDeadlineSeconds": 105}))

    assert plan_for(job, pod(M), now=4.9).wake_at == at(5)
    assert shown(plan_for(job, pod(M), now=4.9)) == "Running"
    assert shown(plan_for(job, pod(M), now=5)) == "Failed/DeadlineExceeded"


def test_a_start_time_that_was_never_written_is_that_of_the_first_pod():
    job = never(policy={"activeDeadlineSeconds": 60})

    assert plan_for(job, pod(M, created=-50), pod(W0, created=-40)).wake_at == at(10)
    assert shown(plan_for(job, pod(M, created=-60))) == "Failed/DeadlineExceeded"


def test_a_launcher_that_met_the_deadline_before_any_status_was_written_does_not_run_again():
    job = mpi(roles={"Launcher": role()}, policy={"activeDeadlineSeconds": 4})
    launcher = launcher_job(condition("Failed", "True", -26, "DeadlineExceeded"), started=-30)

    assert shown(plan_for(job, launcher=launcher)) == "Failed/DeadlineExceeded"


def test_pods_from_before_a_job_do_not_spend_its_deadline():
    job = never(policy={"activeDeadlineSeconds": 60})
    job["metadata"]["creationTimestamp"] = stamp(-5)

    assert plan_for(job, pod(M, created=-600)).status.start_time == stamp(-5)


def test_the_longest_deadline_does_not_overflow():
    assert shown(plan_for(never(policy={"activeDeadlineSeconds": INT64_MAX}), pod(M))) == "Running"


def test_a_deadline_tells_what_the_job_was_blocked_by():
    job = parsed(
        never(policy={"activeDeadlineSeconds": 1}),
        status=status_of("Blocked", reason="QuotaExceeded"),
    )

    assert "QuotaExceeded" in message(plan_for(job))


def test_a_failure_names_the_first_pod_to_fail_and_all_that_is_known_of_it():
    first = pod(W1, "Failed", container(exited(137, -20, reason="OOMKilled", message="at step 7")))

    text = message(plan_for(never(), ended(M, 1, -10), ended(W0, 1, -15), first))

    assert text.startswith(f"pod {W1} on node node-1")
    assert "container pytorch exited with code 137 (OOMKilled): at step 7" in text


def test_a_failure_that_follows_a_deletion_names_the_deleted_pod():
    assert f"{W1} on node node-1: was deleted" in message(
        plan_for(never(), ended(M, 1), pod(W0), departed=[pod(W1)])
    )


def test_an_unreachable_master_is_named_with_the_time_waited():
    text = message(plan_for(pytorch(), MASTER, gave_up(since=-41)))

    assert f"waited 40 s for the address {M}" in text


def test_an_mpijob_ends_when_its_launcher_job_did():
    launcher = launcher_job(condition("Complete"), completed=-7)

    plan = plan_for(
        mpi(roles={"Launcher": role()}), launcher=launcher, launcher_pods=[ended("l", 0)]
    )

    assert plan.status.completion_time == stamp(-7)


@pytest.mark.parametrize(("ending", "code"), [("Succeeded", 1), ("Failed", 0)])
def test_an_ending_is_final(ending, code):
    job = parsed(never(), status=status_of(ending, completionTime=stamp(-1)))

    plan = plan_for(job, ended(M, code))

    assert plan.status.conditions == job.status.conditions
    assert actions(plan) == []
