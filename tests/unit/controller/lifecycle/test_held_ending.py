"""In Kueue, an MPIJob's end shows only once its launcher has stopped."""

import pytest

from controller.api.cause import Block
from controller.diagnosis.refusals import Severity
from tests.support.jobs import mpi
from tests.support.kueue import QUEUE_LABEL
from tests.support.observations import (
    actions,
    at,
    ended,
    launcher_job,
    parsed,
    patched,
    plan_for,
    pod,
    refusal,
    shown,
    stamp,
    status_of,
    stored,
)
from tests.support.stops import LOST, told

LAUNCHER, WORKERS = "j-launcher-x", ["j-worker-0", "j-worker-1"]


def overdue(labels=None, **policy):
    document = mpi(policy={"activeDeadlineSeconds": 50, **policy})
    document["metadata"]["labels"] = {QUEUE_LABEL: "team"} if labels is None else labels
    return parsed(document, status=status_of("Running", startTime=stamp(-60)))


def plan_with(job, launcher_pod, now=0, **more):
    """The workers take 2 s to stop."""
    launcher = launcher_job(backoffLimit=0)
    workers = (pod(name) if now < 2 else ended(name, 0, 2) for name in WORKERS)
    return plan_for(job, *workers, launcher=launcher, launcher_pods=[launcher_pod], now=now, **more)


def held():
    return stored(overdue(), plan_with(overdue(), pod(LAUNCHER)))


def test_the_ending_is_stored_first_and_then_every_pod_is_stopped():
    first = plan_with(overdue(), pod(LAUNCHER))
    second = plan_with(held(), pod(LAUNCHER), now=1)

    assert (shown(first), shown(second)) == ("Running", "Running")
    assert (actions(first), sorted(patched(second))) == ([], [LAUNCHER, *WORKERS])
    assert [each.reason for each in (*first.events, *second.events)] == ["StoppingLauncher"]
    assert second.state == first.state


@pytest.mark.parametrize("code", [0, 143])
def test_how_the_launcher_stops_changes_neither_the_ending_nor_its_time(code):
    plan = plan_with(held(), ended(LAUNCHER, code, 4), now=5)

    assert (shown(plan), plan.status.completion_time) == ("Failed/DeadlineExceeded", stamp(0))


def test_the_wait_does_not_run_out_while_the_controller_is_down():
    plan = plan_with(held(), pod(LAUNCHER), now=5000)

    assert (shown(plan), list(patched(plan))) == ("Running", [LAUNCHER])


@pytest.mark.parametrize(
    ("launcher_pod", "refused", "until"),
    [
        (told(pod(LAUNCHER, spec={"terminationGracePeriodSeconds": 600}), 20), None, 680),
        (told(pod(LAUNCHER, conditions=LOST), None), None, 90),
        (pod(LAUNCHER), refusal(Severity.WAITING, Block.WEBHOOK_UNAVAILABLE), 90),
    ],
    ids=["past its own grace period", "on a silent node", "it may not be told"],
)
def test_a_launcher_that_does_not_stop_keeps_the_quota_only_for_a_while(
    launcher_pod, refused, until
):
    waiting = plan_with(held(), launcher_pod, now=until - 1, refusal=refused)
    plan = plan_with(held(), launcher_pod, now=until, refusal=refused)

    assert (shown(waiting), waiting.wake_at) == ("Running", at(until))
    assert shown(plan) == "Failed/DeadlineExceeded"
    assert [each.reason for each in plan.events] == ["LauncherPodDeleted"]


@pytest.mark.parametrize(
    ("job", "launcher_pod"),
    [
        (overdue(labels={}), pod(LAUNCHER)),
        (overdue(cleanPodPolicy="Running"), pod(LAUNCHER)),
        (overdue(), pod(LAUNCHER, "Pending")),
    ],
    ids=["not in Kueue", "the pod is to go anyway", "it has no log"],
)
def test_with_no_log_to_lose_the_ending_shows_at_once(job, launcher_pod):
    plan = plan_with(job, launcher_pod)

    assert (shown(plan), plan.state.lifetime.held_ending) == ("Failed/DeadlineExceeded", None)
