"""A kubelet can reject a pod that the scheduler gave it, as it does when it has lost a GPU."""

import pytest

from controller.api import labels
from controller.lifecycle.failure_policy import FREE_REJECTION_ROUNDS
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    event_counts,
    existing,
    replacement,
    restarts,
    states,
)
from tests.support.outcomes import wait_for_event
from tests.support.virtual_cluster import NODE

WORKER, LOST_GPU = "j-worker-0", "UnexpectedAdmissionError"


def create(api, restart="OnFailure", workers=1, **settings):
    roles = {"Worker": role(workers, restart, script="pending")}
    return api.create(recovering(pytorch(roles=roles, policy={"backoffLimit": 0}), **settings))


def reject(api, reason=LOST_GPU, name=WORKER):
    status = {"phase": "Failed", "reason": reason, "message": "Pod was rejected: no devices"}
    status |= {"containerStatuses": None, "conditions": None}
    return api.patch(existing(api, name), {"status": status}, "status")


def replace_rejected(api, reason=LOST_GPU):
    return replacement(api, reject(api, reason), timeout=70)


def avoided_by(pod):
    return pod["metadata"]["annotations"].get(labels.AVOIDED_NODES)


@pytest.mark.parametrize("scope", ["pod", "job"])
@pytest.mark.parametrize("restart", ["Never", "OnFailure", "ExitCode"])
def test_a_node_that_cannot_allocate_devices_is_avoided_at_once(api, controller, restart, scope):
    job = create(api, restart, avoid_bad_nodes="true", restart_scope=scope)

    assert avoided_by(replace_rejected(api)) == NODE

    assert f"rejected a pod ({LOST_GPU})" in wait_for_event(api, job, "AvoidingNode")["message"]
    assert [each["charged"] for each in restarts(api, job)[1]] == [False]


@pytest.mark.parametrize("reason", ["OutOfnvidia.com/gpu", "TopologyAffinityError", "NodeAffinity"])
def test_a_node_that_had_no_room_is_avoided_the_second_time(api, controller, reason):
    create(api, avoid_bad_nodes="true")

    assert [avoided_by(replace_rejected(api, reason)) for _ in range(2)] == [None, NODE]


def test_a_rejection_for_the_pods_own_spec_is_counted_and_blames_no_node(api, controller):
    job = create(api, avoid_bad_nodes="true")

    reject(api, "SysctlForbidden")

    api.wait_for(job, "Failed", "BackoffLimitExceeded")
    assert "AvoidingNode" not in event_counts(api, job)


@pytest.mark.parametrize(
    ("restart", "reason"), [("Never", "ReplicaFailed"), ("OnFailure", "BackoffLimitExceeded")]
)
def test_free_retries_run_out_across_restarts_of_the_controller(api, controller, restart, reason):
    job = create(api, restart)
    for _ in range(FREE_REJECTION_ROUNDS):
        replace_rejected(api)
        controller.restart()

    reject(api)

    assert LOST_GPU in api.wait_for(job, "Failed", reason)["message"]


def test_a_start_of_every_replica_gives_the_free_retries_back(api, controller, nodes):
    job = create(api)
    for _ in range(FREE_REJECTION_ROUNDS):
        replace_rejected(api)
    nodes.start(WORKER)

    replace_rejected(api)

    assert "Failed" not in states(api, job)


def test_many_pods_that_are_rejected_together_use_one_retry(api, controller):
    number = FREE_REJECTION_ROUNDS + 2
    job = create(api, workers=number)

    for index in range(number):
        reject(api, name=f"j-worker-{index}")

    becomes(lambda: restarts(api, job)[0], number)
    assert "Failed" not in states(api, job)
