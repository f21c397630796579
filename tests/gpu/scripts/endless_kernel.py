"""The last rank's GPU never ends a kernel.

The arguments are where the host waits for it (`item` or `backward`), and the group's timeout.
"""

import sys
import time

import torch
import torch.distributed as dist
from device import IS_LAST, join, work

place, timeout = sys.argv[1:]
tensor = join(timeout=float(timeout))


def step(seconds):
    work(seconds)
    dist.all_reduce(tensor)
    tensor[0].item()


class Stuck(torch.autograd.Function):
    """On a GPU, `backward` runs in one of autograd's threads, which spins while it waits."""

    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        step(600 * IS_LAST)
        return gradient


for _ in range(20):
    step(0.05)
print("stuck at", time.time())
if place == "backward":
    Stuck.apply(tensor.clone().requires_grad_()).sum().backward()
else:
    step(600 * IS_LAST)
