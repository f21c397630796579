"""What the agent's probe adds to a real DDP step, and to a start of Python."""

import os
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
del model
dist.destroy_process_group()
"""


def overhead() -> dict[str, float]:
    """Medians of runs in turns. A step's time is noisy, so the probe's own CPU is given too."""
    environment = WORKLOADS["pytorch"].environment
    assert environment is not None
    python = conda.install(environment, no_progress) / "bin/python"
    with TemporaryDirectory() as folder:
        for name, text in agent_files().items():
            Path(folder, name).write_text(text)
        plain = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        # In a pod the folder is read-only, so each start compiles the probe.
        plain["PYTHONDONTWRITEBYTECODE"] = "1"
        probed = {**plain, "PYTHONPATH": folder, "TRAINWARDEN_LOG": os.devnull}
        starts = [(_start(python, plain), _start(python, probed)) for _ in range(_STARTS)]
        steps = [(_train(python, plain), _train(python, probed)) for _ in range(_TRAININGS)]
    if not all(with_[1] for _, with_ in steps):
        raise RuntimeError("the probe's thread did not run")
    return {
        "start_ms": 1000 * median(without for without, _ in starts),
        "start_added_ms": 1000 * median(with_ - without for without, with_ in starts),
        "step_ms": 1000 * median(without[0] for without, _ in steps),
        "step_added_percent": 100 * median(with_[0] / without[0] - 1 for without, with_ in steps),
        "probe_cpu_percent": 100 * median(with_[1] for _, with_ in steps),
    }


def _start(python: Path, variables: dict[str, str]) -> float:
    began = time.perf_counter()
    subprocess.run([python, "-c", ""], env=variables, check=True)
    return time.perf_counter() - began


def _train(python: Path, variables: dict[str, str]) -> tuple[float, float]:
    with TemporaryDirectory() as folder:
        command = [str(python), "-c", _TRAIN, f"{folder}/store"]
        with subprocess.Popen([*command, "1"], env=variables, stdout=subprocess.DEVNULL) as peer:
            try:
                output = subprocess.check_output([*command, "0"], env=variables, timeout=300)
            finally:
                peer.kill()
    step, share = map(float, output.split())
    return step, share
