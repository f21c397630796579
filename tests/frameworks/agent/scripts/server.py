"""Imports the frameworks once, and forks a process for each script, which saves seconds each time.

Each line of its input describes a process. It prints the process's ID, and later writes its exit
code to a file.
"""

import json
import multiprocessing
import os
import runpy
import sys
from multiprocessing.connection import wait
from pathlib import Path

import lightning.pytorch  # noqa: F401
import pytorch_lightning  # noqa: F401
import torch.distributed.nn  # noqa: F401
from transformers import Trainer  # noqa: F401


def run(order):
    os.setsid()
    os.chdir(order["cwd"])
    log = os.open(order["log"], os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.argv = [order["script"]]
    runpy.run_path(order["script"], run_name="__main__")


def serve():
    running = {}
    while True:
        for process in [each for each in running if each.exitcode is not None]:
            Path(running.pop(process)).write_text(f"{process.exitcode}\n")
        if not wait([sys.stdin], timeout=0.02):
            continue
        if not (line := sys.stdin.readline()):
            return
        order = json.loads(line)
        # The agent reads its settings during the fork.
        os.environ.clear()
        os.environ.update(order["variables"])
        process = multiprocessing.get_context("fork").Process(target=run, args=(order,))
        process.start()
        running[process] = order["code"]
        print(process.pid, flush=True)


serve()
