"""What is stopped, deleted and kept once a job has ended."""

from dataclasses import replace

import pytest

from controller.api.objects import Metadata, Service
from controller.api.reasons import Failure
from controller.kube.resources import BATCH_JOBS, SERVICES
from controller.lifecycle.decide import decide
from tests.support.jobs import mpi, pytorch, role
from tests.support.observations import (
    WAIT,
    actions,
    at,
    condition,
    container,
    deleted,
    ended,
    launcher_job,
    observe,
    parsed,
    patched,
    plan_for,
    pod,
    running,
    stamp,
    status_of,
    waiting,
)

DONE, LIVE, WAITS, UNBORN = "j-master-0", "j-worker-0", "j-worker-1", "j-worker-2"
PODS = [
    ended(DONE, 0),
    pod(LIVE),
    pod(WAITS, "Pending", init=[container(running(), WAIT)]),
    pod(UNBORN, "Pending", init=[container(waiting("PodInitializing"), WAIT)]),
]
STOP = {"spec": {"activeDeadlineSeconds": 1}}
OBEY_THE_POLICY = [None, Failure.REPLICA_FAILED]
STOP_ALL = [each for each in Failure if each not in OBEY_THE_POLICY]


def finished(failure=None, build=pytorch, **policy):
    ending = "Failed" if failure else "Succeeded"
    status = status_of(ending, reason=failure or "", completionTime=stamp(0))
    roles = {"Master": role(), "Worker": role(3)} if build is pytorch else None
    return parsed(build(roles=roles, policy=policy), status=status)


@pytest.mark.parametrize(
    ("failures", "policy", "stopped", "gone"),
    [
        (OBEY_THE_POLICY, "None", [WAITS], [UNBORN]),
        (STOP_ALL, "None", [LIVE, WAITS], [UNBORN]),
        (OBEY_THE_POLICY + STOP_ALL, "Running", [], [LIVE, WAITS, UNBORN]),
        (OBEY_THE_POLICY + STOP_ALL, "All", [], [DONE, LIVE, WAITS, UNBORN]),
    ],
)
def test_which_pods_are_stopped_and_which_go_with_their_services(failures, policy, stopped, gone):
    services = {each.name: Service(Metadata(each.name)) for each in PODS}
    for failure in failures:
        seen = observe(finished(failure, cleanPodPolicy=policy), *PODS)

        plan = decide(replace(seen, children={**seen.children, SERVICES: services}))

        assert patched(plan) == dict.fromkeys(stopped, STOP), failure
        assert deleted(plan) == deleted(plan, SERVICES) == gone, failure


def test_a_pod_that_runs_on_a_minute_past_its_grace_is_deleted():
    job = finished(Failure.DEADLINE_EXCEEDED)
    told = pod(LIVE, spec={"activeDeadlineSeconds": 1, "terminationGracePeriodSeconds": 45})

    patient = plan_for(job, told, now=104)

    assert (actions(patient), patient.wake_at) == ([], at(105))
    assert deleted(plan_for(job, told, now=105)) == [LIVE]


def test_a_pod_is_not_deleted_twice():
    assert actions(plan_for(finished(cleanPodPolicy="All"), pod(LIVE, deleted=0))) == []


@pytest.mark.parametrize("failure", [None, *Failure])
def test_the_ttl_is_a_timer_from_the_end(failure):
    job = finished(failure, ttlSecondsAfterFinished=3)

    assert (plan_for(job, now=2).delete_job, plan_for(job, now=2).wake_at) == (False, at(3))
    assert plan_for(job, now=3).delete_job


@pytest.mark.parametrize(
    "policy",
    [{}, {"ttlSecondsAfterFinished": -1}, {"ttlSecondsAfterFinished": 0, "suspend": True}],
    ids=["unset", "invalid", "suspended"],
)
def test_a_job_is_kept_without_a_ttl_that_applies(policy):
    assert not plan_for(finished(**policy), now=10**9).delete_job


def test_an_ending_that_lacks_its_time_gets_one():
    plan = plan_for(parsed(pytorch(), status=status_of("Failed")), now=5)

    assert plan.status.completion_time == stamp(5)


def test_the_ttl_of_an_mpijob_goes_to_its_launcher_job_only_once_the_ending_is_written():
    complete = launcher_job(condition("Complete"))

    ending = plan_for(
        mpi(policy={"ttlSecondsAfterFinished": 0}),
        launcher=complete,
        launcher_pods=[ended("j-launcher-x", 0)],
    )
    later = plan_for(finished(build=mpi, ttlSecondsAfterFinished=0), launcher=complete, now=9)

    assert actions(ending) == []
    assert patched(later, BATCH_JOBS) == {"j-launcher": {"spec": {"ttlSecondsAfterFinished": 0}}}
    assert not later.delete_job


def test_a_launcher_loses_its_retries_before_it_is_stopped():
    job, pods = finished(Failure.REPLICA_FAILED, build=mpi), [pod("j-launcher-x")]

    first = plan_for(job, launcher=launcher_job(), launcher_pods=pods)
    second = plan_for(job, launcher=launcher_job(backoffLimit=0), launcher_pods=pods)

    assert patched(first, BATCH_JOBS) == {"j-launcher": {"spec": {"backoffLimit": 0}}}
    assert (patched(first), patched(second)) == ({}, {"j-launcher-x": STOP})


def test_a_launcher_that_has_restarted_is_stopped_before_its_job_is():
    job, launcher = finished(Failure.REPLICA_FAILED, build=mpi), launcher_job()
    restarted = pod("j-launcher-x", "Running", container(running(), restarts=1))

    first = plan_for(job, launcher=launcher, launcher_pods=[restarted])
    second = plan_for(job, launcher=launcher, launcher_pods=[ended("j-launcher-x", 143)])

    assert (patched(first), patched(first, BATCH_JOBS)) == ({"j-launcher-x": STOP}, {})
    assert patched(second, BATCH_JOBS) == {"j-launcher": {"spec": {"suspend": True}}}


def test_a_launcher_that_has_used_up_its_retries_is_left_to_its_job():
    job = finished(Failure.BACKOFF_LIMIT_EXCEEDED, build=mpi)
    spent = pod("j-launcher-x", "Running", container(running(), restarts=2))

    plan = plan_for(job, launcher=launcher_job(backoffLimit=2), launcher_pods=[spent])

    assert patched(plan) == {}


def test_a_launcher_job_without_a_pod_is_kept_from_making_one():
    plan = plan_for(finished(Failure.POD_REJECTED, build=mpi), launcher=launcher_job())

    assert patched(plan, BATCH_JOBS) == {"j-launcher": {"spec": {"suspend": True}}}


@pytest.mark.parametrize(
    ("policy", "now", "patch"),
    [
        ("None", 69, None),
        ("None", 70, {"spec": {"activeDeadlineSeconds": None}}),
        ("Running", 99, None),
    ],
)
def test_a_launcher_job_loses_its_deadline_before_it_can_delete_a_pod_to_keep(policy, now, patch):
    document = mpi(policy={"activeDeadlineSeconds": 100, "cleanPodPolicy": policy})
    job = parsed(document, status=status_of("Running", startTime=stamp(0)))
    launcher, pods = launcher_job(started=0, activeDeadlineSeconds=100), [pod("j-launcher-x")]

    plan = plan_for(job, pod(LIVE), pod(WAITS), launcher=launcher, launcher_pods=pods, now=now)

    assert patched(plan, BATCH_JOBS).get("j-launcher") == patch
    assert plan.wake_at == at(70 if now < 70 else 100)
