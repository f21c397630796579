"""Replays a captured step and prints it, until the file `hang` exists."""

import itertools
import time
from pathlib import Path

import torch
import torch.distributed as dist
from device import IS_GPU, join, work

tensor = join()


def step():
    work(0.2)
    dist.all_reduce(tensor)


def captured():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
        time.sleep(2)  # So that the probe takes samples during the capture.
    return graph.replay


for _ in range(11):
    step()
tensor[0].item()
# A replay bypasses the counters of collectives, and so does the CPU's stand-in.
replay = captured() if IS_GPU else lambda: work(0.2)
for number in itertools.count(1):
    if Path("hang").exists():
        work(600)
    replay()
    print(f"step {number} loss {tensor[0].item():.4f}")
