"""The parts of recovery that turn on exact times, or on what only a real kubelet would report."""

import pytest
from msgspec.structs import replace

from controller.api.pod import Timeline
from controller.api.recovery import RecoveryPolicy, Scope
from controller.lifecycle.restarts.judgement import SETTLE_SECONDS
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import (
    WAIT,
    at,
    condition,
    container,
    deleted,
    ended,
    exited,
    message,
    parsed,
    patched,
    plan_for,
    pod,
    running,
    shown,
    status_of,
    stored,
)
from tests.support.stories import Story, crash

WORKERS = ("j-worker-0", "j-worker-1")


def under_way(document, **state):
    handling = parsed(document).recovery.handling
    return parsed(document, status=status_of("Running"), ran=True, handling=handling, **state)


def gang(**settings):
    document = recovering(pytorch(roles={"Worker": role(2)}), restart_scope="job", **settings)
    return under_way(document, live={"Worker": "0-1"})


def test_a_gang_is_judged_once_a_slower_kubelet_has_had_time_to_report_the_cause():
    effect = ended(WORKERS[0], 1, when=0)
    early = plan_for(gang(), effect, pod(WORKERS[1]))
    assert not early.state.restarting
    assert early.wake_at == at(SETTLE_SECONDS)

    cause = ended(WORKERS[1], 137, when=0)
    late = plan_for(stored(gang(), early), effect, cause, now=SETTLE_SECONDS)
    assert (late.state.lifetime.counted_failures, late.state.lifetime.restart_count) == (1, 1)
    assert WORKERS[1] in late.state.lifetime.recent_restarts[0].cause


def seen_at(seconds, ended_pod):
    return replace(ended_pod, timeline=Timeline(ended=at(seconds)))


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_nodes_clock_neither_delays_that_nor_decides_who_failed_first(skew):
    cause = seen_at(0, ended(WORKERS[0], 2, when=skew))
    effect = seen_at(2, ended(WORKERS[1], 3, when=2, spec={"nodeName": "node-2"}))

    assert plan_for(gang(), cause, pod(WORKERS[1]), now=1).wake_at == at(SETTLE_SECONDS)
    [restart] = plan_for(gang(), cause, effect, now=2).state.lifetime.recent_restarts
    assert restart.outcome.pod == WORKERS[0]


@pytest.mark.parametrize(("error", "waits"), [("KeyError: 'x'", False), ("RuntimeError: x", True)])
def test_a_mistake_in_the_code_is_judged_without_waiting_for_the_peers(error, waits):
    document = recovering(pytorch(roles={"Worker": role(2)}), restart_scope="job")
    story = Story(document).see(*(pod(name, attempt=1) for name in WORKERS))

    story.prints(WORKERS[0], -2, crash(error)).see(ended(WORKERS[0], 1, when=-1, attempt=1))

    assert (bool(story.state.settling), story.state.restarting) == (waits, not waits)


def test_the_pods_stay_through_the_back_off_and_then_all_go():
    pods = ended(WORKERS[0], 1), pod(WORKERS[1])
    first = plan_for(gang(), *pods)
    assert deleted(first) == []
    assert deleted(plan_for(stored(gang(), first), *pods, now=1)) == list(WORKERS)


def test_a_worker_that_waited_in_vain_for_a_late_master_is_replaced_alone():
    job = parsed(recovering(pytorch(), restart_scope="job"), handling=RecoveryPolicy(Scope.JOB))
    gave_up = pod(WORKERS[0], "Failed", init=[container(exited(1), WAIT)])

    state = plan_for(job, pod("j-master-0", "Pending"), gave_up, pod(WORKERS[1], "Pending")).state

    assert (state.restarting, state.lifetime.counted_failures, len(state.run.counted_pods)) == (
        False,
        0,
        1,
    )


def disrupted(code, reason):
    return ended(WORKERS[0], code, conditions=[condition("DisruptionTarget", reason=reason)])


OOM = pod(WORKERS[0], "Failed", container(exited(137, reason="OOMKilled")))
IN_INIT = pod(WORKERS[0], "Failed", init=[container(exited(7), "download")])
MATCHES = [
    ({"onExitCodes": {"values": [7]}}, IN_INIT, True),
    ({"onExitCodes": {"values": [7], "containerName": "pytorch"}}, IN_INIT, False),
    ({"onExitCodes": {"operator": "NotIn", "values": [1]}}, ended(WORKERS[0], 2), True),
    ({"onExitCodes": {"operator": "NotIn", "values": [1]}}, ended(WORKERS[0], 1), False),
    ({"onExitCodes": {"values": [137]}}, disrupted(137, "PreemptionByScheduler"), False),
    ({"onReasons": ["OOMKilled"]}, OOM, True),
    ({"onReasons": ["OOMKilled"]}, ended(WORKERS[0], 137), False),
    ({"onReasons": ["OOMKilled"], "onRoles": ["Master"]}, OOM, False),
    ({"onReasons": ["Evicted"]}, pod(WORKERS[0], "Failed", reason="Evicted"), True),
    ({"onReasons": ["NodeLost"]}, disrupted(1, "DeletionByPodGC"), True),
    ({"onReasons": ["Deleted"]}, pod(WORKERS[0], deleted=-1), True),
    ({"onPodConditions": [{"type": "DisruptionTarget"}]}, pod(WORKERS[0], deleted=-1), False),
    ({}, ended(WORKERS[0], 0), False),
]


@pytest.mark.parametrize(("requirements", "worker", "matches"), MATCHES)
def test_what_a_rule_matches(requirements, worker, matches):
    job = gang(failure_policy=[{"action": "FailJob", **requirements}])
    assert (shown(plan_for(job, worker, pod(WORKERS[1]))) == "Failed/ReplicaFailed") == matches


def test_always_runs_a_replica_again_that_exited_0():
    document = recovering(pytorch(roles={"Worker": role(1, "Always")}), restart_scope="job")
    assert shown(plan_for(under_way(document), ended(WORKERS[0], 0))) == "Restarting"


def test_the_start_timeout_counts_anew_after_a_gang_restarts_but_not_its_back_off():
    job = gang(start_timeout="10s")
    job = stored(job, plan_for(job, ended(WORKERS[0], 1), pod(WORKERS[1])))
    job = stored(job, plan_for(job, now=2))
    pods = pod(WORKERS[0], attempt=2), pod(WORKERS[1], "Pending", created=2, attempt=2)

    assert plan_for(job, *pods, now=10).status.finished is False
    late = plan_for(job, *pods, now=11)
    assert shown(late) == "Failed/StartTimeout"
    assert f"{WORKERS[1]} had not started" in message(late)


def test_a_new_start_timeout_gives_an_old_job_its_full_time_and_spares_one_that_ran():
    document = recovering(pytorch(roles={"Worker": role(2)}), start_timeout="10s")
    pods = pod(WORKERS[0]), pod(WORKERS[1], "Pending", created=-1)

    assert plan_for(parsed(document, status=status_of()), *pods).state.run.starting_since == at(0)
    assert plan_for(under_way(document), *pods).state.run.starting_since is None


def test_a_sidecar_has_its_grace_and_what_we_stopped_stays_a_success():
    lone = {"Worker": role(2, "Never")}
    job = under_way(recovering(pytorch(roles=lone), sidecar_grace="20s"))
    main = container(exited(0, when=-10))
    lingering = pod(WORKERS[0], "Running", main, container(running(), "proxy"))
    assert patched(plan_for(job, lingering, pod(WORKERS[1]), now=9)) == {}
    assert list(patched(plan_for(job, lingering, pod(WORKERS[1]), now=10))) == [WORKERS[0]]

    killed, deadline = container(exited(137), "proxy"), {"activeDeadlineSeconds": 1}
    stopped = pod(WORKERS[0], "Failed", main, killed, spec=deadline, reason="DeadlineExceeded")
    without_setting = under_way(pytorch(roles=lone))
    assert shown(plan_for(without_setting, stopped, ended(WORKERS[1], 0))) == "Succeeded"


@pytest.mark.parametrize("state", ["Running", "Suspended", "Failed"])
def test_a_pod_is_forced_out_past_its_grace_in_any_state(state):
    document = pytorch(roles={"Worker": role()}, policy={"suspend": state == "Suspended"})
    status = status_of(state, completionTime="2030-01-01T00:00:00Z")
    job = parsed(recovering(document, force_delete_after="1m"), status=status)
    stuck = pod(WORKERS[0], deleted=0)

    assert deleted(plan_for(job, stuck, now=89)) == []
    [action] = plan_for(job, stuck, now=90).steps.changes
    assert (action.name, action.force) == (WORKERS[0], True)
