"""A cause is data: messages and advice follow from it, whatever the tenant's text says."""

from dataclasses import replace

import pytest

from controller.api.state import Active, Stopping, StopReason
from controller.api.state_codec import encode_state, read_state
from controller.views.job_view import job_view
from tests.support.jobs import pytorch, role
from tests.support.observations import (
    UID,
    at,
    container,
    ended,
    exited,
    message,
    parsed,
    plan_for,
    pod,
    running,
    shown,
    stamp,
    status_of,
    stored,
    waiting,
)
from tests.support.stories import ECHO, Story, crash

MASTER, WORKER = "j-master-0", "j-worker-0"
# Each is, or was, a part of a message of ours.
LOOKALIKES = [
    "account is deactivated",
    "device busy in another process",
    "trainwarden adds container x",
    "it can never fit (OOMKilled) (StartError)",
    "3 tasks done. Left running: 2 loaders. After the end, the disk is full",
]


def two(restart, **more):
    return pytorch(roles={"Master": role(1, restart), "Worker": role(1, restart)}, **more)


def view_after(job, *pods, now=0):
    job = stored(job, plan_for(job, *pods, now=now))
    return job_view(job, pods, at(now))


@pytest.mark.parametrize("text", LOOKALIKES)
def test_a_termination_message_does_not_steer_the_advice(text):
    def advice(words):
        last = exited(2, message=words)
        main = container(waiting("CrashLoopBackOff"), last=last, restarts=3)
        looping = pod(WORKER, "Running", main, spec={"restartPolicy": "OnFailure"})
        failed = pod(WORKER, "Failed", container(last))
        views = [view_after(two("OnFailure"), looping), view_after(two("Never"), failed)]
        assert [each.reason for each in views] == ["CrashLoopBackOff", "ReplicaFailed"]
        assert all(words in each.message for each in views)
        return [(each.next_step, each.failure) for each in views]

    assert advice(text) == advice("something else")


@pytest.mark.parametrize("text", LOOKALIKES)
def test_the_message_of_an_ending_stays_whole(text):
    failed = pod(WORKER, "Failed", container(exited(2, message=text)))
    job = stored(two("Never"), first := plan_for(two("Never"), pod(MASTER), failed))

    job = stored(job, lingering := plan_for(job, pod(MASTER), failed, now=60))
    job = stored(job, last := plan_for(job, ended(MASTER, 1), failed, now=70))

    assert message(first).endswith(text)
    assert message(lingering).startswith(f"{message(first)}. Left running: 1 pod ({MASTER})")
    assert message(last) == message(first)
    assert [each.reason for each in lingering.events] == ["PodsLeftRunning"]


def test_the_ending_of_an_earlier_release_is_shown_as_it_is():
    status = status_of("Failed", reason="ReplicaFailed", completionTime=stamp(-100))
    status["conditions"][-1]["message"] = words = "pod j-worker-0: failed. Left running: 1 pod."
    job = parsed(two("Never"), status=status, ran=True)

    assert message(plan_for(job, pod(MASTER))) == words
    assert job_view(job, [], at(0)).message == words


@pytest.mark.parametrize(("later", "failure"), [(300, "ReplicaFailed"), (5, "OutOfMemory")])
def test_an_oom_kill_is_blamed_only_for_a_failure_that_follows_at_once(later, failure):
    killed = pod(WORKER, "Failed", container(exited(137, reason="OOMKilled")))
    job = stored(two("ExitCode"), plan_for(two("ExitCode"), pod(MASTER), killed))

    view = view_after(job, pod(MASTER), ended(WORKER, 2, later, uid="second"), now=later)

    assert view.message.endswith("exited with code 137 (OOMKilled)")
    assert view.failure == failure
    assert ("memory limit" in view.next_step) == (failure == "OutOfMemory")


def test_a_corrected_cause_reaches_the_status_although_its_first_write_was_lost():
    story = Story(two("Never"), pod(MASTER), pod(WORKER)).prints(MASTER, -1, crash(ECHO))
    story.see(ended(MASTER, 1, when=-1)).until(20)
    assert "no rank stands out" in message(story.plan)
    uncorrected = story.job.status

    story.prints(WORKER, 12, crash("KeyError: 'x'")).see(ended(WORKER, 1, when=12))
    story.see()  # A story of a job that has ended takes one pass at a time.
    state = read_state(encode_state(story.state), UID)
    assert state.run.root_cause.error.line == "KeyError: 'x'"
    plan = plan_for(replace(story.job, state=state, status=uncorrected), now=600)

    assert message(plan).startswith("worker-0 on node node-1: KeyError: 'x' at train.py:20")


def test_a_replacement_that_fails_alike_on_another_node_is_blamed_on_that_node():
    error = crash("RuntimeError: CUDA error: uncorrectable ECC error encountered")
    story = Story(two("ExitCode"), pod(MASTER), pod(WORKER))

    story.prints(WORKER, -1, error).see(ended(WORKER, 134, when=-1)).until(5)
    elsewhere = ended(WORKER, 134, when=5, uid="second", spec={"nodeName": "node-2"})
    story.prints(WORKER, 5, error).see(elsewhere).until(10)

    restarts = story.state.lifetime.recent_restarts
    assert [each.outcome.blamed_node for each in restarts] == ["node-1", "node-2"]


STOPS = {
    StopReason.SUSPEND: {"policy": {"suspend": True}},
    StopReason.DEADLINE: {"policy": {"activeDeadlineSeconds": 50}},
    StopReason.CANCEL: {"annotations": {"action.trainwarden.io/cancel": UID}},
    StopReason.REQUEST: {"annotations": {"action.trainwarden.io/restart": f"{UID}/1"}},
}


def running_job(annotations=None, **more):
    document = two("OnFailure", **more)
    document["metadata"]["annotations"] = annotations or {}
    return parsed(document, status=status_of("Running"), ran=True)


@pytest.mark.parametrize("reason", STOPS)
def test_every_planned_stop_goes_through_the_stopping_phase(reason):
    plan = plan_for(running_job(**STOPS[reason]), pod(MASTER), pod(WORKER))

    assert plan.state.phase == Stopping(reason)


@pytest.mark.parametrize("reason", [StopReason.SUSPEND, StopReason.DEADLINE, StopReason.CANCEL])
def test_a_stop_that_is_taken_back_before_the_status_shows_it_leaves_no_trace(reason):
    pods = [pod(name, "Running", container(running())) for name in (MASTER, WORKER)]
    state = plan_for(running_job(**STOPS[reason]), *pods).state

    plan = plan_for(replace(running_job(), state=state), *pods)

    assert (shown(plan), plan.state.phase, plan.state.ending) == ("Running", Active(), None)


def test_an_ending_whose_status_is_refused_is_stored_only_once():
    job, pods = parsed(two("Never")), (pod(MASTER), ended(WORKER, 2))
    job = replace(job, state=plan_for(job, *pods).state)

    again = plan_for(job, *pods, now=7)

    assert (shown(again), again.state) == ("Failed/ReplicaFailed", job.state)
