"""JAX and XGBoost as TrainJobs: on the runtimes that we ship, and converted."""

import pytest

from tests.support.examples import converted, submit, succeeds
from tests.support.lifecycle import restarts
from tests.support.trainjobs import trainjob

JAX = """
import os, jax, numpy as np
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    num_processes=int(os.environ["JAX_NUM_PROCESSES"]), process_id=int(os.environ["JAX_PROCESS_ID"])
)
add_up = jax.pmap(lambda x: jax.lax.psum(x, "pods"), axis_name="pods")
print("sum", np.asarray(add_up(np.array([10 ** jax.process_index()])))[0])
jax.distributed.shutdown()
"""
XGBOOST = """
import socket, time, numpy as np, xgboost as xgb
from os import environ
while True:
    try:
        host = socket.gethostbyname(environ["DMLC_TRACKER_URI"])
        break
    except socket.gaierror:
        time.sleep(1)
port, task = int(environ["DMLC_TRACKER_PORT"]), environ["DMLC_TASK_ID"]
if task == "0":
    tracker = xgb.RabitTracker(int(environ["DMLC_NUM_WORKER"]), host, port, "task")
    tracker.start()
where = {"dmlc_tracker_uri": host, "dmlc_tracker_port": port, "dmlc_task_id": task}
with xgb.collective.CommunicatorContext(**where, dmlc_retry=30):
    print("sum", xgb.collective.allreduce(np.array([10 ** int(task)]), xgb.collective.Op.SUM)[0])
if task == "0":
    tracker.wait_for()
"""


@pytest.fixture(autouse=True)
def controller(start_controller):
    return start_controller("--trainjob")


@pytest.mark.parametrize(
    ("framework", "script"), [("jax", JAX), ("xgboost", XGBOOST)], ids=("jax", "xgboost")
)
def test_the_nodes_of_a_shipped_runtime_add_up_their_numbers(api, framework, script):
    trainer = {"numNodes": 2, "command": ["python", "-c", script]}
    runtime = f"{framework}-distributed"

    succeeds(api, api.create(trainjob("j", runtime, "ClusterTrainingRuntime", trainer=trainer)))

    assert all("sum 11\n" in api.logs(f"j-node-0-{node}") for node in (0, 1))


@pytest.mark.parametrize(
    ("name", "result"), [("jax-psum", "sum 111"), ("xgboost-train", "squares 0.2")]
)
def test_a_converted_example_trains(api, name, result):
    succeeds(api, submit(api, converted(f"{name}.yaml")))

    assert f"rank 2 of 3: {result}" in api.logs(f"{name}-node-0-2")


def test_open_mpi_4_takes_the_launcher_for_one_of_the_nodes(api):
    trainer = {"numNodes": 3, "image": "example.test/openmpi:4", "command": ["mpirun", "hostname"]}
    job = api.create(trainjob("j", "mpi-distributed", "ClusterTrainingRuntime", trainer=trainer))

    succeeds(api, job)

    assert sorted(api.logs("j-launcher-0-0").split()) == [
        "j-launcher-0-0",
        "j-node-0-0",
        "j-node-0-1",
    ]
    assert restarts(api, job)[0] == 0
