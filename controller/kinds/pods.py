"""Builds pods from templates. Templates are shared, so whatever is changed is copied first."""

from collections.abc import Mapping

import msgspec

from controller.api.job import Job
from controller.api.roles import RestartPolicy, Role
from controller.api.schema import Json


def pod_from_template(job: Job, role: Role, index: int, labels: Mapping[str, str]) -> Json:
    """The part of a pod that is the same for every kind. Its containers may be modified."""
    given = role.template["metadata"]
    metadata = job.child_metadata(
        job.pod_name(role.name, index), {**given.get("labels", {}), **labels}
    )
    if given.get("annotations"):
        metadata["annotations"] = dict(given["annotations"])

    spec = dict(role.template["spec"])
    spec["containers"] = [dict(container) for container in spec["containers"]]
    # Under ExitCode we restart pods ourselves.
    by_us = role.restart_policy is RestartPolicy.EXIT_CODE
    spec["restartPolicy"] = RestartPolicy.NEVER.value if by_us else role.restart_policy.value
    # On the host's network, ClusterFirst means the node's DNS, where no replica has a name.
    if spec.get("hostNetwork") and spec.get("dnsPolicy") in (None, "", "ClusterFirst"):
        spec["dnsPolicy"] = "ClusterFirstWithHostNet"
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def append(parent: Json, key: str, items: list[Json]) -> None:
    if items:
        parent[key] = [*parent.get(key, ()), *items]


def env_vars(values: Mapping[str, object]) -> list[Json]:
    """Entries of a container's `env`. None leaves one out, and a dict comes from `from_field`."""
    return [
        {"name": name, **value} if isinstance(value, dict) else {"name": name, "value": str(value)}
        for name, value in values.items()
        if value is not None
    ]


def from_field(path: str) -> Json:
    """The source of a variable that holds a field of its own pod."""
    return {"valueFrom": {"fieldRef": {"fieldPath": path}}}


def mount(pod_spec: Json, volume: Json, path: str) -> Json:
    """Adds a volume to the pod and mounts it in the first container. Returns the mount."""
    entry = {"name": volume["name"], "mountPath": path}
    append(pod_spec, "volumes", [volume])
    append(pod_spec["containers"][0], "volumeMounts", [entry])
    return entry


def compact_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def init_container_for(main: Json, name: str, command: list[str], mounts: list[Json]) -> Json:
    """It prepares files for the main container, and has that one's image and user."""
    # A quota may demand these of every container. They add nothing to what the pod requests.
    resources = {
        side: {key: amounts[key] for key in ("cpu", "memory") if key in amounts}
        for side, amounts in main.get("resources", {}).items()
        if side != "claims"
    }
    inherited = ("image", "imagePullPolicy", "securityContext")
    same: Json = {key: main[key] for key in inherited if key in main}
    return {
        "name": name,
        **same,
        "command": command,
        "resources": resources,
        "volumeMounts": mounts,
    }
