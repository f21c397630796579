"""Starts its own two ranks, which both inherit the pod's RANK=0."""

import time

import faults
import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def train(rank):
    dist.init_process_group("gloo", rank=rank, world_size=2)
    for step in range(10):
        if faults.hangs_now(rank, step):
            time.sleep(1e6)
        dist.all_reduce(torch.ones(4))
        time.sleep(1)
    dist.destroy_process_group()


if __name__ == "__main__":
    mp.spawn(train, nprocs=2)
