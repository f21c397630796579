"""A read or a write that fails loses nothing, and no job can spend more than the budget."""

import json
import time

import pytest

from controller.kube.resources import CONFIG_MAPS
from controller.reconcile.logs.pool import REQUESTS_PER_SECOND
from tests.support.admission import policy
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import becomes, existing, replacement, restarts, set_policy
from tests.support.outcomes import wait_for_event, wait_until_running
from tests.support.records import run_name, wait_for_record
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone  # `logs` changes every node.

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"


def solo(api, name="j", restart="Never", **settings):
    job = api.create(recovering(pytorch(name, {"Master": role(1, restart)}), **settings))
    wait_until_running(api, job, 1)
    return job


def test_a_read_that_fails_is_tried_again(api, controller, logs, nodes):
    job = solo(api, failure_policy=[{"action": "Ignore", "onErrors": ["GpuFault"]}])
    old = existing(api, "j-master-0")
    logs.write("j-master-0", ECC)
    logs.hang_ups["j-master-0"] = 3

    nodes.exit("j-master-0", 1)

    replacement(api, old)
    assert [each["charged"] for each in restarts(api, job)[1]] == [False]


def test_an_ending_says_that_the_log_stayed_unreadable(api, controller, logs, nodes):
    job = solo(api)
    logs.hang_ups["j-master-0"] = 1000

    nodes.exit("j-master-0", 1)

    assert "could not be read" in api.wait_for(job, "Failed")["message"]
    assert logs.requests.count("j-master-0") > 1


def test_a_crash_behind_a_pipe_is_found_after_an_outage(api, controller, logs, nodes):
    piped = role(1, "Never", command="python train.py 2>&1 | tee log")
    job = api.create(pytorch(roles={"Master": piped}))
    wait_until_running(api, job, 1)
    logs.write(
        "j-master-0", 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1'
    )
    logs.hang_ups["j-master-0"] = 6  # These outlast the time that an ordinary read has.

    nodes.exit("j-master-0", 0)

    assert "KeyError" in api.wait_for(job, "Failed")["message"]


def test_a_write_that_fails_is_tried_again_after_the_pod_has_gone(
    api, controller, logs, nodes, cli
):
    job = solo(api, restart="ExitCode")
    old = existing(api, "j-master-0")
    logs.write("j-master-0", "step 7\nKeyError: 'label_ids'")

    with policy(api, "true", "not now", on=["CREATE configmaps"]):
        nodes.exit("j-master-0", 134)
        replacement(api, old)
        assert "not now" in wait_for_event(api, job, "FailedKeepLog")["message"]

    assert "KeyError" in existing(api, "j-errors", CONFIG_MAPS)["data"]["first.log"]
    previous = cli("logs", "j", "--previous")
    assert previous.stdout == "[master-0] step 7\n[master-0] KeyError: 'label_ids'\n"
    assert "kept end" in previous.stderr


def test_a_job_that_its_ttl_deleted_is_explained_after_a_restart_of_the_controller(
    api, cluster, controller, logs, nodes, cli
):
    document = pytorch(roles={"Master": role(1, "Never")}, policy={"ttlSecondsAfterFinished": 0})
    job = api.create(document)
    wait_until_running(api, job, 1)
    frame = '  File "train.py", line 8, in <module>'
    logs.write("j-master-0", f"Traceback (most recent call last):\n{frame}\nKeyError: 'label_ids'")
    nodes.exit("j-master-0", 1)
    becomes(lambda: api.refresh(job), None)

    # A new cluster's garbage collector can take over a minute to delete these.
    cluster.kubectl("delete", "pods,services", "--all", f"-n={api.namespace}")
    controller.restart()
    # A new run has a pod and a log of the same name, and must not be taken for the old one.
    wait_until_running(api, api.create(document), 1)

    view = json.loads(cli("explain", run_name(job), "-ojson").stdout)
    assert (view["state"], view["deleted"], view["replicas"]) == ("Failed", True, [])
    assert view["rootCause"]["error"] == "KeyError: 'label_ids'"
    assert frame in view["log"]["lines"]
    assert f"{run_name(job)} " in cli("jobs", "--history", "--state=Failed").stdout
    waited = cli("wait", run_name(job))
    assert (waited.returncode, "KeyError" in waited.stdout) == (1, True)
    # Only those who may read ConfigMaps get the traceback.
    assert "most recent call" not in json.dumps(wait_for_record(api, job))


def test_a_job_that_is_deleted_as_it_trains_leaves_its_steps(api, controller, logs, nodes, cli):
    # Such a pod stays in its grace period, as a real one does while it stops.
    job = api.create(pytorch(roles={"Master": role(script="manual")}))
    nodes.start("j-master-0")
    wait_until_running(api, job, 1)
    logs.write("j-master-0", "\n".join(f"step {n} loss {1 / n:.2f}" for n in range(1, 11)))

    api.delete(job)

    wait_for_record(api, job)
    progress = json.loads(cli("explain", "j", "-ojson").stdout)["progress"]
    assert (progress["step"], progress["loss"]) == (10, 0.1)


def test_a_suspension_keeps_the_leads_log_masked(api, controller, logs, cli):
    job = solo(api)
    logs.write("j-master-0", "train.py --token hunter2\nstep 7")

    set_policy(api, job, suspend=True)

    api.wait_for_pods(job, 0)
    assert cli("logs", "j").stdout == "[master-0] train.py --token ***\n[master-0] step 7\n"
    assert cli("logs", "j", "--tail=1", "--replica=master").stdout == "[master-0] step 7\n"
    assert "hunter2" not in json.dumps(existing(api, "j-errors", CONFIG_MAPS))


def test_a_termination_message_is_masked_everywhere(api, controller, nodes, cli):
    job = solo(api, restart="ExitCode")
    nodes.exit("j-master-0", 137, message="HF_TOKEN=\x1b[1mhunter2")
    eventually(lambda: "HF_TOKEN=***" in restarts(api, job)[1][0]["cause"])

    story = cli("explain", "j").stdout

    assert "HF_TOKEN=***" in story
    assert "hunter2" not in json.dumps([story, api.refresh(job), controller.records()])


def test_a_refusal_that_quotes_a_command_is_masked(api, controller):
    with policy(api, "true", "may not run train.py --token hunter2", on=["CREATE pods"]):
        job = api.create(pytorch(roles={"Master": role()}))
        assert "--token ***" in api.wait_for(job, "Blocked")["message"]

    assert "hunter2" not in json.dumps([api.refresh(job), controller.records()])


def test_a_hang_timeout_neither_lifts_the_budget_nor_delays_a_failure(api, controller, logs, nodes):
    began = time.monotonic()
    for number in range(8):
        roles = {"Master": role(), "Worker": role(3)}
        api.create(recovering(pytorch(f"mute-{number}", roles), hang_timeout="1s"))
    job = solo(api)
    eventually(lambda: len(logs.requests) > 6 * REQUESTS_PER_SECOND)
    logs.write("j-master-0", ECC)

    nodes.exit("j-master-0", 1)

    assert "ECC" in api.wait_for(job, "Failed")["message"]
    assert len(logs.requests) <= REQUESTS_PER_SECOND * (1 + time.monotonic() - began)
