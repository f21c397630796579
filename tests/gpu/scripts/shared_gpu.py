"""Two ranks share the GPU over gloo. The argument says what is wrong with the last."""

import itertools
import sys
import time

import torch.distributed as dist
from device import IS_LAST, join, work

fault = sys.argv[1] if IS_LAST else None
tensor = join("gloo")
for step in itertools.count():
    if fault == "asleep" and step == 10:
        time.sleep(1e6)
    work(0.25 if fault in ("slow", "slow-and-awaited") else 0.01)
    if fault == "slow-and-awaited":
        tensor[0].item()
    dist.all_reduce(tensor)
    tensor[0].item()
