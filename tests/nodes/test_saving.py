"""A script that names a signal gets it before its pods are stopped, on every node."""

import pytest

from controller.api import labels
from tests.support.examples import TIMEOUT, log_so_far, succeeds
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import annotate, existing, restarts, uid_of
from tests.support.waiting import eventually

# On its signal it takes a while to save, and then exits as if it had finished.
PROGRAM = """
import os, pathlib, signal, sys, time
saved = pathlib.Path("/checkpoints", os.environ["SAVE"] + os.environ["RANK"])
if saved.exists():
    print("resumed")
    saved.with_suffix(".loaded").touch()
    while len(list(saved.parent.glob(os.environ["SAVE"] + "?.loaded"))) < 2:
        time.sleep(0.1)
    sys.exit()
def save(*_):
    time.sleep(1 + int(os.environ["RANK"]))
    saved.touch()
    sys.exit()
signal.signal(signal.SIGUSR1, save)
print("training", flush=True)
time.sleep(1e6)
"""
PODS = ("j-master-0", "j-worker-0")


@pytest.mark.parametrize("stop", ["restart", "deletion"])
def test_every_rank_saves_and_its_exit_is_no_success(api, controller, stop):
    main = {
        "image": "example.test/pytorch:2.13",
        "command": ["python", "-c", PROGRAM],
        "env": [{"name": "SAVE", "value": api.namespace}],
        "volumeMounts": [{"name": "shared", "mountPath": "/checkpoints"}],
    }
    shared = {"name": "shared", "hostPath": {"path": "/var/lib/checkpoints"}}
    both = role(1, "Never", container=main, volumes=[shared])
    document = pytorch(roles={"Master": both, "Worker": both})
    job = api.create(recovering(document, recovery="auto", save_signal="USR1"))
    eventually(lambda: all("training" in log_so_far(api, name) for name in PODS), timeout=TIMEOUT)
    api.wait_for(job, "Running")

    if stop == "restart":
        annotate(api, job, {labels.RESTART: f"{uid_of(job)}/1"})
    else:
        api.delete(existing(api, PODS[1]))
    succeeds(api, job)

    assert restarts(api, job)[0] == 1
    eventually(lambda: all("resumed" in log_so_far(api, name) for name in PODS))
