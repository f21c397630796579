"""What the agent adds to a start of Python, to a plain DDP step, and to a step of a Trainer."""

import os
import socket
import subprocess
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from controller.agent.injection import agent_files
from localcluster import conda
from localcluster.cache import no_progress
from localcluster.images import WORKLOADS

_STARTS, _TRAININGS = 30, 3
# Prints the mean time of a step, and the share of a core that the probe's thread took meanwhile.
_TRAIN = """
import os, sys, time
probes = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
import torch, torch.distributed as dist, torch.distributed.nn
def probe_seconds():
    paths = (f"/proc/self/task/{thread}/schedstat" for thread in probes)
    return sum(int(open(path).read().split()[0]) for path in paths) / 1e9
dist.init_process_group("gloo", f"file://{sys.argv[1]}", rank=int(sys.argv[2]), world_size=2)
layers = (torch.nn.Linear(512, 512) for _ in range(4))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, batch = torch.optim.SGD(model.parameters(), 0.001), torch.randn(64, 512)
for step in range(320):
    if step == 20:
        began, used = time.perf_counter(), probe_seconds()
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
seconds = time.perf_counter() - began
print(seconds / 300, (probe_seconds() - used) / seconds)
"""
# Prints the mean time of a step, and 1 if the agent has begun its ledger. A step is nearly all a
# wait, as for a GPU, so the machine's noise is small.
_TRAINER = """
import os, sys, time
import torch, torch.distributed as dist, transformers
os.environ.update(RANK=sys.argv[2], LOCAL_RANK="0", WORLD_SIZE="2", LOCAL_WORLD_SIZE="1")
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=sys.argv[3])
dist.init_process_group("gloo")
times = []
class Model(torch.nn.Linear):
    def forward(self, x):
        times.append(time.perf_counter())
        time.sleep(0.1)
        return {"loss": super().forward(x).square().mean()}
arguments = transformers.TrainingArguments(
    sys.argv[1] + "-output", use_cpu=True, max_steps=160, save_strategy="no", disable_tqdm=True,
    ddp_find_unused_parameters=False,
)
transformers.Trainer(Model(4, 1), arguments, train_dataset=[{"x": torch.ones(4)}] * 4096).train()
print((times[-1] - times[9]) / 150, int(os.path.exists(sys.argv[1] + "-output.trainwarden")))
"""
# Gloo's threads sometimes abort a process while Python shuts down, with or without the agent.
_EXIT = "sys.stdout.flush(); os._exit(0)"


def overhead() -> dict[str, float]:
    """Medians of runs in turns. A step's time is noisy, so the probe's own CPU is given too."""
    python, with_transformers = _python_of("pytorch"), _python_of("transformers")
    with TemporaryDirectory() as folder:
        for name, text in agent_files().items():
            Path(folder, name).write_text(text)
        plain = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        # In a pod the folder is read-only, so each start compiles the probe.
        plain["PYTHONDONTWRITEBYTECODE"] = "1"
        probed = {**plain, "PYTHONPATH": folder, "TRAINWARDEN_LOG": os.devnull}
        starts = [(_start(python, plain), _start(python, probed)) for _ in range(_STARTS)]
        steps = _in_turns(python, _TRAIN, plain, probed)
        saving = {**probed, "TRAINWARDEN_JOB_UID": "job", "TRAINWARDEN_RESUME": "true"}
        trainers = _in_turns(with_transformers, _TRAINER, plain, saving)
    if not all(with_[1] for _, with_ in trainers):
        raise RuntimeError("the agent was not ready to save the Trainer")
    if not all(with_[1] for _, with_ in steps):
        raise RuntimeError("the probe's thread did not run")
    return {
        "start_ms": 1000 * median(without for without, _ in starts),
        "start_added_ms": 1000 * median(with_ - without for without, with_ in starts),
        "step_ms": 1000 * median(without[0] for without, _ in steps),
        "step_added_percent": 100 * median(with_[0] / without[0] - 1 for without, with_ in steps),
        "trainer_percent": 100 * median(with_[0] / without[0] - 1 for without, with_ in trainers),
        "probe_cpu_percent": 100 * median(with_[1] for _, with_ in steps),
    }


def _python_of(image: str) -> Path:
    environment = WORKLOADS[image].environment
    assert environment is not None
    return conda.install(environment, no_progress) / "bin/python"


def _in_turns(python: Path, script: str, *variants: dict[str, str]) -> list[list[list[float]]]:
    return [[_train(python, script, each) for each in variants] for _ in range(_TRAININGS)]


def _start(python: Path, variables: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run([python, "-c", ""], env=variables, check=True)
    return time.perf_counter() - began


def _train(python: Path, script: str, variables: dict[str, str]) -> list[float]:
    """Runs two ranks, and returns the numbers in the first one's last line."""
    with TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
        free.close()
        command = [str(python), "-c", script + _EXIT, f"{folder}/store"]
        first, second = ([*command, rank, port] for rank in "01")
        with subprocess.Popen(second, env=variables, stdout=subprocess.DEVNULL) as peer:
            try:
                output = subprocess.check_output(first, env=variables, timeout=300)
            finally:
                peer.kill()
    return list(map(float, output.splitlines()[-1].split()))
