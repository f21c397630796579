"""What training programs and their agents write of their steps."""

import json

from controller.api.logs import MARK
from tests.support.container_log import ContainerLog
from tests.support.observations import at


def bar(number, total, *, name="", postfix=""):
    """One redraw of tqdm's, at one step a second."""
    clock = f"{number // 60:02}:{number % 60:02}"
    speed = "00:00,  1.00it/s" if number else "?, ?it/s"
    start = f"{name}{': ' * bool(name)}{100 * number // total:3}%|#####     |"
    return f"\r{start} {number}/{total} [{clock}<{speed}{', ' * bool(postfix)}{postfix}]"


def record(step, source="transformers", **fields):
    return MARK + json.dumps({"event": "progress", "source": source, "step": step, **fields})


def transformers_log(steps, *, total, logging_steps):
    """At one step a second. The bar goes to stderr, and the loss to stdout."""
    log = ContainerLog()
    for step in range(steps + 1):
        log.write(at(step), bar(step, total))
        if step and step % logging_steps == 0:
            log.write(at(step), f"\r{' ' * 47}\r")
            log.write(at(step), f"{{'loss': '{1000 / step:.4g}', 'epoch': '0.1'}}\n", "stdout")
            log.write(at(step), bar(step, total))
    return log
