"""`decide` against the true history of a job, on watches that lag and nodes with wrong clocks."""

import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from controller.lifecycle import outcome
from controller.lifecycle.children import barrier
from controller.lifecycle.restarts import confirmation, losses, rejoin
from controller.reconcile.memory import Departures
from tests.support.model.machine import RECOVERIES, OneJob

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    stateful_step_count=30,
    suppress_health_check=list(HealthCheck),
)


def test_every_ending_is_true_and_every_charge_exact():
    run_state_machine_as_test(OneJob, settings=SEEDED)


def by_the_nodes_clock(pod):
    exit_ = pod.main.state.terminated
    deleted = pod.metadata.deletion_timestamp
    return pod.has_ended and (deleted is None or exit_.finished_at < deleted)


FIXES = {
    "an exit 0 after a lost peer is void": (losses, "outstanding", lambda *_: losses.Losses()),
    "order comes from our watch": (outcome, "_ended_before_deletion", by_the_nodes_clock),
    "a deleted pod keeps its outcome": (Departures, "add", lambda *_: None),
    "a storage limit is the job's own": (outcome, "_OVER_STORAGE_LIMIT", re.compile("^$")),
    "a kept pod waits for all the others": (barrier, "is_at_gate", lambda _: True),
}


@pytest.mark.parametrize("removal", FIXES.values(), ids=FIXES)
def test_the_model_fails_without_the_rule_that(removal, monkeypatch):
    monkeypatch.setattr(*removal)
    until_it_fails = settings(
        SEEDED, phases=[Phase.generate], max_examples=2000, report_multiple_bugs=False
    )

    with pytest.raises(AssertionError):
        run_state_machine_as_test(OneJob, settings=until_it_fails)


def lead_leaves(how, seconds):
    def order(model):
        model.lead_leaves_after_a_loss(number=1, how=how, seconds=seconds)
        for _ in range(8):
            model.wait(4, "pass")
            model.let_things_work(rounds=1)
            model.succeeded_only_if_every_rank_finished_its_work()

    return order


def worker_is_deleted(model):
    model.delete_and_finish(number=1, code=143, then="pass")
    model.launched_ranks_train_again()


NO_LOSSES = (losses, "outstanding", lambda *_: losses.Losses())
NO_QUESTIONS = (confirmation, "_of_kubelets", lambda *_: confirmation.Check())
ORDERS = {
    "a crash, and then the lead's exit 0": (lead_leaves("reported", 6), NO_LOSSES),
    "a crash, and the lead's exit 0 much later": (lead_leaves("reported", 100), NO_LOSSES),
    "a crash that is reported after that exit": (lead_leaves("crash", 0), NO_QUESTIONS),
    "a node that dies unnoticed": (lead_leaves("node", 0), NO_QUESTIONS),
    "a new rank beside old ones": (worker_is_deleted, (rejoin, "PATIENCE_SECONDS", 10**6)),
}


@pytest.mark.parametrize(("order", "removal"), ORDERS.values(), ids=ORDERS)
def test_an_order_of_events_goes_wrong_only_without_its_rule(order, removal, monkeypatch):
    def play():
        model = OneJob()
        program = "launched" if order is worker_is_deleted else "coupled"
        model.submit("master", "OnFailure", "default", [0, 3], starts_well=True, program=program)
        order(model)

    play()
    monkeypatch.setattr(*removal)
    with pytest.raises(AssertionError):
        play()


def test_a_launchers_pod_from_before_a_suspension_does_not_take_the_attempt_back():
    model = OneJob()
    model.submit(shape="mpi", policy="OnFailure", scope="job", skews=[0], starts_well=True)
    model.exit(number=2, code=137, then="nothing")
    model.toggle_suspension(then="pass")
    model.react("pass")
    for life in model.cluster.present(lambda pod: pod.terminating):
        model.cluster.remove(life)

    model.toggle_suspension(then="pass")
    model.react("pass")

    assert (model.job.state.attempt.number, model.job.status.holds("Suspended")) == (2, False)


def test_a_resumed_launcher_that_had_lost_its_pod_and_gets_no_other_is_blocked():
    model = OneJob()
    model.submit(shape="mpi", policy="OnFailure", scope="default", skews=[0], starts_well=True)
    model.delete(number=2, reason="", then="pass")
    model.toggle_suspension(then="pass")
    model.react("pass")
    model.cluster.sync_launcher()
    for life in model.cluster.present(lambda pod: pod.terminating):
        model.cluster.remove(life)
    model.toggle_suspension(then="pass")
    model.settle()
    for life in model.cluster.present():
        model.cluster.start(life)

    model.settle()

    assert model.job.status.condition("Blocked").reason == "LauncherNotStarted"


def test_a_kubelet_is_asked_although_no_pass_ran_for_minutes_after_the_exit():
    model = OneJob()
    model.submit("master", "OnFailure", "default", [0], starts_well=True, program="launched")
    model.lead_leaves_after_a_loss(number=1, how="crash", seconds=0)

    model.wait(100, "pass")
    model.settle()

    assert not model.job.status.finished


@pytest.mark.parametrize("reason", ["", "EvictionByEvictionAPI"])
def test_a_disruption_after_the_leads_exit_does_not_hide_a_crash_of_that_pod(reason):
    model = OneJob()
    model.submit("master", "OnFailure", "default", [0], starts_well=True, program="launched")
    model.lead_exits(then="pass")
    model.exit(number=1, code=137, then="nothing")
    model.delete(number=2, reason=reason, then="nothing")
    model.exit(number=1, code=143, then="nothing")
    model.exit(number=0, code=0, then="nothing")

    model.settle()

    assert not model.job.status.finished
    assert model.job.state.lifetime.reruns == 1


def test_a_parked_rank_does_not_wait_for_one_that_left_the_attempt_before():
    model = OneJob()
    model.submit("master", "OnFailure", "default", [0], True, program="launched, with a volume")
    model.lead_exits(then="pass")
    model.crash_while_the_other_kubelets_are_slow(number=1)
    model.exit(number=0, code=0, then="pass")

    model.launched_ranks_train_again()

    assert (model.job.state.attempt.number, model.waiting_ranks()) == (2, [])


def leaves_at_the_sigterm(model):
    model.delete(number=1, reason="EvictionByEvictionAPI", then="watch")
    model.exit(number=0, code=0, then="watch")
    model.wait(30, "watch")
    model.exit(number=0, code=143, then="pass")


def leaves_long_after_the_loss(model):
    model.delete_and_finish(number=1, code=143, then="pass")
    model.wait(30, "pass")
    model.exit(number=0, code=0, then="pass")


def leaves_while_the_watch_is_down(model):
    model.delete_and_finish(number=1, code=143, then="nothing")
    model.exit(number=0, code=0, then="nothing")
    model.relist(then="nothing")
    model.wait(30, "pass")


@pytest.mark.parametrize(
    ("order", "program", "scope"),
    [
        (leaves_at_the_sigterm, "coupled", "default"),
        (leaves_long_after_the_loss, "launched", "pod"),
        (leaves_while_the_watch_is_down, "coupled", "default"),
    ],
)
def test_a_new_rank_does_not_wait_for_ever_for_a_peer_that(order, program, scope, monkeypatch):
    monkeypatch.setitem(RECOVERIES, "pod", {"restart_scope": "pod"})
    model = OneJob()
    model.submit("workers", "OnFailure", scope, [0], starts_well=True, program=program)
    model.wait(61, "pass")
    order(model)

    for _ in range(8):
        model.let_things_work(rounds=1)
        model.wait(15, "pass")

    assert (model.job.state.attempt.number, model.waiting_ranks()) == (2, [])


def test_a_failure_is_charged_although_its_pod_waits_at_the_gate_and_is_then_evicted():
    model = OneJob()
    model.submit("workers", "ExitCode", "in place", [0], starts_well=True)
    model.exit(number=1, code=137, then="watch")

    model.delete(number=1, reason="EvictionByEvictionAPI", then="pass")
    model.settle()

    assert model.charged() == 1


def test_a_loss_is_followed_although_no_pass_saw_it_for_minutes_after_the_delete(monkeypatch):
    monkeypatch.setitem(RECOVERIES, "pod", {"restart_scope": "pod"})
    model = OneJob()
    model.submit("workers", "OnFailure", "pod", [0], starts_well=True, program="launched")
    model.delete(number=1, reason="", then="pass")
    # As after a scale-down, the pod is counted, and its loss is not being followed.
    model.controller.job = replace(model.job, state=model.job.state.with_run(rejoin=None))
    model.exit(number=1, code=143, then="watch")
    model.cluster.remove(model.cluster.lives[1])
    model.react("watch")
    model.wait(400, "pass")
    model.let_things_work(rounds=2)
    model.exit(number=0, code=0, then="pass")

    model.launched_ranks_train_again()

    assert model.job.state.attempt.number == 2
