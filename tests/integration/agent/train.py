"""A quiet training loop. The last rank does whatever the file `fault` says at the time."""

import ctypes
import multiprocessing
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
    if fault() == "pool":
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(work_lightly)
    if fault() == "shell":
        os.system("while [ -s fault ]; do sleep 0.1; done")
    if fault() == "child":
        child = subprocess.Popen(["sh", "-c", "while [ -s fault ]; do :; done"])
        while child.poll() is None:
            time.sleep(0.5)
    while fault() == "evaluate":
        evaluate_batch()
    if fault() == "loader":
        next(iter(torch.utils.data.DataLoader(Stuck(), num_workers=1)))
    return torch.ones(4)


def work_lightly():
    while fault() == "pool":
        time.sleep(0.2)


def evaluate_batch():
    time.sleep(0.3)


class Stuck(list):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        while Path("fault").stat().st_size:
            time.sleep(1)
        return 0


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
    # The first two ranks have many more operations than the last, as a pipeline's stages do.
    if dist.get_world_size() > 2 and rank < 2:
        (dist.recv if rank else dist.send)(batch, 1 - rank)
    dist.all_reduce(batch)
    model(batch).sum().backward()
    save()
    time.sleep(0.03)
