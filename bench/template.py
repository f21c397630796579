"""A pod template of 15 KB, as a platform's tooling writes them: 100 variables and a script."""

import hashlib

from controller.api.schema import Json

IMAGE = "example.test/train:1"
_SOURCED_VARIABLES = 10


def template() -> Json:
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
