"""The error behind a failure is found, acted on and kept. Real programs do this in the e2e tier."""

import json
import signal

import pytest

from controller.kube.resources import CONFIG_MAPS
from tests.support.admission import named
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import (
    existing,
    replacement,
    restarts,
    status,
    uid_of,
    wait_for_attempt,
)
from tests.support.outcomes import wait_for_event, wait_until_running
from tests.support.waiting import eventually

pytestmark = [pytest.mark.quick, pytest.mark.alone]  # `logs` changes every node.


def traceback(error, rank=2):
    lines = ("Traceback (most recent call last):", '  File "/app/train.py", line 8, in load', error)
    return "\n".join(f"[rank{rank}]: {line}" for line in lines)


KEY_ERROR = traceback("KeyError: 'label_ids'")
ECHO = traceback("RuntimeError: Connection closed by peer [10.0.0.3]:4242", rank=0)
CAUSE = "worker-1 (rank 2) on node simulated-"


def trio(name="j", restart="Never", node=None, **spec):
    where = {"nodeName": node} if node else {}
    return pytorch(
        name, {"Master": role(1, restart, **where), "Worker": role(2, restart, **where)}, **spec
    )


def started(api, document):
    job = api.create(document)
    wait_until_running(api, job)
    return job


def crash(logs, nodes, pod, text, code=1):
    logs.write(pod, text)
    nodes.exit(pod, code)


def test_the_error_is_in_every_view_and_outlives_the_pods(api, controller, logs, nodes, cli):
    job = started(api, trio(policy={"cleanPodPolicy": "All"}))
    logs.write("j-worker-1", "pulling from https://bot:" + "hunter2@example.test/data")

    crash(logs, nodes, "j-worker-1", KEY_ERROR)

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert message.startswith(CAUSE)
    assert "KeyError: 'label_ids' at train.py:8" in message
    api.wait_for_pods(job, 0)
    assert message in cli("wait", "j").stdout
    [row] = json.loads(cli("jobs", "-ojson").stdout)["items"]
    fields = {"replica": "worker-1", "rank": 2, "class": "Exception", "location": "train.py:8"}
    assert fields.items() <= row["rootCause"].items()
    assert 'File "/app/train.py", line 8' in cli("explain", "j").stdout
    kept = existing(api, "j-errors", CONFIG_MAPS)
    assert kept["metadata"]["ownerReferences"][0]["uid"] == uid_of(job)
    assert "hunter2" not in json.dumps([kept, api.refresh(job)])


def test_a_culprit_that_still_runs_is_found_among_echoes(api, controller, logs, nodes):
    job = started(api, trio())
    logs.write("j-worker-1", KEY_ERROR)

    crash(logs, nodes, "j-master-0", ECHO)

    assert api.wait_for(job, "Failed")["message"].startswith(CAUSE)


def test_echoes_alone_single_out_nobody_until_the_culprit_exits(api, controller, logs, nodes):
    job = started(api, trio())
    crash(logs, nodes, "j-master-0", ECHO)
    crash(logs, nodes, "j-worker-0", ECHO)
    first = api.wait_for(job, "Failed")
    assert "no rank stands out" in first["message"]
    assert "worker-1 did not complain" in first["message"]
    ended = status(api, job)["completionTime"]

    crash(logs, nodes, "j-worker-1", KEY_ERROR)

    eventually(lambda: api.wait_for(job, "Failed")["message"].startswith(CAUSE))
    assert api.wait_for(job, "Failed") | {"message": ""} == first | {"message": ""}
    assert status(api, job)["completionTime"] == ended
    assert "KeyError" in existing(api, "j-errors", CONFIG_MAPS)["data"]["first.log"]


def test_the_echo_of_a_deleted_pod_is_not_given_as_the_cause(api, controller, logs, nodes):
    job = api.create(recovering(trio(restart="OnFailure"), restart_scope="job"))
    pods = wait_for_attempt(api, job, 1)
    logs.write("j-master-0", ECHO)

    # Otherwise the restart could delete the master before it has failed.
    controller.process.send_signal(signal.SIGSTOP)
    api.delete(pods["j-worker-1"])
    nodes.exit("j-master-0", 1)
    controller.process.send_signal(signal.SIGCONT)

    wait_for_attempt(api, job, 2)
    [cause] = restarts(api, job)[1]
    assert "was deleted" in cause["cause"]
    assert "first.log" not in (api.get(CONFIG_MAPS, "j-errors") or {}).get("data", ())


def test_on_errors_judges_the_victims_by_the_culprits_class(api, controller, logs, nodes):
    rules = [
        {"action": "FailJob", "onErrors": ["Exception"]},
        {"action": "Ignore", "onErrors": ["OutOfMemory"]},
    ]
    job = api.create(recovering(trio(), restart_scope="job", failure_policy=rules))
    wait_for_attempt(api, job, 1)

    crash(logs, nodes, "j-master-0", ECHO)
    nodes.exit("j-worker-0", 137, "OOMKilled")
    wait_for_attempt(api, job, 2)
    assert [each["charged"] for each in restarts(api, job)[1]] == [False]

    logs.lines.clear()
    crash(logs, nodes, "j-worker-1", KEY_ERROR)
    assert "rules[0]" in api.wait_for(job, "Failed", "ReplicaFailed")["message"]


def test_the_first_log_and_the_last_four_are_kept(api, controller, logs, nodes):
    job = api.create(pytorch(roles={"Master": role(1, "OnFailure")}))
    wait_until_running(api, job, 1)

    for number in range(6):
        logs.lines.clear()
        crash(logs, nodes, "j-master-0", traceback(f"ValueError: number {number}"), code=number + 1)
        eventually(lambda n=number: f"number {n}" in restarts(api, job)[1][-1]["cause"])

    data = api.get(CONFIG_MAPS, "j-errors")["data"]
    kept = {key: text for key, text in data.items() if not key.startswith("end-of-")}
    assert sorted(text.rstrip()[-1] for text in kept.values()) == list("02345")
    assert kept["first.log"].rstrip().endswith("number 0")


def test_a_kubelet_that_does_not_answer_stops_neither_recovery_nor_another_job(
    api, controller, logs, nodes
):
    silent = started(api, trio("silent", "ExitCode", "simulated-0"))
    other = started(api, trio("other", node="simulated-1"))
    old = existing(api, "silent-worker-0")
    logs.unanswered.add("silent-worker-0")

    nodes.exit("silent-worker-0", 139)
    eventually(lambda: "silent-worker-0" in logs.requests)
    crash(logs, nodes, "other-worker-1", KEY_ERROR)

    assert api.wait_for(other, "Failed")["message"].startswith(CAUSE)
    replacement(api, old)
    assert "code 139" in restarts(api, silent)[1][0]["cause"]


def test_a_config_map_of_someone_elses_is_left_alone(api, controller, logs, nodes):
    theirs = api.create(named("ConfigMap", "j-errors", data={"mine": "yes"}))
    job = started(api, trio())

    crash(logs, nodes, "j-worker-1", KEY_ERROR)

    assert api.wait_for(job, "Failed")["message"].startswith(CAUSE)
    assert "not this job's" in wait_for_event(api, job, "FailedKeepLog")["message"]
    assert api.refresh(theirs) == theirs


def test_a_flag_turns_the_keeping_off(api, start_controller, logs, nodes):
    start_controller("--no-keep-logs")
    job = started(api, trio())

    crash(logs, nodes, "j-worker-1", KEY_ERROR)

    assert api.wait_for(job, "Failed")["message"].startswith(CAUSE)
    assert api.get(CONFIG_MAPS, "j-errors") is None
