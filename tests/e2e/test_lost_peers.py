"""Real programs that exit 0 when they lose a peer, and real kubelets' words for an eviction."""

import pytest

from tests.support.examples import TIMEOUT, log_so_far, succeeds
from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import existing, name_of, replacement, restarts, running_launcher, uids
from tests.support.real_pods import kill_processes, runs
from tests.support.waiting import eventually

# Only the first run is long. The test edits the job so that the second one finishes.
CHECKPOINTS = """
import os, signal, time, torch, torch.distributed as dist
told = []
signal.signal(signal.SIGTERM, lambda *_: told.append(True))
dist.init_process_group("gloo")
for step in range(int(os.environ["STEPS"])):
    leaving = torch.tensor(len(told))
    dist.all_reduce(leaving)
    if leaving:
        break
    print("step", step, flush=True)
    time.sleep(0.2)
else:
    print("trained")
dist.destroy_process_group()
"""


def assert_ran_again_free(api, job, lost):
    succeeds(api, job)
    causes = restarts(api, job)[1]
    assert not any(each["charged"] for each in causes)
    assert lost in causes[-1]["cause"]


@pytest.mark.timeout(3 * TIMEOUT)
def test_ranks_that_checkpoint_on_sigterm_run_again(api, controller):
    def document(steps):
        env = [{"name": "STEPS", "value": str(steps)}, {"name": "OMP_NUM_THREADS", "value": "1"}]
        main = {"image": "example.test/pytorch:2.13", "command": ["python", "-c", CHECKPOINTS]}
        roles = {name: role(container={**main, "env": env}) for name in ("Master", "Worker")}
        return pytorch(roles=roles, nprocPerNode="1", policy={"backoffLimit": 0})

    job = api.create(document(10**6))
    eventually(lambda: "step 3" in log_so_far(api, "j-worker-0"), TIMEOUT, interval=0.5)
    master = existing(api, "j-master-0")
    api.patch(job, {"spec": document(3)["spec"]})

    api.delete(existing(api, "j-worker-0"))

    # The job may first wait for its new worker to catch up, and then for that one to stop.
    replacement(api, master, TIMEOUT)
    assert_ran_again_free(api, job, "j-worker-0")
    assert "trust-exit-zero" in restarts(api, job)[1][-1]["cause"]
    assert "trained" in api.logs("j-master-0")


@pytest.mark.timeout(3 * TIMEOUT)
@pytest.mark.parametrize(
    ("lost", "left"),
    [("j-worker-0", 2), ("j-worker-1", 2), pytest.param("j-worker-1", 1, id="scaled-down")],
)
def test_mpirun_that_loses_a_daemon_runs_again(api, controller, lost, left):
    def document(seconds, size=2):
        program = f"echo started; sleep {seconds}; echo finished"
        mpirun = ["mpirun", "--allow-run-as-root", "-n", str(size), "sh", "-c", program]
        image = {"image": "example.test/openmpi:5"}
        workers = role(size, container=image)
        return mpi(
            roles={
                "Launcher": role(container={**image, "args": mpirun}),
                "Worker": workers,
            }
        )

    job = api.create(document(3600))
    launcher = name_of(running_launcher(api, job))
    eventually(lambda: log_so_far(api, launcher).count("started") == 2, TIMEOUT, interval=0.5)
    api.patch(job, {"spec": document(0, left)["spec"]})

    if left == 2:
        api.delete(existing(api, lost))

    assert_ran_again_free(api, job, lost)
    [last] = (name for name in api.children(job) if "launcher" in name)
    assert api.logs(last).count("finished") == left


def under_torchrun(script, line, restart, **options):
    env = [{"name": "SCRIPT", "value": script}, {"name": "OMP_NUM_THREADS", "value": "1"}]
    command = f'printf %s "$SCRIPT" > /tmp/train.py; {line}'
    main = {"image": "example.test/pytorch:2.13", "env": env, **options.pop("container", {})}
    roles = {n: runs(command, restart, container=main, **options) for n in ("Master", "Worker")}
    return pytorch(roles=roles, nprocPerNode="1")


CRASHES = """
import torch.distributed as dist
dist.init_process_group("gloo")
if dist.get_rank():
    raise ValueError("no such column")
dist.barrier()
"""


@pytest.mark.timeout(2 * TIMEOUT)
def test_a_crash_behind_a_pipe_fails_the_job_with_its_error(api, controller):
    job = api.create(under_torchrun(CRASHES, "torchrun /tmp/train.py 2>&1 | tee /tmp/log", "Never"))

    message = api.wait_for(job, "Failed", "ReplicaFailed", TIMEOUT)["message"]

    assert message.startswith("worker-0 (rank 1)")
    assert "ValueError: no such column" in message


# In its first run the master never notices a loss, as under NCCL.
HANGS_ONCE = """
import pathlib, time, torch.distributed as dist
dist.init_process_group("gloo")
checkpoint = pathlib.Path("/scratch/checkpoint")
if not checkpoint.exists():
    checkpoint.touch()
    print("saved", flush=True)
    time.sleep(3600)
dist.barrier()
print("resumed")
dist.destroy_process_group()
"""


@pytest.mark.timeout(3 * TIMEOUT)
def test_ranks_that_cannot_rejoin_restart_together_and_keep_their_empty_dirs(api, controller):
    scratch = {
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "container": {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]},
    }
    job = api.create(under_torchrun(HANGS_ONCE, "exec torchrun /tmp/train.py", None, **scratch))
    for name in ("j-master-0", "j-worker-0"):
        eventually(lambda name=name: "saved" in log_so_far(api, name), TIMEOUT, interval=0.5)
    pods = uids(api, job)

    assert kill_processes(existing(api, "j-worker-0"))

    assert "Waiting for the ranks to train again" in api.wait_for(job, "Restarting")["message"]
    succeeds(api, job)
    assert uids(api, job) == pods
    assert "resumed" in api.logs("j-master-0")
    assert not restarts(api, job)[1][-1]["charged"]


def test_a_pod_that_overfills_its_volume_is_charged(api, controller):
    scratch = {"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}
    mount = {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
    fills = "head -c 4000000 /dev/zero > /scratch/big; sleep 3600"
    master = runs(fills, "OnFailure", container=mount, volumes=[scratch])
    job = api.create(pytorch(roles={"Master": master}, policy={"backoffLimit": 0}))

    failure = api.wait_for(job, "Failed", "BackoffLimitExceeded", timeout=TIMEOUT)

    assert "scratch" in failure["message"]
