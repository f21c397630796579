"""The orders of events in which an exit 0 is a success, and those in which it is not."""

from cProfile import Profile

import pytest

from controller.lifecycle.restarts.confirmation import NODE_MONITOR_SECONDS, PROMPT_SECONDS
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.kinds import paddle, tf, xgboost
from tests.support.observations import (
    at,
    condition,
    container,
    ended,
    exited,
    launcher_job,
    message,
    plan_for,
    pod,
    running,
    stamp,
    waiting,
)
from tests.support.stories import ECHO, Story, crash

M, W = "j-master-0", "j-worker-0"
ELSEWHERE = {"nodeName": "node-2"}
SILENT = [condition("Ready", "False"), condition("ContainersReady")]
FULL_DISK = "OSError: [Errno 28] No space left on device"
LAUNCHERS_REPORT = """\
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
------------------------------------------------------------
Failures:
  <NO_OTHER_FAILURES>
------------------------------------------------------------
Root Cause (first observed failure):
[0]:
  time      : 2030-01-01_12:00:00
  host      : j-master-0
  rank      : 0 (local_rank: 0)
  exitcode  : 1 (pid: 9)
  error_file: <N/A>
============================================================"""


def pair(restart="OnFailure", command=None, **spec):
    roles = {name: role(1, restart, command=command) for name in ("Master", "Worker")}
    return pytorch(roles=roles, **spec)


def worker(*containers, name=W, restart="OnFailure", **options):
    return pod(name, "Running", *containers, spec=ELSEWHERE | {"restartPolicy": restart}, **options)


def failed(code, when, reason="", name=W):
    return pod(name, "Failed", container(exited(code, when, reason=reason)), spec=ELSEWHERE)


def restarted(code, when, reason="", **options):
    last = exited(code, when, reason=reason)
    return worker(container(running(when + 1), last=last, restarts=1), **options)


def under_way(document=None, **options):
    return Story(document or pair(), pod(M), worker(), **options).until(0)


def cause_of_restart(story):
    assert story.state.restarting, story.shown
    return story.state.lifetime.recent_restarts[-1].cause


@pytest.mark.parametrize("reads_logs", [True, False])
def test_a_healthy_job_is_confirmed_promptly_and_says_for_what_it_waits(reads_logs):
    story = under_way(reads_logs=reads_logs).see(ended(M, 0, 0))

    assert (story.shown, story.job.status.replica_statuses["Master"].succeeded) == ("Running", 0)
    assert message(story.plan) == (
        "j-master-0 has exited with 0. Success waits for j-worker-0 to end, or to be seen alive."
    )
    assert story.until(PROMPT_SECONDS).shown == "Succeeded"


def test_peers_that_have_ended_well_need_no_confirmation():
    assert under_way().see(ended(W, 0, 0), ended(M, 0, 0)).shown == "Succeeded"


KINDS = {
    "PyTorchJob": (pair(), M),
    "TFJob": (
        tf(specs={"Chief": role(1, "OnFailure"), "Worker": role(1, "OnFailure")}),
        "j-chief-0",
    ),
    "XGBoostJob": (xgboost(specs={n: role(1, "OnFailure") for n in ("Master", "Worker")}), M),
    "PaddleJob": (paddle(specs={n: role(1, "OnFailure") for n in ("Master", "Worker")}), M),
}


@pytest.mark.parametrize("gap", [1, 6, 100, 3000])
@pytest.mark.parametrize(("document", "lead"), KINDS.values(), ids=KINDS)
def test_an_exit_0_after_a_peer_was_killed_runs_again_and_costs_one_retry(document, lead, gap):
    story = Story(document, pod(lead), worker()).until(1).see(restarted(137, 0, "OOMKilled"))

    story.until(gap).see(ended(lead, 0, gap)).until(gap + 60)

    assert W in cause_of_restart(story)
    assert "OOMKilled" in cause_of_restart(story)
    assert (
        story.state.lifetime.counted_failures
        + sum(story.state.lifetime.container_restarts.values())
        == 1
    )


@pytest.mark.parametrize("gap", [0, 2])
def test_under_never_the_worker_fails_the_job_although_its_kill_is_reported_second(gap):
    story = under_way(pair("Never")).see(ended(M, 0, 0)).until(gap)

    story.see(failed(137, 0, "OOMKilled")).until(60)

    assert story.shown == "Failed/ReplicaFailed"
    assert W in message(story.plan)
    assert "OOMKilled" in message(story.plan)


@pytest.mark.parametrize("reports_generation", [True, False])
def test_a_dead_node_is_waited_for_and_the_job_runs_again_free(reports_generation):
    story = under_way(reports_generation=reports_generation)
    story.dead_nodes.add("node-2")

    story.see(ended(M, 0, 0)).until(45)

    assert story.shown == "Blocked/SuccessUnconfirmed"
    assert "the kubelet of pod j-worker-0 on node node-2" in message(story.plan)
    story.see(worker(conditions=SILENT))
    assert "node node-2: was disrupted (NodeLost)" in cause_of_restart(story)
    assert story.state.lifetime.counted_failures == 0


@pytest.mark.parametrize(
    ("reads_logs", "seconds"), [(True, PROMPT_SECONDS), (False, NODE_MONITOR_SECONDS)]
)
def test_an_old_kubelet_is_asked_for_a_log_or_else_given_time_to_be_missed(reads_logs, seconds):
    story = under_way(reads_logs=reads_logs, reports_generation=False).see(ended(M, 0, 0))

    assert not story.until(seconds - 3).job.status.finished
    assert story.until(seconds).shown == "Succeeded"


def test_a_peer_that_is_missing_after_a_run_that_nobody_saw_may_have_been_lost():
    assert W in cause_of_restart(Story(pair(), ended(M, 0)))
    assert Story(pair(), pod(M)).until(0).see(ended(M, 0, 0)).shown == "Succeeded"


def starting(**options):
    status = container(waiting("PodInitializing"))
    return pod(W, "Pending", status, spec=ELSEWHERE, startTime=stamp(-5), **options)


def test_a_worker_that_its_kubelet_shows_as_still_starting_took_no_part():
    story = Story(pair(), pod(M), starting()).until(0).see(ended(M, 0, 0))

    assert story.until(PROMPT_SECONDS).shown == "Succeeded"
    assert "had not started training" in message(story.plan)


EVICTED = [condition("DisruptionTarget", when=400, reason="DeletionByTaintManager")]


@pytest.mark.parametrize("news", [restarted(137, 0), starting(conditions=EVICTED, deleted=400)])
def test_a_node_that_dies_before_it_has_reported_a_start_voids_the_exit(news):
    story = Story(pair(), pod(M), starting()).until(0)
    story.dead_nodes.add("node-2")

    assert story.see(ended(M, 0, 0)).until(400).shown == "Blocked/SuccessUnconfirmed"
    story.dead_nodes.clear()
    assert W in cause_of_restart(story.see(news).until(460))


def test_a_worker_that_fails_after_the_master_with_an_error_of_its_own_fails_the_job():
    story = under_way(pair("Never")).prints(W, 1, crash(FULL_DISK)).see(ended(M, 0, 0))

    story.until(2).see(failed(1, 2)).until(60)

    assert story.shown == "Failed/ReplicaFailed"
    assert FULL_DISK in message(story.plan)


@pytest.mark.parametrize(
    ("restart", "gone"), [("Never", failed(1, 1)), ("OnFailure", restarted(1, 1))]
)
def test_a_worker_that_only_reports_the_masters_leaving_changes_nothing(restart, gone):
    story = under_way(pair(restart)).prints(W, 1, crash(ECHO)).see(ended(M, 0, 0))

    assert story.until(2).see(gone).until(PROMPT_SECONDS).shown == "Succeeded"


def test_an_independent_worker_that_was_retried_and_ended_well_casts_no_doubt():
    story = under_way().until(1).see(restarted(1, 0)).until(50)
    done = container(exited(0, 50, since=1), last=exited(1, 0), restarts=1)

    story.see(pod(W, "Succeeded", done)).until(60).see(ended(M, 0, 60))

    assert story.shown == "Succeeded"


def test_a_retried_worker_that_still_takes_steps_is_left_to_finish():
    story = under_way().trains(W, 2, 400).until(1).see(restarted(1, 0))

    story.until(100).see(ended(M, 0, 100)).until(400)

    assert (story.shown, story.state.restarting) == ("Running", False)
    assert "j-worker-0 to end well after a restart" in message(story.plan)
    done = container(exited(0, 400, since=1), last=exited(1, 0), restarts=1)
    assert story.see(pod(W, "Succeeded", done)).shown == "Succeeded"


def test_a_worker_that_came_back_long_ago_gets_time_to_write_its_shard():
    story = under_way().until(1).see(restarted(1, -59)).until(5000).see(ended(M, 0, 5000))
    done = container(exited(0, 5020, since=-58), last=exited(1, -59), restarts=1)

    assert story.until(5020).see(pod(W, "Succeeded", done)).shown == "Succeeded"


def test_a_master_that_started_after_the_loss_is_not_in_doubt():
    again = container(running(5), last=exited(1, 1), restarts=1)
    story = under_way().until(5).see(restarted(137, 0), pod(M, "Running", again)).until(500)
    done = container(exited(0, 500, since=5), last=exited(1, 1), restarts=1)

    assert story.see(pod(M, "Succeeded", done)).until(505).shown == "Succeeded"


def test_an_elastic_job_survives_a_loss():
    policy = {"rdzvBackend": "c10d", "minReplicas": 1, "maxReplicas": 2}
    document = pytorch(roles={"Worker": role(2, "OnFailure")}, elasticPolicy=policy)
    other = "j-worker-1"
    story = Story(document, pod(W), worker(name=other)).until(1).see(restarted(137, 0, name=other))

    assert story.until(300).see(ended(W, 0, 300)).shown == "Succeeded"


def test_parameter_servers_that_idle_are_only_asked():
    story = Story(tf(specs={"PS": role(), "Worker": role()}), worker(name="j-ps-0"), pod(W))

    assert story.until(0).see(ended(W, 0, 0)).until(PROMPT_SECONDS).shown == "Succeeded"


def test_mpi_workers_that_idle_are_only_asked():
    story = Story(mpi(roles={"Launcher": role(), "Worker": role()}), worker()).until(0)
    story.more = {"launcher": launcher_job(), "launcher_pods": [ended("j-launcher-x", 0, 0)]}

    assert story.see().until(PROMPT_SECONDS).shown == "Succeeded"


def test_trust_exit_zero_takes_the_exit_at_its_word():
    story = under_way(recovering(pair(), trust_exit_zero="true"))

    assert story.until(1).see(restarted(137, 0), ended(M, 0, 1)).shown == "Succeeded"


PIPED = "torchrun train.py 2>&1 | tee log"
ENDS = {
    "a launcher's report": (None, LAUNCHERS_REPORT, "Failed/ReplicaFailed"),
    "a launcher's report, and an echo": (None, f"{LAUNCHERS_REPORT}\ndone", "Failed/ReplicaFailed"),
    "a report that more training followed": (
        PIPED,
        f"{LAUNCHERS_REPORT}\nstep 5 loss 0.2\nstep 6 loss 0.1",
        "Succeeded",
    ),
    "a report that the script handles": (
        "torchrun eval.py || echo no evaluation",
        f"{LAUNCHERS_REPORT}\nno evaluation",
        "Succeeded",
    ),
    "a traceback behind a pipe": ("python train.py 2>&1 | tee log", "", "Failed/ReplicaFailed"),
    "a traceback that the program printed": ("python train.py", "", "Succeeded"),
}


@pytest.mark.parametrize(("command", "end", "expected"), ENDS.values(), ids=ENDS)
def test_a_log_that_ends_with_a_failure_outranks_an_exit_0(command, end, expected):
    story = Story(pytorch(roles={"Master": role(1, "Never", command=command)}), pod(M))
    story.prints(M, -1, f"{crash('ValueError: bad batch')}\n{end and crash(end)}".strip())

    story.until(0).see(ended(M, 0, 0)).until(30)

    assert story.shown == expected
    assert ("ValueError: bad batch" in message(story.plan)) == (expected != "Succeeded")


@pytest.mark.parametrize("command", [PIPED, "bash train.sh"])
def test_a_job_says_that_it_waits_for_a_log_that_may_show_a_crash(command):
    job = pytorch(roles={"Master": role(1, "Never", command=command)})

    def plan_at(now):
        return plan_for(job, ended(M, 0, 0), logs={}, waiting_for_logs_since=at(0), now=now)

    assert (plan_at(1).waits_for_logs, plan_at(1).blocked_by) == (True, None)
    assert plan_at(10).blocked_by.reason == "SuccessUnconfirmed"
    assert plan_at(61).status.finished


def test_trust_exit_zero_keeps_the_answer_of_a_pipe():
    document = pytorch(roles={"Master": role(1, "Never", command=PIPED)})
    story = Story(recovering(document, trust_exit_zero="true"), pod(M))

    assert story.prints(M, -2, crash(LAUNCHERS_REPORT)).see(ended(M, 0, -1)).shown == "Succeeded"


def test_an_ending_says_if_the_log_stayed_unreadable():
    story = under_way(pair("Never"))
    story.dead_nodes.add("node-2")

    story.see(failed(1, 0)).until(30)

    assert story.shown == "Failed/ReplicaFailed"
    assert "The log of j-worker-0 could not be read" in message(story.plan)


def test_the_first_failure_outlasts_a_quiet_spell_and_a_later_failure():
    story = under_way().prints(W, 0, crash("KeyError: 'first'")).until(1).see(restarted(1, 0))
    again = container(running(5001), last=exited(1, 5000, since=1), restarts=2)

    story.prints(W, 5000, crash("ValueError: later")).until(5001).see(worker(again))

    assert "ValueError: later" in story.state.lifetime.recent_restarts[-1].cause
    assert story.state.lifetime.first_failure.outcome.root_cause.error.line == "KeyError: 'first'"


def test_a_pass_takes_time_in_proportion_to_its_pods():
    def calls(size):
        document = pytorch(roles={"Worker": role(size)})
        done = [ended(f"j-worker-{index}", 0) for index in range(size // 2)]
        gone = [ended(f"j-worker-{index}", 143, deleted=-20) for index in range(size // 2, size)]
        with Profile() as profile:
            plan_for(document, *done, departed=gone, logs={})
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(800) < 4.5 * calls(200)
