"""What is stopped, deleted and kept once a job has ended."""

from dataclasses import replace

import msgspec
import pytest

from controller.api import labels
from controller.api.cause import Block, Failure
from controller.api.objects import Metadata, Service
from controller.diagnosis.refusals import Severity
from controller.kube.resources import BATCH_JOBS, SERVICES
from controller.lifecycle.children.stopping import WEBHOOK_PATIENCE_SECONDS
from controller.lifecycle.decide import decide
from tests.support.jobs import mpi, pytorch, role
from tests.support.observations import (
    UID,
    WAIT,
    actions,
    at,
    condition,
    container,
    deleted,
    ended,
    exited,
    launcher_job,
    observe,
    parsed,
    patched,
    plan_for,
    pod,
    refusal,
    running,
    stamp,
    status_of,
    waiting,
)
from tests.support.stops import LOST, stop_at, told

DONE, LIVE, WAITS, UNBORN = "j-master-0", "j-worker-0", "j-worker-1", "j-worker-2"
PODS = [
    ended(DONE, 0),
    pod(LIVE),
    pod(WAITS, "Pending", init=[container(running(), WAIT)]),
    pod(UNBORN, "Pending", init=[container(waiting("PodInitializing"), WAIT)]),
]
STOP = stop_at(0)
LAUNCHER = "j-launcher-x"
OBEY_THE_POLICY = [None, Failure.REPLICA_FAILED]
STOP_ALL = [each for each in Failure if each not in OBEY_THE_POLICY]


def finished(failure=None, build=pytorch, annotations=None, **policy):
    ending = "Failed" if failure else "Succeeded"
    status = status_of(ending, reason=failure or "", completionTime=stamp(0))
    roles = {"Master": role(), "Worker": role(3)} if build is pytorch else None
    document = build(roles=roles, policy=policy)
    document["metadata"]["annotations"] = annotations or {}
    return parsed(document, status=status)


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
    stubborn = told(pod(LIVE, spec={"terminationGracePeriodSeconds": 45}), 1000)

    patient = plan_for(job, stubborn, now=1104)

    assert (actions(patient), patient.wake_at) == ([], at(1105))
    assert deleted(plan_for(job, stubborn, now=1105)) == [LIVE]


@pytest.mark.parametrize(
    "annotations", [{labels.CANCEL: UID}, {labels.SIDECAR_GRACE: "5s"}], ids=["cancel", "sidecar"]
)
def test_a_late_request_gives_the_pod_its_whole_time_to_stop(annotations):
    job = finished(annotations=annotations)
    lingering = pod(LIVE, "Running", container(exited(0)), container(running(), "proxy"))

    assert patched(plan_for(job, lingering, now=5000)) == {LIVE: stop_at(5000)}
    assert actions(plan_for(job, told(lingering, 5000), now=5089)) == []


@pytest.mark.parametrize("since", [None, -61], ids=["an earlier release", "its template"])
def test_a_request_without_a_time_of_ours_counts_from_now(since):
    plan = plan_for(finished(Failure.CANCELLED), told(pod(LIVE, created=-60), since), now=5000)

    assert (patched(plan), deleted(plan)) == ({LIVE: stop_at(5000)}, [])


def test_a_request_that_a_webhook_undoes_keeps_its_time_and_ends_in_a_deletion():
    job, undone = finished(Failure.CANCELLED), told(pod(LIVE), 0, deadline=None)

    assert patched(plan_for(job, undone, now=89)) == {LIVE: stop_at(0)}
    assert deleted(plan_for(job, undone, now=90)) == [LIVE]


def killed_by_its_kubelet(observed):
    slow = told(pod(LIVE, observedGeneration=observed), 0)
    metadata = msgspec.structs.replace(slow.metadata, generation=2)
    return msgspec.structs.replace(slow, metadata=metadata)


def test_a_pod_that_its_kubelet_is_already_killing_is_not_deleted():
    job = finished(Failure.CANCELLED)

    assert actions(plan_for(job, killed_by_its_kubelet(observed=2), now=5000)) == []
    assert deleted(plan_for(job, killed_by_its_kubelet(observed=1), now=5000)) == [LIVE]


def test_a_pod_on_a_silent_node_has_its_time_to_stop_once_the_node_is_back():
    job, lost = finished(Failure.CANCELLED), pod(LIVE, conditions=LOST)

    for each in (lost, told(lost, 0)):
        assert patched(plan_for(job, each, now=200)) == {LIVE: stop_at(None)}
    assert actions(plan_for(job, told(lost, None), now=200)) == []
    assert patched(plan_for(job, told(pod(LIVE), None), now=201)) == {LIVE: stop_at(201)}


@pytest.mark.parametrize("stuck", [told(pod(LIVE, conditions=LOST), 0), killed_by_its_kubelet(2)])
def test_a_job_that_asks_for_force_has_such_pods_deleted(stuck):
    job = finished(Failure.CANCELLED, annotations={labels.FORCE_DELETE_AFTER: "1m"})

    assert deleted(plan_for(job, stuck, now=90)) == [LIVE]


DENIED = refusal(Severity.WAITING, Block.ADMISSION_DENIED)
WEBHOOK_DOWN = refusal(Severity.WAITING, Block.WEBHOOK_UNAVAILABLE)


@pytest.mark.parametrize(
    ("target", "refused", "now", "or_delete"),
    [
        (pod(LIVE), None, 5000, False),
        (pod(LIVE), refusal(Severity.TRANSIENT, Block.API_UNAVAILABLE), 5000, False),
        (pod(LIVE), DENIED, 1, True),
        (pod(LIVE), WEBHOOK_DOWN, WEBHOOK_PATIENCE_SECONDS - 1, False),
        (pod(LIVE), WEBHOOK_DOWN, WEBHOOK_PATIENCE_SECONDS, True),
        (told(pod(LIVE), None), DENIED, 89, False),
        (told(pod(LIVE), None), DENIED, 90, True),
    ],
)
def test_a_pod_is_deleted_for_a_refusal_only_once_that_lasts(target, refused, now, or_delete):
    [request] = actions(plan_for(finished(Failure.CANCELLED), target, refusal=refused, now=now))

    assert request.or_delete is or_delete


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
        mpi(roles={"Launcher": role()}, policy={"ttlSecondsAfterFinished": 0}),
        launcher=complete,
        launcher_pods=[ended("j-launcher-x", 0)],
    )
    later = plan_for(finished(build=mpi, ttlSecondsAfterFinished=0), launcher=complete, now=9)

    assert actions(ending) == []
    assert patched(later, BATCH_JOBS) == {"j-launcher": {"spec": {"ttlSecondsAfterFinished": 0}}}
    assert not later.delete_job


def launcher_pod(restarts=0):
    main = container(running(), restarts=restarts)
    return pod(LAUNCHER, "Running", main, spec={"restartPolicy": "OnFailure"})


@pytest.mark.parametrize("restarts", [0, 2])
@pytest.mark.parametrize("retries", [0, 6])
def test_a_launcher_is_stopped_with_no_change_to_its_job_that_could_delete_it(retries, restarts):
    job, launcher = finished(Failure.CANCELLED, build=mpi), launcher_job(backoffLimit=retries)

    plan = plan_for(job, launcher=launcher, launcher_pods=[launcher_pod(restarts)])

    assert (patched(plan), patched(plan, BATCH_JOBS)) == ({LAUNCHER: STOP}, {})


def test_a_job_with_retries_left_is_suspended_once_its_pod_has_stopped():
    job = finished(Failure.REPLICA_FAILED, build=mpi)

    plan = plan_for(job, launcher=launcher_job(), launcher_pods=[ended(LAUNCHER, 143)])

    assert patched(plan, BATCH_JOBS) == {"j-launcher": {"spec": {"suspend": True}}}


@pytest.mark.parametrize(
    ("launcher", "code", "goes"),
    [
        (launcher_job(condition("Complete")), 0, True),
        (launcher_job(condition("Failed")), 1, True),
        (launcher_job(suspend=True), 1, True),
        (launcher_job(), 0, False),
        (launcher_job(), 1, False),
    ],
)
def test_all_deletes_a_launchers_pods_once_its_job_can_start_no_other(launcher, code, goes):
    def plan(**options):
        job = finished(build=mpi, **options)
        return plan_for(job, launcher=launcher, launcher_pods=[ended(LAUNCHER, code)])

    assert deleted(plan(cleanPodPolicy="All")) == [LAUNCHER] * goes
    assert deleted(plan(cleanPodPolicy="All"), BATCH_JOBS) == []
    assert deleted(plan(cleanPodPolicy="Running")) == []
    assert deleted(plan(cleanPodPolicy="All", annotations={labels.CANCEL: UID})) == []


def test_a_launcher_job_without_a_pod_is_kept_from_making_one():
    plan = plan_for(finished(Failure.POD_REJECTED, build=mpi), launcher=launcher_job())

    assert patched(plan, BATCH_JOBS) == {"j-launcher": {"spec": {"suspend": True}}}


def test_a_launcher_job_of_an_earlier_release_loses_its_deadline_and_keeps_its_retries():
    document = mpi(policy={"activeDeadlineSeconds": 100})
    job = parsed(document, status=status_of("Running", startTime=stamp(0)))
    launcher, pods = launcher_job(started=0, activeDeadlineSeconds=100), [pod(LAUNCHER)]

    plan = plan_for(job, pod(LIVE), pod(WAITS), launcher=launcher, launcher_pods=pods, now=1)

    assert patched(plan, BATCH_JOBS) == {"j-launcher": {"spec": {"activeDeadlineSeconds": None}}}
    assert plan.wake_at == at(100)


def test_a_cancel_takes_the_deadline_from_a_job_whose_pod_was_not_to_be_kept():
    job = finished(Failure.CANCELLED, mpi, {labels.CANCEL: UID}, cleanPodPolicy="Running")
    launcher = launcher_job(backoffLimit=0, activeDeadlineSeconds=100)

    plan = plan_for(job, launcher=launcher, launcher_pods=[launcher_pod()])

    assert patched(plan, BATCH_JOBS) == {"j-launcher": {"spec": {"activeDeadlineSeconds": None}}}
