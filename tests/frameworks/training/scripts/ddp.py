"""DDP with no output. Its arguments are the numbers of steps and of DataLoader workers."""

import sys
import time

import faults
import torch
import torch.distributed as dist
import torch.distributed.nn  # If DDP imported it later, it would keep the process group alive.

steps, workers = map(int, sys.argv[1:])
dist.init_process_group("gloo")
rank = dist.get_rank()


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return steps

    def __getitem__(self, index):
        if faults.hangs_now(rank, index):
            time.sleep(1e6)
        return torch.ones(4)


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
for batch in torch.utils.data.DataLoader(Samples(), num_workers=workers):
    model(batch).sum().backward()
    time.sleep(1)
# While the model lives, so do gloo's threads, and they can abort the process as it exits.
del model
dist.destroy_process_group()
