"""The examples really train."""

import math
import re

import pytest

from tests.support.api import condition
from tests.support.jobs import example

pytestmark = pytest.mark.quick


def submit(api, file_name):
    return [api.create(document) for document in example(file_name)][-1]


def test_pytorch_ddp_trains_to_equal_weights_on_all_ranks(api, controller):
    job = submit(api, "pytorch-ddp.yaml")

    api.wait_for(job, "Succeeded", timeout=240)

    logs = [api.logs(f"pytorch-ddp-{pod}") for pod in ("master-0", "worker-0", "worker-1")]
    digests = set()
    for rank, log in enumerate(logs):
        losses = [float(loss) for loss in re.findall(rf"rank {rank} step \d+ loss (\S+)", log)]
        assert losses[-1] < losses[0] / 10, log
        digests.add(re.search(rf"rank {rank} weights (\w+)", log)[1])
    assert len(digests) == 1
    assert condition(api.refresh(job), "Running")["status"] == "False"


def test_mpirun_computes_pi_on_two_workers_over_ssh(api, controller):
    job = submit(api, "mpi-pi.yaml")

    api.wait_for(job, "Succeeded", timeout=240)

    [launcher] = api.wait_for_pods(job, 1)  # cleanPodPolicy: Running removes the workers.
    log = api.logs(launcher)
    hosts = dict(re.findall(r"rank (\d) of 2 on (\S+)", log))
    assert hosts == {"0": "mpi-pi-worker-0", "1": "mpi-pi-worker-1"}
    assert math.isclose(float(re.search(r"pi is about (\S+)", log)[1]), math.pi, abs_tol=1e-9)
