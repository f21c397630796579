"""What is charged to backoffLimit, how replacements back off, and what is remembered."""

import pytest
from msgspec.structs import replace

from controller.api.schema import MAX_REPLICAS
from controller.api.state_codec import encode_state
from controller.kube.resources import BATCH_JOBS
from tests.support.jobs import mpi, pytorch, role
from tests.support.observations import (
    WAIT,
    actions,
    at,
    condition,
    container,
    created,
    deleted,
    ended,
    exited,
    launcher_job,
    message,
    parsed,
    plan_for,
    pod,
    running,
    shown,
    status_of,
    stored,
)

M, W0, W1 = "j-master-0", "j-worker-0", "j-worker-1"
EXCEEDED = "Failed/BackoffLimitExceeded"


def job(restart="ExitCode", workers=1, **policy):
    return pytorch(roles={"Master": role(), "Worker": role(workers, restart)}, policy=policy)


def restarted(times, name=W0, **options):
    return pod(name, "Running", container(running(), last=exited(1), restarts=times), **options)


def crashes(current, times, interval=100):
    """The plan at each crash of a worker that is replaced every `interval` seconds."""
    for number in range(times):
        now = number * interval
        plan = plan_for(current, pod(M), ended(W0, 137, now, uid=f"pod-{number}"), now=now)
        yield plan, now
        current = stored(current, plan)


@pytest.mark.parametrize("limit", [0, 1, 2])
def test_a_limit_of_n_allows_n_replacements(limit):
    plans = [plan for plan, _ in crashes(job(backoffLimit=limit), limit + 1)]

    assert [shown(plan) for plan in plans] == ["Restarting"] * limit + [EXCEEDED]
    assert "exited with code 137" in message(plans[-1])


@pytest.mark.parametrize(
    ("limit", "restarts", "expected"),
    [(0, 0, "Running"), (0, 1, EXCEEDED), (3, 2, "Running"), (3, 3, EXCEEDED)],
)
def test_the_kubelets_restarts_trip_the_limit_when_they_reach_it(limit, restarts, expected):
    plan = plan_for(job("OnFailure", backoffLimit=limit), pod(M), restarted(restarts))

    assert shown(plan) == expected


@pytest.mark.parametrize(("name", "expected"), [("download", EXCEEDED), (WAIT, "Running")])
def test_the_restarts_of_a_users_init_container_count_and_ours_do_not(name, expected):
    init = [container(running(), name, last=exited(2), restarts=3)]
    worker = pod(W0, "Pending", init=init)

    assert shown(plan_for(job("OnFailure", backoffLimit=3), pod(M), worker)) == expected


def test_restarts_still_count_when_their_pod_is_gone():
    current = job("OnFailure", backoffLimit=3)
    current = stored(current, plan_for(current, pod(M), restarted(2)))
    current = stored(current, plan_for(current, pod(M)))

    assert shown(plan_for(current, pod(M), restarted(0, uid="next"))) == "Running"
    assert shown(plan_for(current, pod(M), restarted(1, uid="next"))) == EXCEEDED


def test_an_ended_pod_is_charged_once_and_deleted_after_its_back_off():
    pods = (pod(M), ended(W0, 137))
    first = plan_for(job(), *pods)
    second = plan_for(stored(job(), first), *pods, now=1)

    assert (first.state.lifetime.counted_failures, deleted(first), first.wake_at) == (1, [], at(1))
    assert (second.state.lifetime.counted_failures, deleted(second)) == (1, [W0])


def test_a_deleted_or_evicted_pod_is_replaced_free_of_charge():
    strict = job(backoffLimit=0)
    after_deletion = plan_for(strict, pod(M), departed=[pod(W0)])
    after_eviction = plan_for(strict, pod(M), ended(W0, 137, reason="Evicted"))

    for plan in (after_deletion, after_eviction):
        assert (plan.status.finished, plan.state.lifetime.counted_failures, created(plan)) == (
            False,
            0,
            [],
        )
        assert created(plan_for(stored(strict, plan), pod(M), now=1)) == [W0]


def test_the_back_off_doubles_up_to_a_minute_and_starts_over_after_a_quiet_spell():
    def delays(interval):
        return [(plan.wake_at - at(now)).seconds for plan, now in crashes(job(), 8, interval)]

    assert delays(100) == [1, 2, 4, 8, 16, 32, 60, 60]
    assert delays(600) == [1] * 8


def test_a_gang_that_dies_together_is_charged_for_each_pod_and_backs_off_once():
    current = stored(job(workers=2), plan_for(job(workers=2), pod(M), ended(W0, 137), pod(W1)))

    plan = plan_for(current, pod(M), ended(W0, 137), ended(W1, 137), now=0.5)

    assert (plan.state.lifetime.counted_failures, plan.wake_at) == (2, at(1))


def test_a_back_off_that_we_could_not_have_set_holds_nothing_up():
    assert created(plan_for(parsed(job(), retry_at=at(86400)), pod(M))) == [W0]


def test_a_replica_that_succeeded_runs_again_only_after_a_scale_down_or_a_suspension():
    done = plan_for(job(workers=2), pod(M), pod(W0), ended(W1, 0)).state.attempt.succeeded
    scaled_down = plan_for(parsed(job(workers=1), succeeded=done), pod(M), pod(W0))
    resumed = plan_for(parsed(job(workers=2), status=status_of("Suspended"), succeeded=done))

    assert created(plan_for(parsed(job(workers=2), succeeded=done), pod(M))) == [W0]
    assert scaled_down.state.attempt.succeeded == resumed.state.attempt.succeeded == {}


def test_a_suspension_refunds_nothing():
    assert (
        plan_for(
            parsed(job(), status=status_of("Suspended"), counted_failures=2)
        ).state.lifetime.counted_failures
        == 2
    )


WITH_VOLUME = {
    "volumes": [{"name": "work", "emptyDir": {}}],
    "container": {"volumeMounts": [{"name": "work", "mountPath": "/work"}]},
}


@pytest.mark.parametrize(
    ("launcher", "retries", "policy"),
    [
        (role(1, "OnFailure"), 0, "Never"),
        (role(1, "Never", **WITH_VOLUME), 0, "Never"),
        (role(1, "OnFailure", **WITH_VOLUME), 2**31 - 1, "OnFailure"),
    ],
)
def test_a_launcher_job_never_retries_or_gives_up_in_our_place(launcher, retries, policy):
    limits = {"backoffLimit": 5, "activeDeadlineSeconds": 300}
    plan = plan_for(mpi(roles={"Launcher": launcher}, policy=limits))

    [spec] = (each.body()["spec"] for each in actions(plan) if each.resource == BATCH_JOBS)

    assert (spec["backoffLimit"], spec["template"]["spec"]["restartPolicy"]) == (retries, policy)
    assert "activeDeadlineSeconds" not in spec


@pytest.mark.parametrize(("workers_are_up", "waits"), [(True, [1, 10, 20]), (False, [10, 20, 40])])
def test_a_launcher_that_keeps_failing_gives_its_workers_minutes_to_come_up(workers_are_up, waits):
    ready = pod(W0, conditions=[condition("Ready")])
    worker = ready if workers_are_up else pod(W0, "Pending", created=0)
    job, now = mpi(roles={"Launcher": role(), "Worker": role()}), 0
    for wait in waits:
        failed = [ended(f"j-launcher-{wait}", 255, now)]
        facts = {"launcher": launcher_job(condition("Failed")), "launcher_pods": failed}
        job = stored(job, plan_for(job, worker, now=now, **facts))

        assert deleted(plan_for(job, worker, now=now + wait - 0.5, **facts), BATCH_JOBS) == []
        now += wait
        assert deleted(plan_for(job, worker, now=now, **facts), BATCH_JOBS) == ["j-launcher"]


def test_a_launcher_is_retried_as_soon_as_the_workers_that_it_missed_are_ready():
    job = mpi(roles={"Launcher": role(), "Worker": role()})
    facts = {"launcher": launcher_job(condition("Failed")), "launcher_pods": [ended("l", 255, 0)]}
    job = stored(job, plan_for(job, pod(W0, "Pending", created=0), **facts))

    plan = plan_for(job, pod(W0, conditions=[condition("Ready", when=3)]), now=3, **facts)

    assert deleted(plan, BATCH_JOBS) == ["j-launcher"]


def test_a_sidecar_does_not_keep_a_crashed_launcher_from_its_retry():
    job = parsed(mpi(roles={"Launcher": role(1, "OnFailure")}), status=status_of("Running"))
    crashed = pod("l", "Running", container(exited(255, 0), "main"), container(running(), "proxy"))
    facts = {"launcher": launcher_job(backoffLimit=0), "launcher_pods": [crashed]}

    assert plan_for(job, now=1, **facts).wake_at == at(10)
    job = stored(job, plan := plan_for(job, now=10, **facts))
    assert (shown(plan), job.state.lifetime.counted_failures) == ("Restarting", 1)
    assert deleted(plan_for(job, now=11, **facts), BATCH_JOBS) == ["j-launcher"]


@pytest.mark.parametrize("workers", [999, MAX_REPLICAS - 1])
def test_every_restart_is_counted_once_however_many_pods_have_one(workers):
    current, once = job("OnFailure", workers), restarted(1)
    pods = [copy_of(once, f"j-worker-{index}", f"{index:036}") for index in range(workers)]

    for in_sight in (pods, pods, pods[::2], []):
        current = stored(current, plan_for(current, pod(M), *in_sight))

    assert current.state.lifetime.counted_failures == workers


def test_every_failed_pod_is_charged_once_however_many_fail_together():
    current, crashed = job(workers=999), ended(W0, 137)
    pods = [copy_of(crashed, f"j-worker-{index}", f"{index:036}") for index in range(999)]

    for in_sight in (pods, pods, pods[::2]):
        current = stored(current, plan_for(current, pod(M), *in_sight))

    assert (current.state.lifetime.counted_failures, current.state.lifetime.restart_count) == (
        999,
        999,
    )


def test_the_state_of_the_largest_job_at_its_worst_leaves_room_for_other_annotations():
    one_succeeded, one_crashed = ended(W0, 0), ended(W0, 137)
    states = (one_succeeded, one_crashed, one_succeeded, restarted(10**6))
    pods = [
        copy_of(states[index % len(states)], f"j-worker-{index}", f"{index:036}")
        for index in range(MAX_REPLICAS)
    ]

    state = plan_for(pytorch(roles={"Worker": role(MAX_REPLICAS, "ExitCode")}), *pods).state

    assert state.attempt.succeeded and state.lifetime.container_restarts and state.run.counted_pods
    assert len(encode_state(state)) < 128 * 1024  # Half of what an object's annotations may take.


def copy_of(original, name, uid):
    return replace(original, metadata=replace(original.metadata, name=name, uid=uid))
