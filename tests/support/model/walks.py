"""Seeded walks through the model, and what the controller planned on each.

`python -m tests.support.model.walks` records them again, after a change that is meant to show.
"""

import inspect
import random
import re
from pathlib import Path

from tests.support.model.machine import PROGRAMS, RECOVERIES, SHAPES, OneJob
from tests.support.observations import NOW, actions

RECORDING = Path(__file__).with_name("walks.txt")
SEEDS = range(60)

_ARGUMENTS = {
    "number": range(6),
    "then": ["pass", "pass", "watch", "nothing"],
    "how": ["crash", "node", "reported"],
    "seconds": [1, 4, 6, 30, 100, 400],
    "code": [0, 137, 143],
    "reason": ["", "EvictionByEvictionAPI"],
    "rounds": [1, 2, 3],
    "events": range(4),
    "writes": range(4),
}
# Repeats make these likelier, so that most walks get beyond their first failure.
_STEPS = [
    *["let_things_work"] * 6,
    *["wait", "exit", "sync_kubelet"] * 2,
    *["start", "lead_leaves_after_a_loss", "peer_fails_as_the_lead_ends", "notice_dead_nodes"],
    *["crash_while_the_other_kubelets_are_slow", "delete", "delete_and_finish", "kill"],
    *["exit_and_be_deleted", "toggle_suspension", "pass_on_a_lagging_watch", "relist", "crash"],
]


def walk(seed, steps=20):
    """Returns the model's arguments, and every plan in order."""
    rng, model = random.Random(seed), OneJob()
    policies = ["OnFailure", "OnFailure", "ExitCode", "Never"]
    job = [rng.choice(list(each)) for each in (SHAPES, policies, ["default", *RECOVERIES])]
    program = rng.choice(list(PROGRAMS))
    model.submit(*job, skews=[0, rng.choice([0, 3, -900])], starts_well=True, program=program)
    for _ in range(steps):
        step = getattr(model, rng.choice(_STEPS))
        names = inspect.signature(step).parameters
        step(**{name: rng.choice(_ARGUMENTS.get(name, [True, False])) for name in names})
    model.settle()
    return [*job, program], model.controller.plans


def transcript(seed):
    """One line for each plan that differs from the one before it."""
    job, plans = walk(seed)
    lines, last = [f"# {seed}: {', '.join(job)}"], None
    for now, plan in plans:
        present = plan.status.conditions[-1]
        steps = (f"{type(each).__name__} {each.name}" for each in actions(plan))
        line = f"{present.reason}: {present.message} [{', '.join(steps)}]"
        if line != last:
            lines.append(f"{(now - NOW).total_seconds():.0f} s {line}")
        last = line
    # The digest in the name of the agent's ConfigMap changes with every edit of the agent.
    return re.sub(r"-agent-[0-9a-f]+", "-agent", "\n".join(lines))


if __name__ == "__main__":
    RECORDING.write_text("\n\n".join(map(transcript, SEEDS)) + "\n")
