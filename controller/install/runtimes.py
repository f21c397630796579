"""The ClusterTrainingRuntimes that we ship, so that Trainer's SDK works on a fresh install."""

from collections.abc import Mapping

import msgspec

from controller.api.job import JobObject
from controller.api.schema import Json
from controller.install.options import KEEP
from controller.kinds.trainjob.any_user import IMAGE_USER
from controller.kinds.trainjob.names import (
    ANCESTOR,
    CLUSTER_RUNTIMES,
    GROUP,
    LAUNCHER,
    NODE,
    TRAINER,
)
from controller.kinds.trainjob.runtime import read_runtime

# By framework. JAX and XGBoost publish no image, so a job installs them or names its own.
IMAGES = {
    "torch": "pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime",
    "mpi": "mpioperator/mpi-pi:openmpi",
    "jax": "python:3.12-slim",
    "xgboost": "python:3.12-slim",
}
# As in mpi-operator's images, and as the SDK expects.
_MPI_USER, _MPI_HOME, _SSH_PORT = 1000, "/home/mpiuser", 2222
_FRAMEWORK = f"{GROUP}/framework"


def runtimes(images: Mapping[str, str]) -> list[Json]:
    """`images` replaces some of `IMAGES`."""
    return [
        {
            "apiVersion": CLUSTER_RUNTIMES.api_version,
            "kind": CLUSTER_RUNTIMES.kind,
            "metadata": {
                "name": f"{name}-distributed",
                "labels": {_FRAMEWORK: name},
                "annotations": dict(KEEP),
            },
            "spec": _mpi(image) if name == "mpi" else _of_equal_nodes(name, image),
        }
        for name, image in {**IMAGES, **images}.items()
    ]


def framework_of(runtime: Json) -> str:
    return str(runtime["metadata"].get("labels", {}).get(_FRAMEWORK, ""))


def is_shipped(found: Json) -> bool:
    """Whether a runtime is ours, with any image. Trainer ships others under the same names."""
    try:
        job = found["spec"]["template"]["spec"]["replicatedJobs"][0]
        image = job["template"]["spec"]["template"]["spec"]["containers"][0]["image"]
    except LookupError:
        return False
    return _with_defaults(found) in map(_with_defaults, runtimes(dict.fromkeys(IMAGES, image)))


def _with_defaults(runtime: Json) -> tuple[str, Json]:
    name = runtime["metadata"]["name"]
    spec = read_runtime(CLUSTER_RUNTIMES, name, msgspec.json.encode(runtime["spec"])).spec
    return name, msgspec.json.decode(spec)


def used_by(trainjob: JobObject) -> str | None:
    """The name of the ClusterTrainingRuntime that the job refers to, if any."""
    reference = (msgspec.json.decode(trainjob.spec) or {}).get("runtimeRef", {})
    is_cluster_wide = reference.get("kind") in (None, "", CLUSTER_RUNTIMES.kind)
    return reference.get("name") if is_cluster_wide else None


def _of_equal_nodes(policy: str, image: str) -> Json:
    node = _replicated_job(NODE, {"image": image}, is_trainer=True)
    jobset = {"failurePolicy": {"maxRestarts": 3}, "replicatedJobs": [node]}
    return {"mlPolicy": {"numNodes": 1, policy: {}}, "template": {"spec": jobset}}


def _mpi(image: str) -> Json:
    # The file of mpi-operator's sshd has this capability, and does not start where it is dropped.
    container = {"image": image, "securityContext": {"capabilities": {"add": ["NET_BIND_SERVICE"]}}}
    sshd = {
        "command": ["/usr/sbin/sshd", "-De", "-f", f"{_MPI_HOME}/.sshd_config"],
        "readinessProbe": {"tcpSocket": {"port": _SSH_PORT}, "periodSeconds": 2},
    }
    launcher = _replicated_job(LAUNCHER, container, is_trainer=True)
    jobs = [
        _replicated_job(NODE, container | sshd),
        launcher | {"dependsOn": [{"name": NODE, "status": "Ready"}]},
    ]
    for job in jobs:
        # The SSH key belongs to root, and only its group can read it too.
        context = {"runAsUser": _MPI_USER, "fsGroup": _MPI_USER}
        job["template"]["spec"]["template"]["spec"]["securityContext"] = context
    policy = {"sshAuthMountPath": f"{_MPI_HOME}/.ssh", "runLauncherAsNode": True}
    jobset = {
        "successPolicy": {"operator": "All", "targetReplicatedJobs": [LAUNCHER]},
        "failurePolicy": {"maxRestarts": 3},
        "replicatedJobs": jobs,
    }
    template = {"metadata": {"annotations": {IMAGE_USER: str(_MPI_USER)}}, "spec": jobset}
    return {"mlPolicy": {"numNodes": 1, "mpi": policy}, "template": template}


def _replicated_job(name: str, container: Json, *, is_trainer: bool = False) -> Json:
    pod = {"restartPolicy": "Never", "containers": [{"name": NODE, **container}]}
    metadata = {"metadata": {"labels": {ANCESTOR: TRAINER}}} if is_trainer else {}
    # A rank that restarts alone finds no peers. So the first failure restarts them all.
    job = {"backoffLimit": 0, "template": {"spec": pod}}
    return {"name": name, "template": {**metadata, "spec": job}}
