"""The event recorder on a real API server."""

import json
import threading

import pytest
from msgspec.structs import replace

from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.runtime.events import COMBINED_PREFIX, EventRecorder, ObjectReference
from tests.support.waiting import eventually


@pytest.fixture
def recorder(cluster):
    with Client(load_credentials(str(cluster.kubeconfig))) as client:
        recorder = EventRecorder(client)
        yield recorder
        recorder.stop()


@pytest.fixture
def job(namespace):
    return ObjectReference("kubeflow.org/v1", "PyTorchJob", namespace, "j" * 253, "uid-1")


@pytest.fixture
def events(cluster, namespace):
    return lambda: cluster.get("events", "--namespace", namespace)["items"]


def started(recorder):
    """Starts it, and returns its thread."""
    before = set(threading.enumerate())
    recorder.start()
    [writer] = (each for each in set(threading.enumerate()) - before if each.name == "events")
    return writer


def test_a_flood_is_combined_and_the_ending_is_written_before_stopping(recorder, job, events):
    for index in range(1000):
        recorder.record(job, "Normal", "SuccessfulCreatePod", f"pod {index}", component="ours")
    recorder.record(job, "Normal", "PyTorchJobSucceeded", "é" * 100_000, component="ours")
    writer = started(recorder)
    recorder.stop(timeout=60)
    assert not writer.is_alive()

    *single, combined, ending = events()
    assert [event["message"] for event in single] == [f"pod {index}" for index in range(9)]
    assert (combined["message"], combined["count"]) == (f"{COMBINED_PREFIX}pod 24", 16)
    assert (ending["reason"], ending["source"]) == ("PyTorchJobSucceeded", {"component": "ours"})
    assert ending["involvedObject"]["uid"] == job.uid


def test_a_repeat_is_patched_in_or_created_again_once_expired(cluster, recorder, job, events):
    def repeat(count):
        recorder.record(job, "Warning", "Blocked", "quota", component="ours")
        eventually(lambda: [event["count"] for event in events()] == [count])

    recorder.start()
    repeat(1)
    repeat(2)
    cluster.kubectl("delete", "events", "--all", "--namespace", job.namespace)
    repeat(3)


def test_refused_events_do_not_hold_up_the_next(recorder, job, events, caplog):
    writer = started(recorder)
    recorder.record(replace(job, namespace="gone"), "Warning", "A", "quietly", component="ours")
    recorder.record(replace(job, namespace="a/b"), "Warning", "B", "loudly", component="ours")
    recorder.record(job, "Warning", "C", "written", component="ours")
    assert [event["reason"] for event in eventually(events)] == ["C"]
    assert [record.reason for record in caplog.records if record.levelname != "DEBUG"] == ["B"]
    assert writer.is_alive()


def test_an_event_outlasts_a_spell_without_credentials(cluster, job, events, tmp_path):
    now, runs, plugin = 0, tmp_path / "runs", tmp_path / "plugin"
    config = json.loads(cluster.kubeconfig.read_text())
    cluster.kubectl(
        "-n", job.namespace, "create", "role", "r", "--verb=create", "--resource=events"
    )
    account = f"--serviceaccount={job.namespace}:default"
    cluster.kubectl("-n", job.namespace, "create", "rolebinding", "r", "--role=r", account)
    token = cluster.kubectl("-n", job.namespace, "create", "token", "default").stdout.strip()
    status = {"token": token, "expirationTimestamp": "2000-01-01T00:00:00Z"}
    output = json.dumps({"apiVersion": "v1", "status": status})
    # It works at the start, fails twice, and then works again.
    plugin.write_text(
        f"echo >> {runs}; case $(($(wc -l < {runs}))) in 2|3) exit 1;; esac; echo '{output}'"
    )
    config["users"][0]["user"] = {
        "exec": {"apiVersion": "v1", "command": "sh", "args": [str(plugin)]}
    }
    (tmp_path / "config").write_text(json.dumps(config))

    with Client(load_credentials(str(tmp_path / "config"), clock=lambda: now)) as client:
        now += 60
        recorder = EventRecorder(client, retry_seconds=0.01)
        recorder.start()
        recorder.record(job, "Warning", "Late", "but written", component="ours")
        assert [event["reason"] for event in eventually(events)] == ["Late"]
        recorder.stop()
    assert runs.read_text().count("\n") == 4
