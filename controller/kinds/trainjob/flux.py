"""The Flux policy: each node runs a Flux broker, and the first node's runs the job's command.

The job's image needs no Flux. An init container copies it from an image that has a Spack view.
"""

from base64 import b64encode, b85encode
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from string import ascii_lowercase, ascii_uppercase, digits

from controller.api import variables
from controller.api.commands import words_of
from controller.api.roles import Attachment
from controller.api.schema import Fault, Json
from controller.kinds.pods import append, init_container_for
from controller.kinds.trainjob.devices import devices_of
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob
from controller.kube.resources import CONFIG_MAPS, SECRETS

# Trainer's default. The view must be built for the same system as the job's image.
VIEW_IMAGE = "ghcr.io/converged-computing/flux-view-ubuntu:tag-jammy"
INSTALLER = "flux-installer"

_IMAGE_VARIABLE = "FLUX_VIEW_IMAGE"
_SCRIPT, _CERTIFICATE = "entrypoint.sh", "curve.cert"
_VIEW, _SOFTWARE, _CONFIG, _CURVE = "flux-install", "spack-install", "flux-config", "flux-curve"
_PATH_BY_VOLUME = {
    _VIEW: "/mnt/flux",
    _SOFTWARE: "/opt/software",
    _CONFIG: "/etc/flux-config",
    _CURVE: "/curve",
}
_SHARED_MEMORY = "/dev/shm"
# A view is a tree of links into /opt/software, so the main container needs both.
_INSTALL = (
    "mkdir -p /mnt/flux/view && cp -Rf /opt/view/. /mnt/flux/view && "
    "cp -Rf /opt/software/. /mnt/software"
)
_CERTIFICATE_TEXT = """\
metadata
    name = "flux"
curve
    public-key = "{public}"
    secret-key = "{secret}"
"""
# ZeroMQ's Z85 is Python's Base85 with another alphabet.
_Z85 = str.maketrans(
    f"{digits}{ascii_uppercase}{ascii_lowercase}!#$%&()*+-;<=>?@^_`{{|}}~",
    f"{digits}{ascii_lowercase}{ascii_uppercase}.-:+=^!/*?&<>()[]{{}}@%$#",
)


def apply(jobset: JobSet, job: ReplicatedJob, trainer: Json) -> Iterator[Fault]:
    """`job` is the trainer, and has the TrainJob's command and variables already."""
    main = job.main
    given = {each["name"]: each for each in variables.entries_of(main)}.get(_IMAGE_VARIABLE, {})
    if "valueFrom" in given:
        problem = f"must give {_IMAGE_VARIABLE} as a value, since it names an image of the pod"
        yield Fault(f"{job.main_path}.env", problem)
    if job.replicas != 1:
        yield Fault(f"{job.path}.replicas", "must be 1 under the flux policy")
    if job.container(INSTALLER):
        yield Fault(f"{job.pod_path}.initContainers", f"has {INSTALLER}, which the policy adds")

    processes = trainer.get("numProcPerNode") or jobset.ml_policy["flux"]["numProcPerNode"]
    hosts = f"{jobset.name}-{job.name}-0-" + (f"[0-{job.size - 1}]" if job.size > 1 else "0")
    shape = (hosts, jobset.subdomain, job.size, processes, devices_of(jobset, job).number)
    script = f"{_PATH_BY_VOLUME[_CONFIG]}/{_SCRIPT}"
    main["command"] = ["/bin/bash", script, *map(str, shape), *words_of(main)]
    main.pop("args", None)
    # Only the first pod has the command's exit code. The others never end by themselves.
    job.success_rules.append({"succeededIndexes": "0"})

    mounts = [
        {"name": _VIEW, "mountPath": _PATH_BY_VOLUME[_VIEW]},
        {"name": _SOFTWARE, "mountPath": "/mnt/software"},
    ]
    installer = init_container_for(main, INSTALLER, ["/bin/sh", "-c", _INSTALL], mounts)
    append(
        job.pod_spec, "initContainers", [installer | {"image": given.get("value") or VIEW_IMAGE}]
    )
    _add_volumes(jobset, job)


def _add_volumes(jobset: JobSet, job: ReplicatedJob) -> None:
    paths = dict(_PATH_BY_VOLUME)
    sources: dict[str, Json] = {
        _VIEW: {"emptyDir": {}},
        _SOFTWARE: {"emptyDir": {}},
        _CONFIG: {"configMap": {"name": _script_name(jobset)}},
        _CURVE: {"secret": {"secretName": _secret_name(jobset)}},
    }
    # MPI between the processes of one node needs more than a container's usual 64 MiB.
    if all(each["mountPath"] != _SHARED_MEMORY for each in job.main.get("volumeMounts", ())):
        paths["shared-memory"] = _SHARED_MEMORY
        sources["shared-memory"] = {"emptyDir": {"medium": "Memory"}}
    append(job.pod_spec, "volumes", [{"name": name, **each} for name, each in sources.items()])
    append(job.main, "volumeMounts", [{"name": n, "mountPath": p} for n, p in paths.items()])


def attachments(jobset: JobSet) -> Iterator[Attachment]:
    yield Attachment(CONFIG_MAPS, _script_name(jobset), {"data": {_SCRIPT: _script()}})
    keys = {"data": {_CERTIFICATE: ""}}
    yield Attachment(
        SECRETS, _secret_name(jobset), keys, {"immutable": True}, generate=new_certificate
    )


def new_certificate() -> Json:
    """The `data` of a Secret, with the CURVE key pair by which the brokers know each other."""
    # Imported late: it takes several MiB.
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

    key = X25519PrivateKey.generate()
    public, secret = map(z85, (key.public_key().public_bytes_raw(), key.private_bytes_raw()))
    text = _CERTIFICATE_TEXT.format(public=public, secret=secret)
    return {"data": {_CERTIFICATE: b64encode(text.encode()).decode()}}


def z85(data: bytes) -> str:
    return b85encode(data).decode().translate(_Z85)


@cache
def _script() -> str:
    return files(__package__).joinpath("flux.sh").read_text()


def _script_name(jobset: JobSet) -> str:
    return f"{jobset.name}-flux-entrypoint"


def _secret_name(jobset: JobSet) -> str:
    return f"{jobset.name}-flux-curve"
