"""Builders of job manifests."""

import json
from pathlib import Path

import yaml

from localcluster import SCRIPT_ANNOTATION

IMAGE = "example.test/train:1"
ROOT = Path(__file__).parent.parent.parent


def role(replicas=1, restart=None, *, script=None, command=None, container=None, **pod_spec):
    """A replica spec. `script` is for simulated nodes, and `command` a shell line for a real one.

    Its first container gets its name from the job's builder.
    """
    main = {"image": IMAGE, **({"command": ["sh", "-c", command]} if command else {})}
    containers = [{**main, **(container or {})}, *pod_spec.pop("sidecars", ())]
    spec = {"replicas": replicas, "template": {"spec": {"containers": containers, **pod_spec}}}
    if restart:
        spec["restartPolicy"] = restart
    if script:
        spec["template"]["metadata"] = {"annotations": {SCRIPT_ANNOTATION: script}}
    return spec


def with_gpus(number=1):
    """For `role(container=...)`."""
    return {"resources": {"limits": {"nvidia.com/gpu": number}}}


def labelled(document, **labels):
    document["metadata"]["labels"] = labels
    return document


def job(kind, specs_field, main, name, roles, *, version="v1", policy=None, **spec):
    for each in roles.values():
        each["template"]["spec"]["containers"][0].setdefault("name", main)
    if policy is not None:
        spec["runPolicy"] = policy
    return {
        "apiVersion": f"kubeflow.org/{version}",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {specs_field: roles, **spec},
    }


def pytorch(name="j", roles=None, **spec):
    """By default a master and two workers."""
    roles = {"Master": role(), "Worker": role(2)} if roles is None else roles
    return job("PyTorchJob", "pytorchReplicaSpecs", "pytorch", name, roles, **spec)


def mpi(name="j", roles=None, **spec):
    """By default a launcher and two workers."""
    roles = {"Launcher": role(), "Worker": role(2)} if roles is None else roles
    return job("MPIJob", "mpiReplicaSpecs", "main", name, roles, version="v2beta1", **spec)


def example(file_name):
    """The documents of one of our examples. The job is the last."""
    return list(yaml.safe_load_all((ROOT / "examples" / file_name).read_text()))


def env_of(pod, container=0):
    variables = pod["spec"]["containers"][container].get("env", [])
    return {each["name"]: each.get("value", "") for each in variables}


def recovering(document, **settings):
    """Adds recovery annotations, as in `restart_scope="job"`. A list is a policy's rules."""
    document["metadata"]["annotations"] = {
        f"trainwarden.io/{key.replace('_', '-')}": v if isinstance(v, str) else json.dumps(v)
        for key, v in settings.items()
    }
    return document
