"""A DDP job that keeps checkpoints, and whose last rank fails on cue. It runs on real nodes."""

from collections.abc import Mapping
from typing import Any

STEP_SECONDS = 0.1
CHECKPOINT_STEPS = 10

# FAULTS is like "crash@50 hang@90", and each of them happens once. On BAD_NODE, every rank that
# reaches step 15 reports a broken GPU. With PEERS_HANG, a rank that loses a peer waits for ever,
# as it does under NCCL. With SHOW_TIMES, it ends by printing when each attempt and fault began.
_PROGRAM = f"""
import os, time
from pathlib import Path
times = Path("/checkpoints", os.environ["NAMESPACE"] + "." + os.environ["JOB"])

def note(*words):
    with times.open("a") as file:
        file.write(line := " ".join(map(str, (*words, "at", time.time(), os.linesep))))
    print(line, end="", flush=True)

note("attempt", os.environ.get("TRAINWARDEN_ATTEMPT"), "begins")
import torch, torch.distributed as dist, torch.distributed.nn

def load_batch(step):
    if os.environ["NODE"] == os.environ.get("BAD_NODE") and step >= 15:
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    is_last = dist.get_rank() == dist.get_world_size() - 1
    for fault in os.environ.get("FAULTS", "").split() if is_last else ():
        kind, _, due = fault.partition("@")
        if step == int(due) and not (done := folder / fault).exists():
            done.touch()
            note(kind)
            if kind == "crash":
                raise KeyError("label_ids")
            time.sleep(1e6)
    time.sleep({STEP_SECONDS} + is_last * float(os.environ.get("DELAY", 0)))
    return torch.randn(64, 8)

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
folder = Path("/checkpoints", os.environ["NAMESPACE"], os.environ["JOB"])
folder.mkdir(parents=True, exist_ok=True)
step = 0
if (folder / "latest").exists():
    step, weights = torch.load(folder / "latest")
    model.load_state_dict(weights)
print("resumes at step", step, flush=True)
while step < int(os.environ["STEPS"]):
    batch = load_batch(step)
    try:
        model(batch).square().mean().backward()
    except RuntimeError:
        time.sleep(1e6 if os.environ.get("PEERS_HANG") else 0)
        raise
    step += 1
    if step % {CHECKPOINT_STEPS} == 0 and dist.get_rank() == 0:
        torch.save((step, model.state_dict()), folder / "new")
        (folder / "new").replace(folder / "latest")
        print("saved step", step, "at", time.time(), flush=True)
if os.environ.get("SHOW_TIMES"):
    print("all times:", times.read_text(), flush=True)
dist.barrier()
del model
dist.destroy_process_group()
"""


def ddp_job(
    name: str, annotations: Mapping[str, str], *, workers: int = 2, **variables: object
) -> dict[str, Any]:
    """`annotations` are without our prefix. Each pod prefers a node of its own."""
    fields = {"NODE": "spec.nodeName", "NAMESPACE": "metadata.namespace"}
    values = {"JOB": name, "OMP_NUM_THREADS": 1, "STEPS": 10**9, **variables}
    container = {
        "name": "pytorch",
        "image": "example.test/pytorch:2.13",
        "command": ["python", "-c", _PROGRAM],
        "env": [
            *({"name": key, "value": str(value)} for key, value in values.items()),
            *({"name": k, "valueFrom": {"fieldRef": {"fieldPath": v}}} for k, v in fields.items()),
        ],
        "volumeMounts": [{"name": "checkpoints", "mountPath": "/checkpoints"}],
    }
    apart = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {"training.kubeflow.org/job-name": name}},
    }
    preferences = [{"weight": 100, "podAffinityTerm": apart}]
    shared = {"path": "/var/lib/checkpoints", "type": "DirectoryOrCreate"}
    pod = {
        "containers": [container],
        "volumes": [{"name": "checkpoints", "hostPath": shared}],
        "affinity": {
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}
        },
    }
    role = {"restartPolicy": "OnFailure", "template": {"spec": pod}}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {
            "name": name,
            "annotations": {f"trainwarden.io/{key}": text for key, text in annotations.items()},
        },
        "spec": {
            "nprocPerNode": "1",
            "pytorchReplicaSpecs": {"Master": role, "Worker": {**role, "replicas": workers}},
        },
    }
