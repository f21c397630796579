"""Which cause a stuck job shows, and from which moment."""

from dataclasses import replace

import pytest

from controller.api.cause import Block
from controller.api.objects import WarningEvent
from controller.diagnosis.refusals import Severity
from controller.kube.resources import BATCH_JOBS
from controller.lifecycle.decide import decide
from tests.support.jobs import mpi, pytorch, role
from tests.support.observations import (
    WAIT,
    at,
    condition,
    container,
    ended,
    exited,
    launcher_job,
    message,
    observe,
    parsed,
    patched,
    plan_for,
    pod,
    refusal,
    running,
    shown,
    stamp,
    status_of,
    stored,
    waiting,
)

M, W0, W1 = "j-master-0", "j-worker-0", "j-worker-1"
UNBOUND = {"nodeName": ""}
CREATING = pod(W0, "Pending", container(waiting("ContainerCreating")), created=0)


def worker_is(worker, **more):
    return observe(pytorch(), pod(M), worker, pod(W1), **more)


def launcher_is(launcher, **more):
    return observe(mpi(), pod(W0), pod(W1), launcher=launcher, **more)


def unscheduled(name, reason, words):
    conditions = [condition("PodScheduled", "False", 0, reason, words)]
    return pod(name, "Pending", conditions=conditions, spec=UNBOUND, created=0)


def cannot_start(reason, words=""):
    return pod(W0, "Pending", container(waiting(reason, words)), created=0)


def failed_create(words, when=0):
    return WarningEvent(launcher_job().uid, "FailedCreate", words, at(when))


AT_ONCE = [
    (worker_is(unscheduled(W0, "Unschedulable", "0/3 nodes")), "Unschedulable", "0/3 nodes"),
    (worker_is(unscheduled(W0, "SchedulingGated", "gates")), "SchedulingGated", W0),
    (worker_is(cannot_start("ImagePullBackOff")), "ImagePullFailed", '"the-image"'),
    (worker_is(cannot_start("ErrImageNeverPull")), "ImagePullFailed", "ErrImageNeverPull"),
    (
        worker_is(cannot_start("CreateContainerConfigError", 'secret "s" not found')),
        "ContainerConfigError",
        'secret "s" not found',
    ),
    (
        worker_is(pod(W0, "Running", container(waiting("CrashLoopBackOff"), last=exited(3)))),
        "CrashLoopBackOff",
        "exited with code 3",
    ),
    (
        worker_is(pod(W0, conditions=[condition("Ready", "False"), condition("ContainersReady")])),
        "NodeLost",
        "node-1",
    ),
    (
        worker_is(pod(W0), refusal=refusal(Severity.WAITING, Block.QUOTA_EXCEEDED)),
        "QuotaExceeded",
        "the server's words",
    ),
    (observe(mpi(), ended(W0, 1), pod(W1)), "ReplicaEnded", "exited with code 1"),
    (
        launcher_is(launcher_job(started=0), warning=failed_create("exceeded quota: q")),
        "QuotaExceeded",
        "exceeded quota: q",
    ),
    (
        launcher_is(launcher_job(started=0), warning=failed_create("unheard of")),
        "Forbidden",
        "unheard of",
    ),
]

# Each began at NOW.
ONCE_IT_LASTS = [
    (worker_is(CREATING), 30, "ContainerCreating", W0),
    (
        worker_is(CREATING, warning=WarningEvent(CREATING.uid, "FailedMount", "no secret", at(0))),
        30,
        "FailedMount",
        "no secret",
    ),
    (worker_is(pod(W0, deleted=-30)), 30, "StuckTerminating", W0),
    (
        worker_is(pod(W0, "Running", container(exited(0, 0)), container(running(), "proxy"))),
        30,
        "SidecarRunning",
        "container proxy",
    ),
    (
        worker_is(pod(W0), refusal=refusal(Severity.TRANSIENT, Block.API_UNAVAILABLE)),
        30,
        "APIUnavailable",
        "the server's words",
    ),
    (
        worker_is(pod(W0, "Pending", spec=UNBOUND, created=0)),
        300,
        "PodNotStarted",
        'scheduler "default-scheduler"',
    ),
    (
        worker_is(pod(W0, "Pending", init=[container(running(0), "download")], created=0)),
        300,
        "PodNotStarted",
        "init container download",
    ),
    (
        worker_is(pod(W0, "Pending", init=[container(running(0), WAIT)], created=0)),
        300,
        "PodNotStarted",
        f"the address {M}",
    ),
    (launcher_is(launcher_job(started=0)), 30, "LauncherNotStarted", "j-launcher"),
    (
        observe(
            mpi(
                roles={"Launcher": role(), "Worker": role()},
                launcherCreationPolicy="WaitForWorkersReady",
            ),
            pod(W0, conditions=[condition("Ready", "False", 0)]),
        ),
        30,
        "WorkersNotReady",
        W0,
    ),
]


@pytest.mark.parametrize(("seen", "reason", "words"), AT_ONCE, ids=[row[1] for row in AT_ONCE])
def test_a_cause_that_is_never_normal_shows_at_once(seen, reason, words):
    plan = decide(seen)

    assert shown(plan) == f"Blocked/{reason}"
    assert words in message(plan)


@pytest.mark.parametrize(
    ("seen", "seconds", "reason", "words"), ONCE_IT_LASTS, ids=[row[2] for row in ONCE_IT_LASTS]
)
def test_one_that_is_normal_for_a_while_shows_on_a_timer(seen, seconds, reason, words):
    before = decide(replace(seen, now=at(seconds - 0.1)))
    after = decide(replace(seen, now=at(seconds)))

    assert not shown(before).startswith("Blocked")
    assert before.wake_at == at(seconds)
    assert shown(after) == f"Blocked/{reason}"
    assert words in message(after)


def test_blocked_goes_with_its_cause():
    blocked = stored(pytorch(), decide(worker_is(cannot_start("ErrImagePull"))))

    plan = plan_for(blocked, pod(M), pod(W0), pod(W1))

    assert [entry.type for entry in plan.status.conditions] == ["Created", "Running"]


def test_a_cause_is_shown_rather_than_its_effects_and_those_like_it_are_counted():
    waits = pod(W0, "Pending", init=[container(running(), WAIT)], created=-1000)
    master, other = (unscheduled(name, "Unschedulable", "no GPU") for name in (M, W1))

    plan = plan_for(pytorch(), master, waits, other)

    assert shown(plan) == "Blocked/Unschedulable"
    assert message(plan) == f"pod {M}: cannot be scheduled: no GPU (and 1 more like it)"


def test_events_are_asked_for_only_about_a_child_that_is_stuck():
    assert decide(worker_is(CREATING, now=29)).suspect is None
    assert decide(worker_is(CREATING, now=30)).suspect.uid == CREATING.uid


@pytest.mark.parametrize(
    ("policy", "resumed", "ready"), [("AtStartup", 0, 20), ("WaitForWorkersReady", -300, 0)]
)
def test_the_job_controller_gets_its_time_from_when_the_launcher_is_let_run(policy, resumed, ready):
    job = mpi(roles={"Launcher": role(), "Worker": role()}, launcherCreationPolicy=policy)
    job["status"] = {"startTime": stamp(resumed)}
    worker = pod(W0, conditions=[condition("Ready", "True", ready)])
    unanswered = launcher_job(condition("Suspended", "True", -500), started=-600)

    before, after = (decide(observe(job, worker, launcher=unanswered, now=n)) for n in (29, 30))

    assert not shown(before).startswith("Blocked")
    assert shown(after) == "Blocked/LauncherNotStarted"


@pytest.mark.parametrize(
    "launcher", [launcher_job(started=0), launcher_job(condition("Suspended"), started=-600)]
)
def test_a_launcher_that_was_just_resumed_has_not_been_refused(launcher):
    resumed = {**mpi(), "status": {"startTime": stamp(0)}}
    event = failed_create("exceeded quota:", -1)

    plan = plan_for(resumed, pod(W0), pod(W1), launcher=launcher, warning=event)

    assert shown(plan) == "Created"
    assert patched(plan, BATCH_JOBS) == {}


def test_a_namespace_that_is_going_is_no_cause():
    assert shown(plan_for(pytorch(), refusal=refusal(Severity.MOOT, Block.FORBIDDEN))) == "Created"


def test_a_healthy_job_needs_no_wake_up():
    assert decide(worker_is(pod(W0))).wake_at is None


def test_a_blocked_condition_of_the_first_release_keeps_its_time_in_the_new_place():
    status = status_of("Blocked", reason="Unschedulable")
    created, blocked = status["conditions"]
    created["lastTransitionTime"] = stamp(-100)
    blocked |= {"lastTransitionTime": stamp(-70), "lastUpdateTime": stamp(-5)}
    unscheduled = [condition("PodScheduled", "False", reason="Unschedulable")]
    stuck = pod("j-master-0", "Pending", conditions=unscheduled, spec={"nodeName": ""})

    plan = plan_for(parsed(pytorch(), status=status), stuck)

    entry = plan.status.conditions[-1]
    assert (entry.last_transition_time, entry.last_update_time) == (stamp(-100), stamp(-70))
