"""Loops over all_reduce in silence for as many seconds as its argument says."""

import statistics
import sys
import time

import torch.distributed as dist
from device import join, work

tensor, lengths = join(), []
end = time.monotonic() + float(sys.argv[1])
while (began := time.monotonic()) < end:
    work(0.005)
    dist.all_reduce(tensor)
    tensor[0].item()
    lengths.append(time.monotonic() - began)
print("median", statistics.median(lengths))
dist.destroy_process_group()
