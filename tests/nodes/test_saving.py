"""A script that names a signal gets it before its pods are stopped, on every node."""

import pytest

from controller.api import labels
from tests.support.examples import TIMEOUT, log_so_far, succeeds
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import annotate, existing, name_of, restarts, running_launcher, uid_of
from tests.support.waiting import eventually

# On its signal it takes a while to save, and then exits as if it had finished. A later start ends
# once both ranks have found their saves, and otherwise never.
PROGRAM = """
import os, pathlib, signal, sys, time
rank = os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
saved = pathlib.Path("/checkpoints", os.environ["SAVE"] + rank)
if saved.exists():
    saved.with_suffix(".loaded").touch()
    while len(list(saved.parent.glob(os.environ["SAVE"] + "?.loaded"))) < 2:
        time.sleep(0.1)
    sys.exit()
def save(*_):
    time.sleep(1 + int(rank))
    saved.touch()
    sys.exit()
signal.signal(signal.SIGUSR1, save)
saved.with_suffix(".training").touch()
while len(list(saved.parent.glob(os.environ["SAVE"] + "?.training"))) < 2:
    time.sleep(0.1)
print("all train", flush=True)
time.sleep(1e6)
"""
SETTINGS = {"recovery": "auto", "save_signal": "USR1"}


def replicas(api, number, image, **container):
    main = {
        "image": f"example.test/{image}",
        "env": [{"name": "SAVE", "value": api.namespace}],
        "volumeMounts": [{"name": "shared", "mountPath": "/checkpoints"}],
    }
    shared = {"name": "shared", "hostPath": {"path": "/var/lib/checkpoints"}}
    return role(number, "Never", container=main | container, volumes=[shared])


def wait_until_training(api, job, pod):
    eventually(lambda: "all train" in log_so_far(api, pod), timeout=TIMEOUT)
    api.wait_for(job, "Running")


@pytest.mark.parametrize("stop", ["restart", "deletion"])
def test_every_rank_saves_and_its_exit_is_no_success(api, controller, stop):
    both = replicas(api, 1, "pytorch:2.13", command=["python", "-c", PROGRAM])
    job = api.create(recovering(pytorch(roles={"Master": both, "Worker": both}), **SETTINGS))
    wait_until_training(api, job, "j-master-0")

    if stop == "restart":
        annotate(api, job, {labels.RESTART: f"{uid_of(job)}/1"})
    else:
        api.delete(existing(api, "j-worker-0"))

    succeeds(api, job)
    assert restarts(api, job)[0] == 1


def test_an_mpi_launchers_deletion_waits_for_the_ranks_in_the_workers(api, controller):
    command = ["mpirun", "--allow-run-as-root", "-x", "SAVE", "python3", "-c", PROGRAM]
    roles = {
        "Launcher": replicas(api, 1, "openmpi:5", command=command),
        "Worker": replicas(api, 2, "openmpi:5"),
    }
    job = api.create(recovering(mpi(roles=roles), **SETTINGS))
    api.wait_for(job, "Running", timeout=TIMEOUT)
    launcher = running_launcher(api, job)
    wait_until_training(api, job, name_of(launcher))

    api.delete(launcher)

    succeeds(api, job)
    assert any("was deleted" in each["cause"] for each in restarts(api, job)[1])
