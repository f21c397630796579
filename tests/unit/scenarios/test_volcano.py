"""Volcano evicts a pod in two writes: it sets Ready to False, and then deletes the pod."""

import pytest

from tests.support.features.in_place import set_script
from tests.support.jobs import pytorch, recovering
from tests.support.lifecycle import becomes, event_counts, existing, restarts, states, uids
from tests.support.outcomes import wait_until_running

VICTIM = "j-worker-0"
MARKED = [
    {"type": "ContainersReady", "status": "True"},
    {"type": "Ready", "status": "False", "reason": "Evict", "message": "Pod is evicted"},
]
# Volcano 1.13 and later add this.
TARGET = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
READY = [{"type": each, "status": "True"} for each in ("ContainersReady", "Ready")]
STOPPING = [
    {"type": each, "status": "False", "reason": "ContainersNotReady"}
    for each in ("ContainersReady", "Ready")
]
FAIL_IF_PREEMPTED = [{"action": "FailJob", "onReasons": ["Preempted"]}]


def start(api, **settings):
    job = api.create(recovering(pytorch(), **settings))
    wait_until_running(api, job)
    set_script(api, VICTIM, "manual")
    return job


def report(api, conditions):
    api.patch(existing(api, VICTIM), {"status": {"conditions": conditions}}, "status")


def test_the_mark_is_not_taken_for_a_lost_node(api, controller):
    job = start(api, avoid_bad_nodes="true", force_delete_after="1m")
    pods = uids(api, job)

    report(api, MARKED)
    api.sleep(5)

    assert uids(api, job) == pods
    assert "Blocked" not in states(api, job)
    api.delete(existing(api, VICTIM))
    becomes(lambda: [each["charged"] for each in restarts(api, job)[1]], [False])
    assert "was deleted (Evict): Pod is evicted" in restarts(api, job)[1][0]["cause"]
    assert "AvoidingNode" not in event_counts(api, job)


@pytest.mark.parametrize("conditions", [MARKED, [*MARKED, TARGET]], ids=["1.12", "1.13"])
@pytest.mark.parametrize("afterwards", [None, STOPPING], ids=["kept", "overwritten"])
def test_rules_see_a_preemption(api, controller, conditions, afterwards):
    job = start(api, failure_policy=FAIL_IF_PREEMPTED)

    with controller.frozen():
        report(api, conditions)
        api.delete(existing(api, VICTIM))
        report(api, afterwards or conditions)

    assert "matches rules[0]" in api.wait_for(job, "Failed")["message"]


def test_an_eviction_that_never_deleted_its_pod_is_forgotten(api, controller):
    job = start(api, failure_policy=FAIL_IF_PREEMPTED)

    report(api, MARKED)
    report(api, READY)
    api.delete(existing(api, VICTIM))

    becomes(lambda: restarts(api, job)[0], 1)
    assert "Failed" not in states(api, job)
