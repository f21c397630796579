"""What the scripts share. Every rank uses the first GPU, or the CPU if DEVICE says so."""

import os
import time
from datetime import timedelta
from functools import cache

import torch
import torch.distributed as dist

IS_GPU = os.environ["DEVICE"] == "cuda"
DEVICE = torch.device("cuda:0" if IS_GPU else "cpu")
RANK = int(os.environ["RANK"])
IS_LAST = int(os.environ["WORLD_SIZE"]) == RANK + 1


def join(backend="nccl", timeout=600):
    """Without a `device_id`, NCCL connects at the first collective."""
    dist.init_process_group(backend if IS_GPU else "gloo", timeout=timedelta(seconds=timeout))
    return torch.zeros(1024, device=DEVICE)


def work(seconds):
    """Queues a kernel of about that length, and returns at once. The CPU's stand-in blocks."""
    if IS_GPU:
        torch.cuda._sleep(int(seconds * _cycles_per_second()))
    else:
        time.sleep(seconds)


@cache
def _cycles_per_second():
    cycles = 2 * 10**8
    torch.cuda._sleep(cycles)  # The first launch also loads the kernel and raises the clock.
    torch.cuda.synchronize()
    began = time.monotonic()
    torch.cuda._sleep(cycles)
    torch.cuda.synchronize()
    return cycles / (time.monotonic() - began)
