"""After a loss, which jobs have all their ranks restarted, and which are left alone."""

import pytest
from msgspec import convert
from msgspec.structs import replace

from controller.api.objects import Annotations
from controller.lifecycle.children.pods import marks_of
from controller.lifecycle.plan import JsonPatch
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import (
    actions,
    container,
    deleted,
    ended,
    exited,
    message,
    pod,
    running,
)
from tests.support.stories import ECHO, Story, crash

M, W = "j-master-0", "j-worker-0"
ON_FAILURE = {"restartPolicy": "OnFailure"}
LAUNCHER, SCRIPT = "torchrun train.py", "python train.py"
SCRATCH = {
    "volumes": [{"name": "scratch", "emptyDir": {}}],
    "container": {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]},
}


def pair(command, **options):
    roles = {n: role(1, "OnFailure", command=command, **options) for n in ("Master", "Worker")}
    return pytorch(roles=roles)


def up(name, since=-60, **options):
    return pod(name, "Running", container(running(since)), spec=ON_FAILURE, **options)


def restarted(name, when, code=137):
    status = container(running(when + 1), last=exited(code, when), restarts=1)
    return pod(name, "Running", status, spec=ON_FAILURE)


def built_for(job, child):
    """With the marks by which we know that the job's template has not changed since."""
    marks = marks_of(job, job.roles["Master" if child.name == M else "Worker"])
    metadata = replace(child.metadata, annotations=convert(marks, Annotations))
    return replace(child, metadata=metadata)


def after_a_kill(document, **options):
    """The worker was killed at 0, and runs again from 1."""
    return Story(document, up(M), up(W), **options).trains(M, -50, 0).until(1)


@pytest.mark.parametrize("reads_logs", [True, False])
@pytest.mark.parametrize("command", [LAUNCHER, SCRIPT])
def test_ranks_that_do_not_train_again_are_restarted_together_at_no_cost(command, reads_logs):
    story = after_a_kill(pair(command), reads_logs=reads_logs).see(restarted(W, 0)).until(15)
    is_known = reads_logs or command == LAUNCHER

    assert story.shown == ("Restarting" if is_known else "Running")
    assert ("Waiting for the ranks to train again" in message(story.plan)) == is_known
    assert story.until(75).state.restarting == is_known
    assert (
        story.state.lifetime.counted_failures
        + sum(story.state.lifetime.container_restarts.values())
        == 1
    )


def test_a_new_worker_that_met_the_old_master_is_restarted_with_the_new_one():
    story = after_a_kill(pair(SCRIPT)).prints(M, 20, crash(ECHO))
    story.see(departed=[ended(W, 143, 0, deleted=-1)]).until(3).see(up(W, 3, uid="next"))

    story.until(21).see(restarted(M, 20, code=1)).until(35)

    assert (story.shown, story.state.restarting) == ("Restarting", False)
    assert story.until(60).state.restarting
    assert W in story.state.lifetime.recent_restarts[-1].cause
    assert story.state.lifetime.first_failure.outcome.pod == "j-worker-0"
    assert story.state.lifetime.first_failure.outcome.deleted


@pytest.mark.parametrize("command", [LAUNCHER, SCRIPT])
def test_ranks_that_go_on_or_rejoin_by_themselves_are_left_alone(command):
    story = after_a_kill(pair(command)).trains(M, 5, 3000).see(restarted(W, 0)).until(3000)

    assert (story.shown, story.state.lifetime.restart_count, story.state.run.rejoin) == (
        "Running",
        1,
        None,
    )


@pytest.mark.parametrize(("saves", "trains"), [([5], False), ([5, 10, 15], True)])
def test_regular_checkpoints_show_training_and_a_last_one_does_not(saves, trains):
    story = after_a_kill(pair(LAUNCHER))
    for when in saves:
        story.prints(M, when, f"saved step {when}")

    story.see(departed=[ended(W, 143, 0, deleted=-1)]).until(3).see(up(W, 3, uid="next")).until(60)

    assert (story.shown == "Running", story.state.run.backoff_round == 0) == (trains, trains)


def test_silent_workers_that_show_no_need_of_each_other_are_left_alone():
    story = Story(pair(SCRIPT), up(M), up(W)).until(1).see(restarted(W, 0)).until(3000)

    assert (story.shown, story.state.lifetime.restart_count, story.state.run.rejoin) == (
        "Running",
        1,
        None,
    )


@pytest.mark.parametrize(("ranks", "is_restarted"), [((2, 3), True), ((0, 1), False)])
def test_lightning_behind_a_progress_bar_says_whether_its_group_spans_pods(ranks, is_restarted):
    story = Story(pair(SCRIPT), up(M), up(W))
    for rank in ranks:
        story.prints(W, 40, f"Initializing distributed: GLOBAL_RANK: {rank}, MEMBER: {rank + 1}/4")

    assert story.until(1).see(restarted(W, 0)).until(120).state.restarting == is_restarted


def test_ranks_that_the_kubelets_restarted_together_get_time_to_load():
    story = after_a_kill(pair(LAUNCHER)).prints(M, 0, crash(ECHO)).trains(M, 80, 200)

    story.see(restarted(W, 0), restarted(M, 0, code=1)).until(70)

    assert (story.shown, story.state.restarting) == ("Restarting", False)
    assert (story.until(125).shown, story.state.lifetime.reruns) == ("Running", 0)


@pytest.mark.parametrize(
    "document",
    [
        recovering(pair(LAUNCHER), restart_scope="pod"),
        pair(LAUNCHER) | {"spec": pair(LAUNCHER)["spec"] | {"elasticPolicy": {"maxRestarts": 3}}},
    ],
    ids=["restart-scope pod", "elastic"],
)
def test_a_job_can_ask_that_each_rank_restarts_alone(document):
    story = after_a_kill(document).see(restarted(W, 0)).until(3000)

    assert (story.shown, story.state.restarting) == ("Running", False)


@pytest.mark.parametrize("settings", [{}, {"restart_scope": "pod"}])
@pytest.mark.parametrize(("left_at", "runs_again"), [(2, True), (-30, False), (100, False)])
def test_without_a_lead_an_exit_0_that_answers_a_loss_is_no_result(settings, left_at, runs_again):
    document = recovering(pytorch(roles={"Worker": role(2, "OnFailure")}), **settings)
    other = "j-worker-1"
    story = Story(document, up(W), up(other)).until(1).see(restarted(other, 0))

    story.until(max(left_at, 1)).see(ended(W, 0, left_at)).until(3000)

    assert story.state.restarting == runs_again


def test_so_is_one_that_came_while_no_controller_ran_and_a_peer_vanished():
    other = "j-worker-1"
    story = Story(pytorch(roles={"Worker": role(2, "OnFailure")}), up(W), up(other)).until(500)
    del story.pods[other]

    story.see(ended(W, 0, 100)).until(502).see(up(other, 502, uid="next"))

    assert story.until(600).state.restarting


@pytest.mark.parametrize(("options", "is_kept"), [({}, False), (SCRATCH, True)])
def test_a_pod_with_an_empty_dir_is_kept_and_only_its_container_is_stopped(options, is_kept):
    story = after_a_kill(pair(LAUNCHER, **options))
    story.see(built_for(story.job, up(M)), built_for(story.job, restarted(W, 0))).until(60)

    parked = {each.name for each in actions(story.plan) if isinstance(each, JsonPatch)}
    assert story.state.restarting
    assert (parked, set(deleted(story.plan))) == (({M, W}, set()) if is_kept else (set(), {M, W}))


def test_a_job_that_a_crash_is_about_to_fail_is_never_shown_as_restarting():
    roles = {name: role(1, "Never", command=LAUNCHER) for name in ("Master", "Worker")}
    story = Story(pytorch(roles=roles), pod(M), pod(W))

    # The kubelet reports the container's exit a moment before the pod's phase.
    story.see(pod(W, "Running", container(exited(1, 0)))).until(2).see(ended(W, 1, 0)).until(20)

    assert story.shown == "Failed/ReplicaFailed"
    assert not any(plan.status.holds("Restarting") for plan in story.plans)
