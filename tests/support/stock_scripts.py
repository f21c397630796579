"""The Trainer and Lightning examples, slowed to the pace of a real model, and hung on request."""

import json
import re
from dataclasses import dataclass

from tests.support.jobs import example, recovering
from tests.support.kinds import replica_specs

PYTORCH_IMAGES = ("pytorch", "pytorch24", "transformers")
# The line at which a script hangs.
HANG = "time.sleep(1e6)"
# Each rank's batch, in both examples.
_BATCH = 8

# A module beside the script. Its files are in the working directory, which outlives the pods.
FAULTS = """
import json, os
from pathlib import Path

def hangs_now(rank, step):
    '''True once for each pair in HANGS. The marker's time tells the test when the hang began.'''
    marker = Path(f"hang-{step}")
    if [rank, step] not in json.loads(os.environ.get("HANGS", "[]")) or marker.exists():
        return False
    marker.touch()
    return True

def note_start(rank, step):
    if rank == 0:
        with open("starts", "a") as starts:
            print(step, file=starts)
"""

_TRAINER_PACE = """\
import time, faults, transformers

class Pace(transformers.TrainerCallback):
    def on_train_begin(self, args, state, control, **_):
        faults.note_start(args.process_index, state.global_step)

    def on_step_begin(self, args, state, control, **_):
        if faults.hangs_now(args.process_index, state.global_step):
            {hang}
        time.sleep({seconds})

    def on_prediction_step(self, *_, **__):
        time.sleep({seconds})

trainer.add_callback(Pace())
"""

_LIGHTNING_PACE = """\
import time, faults

class Pace(L.Callback):
    def on_train_start(self, trainer, module):
        faults.note_start(trainer.global_rank, trainer.global_step)

    def on_train_batch_start(self, trainer, *_):
        if faults.hangs_now(trainer.global_rank, trainer.global_step):
            {hang}
        time.sleep({seconds})

    def on_validation_batch_start(self, *_):
        time.sleep({seconds})

"""


@dataclass(frozen=True)
class Schedule:
    """Each of the rounds has that many steps, then an evaluation, then a checkpoint."""

    rounds: int
    steps: int
    evaluation_batches: int
    # For each step, and for each batch of an evaluation.
    seconds: float = 1
    ranks: int = 2


@dataclass(frozen=True)
class Script:
    # The example whose job runs it.
    file_name: str
    text: str
    # Matches the training bar, and captures its step.
    pattern: str
    # What the bar shows after the last step.
    full_bar: str


def trainer(schedule):
    file_name, total = "transformers-trainer.yaml", schedule.rounds * schedule.steps
    pace = _TRAINER_PACE.format(hang=HANG, seconds=schedule.seconds)
    changes = {
        "max_steps=300": f"max_steps={total}",
        "eval_steps=100": f"eval_steps={schedule.steps}",
        "save_steps=100": f"save_steps={schedule.steps}",
        "counting(64)": f"counting({schedule.evaluation_batches * _BATCH * schedule.ranks})",
        "trainer.train(": f"{pace}trainer.train(",
    }
    return Script(file_name, _edited(file_name, changes), rf"(\d+)/{total} \[", f"{total}/{total}")


def lightning(schedule, *, tqdm=False):
    """Its default bar is Rich's, which writes nothing to a pipe until training has ended."""
    file_name, steps = "lightning-trainer.yaml", schedule.steps
    pace = _LIGHTNING_PACE.format(hang=HANG, seconds=schedule.seconds)
    bar = ", L.pytorch.callbacks.TQDMProgressBar()" if tqdm else ""
    sizes = (batches * _BATCH * schedule.ranks for batches in (steps, schedule.evaluation_batches))
    changes = {
        "max_epochs=3": f"max_epochs={schedule.rounds}",
        "points(1600), points(64)": ", ".join(f"points({size})" for size in sizes),
        "callbacks=[checkpoints]": f"callbacks=[checkpoints, Pace(){bar}]",
        "trainer = L.Trainer(": f"{pace}trainer = L.Trainer(",
    }
    pattern = rf"Epoch \d+.* (\d+)/{steps}\b"
    return Script(file_name, _edited(file_name, changes), pattern, f"{steps}/{steps}")


def _edited(file_name, changes):
    text = example(file_name)[0]["data"]["train.py"]
    for old, new in changes.items():
        assert text.count(old) == 1, f"{file_name} should have {old!r} once"
        text = text.replace(old, new)
    return text


def documents(file_name, folder, text=None, hangs=(), **settings):
    """The example, with its output in the host's `folder`, and `text` in place of its script.

    `hangs` has pairs of a rank and a step. `settings` replace the job's annotations.
    """
    scripts, job = example(file_name)
    if text:
        scripts["data"] = {"train.py": text, "faults.py": FAULTS}
    pod = pod_of(job)
    pod["terminationGracePeriodSeconds"] = 1
    pod["containers"][0]["env"].append({"name": "HANGS", "value": json.dumps(list(hangs))})
    [output] = (each["hostPath"] for each in pod["volumes"] if "hostPath" in each)
    output["path"] = str(folder)
    return [scripts, recovering(job, **settings) if settings else job]


def pod_of(job):
    """The roles of both examples share one template, so a change to it applies to all."""
    return replica_specs(job)["Master"]["template"]["spec"]


def starts(folder):
    """The step from which each attempt trained."""
    return [int(line) for line in (folder / "starts").read_text().split()]


def hung_at(folder, step):
    marker = folder / f"hang-{step}"
    assert marker.exists(), f"the job did not reach its hang at step {step}"
    return marker.stat().st_mtime


def blames(message, replica, rank, text):
    """Whether the first rank in the message is that one, and is placed at `text`'s hang."""
    [line] = (number for number, each in enumerate(text.splitlines(), 1) if HANG in each)
    first = re.search(r"\S+ \(rank \d+\)", message)
    name = f"{replica} (rank {rank})"
    # What the message says of that rank lasts until it names another.
    about_it = (part.partition("(rank ")[0] for part in message.split(name)[1:])
    return bool(first) and first[0] == name and any(f"train.py:{line})" in e for e in about_it)
