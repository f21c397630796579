"""What the scripts share: their options, a model with dropout, and pauses for a test to act in."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch

OPTIONS = json.loads(os.environ.get("OPTIONS", "{}"))
RANK = int(os.environ.get("RANK", "0"))
# An epoch has four steps.
BATCH = 2
WORLD = 2 if OPTIONS.get("starts_ranks") else int(os.environ.get("WORLD_SIZE", "1"))
ROWS = 4 * BATCH * WORLD * OPTIONS.get("accumulate", 1)

# The ranks check for a request after every step, so that a test knows at which one they save.
for name, value in {"peers._LONGEST_INTERVAL": 0, **OPTIONS.get("constants", {})}.items():
    module, _, constant = f"trainwarden_{name}".partition(".")
    if module in sys.modules:
        setattr(sys.modules[module], constant, value)


def network():
    torch.manual_seed(0)
    layers = torch.nn.Linear(4, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1)
    return torch.nn.Sequential(*layers)


def rows():
    values = torch.randn(ROWS, 5, generator=torch.Generator().manual_seed(1))
    return [{"x": row[:4], "labels": row[4:]} for row in values]


def loss_of(net, x, labels, step):
    loss = (net(x) - labels).square().mean()
    return loss * float("nan") if step >= OPTIONS.get("nan_from", 1e9) else loss


def during_step(step, stage=0):
    """Call it before the step's last gradient."""
    print(f"step {step} of stage {stage};")
    time.sleep(OPTIONS.get("seconds", 0))
    if step == OPTIONS.get("crash_at") and stage == OPTIONS.get("stage", 0):
        raise ZeroDivisionError("a bug in the script")
    if step == OPTIONS.get("pause_at") and stage == OPTIONS.get("stage", 0):
        print("paused;")
        while not Path(os.environ["TRAINWARDEN_CONTROL"], "go").exists():
            time.sleep(0.01)


def while_loading(step):
    if step == OPTIONS.get("unreadable_at"):
        raise RuntimeError("PytorchStreamReader failed reading file data/0: invalid header")
    if step == OPTIONS.get("peer_lost_at"):
        raise RuntimeError("[gloo/transport/tcp/pair.cc:534] Connection closed by peer")


def publish(model):
    data = b"".join(each.numpy().tobytes() for each in model.state_dict().values())
    print(f"weights {hashlib.sha256(data).hexdigest()};")


def leave_group():
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
