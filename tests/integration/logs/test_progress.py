"""A job's steps reach the commands, its state and a TrainJob's status from its logs."""

import json

import pytest

from tests.support.cli import trainwarden
from tests.support.jobs import pytorch, role
from tests.support.lifecycle import set_policy, status
from tests.support.outcomes import wait_for_event, wait_until_running
from tests.support.progress import record
from tests.support.trainjobs import submit, wait_until_healthy
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone  # `logs` changes every node.


def steps(last, loss):
    return "\n".join(f"step {step}/500 loss {loss}" for step in range(1, last + 1))


def test_a_sweep_is_ranked_while_it_runs_and_after_its_pods_are_gone(
    api, start_controller, logs, nodes, cli
):
    start_controller("--no-progress-after=3s")
    losses = {"diverged": "nan", "good": 0.1, "poor": 0.9, "mute": None, "paused": 0.5}
    policy = {"cleanPodPolicy": "All"}
    jobs = {name: api.create(pytorch(name, {"Master": role()}, policy=policy)) for name in losses}
    for name, loss in losses.items():
        wait_until_running(api, jobs[name], 1)
        logs.write(
            f"{name}-master-0", steps(600 if name == "paused" else 9, loss) if loss else "hi"
        )

    def ranking():
        items = json.loads(cli("jobs", "--sort-by=loss", "-ojson").stdout)["items"]
        return [(each["name"], each["progress"] and each["progress"]["step"]) for each in items]

    expected = [("good", 9), ("paused", 600), ("poor", 9), ("diverged", 9), ("mute", None)]
    assert ranking() == expected
    assert wait_for_event(api, jobs["diverged"], "NonFiniteLoss")["type"] == "Warning"

    set_policy(api, jobs["paused"], suspend=True)
    for name in losses.keys() - {"paused"}:
        nodes.exit(f"{name}-master-0", 0)
    for job in jobs.values():
        api.wait_for_pods(job, 0)

    assert ranking() == expected
    assert "diverged: Succeeded, The loss turned NaN" in cli("wait", "diverged").stdout
    [start] = json.loads(cli("explain", "paused", "-ojson").stdout)["training"]["starts"]
    assert (start["firstStep"], start["lastStep"]) == (0, 600)
    assert "STEP" not in cli("jobs", "mute").stdout


def test_a_user_who_may_not_read_logs_gets_the_list_without_a_word(
    api, cluster, controller, logs, cli
):
    wait_until_running(api, api.create(pytorch(roles={"Master": role()})), 1)
    logs.write("j-master-0", steps(9, 0.5))
    here, user = f"--namespace={api.namespace}", cluster.kubeconfig_for(api.namespace, [])
    rules = "--verb=get,list,watch", "--resource=pytorchjobs,pods"
    cluster.kubectl("create", "role", "r", *rules, here)
    cluster.kubectl("create", "rolebinding", "r", "--role=r", f"--user={api.namespace}", here)

    eventually(lambda: "1/1" in trainwarden("jobs", here, KUBECONFIG=user).stdout)

    result = trainwarden("jobs", here, KUBECONFIG=user)
    assert "STEP" not in result.stdout and "pods/log" not in result.stderr
    assert "9/500" in cli("jobs").stdout


def test_a_trainjob_that_asks_for_it_shows_its_progress(api, start_controller, logs, nodes):
    start_controller("--trainjob", "--no-progress-after=6s")
    job = submit(api, annotations={"trainer_status": "true"})
    wait_until_healthy(api, job)
    logs.write("j-node-0-0", record(100, total=500, rate=2, trained=50))

    shown = eventually(lambda: status(api, job).get("trainerStatus"))
    assert shown["progressPercentage"] == 20 and 190 < shown["estimatedRemainingSeconds"] <= 200

    for name in ("j-node-0-0", "j-node-0-1"):
        nodes.exit(name, 0)
    api.wait_for(job, "Complete")
    assert status(api, job)["trainerStatus"]["progressPercentage"] == 100
