"""DDP jobs with no annotation lose ranks at random moments, on three real nodes."""

import os
import random
import re
import time
from contextlib import suppress

import pytest

from bench.ddp import ddp_job
from controller.kube.errors import ApiError
from localcluster import Cluster, Nodes
from tests.support.api import state
from tests.support.controller import install
from tests.support.examples import log_so_far
from tests.support.lifecycle import existing
from tests.support.real_pods import kill_processes
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

LOSSES = 20
SEED = int(os.environ.get("SOAK_SEED", 1))
# The promise is two minutes from when the pods can run. Their back-off comes on top of that.
RECOVERY_SECONDS = 180

pytestmark = pytest.mark.timeout(0)


@pytest.fixture(scope="module")
def cluster():
    with needed_by("soak"), Cluster(Nodes.REAL, real_nodes=3, images=["pytorch"]) as cluster:
        install(cluster)
        yield cluster


def document_for(launcher):
    document = ddp_job("j", {}, PEERS_HANG="1" * (launcher == "torchrun, with peers that hang"))
    pod = document["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]
    pod["terminationGracePeriodSeconds"] = 2
    if launcher != "python":
        pod["containers"][0]["command"][:0] = ["torchrun", "--no-python"]
    return document


@pytest.mark.parametrize("launcher", ["python", "torchrun", "torchrun, with peers that hang"])
def test_training_goes_on_after_every_kill_and_deletion(api, controller, launcher):
    rng, job = random.Random(f"{SEED} {launcher}"), api.create(document_for(launcher))

    def trains_again():
        since = time.time()

        def has_saved():
            assert state(api.refresh(job)) not in ("Succeeded", "Failed")
            saves = re.findall(r"saved step \d+ at ([\d.]+)", log_so_far(api, "j-master-0"))
            return saves and float(saves[-1]) > since + 2

        eventually(has_saved, RECOVERY_SECONDS, interval=0.5)
        return round(time.time() - since)

    trains_again()
    seconds = []
    for number in range(LOSSES):
        pod = existing(api, rng.choice(["j-master-0", "j-worker-0", "j-worker-1"]))
        if rng.random() < 0.5 or not kill_processes(pod):
            with suppress(ApiError):  # The controller may have just deleted it.
                api.delete(pod)
        # Every third loss is followed by another before the job has recovered.
        if number % 3:
            seconds.append(trains_again())
        time.sleep(rng.uniform(0, 15))
    print(f"{launcher}: seconds until the next checkpoint:", seconds)
    api.wait_for(job, "Running")
