"""A quiet training loop. The last rank does whatever the file `fault` says at the time."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def fault():
    return Path("fault").read_text() if rank == dist.get_world_size() - 1 else ""


def load_batch():
    secret = "a local variable"  # noqa: F841
    if fault() == "slow":
        time.sleep(0.25)
    if fault() == "hang":
        signal.pause()
    if fault() == "gil":
        ctypes.PyDLL(None).pause()
    while fault() == "chatter":
        print("retrying")
        time.sleep(0.2)
    return torch.ones(4)


def save():
    with Path(os.devnull).open("wb", buffering=0) as file:
        while fault() == "checkpoint":
            file.write(bytes(1 << 20))
            time.sleep(0.1)


signal.signal(signal.SIGUSR1, lambda *_: None)
dist.init_process_group("gloo")
rank = dist.get_rank()
# Neither of these may speak, although both stand still and have the rank's variables.
helper = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
loader = iter(torch.utils.data.DataLoader(range(9), num_workers=1))
# The last rank is not in this group, so the ranks' own numbers for their groups differ.
others = dist.new_group(list(range(dist.get_world_size() - 1)))
# Small buckets, so that several asynchronous collectives are under way at once.
layers = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(4)))
model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=1e-5)
while True:
    if rank < dist.get_world_size() - 1:
        dist.barrier(others)
    batch = load_batch()
    dist.all_reduce(batch)
    model(batch).sum().backward()
    save()
    time.sleep(0.03)
