"""A TrainJob under its Jobs' limits, and its JobSet's failure and success policies."""

from tests.support.lifecycle import (
    becomes,
    creations,
    existing,
    phases,
    replacement,
    restarts,
    uids,
)
from tests.support.trainjobs import (
    jobs_status,
    mpi_runtime,
    replicated,
    runtime,
    submit,
    trainer,
    wait_until_healthy,
    with_initializer,
)
from tests.support.waiting import eventually

NEVER = {"restartPolicy": "Never"}


def on_exit(code, action):
    return {"action": action, "onExitCodes": {"operator": "In", "values": [code]}}


def test_the_kubelets_restarts_use_up_the_limit_and_the_logs_stay(api, controller, nodes):
    job = submit(api, runtime(trainer(backoffLimit=2)))
    wait_until_healthy(api, job)

    nodes.exit("j-node-0-1", 7)
    becomes(lambda: restarts(api, job)[0], 1)
    eventually(
        lambda: "running" in existing(api, "j-node-0-0")["status"]["containerStatuses"][0]["state"]
    )
    nodes.exit("j-node-0-0", 9)

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    for fact in ("backoffLimit 2 of node", "j-node-0-0 on node", "code 9", "First,", "code 7"):
        assert fact in message
    becomes(lambda: phases(api, job), {"node-0-0": "Failed", "node-0-1": "Failed"})
    becomes(lambda: jobs_status(api, job), {"node": {"failed": 1}})


def test_each_job_has_a_limit_of_its_own_and_disruptions_are_free(api, controller, nodes):
    limited = {"pod": NEVER, "backoffLimit": 1}
    job = submit(api, runtime(trainer(**limited), replicated("side", **limited)))
    wait_until_healthy(api, job, "node-0-0", "node-0-1", "side-0-0")

    for name, fail in (("j-side-0-0", True), ("j-node-0-0", True), ("j-node-0-1", False)):
        old = existing(api, name)
        nodes.exit(name, 1) if fail else api.delete(old)
        replacement(api, old)
        wait_until_healthy(api, job, "node-0-0", "node-0-1", "side-0-0")
    nodes.exit("j-side-0-0", 1)

    assert "backoffLimit 1 of side" in api.wait_for(job, "Failed")["message"]
    becomes(lambda: jobs_status(api, job), {"node": {}, "side": {"failed": 1}})


def test_a_restart_gives_each_job_its_limit_again(api, controller, nodes):
    job = submit(api, runtime(trainer(pod=NEVER, backoffLimit=1), failurePolicy={"maxRestarts": 1}))

    for attempt in (0, 1):
        wait_until_healthy(api, job, attempt=attempt)
        old, peer = existing(api, "j-node-0-0"), uids(api, job)["j-node-0-1"]
        nodes.exit("j-node-0-0", 1)
        replacement(api, old)
        wait_until_healthy(api, job, attempt=attempt)
        assert uids(api, job)["j-node-0-1"] == peer
        nodes.exit("j-node-0-0", 1)

    assert "maxRestarts 1" in api.wait_for(job, "Failed")["message"]
    assert restarts(api, job)[0] == 3


def test_rules_of_the_job_and_of_the_jobset_work_together(api, controller, nodes):
    of_pods = {"rules": [on_exit(3, "Ignore"), on_exit(42, "FailJob"), on_exit(43, "FailJob")]}
    rules = [
        {
            "name": "again",
            "action": "RestartJobSetAndIgnoreMaxRestarts",
            "onJobFailureMessagePatterns": ["exit code 43"],
        },
        {"name": "stop", "action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]},
    ]
    node = trainer(pod=NEVER, backoffLimit=1, podFailurePolicy=of_pods)
    job = submit(api, runtime(node, failurePolicy={"maxRestarts": 5, "rules": rules}))
    wait_until_healthy(api, job, attempt=0)

    for _ in range(2):
        old = existing(api, "j-node-0-0")
        nodes.exit("j-node-0-0", 3)
        replacement(api, old)
        wait_until_healthy(api, job, attempt=0)
    nodes.exit("j-node-0-1", 43)
    wait_until_healthy(api, job, attempt=1)
    nodes.exit("j-node-0-1", 42)

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert all(each in message for each in ("code 42", "rules[1] of its podFailurePolicy"))
    assert not any(each["charged"] for each in restarts(api, job)[1])


def test_a_jobs_own_deadline_counts_from_its_first_pod(api, controller, nodes):
    job = submit(api, with_initializer(node={"activeDeadlineSeconds": 1}))
    wait_until_healthy(api, job, "dataset-initializer-0-0")
    nodes.exit("j-dataset-initializer-0-0", 0)

    message = api.wait_for(job, "Failed", "DeadlineExceeded")["message"]

    assert message == "node ran past its activeDeadlineSeconds of 1"
    assert creations(controller)["j-node-0-0"] == 1


def test_an_exit_zero_after_a_lost_worker_is_no_result(api, controller, nodes):
    job = submit(api, mpi_runtime())
    everyone = ("node-0-0", "node-0-1", "launcher-0-0")
    wait_until_healthy(api, job, *everyone, attempt=0)

    api.delete(existing(api, "j-node-0-1"))
    eventually(lambda: restarts(api, job)[0])
    nodes.exit("j-launcher-0-0", 0)

    wait_until_healthy(api, job, *everyone, attempt=1)
    nodes.exit("j-launcher-0-0", 0)
    api.wait_for(job, "Complete")


def test_one_mpi_node_is_the_launcher_alone_and_every_job_counts_as_ready(api, controller):
    job = submit(api, mpi_runtime(), trainer={"numNodes": 1})

    wait_until_healthy(api, job, "launcher-0-0")

    ready = {"node": {"ready": 1}, "launcher": {"active": 1, "ready": 1}}
    becomes(lambda: jobs_status(api, job), ready)


def test_any_of_several_jobs_is_enough_if_the_success_policy_says_so(api, controller, nodes):
    policy = {"operator": "Any", "targetReplicatedJobs": ["search"]}
    template = runtime(trainer(), replicated("search", copies=2), successPolicy=policy)
    job = submit(api, template)
    wait_until_healthy(api, job, "node-0-0", "node-0-1", "search-0-0", "search-1-0")
    becomes(lambda: jobs_status(api, job)["search"], {"active": 2, "ready": 2})

    nodes.exit("j-search-1-0", 0)

    api.wait_for(job, "Complete")
    becomes(lambda: jobs_status(api, job), {"node": {}, "search": {"succeeded": 1}})
