"""The Trainer and Lightning examples, with no change to their scripts or annotations."""

import re
from functools import partial

from tests.support.examples import TIMEOUT
from tests.support.side_by_side import Scenario, runs
from tests.support.stock_scripts import documents


def as_it_is(name):
    return Scenario(name, partial(documents, f"{name}.yaml"), lambda r: r.follow_to_end(TIMEOUT))


@runs(as_it_is("transformers-trainer"))
def test_the_trainer_learns_and_saves(run):
    assert (run.state, run.restart_count) == ("Succeeded", 0)
    losses = [float(each) for each in re.findall(r"'eval_loss': '([\d.]+)'", run.shown)]
    assert len(losses) == 3
    assert losses[-1] < losses[0]
    # Each rank saves its own state of the random generator.
    assert len(list(run.folder.glob("checkpoints/checkpoint-300/rng_state_*.pth"))) == 2
    assert (run.folder / "model/model.safetensors").exists()


@runs(as_it_is("lightning-trainer"))
def test_lightning_learns_and_saves(run):
    assert (run.state, run.restart_count) == ("Succeeded", 0)
    assert "Starting with 2 processes" in run.shown
    assert float(re.findall(r"val_loss: +([\d.]+)", run.shown)[-1]) < 0.1
    assert (run.folder / "checkpoints/last.ckpt").exists()
