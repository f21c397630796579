"""A Job that does without some of its indexes: by limits per index, or by a successPolicy."""

import pytest

from tests.support.lifecycle import (
    becomes,
    conditions,
    creations,
    existing,
    phases,
    replacement,
    restarts,
)
from tests.support.trainjobs import (
    jobs_status,
    replicated,
    runtime,
    submit,
    trainer,
    wait_until_healthy,
)

NEVER = {"restartPolicy": "Never"}
ALL = ("node-0-0", "node-0-1", "node-0-2")
FAILURES = "batch.kubernetes.io/job-index-failure-count"


def tasks(*others, jobset=None, **job):
    """Three pods that are no ranks of one program."""
    return runtime(trainer(pod=NEVER, **job), *others, policy={"numNodes": 3}, **(jobset or {}))


def fail_and_see_it_replaced(api, nodes, job, name):
    old = existing(api, name)
    nodes.exit(name, 1)
    replacement(api, old)
    becomes(lambda: phases(api, job)[name.removeprefix("j-")], "Running")


def test_each_index_has_its_own_retries_and_the_default_limit_is_off(api, controller, nodes):
    job = submit(api, tasks(backoffLimitPerIndex=3))
    wait_until_healthy(api, job, *ALL)

    for name in ALL * 3:
        fail_and_see_it_replaced(api, nodes, job, f"j-{name}")
    assert existing(api, "j-node-0-2")["metadata"]["annotations"][FAILURES] == "3"
    for name in ALL:
        nodes.exit(f"j-{name}", 0)

    api.wait_for(job, "Complete")


def test_the_others_finish_before_a_failed_index_fails_the_job(api, controller, nodes):
    job = submit(api, tasks(backoffLimitPerIndex=1))
    wait_until_healthy(api, job, *ALL)
    fail_and_see_it_replaced(api, nodes, job, "j-node-0-1")

    nodes.exit("j-node-0-1", 7)
    api.sleep(600)
    assert phases(api, job) == {"node-0-0": "Running", "node-0-1": "Failed", "node-0-2": "Running"}
    api.delete(existing(api, "j-node-0-1"))
    api.sleep(600)
    assert not conditions(api, job)
    nodes.exit("j-node-0-0", 0)
    nodes.exit("j-node-0-2", 0)

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert message.startswith("index 1 of node failed with no retry left")
    assert "code 7" in message
    assert (creations(controller)["j-node-0-1"], restarts(api, job)[0]) == (2, 1)
    becomes(lambda: jobs_status(api, job), {"node": {"failed": 1}})


def test_a_disruption_costs_an_index_nothing(api, controller):
    job = submit(api, tasks(backoffLimitPerIndex=0))
    wait_until_healthy(api, job, *ALL)

    old = existing(api, "j-node-0-1")
    api.delete(old)

    assert replacement(api, old)["metadata"]["annotations"][FAILURES] == "0"


def test_too_many_failed_indexes_stop_the_others(api, controller, nodes):
    rule = {"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [42]}}
    limits = {"backoffLimitPerIndex": 5, "maxFailedIndexes": 1}
    job = submit(api, tasks(podFailurePolicy={"rules": [rule]}, **limits))
    wait_until_healthy(api, job, *ALL)

    nodes.exit("j-node-0-2", 42)
    api.sleep(60)
    assert not conditions(api, job)
    nodes.exit("j-node-0-0", 42)

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    for fact in ("indexes 0,2", "maxFailedIndexes is 1", "First, pod j-node-0-2", "rules[0]"):
        assert fact in message
    becomes(lambda: phases(api, job)["node-0-1"], "Failed")


def test_a_backoff_limit_beside_one_per_index_counts_every_failure(api, controller, nodes):
    job = submit(api, tasks(backoffLimitPerIndex=0, backoffLimit=1))
    wait_until_healthy(api, job, *ALL)

    nodes.exit("j-node-0-0", 3)
    api.sleep(60)
    nodes.exit("j-node-0-1", 4)

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    assert "backoffLimit 1 of node is used up after 2 failures. Last, pod j-node-0-1" in message


def test_ranks_do_not_wait_for_one_that_has_no_retry_left(api, controller, nodes):
    job = submit(api, runtime(trainer(pod=NEVER, backoffLimitPerIndex=0)))
    wait_until_healthy(api, job)

    nodes.exit("j-node-0-1", 1)

    assert "index 1 of node" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]


@pytest.mark.parametrize(
    ("reason", "limits"),
    [("FailedIndexes", {}), ("MaxFailedIndexesExceeded", {"maxFailedIndexes": 0})],
)
def test_the_jobsets_rules_see_the_jobs_reason(api, controller, nodes, reason, limits):
    rules = [
        {"name": "again", "action": "RestartJobSet", "onJobFailureReasons": [reason]},
        {"name": "stop", "action": "FailJobSet"},
    ]
    policy = {"failurePolicy": {"maxRestarts": 1, "rules": rules}}
    job = submit(api, tasks(backoffLimitPerIndex=1, jobset=policy, **limits))

    for attempt in (0, 1):
        wait_until_healthy(api, job, *ALL, attempt=attempt)
        nodes.exit("j-node-0-0", 0)
        nodes.exit("j-node-0-1", 0)
        fail_and_see_it_replaced(api, nodes, job, "j-node-0-2")
        nodes.exit("j-node-0-2", 1)

    assert "maxRestarts 1" in api.wait_for(job, "Failed")["message"]


def test_enough_successes_complete_a_job_although_an_index_failed(api, controller, nodes):
    policy = {"rules": [{"succeededCount": 2}]}
    job = submit(api, tasks(backoffLimitPerIndex=0, successPolicy=policy))
    wait_until_healthy(api, job, *ALL)

    nodes.exit("j-node-0-0", 1)
    nodes.exit("j-node-0-1", 0)
    api.sleep(60)
    assert not conditions(api, job)
    nodes.exit("j-node-0-2", 0)

    api.wait_for(job, "Complete")
    becomes(lambda: jobs_status(api, job), {"node": {"succeeded": 1}})


def test_a_complete_jobs_other_pods_go_while_the_next_job_runs(api, controller, nodes):
    export = replicated("export", after={"node": "Complete"})
    job = submit(api, tasks(export, successPolicy={"rules": [{"succeededIndexes": "1"}]}))
    wait_until_healthy(api, job, *ALL)

    nodes.exit("j-node-0-1", 0)

    becomes(lambda: phases(api, job), {"node-0-1": "Succeeded", "export-0-0": "Running"})
    api.sleep(600)
    assert jobs_status(api, job)["node"] == {"succeeded": 1}
    nodes.exit("j-export-0-0", 0)
    api.wait_for(job, "Complete")
    assert set(creations(controller).values()) == {1}


def test_the_deciding_index_exits_with_zero_in_vain_after_a_lost_peer(api, controller, nodes):
    job = submit(api, runtime(trainer(successPolicy={"rules": [{"succeededIndexes": "0"}]})))
    wait_until_healthy(api, job, attempt=0)

    api.delete(existing(api, "j-node-0-1"))
    becomes(lambda: restarts(api, job)[0], 1)
    nodes.exit("j-node-0-0", 0)

    wait_until_healthy(api, job, attempt=1)
    nodes.exit("j-node-0-0", 0)
    api.wait_for(job, "Complete")
    becomes(lambda: phases(api, job), {"node-0-0": "Succeeded"})
