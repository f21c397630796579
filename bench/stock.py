"""Stock scripts for transformers and Lightning that save rarely, and the jobs that run them.

Each has one callback of ours, which slows it to the pace of a real model, notes each step in a
file, and fails on cue. They use dropout and shuffling, so a careless resume changes the weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

IMAGE = "example.test/transformers:5"
RANKS = 2

# FAULTS is like "crash@50 hang@90", and each of them happens once, on the last rank.
_COMMON = """
import hashlib, os, time
from pathlib import Path
import torch

STEPS, RANK, LAUNCH = int(os.environ["STEPS"]), int(os.environ["RANK"]), time.time()

def before_step(step):
    for fault in os.environ.get("FAULTS", "").split() if RANK else ():
        kind, _, due = fault.partition("@")
        if step == int(due) and not Path(fault).exists():
            Path(fault).touch()
            os.abort() if kind == "crash" else time.sleep(1e6)
    time.sleep(float(os.environ["STEP_SECONDS"]))

def after_step(step):
    if RANK == 0:
        with open("steps", "a") as steps:
            print(LAUNCH, step, time.time(), file=steps)

def publish(model):
    if RANK == 0:
        weights = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
        with open("published", "a") as published:
            print(hashlib.sha256(weights).hexdigest(), file=published)
"""

TRAINER = f"""{_COMMON}
import transformers
from transformers.trainer_utils import get_last_checkpoint

class Pace(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        before_step(state.global_step)

    def on_step_end(self, args, state, control, **_):
        after_step(state.global_step)

transformers.set_seed(0)
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(
    vocab_size=64, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
))
arguments = transformers.TrainingArguments(
    output_dir=".", use_cpu=True, learning_rate=3e-3, max_steps=STEPS, logging_steps=10,
    ddp_find_unused_parameters=False,
)
rows = [dict(input_ids=row, labels=row) for row in torch.randint(64, (400, 16))]
trainer = transformers.Trainer(model, arguments, train_dataset=rows, callbacks=[Pace()])
trainer.train(get_last_checkpoint(".") if os.environ.get("RESUMES_ITSELF") else None)
publish(model)
"""

LIGHTNING = f"""{_COMMON}
import lightning as L
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

class Pace(L.Callback):
    def on_train_batch_start(self, trainer, *_):
        before_step(trainer.global_step)

    def on_train_batch_end(self, trainer, *_):
        after_step(trainer.global_step)

class Regression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 32), nn.Dropout(), nn.Tanh(), nn.Linear(32, 1))

    def training_step(self, batch, index):
        return nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)

L.seed_everything(0)
model, x = Regression(), torch.rand(400, 2)
trainer = L.Trainer(strategy="ddp", num_nodes={RANKS}, max_steps=STEPS, callbacks=[Pace()])
trainer.fit(model, DataLoader(TensorDataset(x, x.sin()[:, :1]), batch_size=8, shuffle=True))
publish(model)
"""


@dataclass(frozen=True)
class StockJob:
    name: str
    # A folder of the host's, which becomes the working directory of every rank.
    folder: Path
    script: str = TRAINER
    as_trainjob: bool = False

    def documents(self, annotations: Mapping[str, str], **variables: object) -> list[Any]:
        """`annotations` are without our prefix. The job is the last."""
        marks = {f"trainwarden.io/{key}": text for key, text in annotations.items()}
        metadata = {"name": self.name, "annotations": marks}
        if not self.as_trainjob:
            role = {"restartPolicy": "OnFailure", "template": self._pod("pytorch", variables)}
            roles = {"Master": role, "Worker": {**role, "replicas": RANKS - 1}}
            spec = {"nprocPerNode": "1", "pytorchReplicaSpecs": roles}
            return [_object("kubeflow.org/v1", "PyTorchJob", metadata, spec)]
        step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
        template = {"metadata": step, "spec": {"template": self._pod("node", variables)}}
        runtime = {
            "mlPolicy": {"numNodes": RANKS, "torch": {}},
            "template": {"spec": {"replicatedJobs": [{"name": "node", "template": template}]}},
        }
        reference = {"name": self.name, "kind": "TrainingRuntime"}
        job = {"runtimeRef": reference, "trainer": {"numProcPerNode": 1}}
        version = "trainer.kubeflow.org/v1alpha1"
        return [
            _object(version, "TrainingRuntime", {"name": self.name}, runtime),
            _object(version, "TrainJob", metadata, job),
        ]

    def starts(self) -> list[dict[int, float]]:
        """For each start of the script that took a step: when each of its steps ended."""
        by_start: dict[str, dict[int, float]] = {}
        for launch, step, at in map(str.split, self._lines("steps")):
            by_start.setdefault(launch, {})[int(step)] = float(at)
        return list(by_start.values())

    def published(self) -> list[str]:
        """A digest of the weights, for each time that the script ran to its end."""
        return self._lines("published")

    def _lines(self, name: str) -> list[str]:
        path = self.folder / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def _pod(self, container: str, variables: Mapping[str, object]) -> dict[str, Any]:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "train.py").write_text(self.script)
        values = {"OMP_NUM_THREADS": 1, "STEPS": 10**6, "STEP_SECONDS": 1, **variables}
        main = {
            "name": container,
            "image": IMAGE,
            "command": ["torchrun", "train.py"],
            "workingDir": "/output",
            "env": [{"name": key, "value": str(value)} for key, value in values.items()],
            "volumeMounts": [{"name": "output", "mountPath": "/output"}],
        }
        volume = {"name": "output", "hostPath": {"path": str(self.folder)}}
        return {"spec": {"containers": [main], "volumes": [volume]}}


def _object(version: str, kind: str, metadata: object, spec: object) -> dict[str, Any]:
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
