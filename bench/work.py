"""The jobs that are submitted, their pod templates, and what a kubelet would say of their pods."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import Enum, auto
from functools import cache

import msgspec

from controller.api.job import JobObject
from controller.api.schema import Json
from controller.api.times import format_time
from controller.kinds.kubeflow import KubeflowKind
from controller.kinds.mpi import MPIJob
from controller.kinds.pytorch import PyTorchJob
from controller.settings import JobSettings

IMAGE = "example.test/train:1"
_SOURCED_VARIABLES = 10


@cache
def template() -> Json:
    """15 KB, as a platform's tooling writes them: 100 variables and a script."""
    mounts = {"data": "/data", "checkpoints": "/checkpoints", "shm": "/dev/shm"}
    resources = {"cpu": "32", "memory": "256Gi", "nvidia.com/gpu": "8"}
    container = {
        "name": "pytorch",
        "image": IMAGE,
        "command": ["bash", "-c", _script()],
        "env": [_variable(number) for number in range(100)],
        "resources": {"requests": resources, "limits": resources},
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
    }
    return {
        "metadata": {"labels": {"team": "language", "project": "pretraining"}},
        "spec": {
            "nodeName": "node",
            "containers": [container],
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
            "volumes": [
                {"name": "data", "hostPath": {"path": "/mnt/data"}},
                {"name": "checkpoints", "hostPath": {"path": "/mnt/checkpoints"}},
                {"name": "shm", "emptyDir": {"medium": "Memory"}},
            ],
        },
    }


def minimal_template() -> Json:
    """With so little to encode and decode, what is left is the fixed cost of a pod."""
    return {"spec": {"nodeName": "node", "containers": [{"name": "pytorch", "image": IMAGE}]}}


def _variable(number: int) -> Json:
    name = f"TRAINING_SETTING_{number:03}"
    if number < _SOURCED_VARIABLES:
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": "tokens", "key": name}}}
    return {"name": name, "value": f"/data/shards/{_noise(name)}"}


def _script() -> str:
    stage = "cp -r /data/shards/{} /dev/shm/stage-{} || echo 'cannot stage it' >&2"
    lines = (stage.format(_noise(str(number)), number) for number in range(70))
    return "\n".join(("set -eu", *lines, "exec python train.py"))


def _noise(seed: str) -> str:
    """So that the template does not compress better than a real one."""
    return hashlib.sha256(seed.encode()).hexdigest()[:24]


class Shape(Enum):
    MASTER_AND_WORKERS = auto()
    # It succeeds only when every pod has.
    WORKERS = auto()
    MPI = auto()


@dataclass(frozen=True)
class Work:
    """One job, in the terms of either controller."""

    name: str
    pods: int
    shape: Shape = Shape.MASTER_AND_WORKERS
    minimal: bool = False

    @property
    def kind(self) -> KubeflowKind:
        return (MPIJob if self.shape is Shape.MPI else PyTorchJob)(JobSettings())

    def as_training_job(self) -> Json:
        replicas = {
            Shape.MASTER_AND_WORKERS: {"Master": 1, "Worker": self.pods - 1},
            Shape.WORKERS: {"Worker": self.pods},
            Shape.MPI: {"Launcher": 1, "Worker": self.pods},
        }[self.shape]
        pod = minimal_template() if self.minimal else template()
        specs = {role: {"replicas": n, "template": pod} for role, n in replicas.items()}
        return {
            "apiVersion": self.kind.resource.api_version,
            "kind": self.kind.name,
            "metadata": {"name": self.name},
            "spec": {self.kind.replica_specs_field: specs},
        }

    def pod_spec(self) -> Json:
        """Of a worker, with all that trainwarden adds to it."""
        stored = msgspec.json.decode(msgspec.json.encode(self.as_training_job()), type=JobObject)
        job = self.kind.parse(stored)
        spec: Json = self.kind.pod(job, job.roles["Worker"], 0)["spec"]
        spec.pop("dnsConfig", None)  # It names a namespace, which the job does not have yet.
        return spec

    def as_indexed_job(self) -> Json:
        sizes = {"completionMode": "Indexed", "completions": self.pods, "parallelism": self.pods}
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name},
            "spec": {**sizes, "template": {"spec": self.pod_spec()}},
        }


def pod_status(*, exited: bool) -> Json:
    now = format_time(datetime.now(UTC))
    ended = {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}
    container = {
        "name": "pytorch",
        "image": IMAGE,
        "imageID": f"{IMAGE}@sha256:{'0' * 64}",
        "containerID": f"containerd://{'0' * 64}",
        "volumeMounts": template()["spec"]["containers"][0]["volumeMounts"],
        "ready": not exited,
        "restartCount": 0,
        "state": {"terminated": ended} if exited else {"running": {"startedAt": now}},
    }
    holding = {"PodScheduled": True, "Initialized": True, "PodReadyToStartContainers": not exited}
    holding |= dict.fromkeys(("ContainersReady", "Ready"), not exited)
    return {
        "phase": "Succeeded" if exited else "Running",
        "startTime": now,
        "conditions": [
            {"type": type_, "status": str(holds), "lastTransitionTime": now}
            for type_, holds in holding.items()
        ],
        "hostIP": "10.0.0.1",
        "podIP": "10.1.0.1",
        "containerStatuses": [container],
    }
