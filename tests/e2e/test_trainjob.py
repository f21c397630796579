"""TrainJobs on a real node: through Trainer's own SDK, from our examples, and converted."""

import re
from pathlib import Path

import pytest

from controller.kube.resources import CLAIMS
from tests.support import sdks
from tests.support.examples import TIMEOUT, converted, log_so_far, submit, succeeds
from tests.support.lifecycle import restarts, uids
from tests.support.openshift import FIRST_USER
from tests.support.trainjobs import patch, trainjob
from tests.support.waiting import eventually

# Rank 1 is killed in the first attempt, while its peer waits for it in a collective.
DIES_ONCE = """
import os, signal, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if dist.get_rank() == 1 and os.environ["TRAINWARDEN_ATTEMPT"] == "1":
    os.kill(os.getpid(), signal.SIGKILL)
total = torch.tensor(1)
dist.all_reduce(total)
print("attempt", os.environ["TRAINWARDEN_ATTEMPT"], "sum", total.item())
dist.destroy_process_group()
"""


@pytest.fixture(autouse=True)
def controller(start_controller):
    return start_controller("--trainjob")


def as_sdk_user(cluster, api, runtime):
    script = Path(__file__).with_name("trainer_sdk_user.py")
    return sdks.run_with(sdks.TRAINER, script, cluster.kubeconfig, api.namespace, TIMEOUT, runtime)


def test_the_sdk_trains_a_function_and_reads_its_steps_logs_and_events(api, cluster):
    seen = as_sdk_user(cluster, api, "default")

    assert seen["runtimes"] == [
        f"{name}-distributed" for name in ("jax", "mpi", "torch", "xgboost")
    ]
    assert (seen["first"][0], sorted(seen["first"][1])) == ("Running", ["node-0", "node-1"])
    assert seen["then"] == ["Complete", {"node-0": "Succeeded", "node-1": "Succeeded"}]
    for rank in (0, 1):
        assert f"rank {rank} of 2: weight 5.00" in seen["logs"][f"node-{rank}"]
    assert ["TrainJob", "SuccessfulCreatePod"] in seen["events"]
    assert ["Pod", "Started"] in seen["events"]
    assert (seen["listed"], seen["listed after deleting"]) == ([True], [])


def test_the_sdk_runs_a_function_under_mpi(api, cluster):
    seen = as_sdk_user(cluster, api, "mpi-distributed")

    assert (seen["first"][0], seen["then"][0]) == ("Running", "Complete")
    assert "hosts launcher-0-0 node-0-0" in seen["logs"]["node-0"]


def test_the_nodes_read_what_the_initializer_put_on_the_claim(api):
    job = submit(api, "trainjob-initializer.yaml")

    succeeds(api, job)

    for node in (0, 1):
        assert api.logs(f"trainjob-initializer-node-0-{node}") == f"node {node} read 1000 rows\n"
    assert list(api.list(CLAIMS)) == ["initializer-trainjob-initializer"]


def test_a_killed_rank_restarts_the_gang(api, cli):
    command = ["torchrun", "--no-python", "python", "-c", DIES_ONCE]
    trainer = {"numNodes": 2, "command": command}
    job = api.create(trainjob("j", "torch-distributed", "ClusterTrainingRuntime", trainer=trainer))
    first = eventually(lambda: len(found := uids(api, job)) == 2 and found)

    succeeds(api, job)

    assert not set(first.values()) & set(uids(api, job).values())
    number, [restart] = restarts(api, job)
    assert (number, restart["charged"]) == (1, True)
    assert "node-0-1" in restart["cause"].split(":")[0]
    assert "[node-0-1] attempt 2 sum 2" in cli("logs", "j", "--replica=node-1").stdout


def test_a_converted_pytorchjob_trains_to_equal_weights(api):
    job = submit(api, converted("pytorch-ddp.yaml"))

    succeeds(api, job)

    assert "all 3 ranks hold the same weights" in api.logs("pytorch-ddp-node-0-0")


def test_a_converted_mpijob_computes_pi_on_its_workers(api):
    job = submit(api, converted("mpi-pi.yaml"))

    succeeds(api, job)

    log = log_so_far(api, "mpi-pi-launcher-0-0")
    assert sorted(re.findall(r"rank \d of 2 on (\S+)", log)) == [
        "mpi-pi-node-0-0",
        "mpi-pi-node-0-1",
    ]
    assert "pi is about 3.14159265" in log


def test_the_mpi_runtime_runs_as_a_user_whom_the_image_does_not_know(api):
    user = {"runAsUser": FIRST_USER, "fsGroup": FIRST_USER}
    patches = [patch(f"a.test/{name}", name, securityContext=user) for name in ("launcher", "node")]
    script = 'touch "$HOME/mine" && echo "$(hostname) as $(id -u)"'
    trainer = {"numNodes": 2, "command": ["mpirun", "sh", "-c", script]}
    kind = "ClusterTrainingRuntime"
    job = api.create(
        trainjob("j", "mpi-distributed", kind, trainer=trainer, runtimePatches=patches)
    )

    succeeds(api, job)

    log = log_so_far(api, "j-launcher-0-0")
    for pod in ("launcher", "node"):
        assert f"j-{pod}-0-0 as {FIRST_USER}" in log
