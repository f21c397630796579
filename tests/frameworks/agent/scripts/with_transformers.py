"""A stock script for transformers' Trainer, which knows nothing of the agent."""

import os
import pickle
from pathlib import Path

import torch
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import common  # isort: skip
from common import OPTIONS


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net, self.step = common.network(), 0

    def forward(self, x, labels):
        return {"loss": common.loss_of(self.net, x, labels, self.step)}


class Pace(TrainerCallback):
    def __init__(self, stage):
        self.stage = stage

    def on_step_begin(self, args, state, control, model, **_):
        model.step = state.global_step + 1
        common.during_step(model.step, self.stage)


class Subclass(Trainer):
    def _save_optimizer_and_scheduler(self, output_dir):
        if common.RANK == 0 and self.state.global_step == OPTIONS.get("disk_full_at"):
            raise OSError(28, "No space left on device")
        super()._save_optimizer_and_scheduler(output_dir)

    def _load_optimizer_and_scheduler(self, checkpoint):
        common.while_loading(self.state.global_step)
        super()._load_optimizer_and_scheduler(checkpoint)

    def evaluate(self, *args, **kwargs):
        pickle.dumps(self.callback_handler.callbacks)
        return super().evaluate(*args, **kwargs)


for stage, changes in enumerate(OPTIONS.get("stages", [{}])):
    settings = {
        "output_dir": "out",
        "use_cpu": True,
        "max_steps": 10,
        "learning_rate": 0.01,
        "lr_scheduler_type": "constant",
        "per_device_train_batch_size": common.BATCH,
        "gradient_accumulation_steps": OPTIONS.get("accumulate", 1),
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    arguments = TrainingArguments(**settings | OPTIONS.get("arguments", {}) | changes)
    callbacks = [Pace(stage)]
    if patience := OPTIONS.get("patience"):
        callbacks.append(EarlyStoppingCallback(patience, early_stopping_threshold=100))
    data = {"train_dataset": common.rows(), "eval_dataset": common.rows()}
    trainer = Subclass(model=Model(), args=arguments, callbacks=callbacks, **data)
    start = OPTIONS.get("resume")
    if start == "last":
        Path(arguments.output_dir).mkdir(exist_ok=True)
        start = get_last_checkpoint(arguments.output_dir)
    trainer.train(resume_from_checkpoint=start)
    common.publish(trainer.model)
print("listed", sorted(os.listdir(arguments.output_dir)) if common.RANK == 0 else "")  # noqa: PTH208
common.leave_group()
