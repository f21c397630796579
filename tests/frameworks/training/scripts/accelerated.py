"""A hand-written loop for `accelerate launch`, with a bar."""

import time

import faults
import torch
from accelerate import Accelerator
from tqdm import tqdm

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(4, 1)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
for step in tqdm(range(10), disable=not accelerator.is_main_process):
    if faults.hangs_now(accelerator.process_index, step):
        time.sleep(1e6)
    accelerator.backward(model(torch.ones(4)).sum())
    optimizer.step()
    time.sleep(1)
accelerator.wait_for_everyone()
# While the model lives, so do gloo's threads, and they can abort the process as it exits.
accelerator.free_memory()
del model
accelerator.end_training()
