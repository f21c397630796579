"""A stock script for Lightning's Trainer, which knows nothing of the agent."""

import importlib
import json
import os
import pickle
import random
from fractions import Fraction

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

pl = importlib.import_module(
    json.loads(os.environ.get("OPTIONS", "{}")).get("package", "lightning.pytorch")
)
import common  # noqa: E402
from common import OPTIONS  # noqa: E402


class Augmented(Dataset):
    def __init__(self):
        self.rows = common.rows()

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] | {"x": self.rows[index]["x"] + random.random()}


class Stream(IterableDataset):
    def __iter__(self):
        rows = common.rows()
        return (rows[index] for index in torch.randperm(len(rows)))


class Model(pl.LightningModule):
    # PyTorch's safe loader refuses such a hyperparameter.
    def __init__(self, lr=0.01, share=Fraction(1, 3)):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.net = common.network()
        self.automatic_optimization = not OPTIONS.get("manual")

    def on_train_epoch_start(self):
        self.scale = 1 + self.current_epoch

    def training_step(self, batch, index):
        step = self.global_step // (1 if self.automatic_optimization else 2) + 1
        common.during_step(step)
        loss = common.loss_of(self.net, **batch, step=step) * self.scale
        if not self.automatic_optimization:
            self.zero_grad()
            self.manual_backward(loss)
            for optimizer in self.optimizers():
                optimizer.step()
        return loss

    def validation_step(self, batch, index):
        # As a data loader's spawned workers do, if their dataset refers to the trainer.
        if not OPTIONS.get("loader") and common.WORLD == 1:
            pickle.dumps(self.trainer)
        self.log("same", 1.0, batch_size=1)

    def on_save_checkpoint(self, checkpoint):
        if common.RANK == 0 and self.global_step == OPTIONS.get("disk_full_at"):
            raise OSError(28, "No space left on device")

    def on_load_checkpoint(self, checkpoint):
        common.while_loading(checkpoint["global_step"])

    def configure_optimizers(self):
        if not self.automatic_optimization:
            return [torch.optim.Adam(self.net[n].parameters(), self.hparams.lr) for n in (0, 2)]
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.lr)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "same"}}

    def train_dataloader(self):
        kind = OPTIONS.get("loader")
        if kind == "stream":
            return DataLoader(Stream(), common.BATCH)
        extra = {
            "generator": {"generator": torch.Generator().manual_seed(3)},
            "workers": {"num_workers": 1},
            "persistent": {"num_workers": 1, "persistent_workers": True},
        }.get(kind, {})
        dataset = Augmented() if kind == "augmented" else common.rows()
        return DataLoader(dataset, common.BATCH, shuffle=True, **extra)

    def val_dataloader(self):
        return DataLoader(common.rows(), common.BATCH)


pl.seed_everything(0)
checkpoints = OPTIONS.get("checkpoints")
settings = {
    "accelerator": "cpu",
    "max_epochs": 3,
    "enable_model_summary": False,
    "enable_checkpointing": checkpoints is not None,
    "callbacks": [] if checkpoints is None else [pl.callbacks.ModelCheckpoint(**checkpoints)],
    "accumulate_grad_batches": OPTIONS.get("accumulate", 1),
}
if (world := int(os.environ.get("WORLD_SIZE", "1"))) > 1:
    settings |= {"strategy": "ddp", "num_nodes": world, "devices": 1}
if OPTIONS.get("starts_ranks"):
    settings |= {"strategy": "ddp", "num_nodes": 1, "devices": 2}
# The tuner loads its own checkpoint with the safe loader.
model = Model(share=0.5) if OPTIONS.get("tune") else Model()
trainer = pl.Trainer(**settings | OPTIONS.get("arguments", {}))
if OPTIONS.get("tune"):
    model.scale = 1
    pl.tuner.Tuner(trainer).lr_find(model, num_training=3, update_attr=False)
trainer.fit(model, ckpt_path=OPTIONS.get("resume"))
common.publish(model)
common.leave_group()
