"""Fails in the way that its argument names."""

import sys
import time

import torch
import torch.distributed as dist
from device import DEVICE, IS_GPU, RANK, join

fault = sys.argv[1]
is_late = fault == "late-rank-0" and RANK == 0
if is_late and not IS_GPU:
    time.sleep(1e6)  # gloo's ranks meet while they join, and NCCL's at the first collective.
tensor = join(timeout=10)
if is_late:
    time.sleep(1e6)
dist.all_reduce(tensor)

if fault == "memory":
    size = 2 * torch.cuda.mem_get_info()[1] if IS_GPU else 2**50
    torch.empty(size, dtype=torch.uint8, device=DEVICE)
if fault.startswith("index"):
    embedding = torch.nn.Embedding(10, 128, device=DEVICE)
    # Each of the kernel's threads prints its own assertion.
    rows = embedding(torch.full((4096,), 10, device=DEVICE))
    if fault == "index-then-collective":
        dist.all_reduce(rows.detach())
    rows.sum().item()
