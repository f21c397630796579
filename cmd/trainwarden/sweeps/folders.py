"""Finds jobs that would overwrite each other's checkpoints, as far as their specs show that."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from controller.api.commands import main_container, words_of
from controller.api.job import Job
from controller.api.schema import MAX_VARIABLE_BYTES, Json
from trainwarden.sweeps.variables import JOB_NAME, training_roles

# The flags, config overrides and variables by which scripts are usually told where to save.
_OUTPUT = re.compile(
    r"(?:^|[\s.])(?:--save|(?:--)?(?:out(?:put)?|save|checkpoints?|ckpt|default[-_]root|dump)"
    r"[-_](?:dir|path|folder))[= ]+[\"']?([^\s\"';&|]+)",
    re.IGNORECASE,
)
_REFERENCE = re.compile(r"\$(?:\(([-.\w]+)\)|\{(\w+)\}|(\w+))")
# Volumes that belong to one pod, or that no pod can write to.
_NOT_SHARED = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI", "image"}


class Clash(NamedTuple):
    first: str
    second: str
    folder: str


class _Mount(NamedTuple):
    """A writable mount of a volume that outlives the pod. Equal ones show the same files."""

    path: str
    source: str
    sub_path: str


def first_clash(jobs: Sequence[Job]) -> Clash | None:
    """The jobs must have no faults."""
    writers: dict[tuple[_Mount, str], str] = {}
    for job in jobs:
        for mount, folder in _outputs(job):
            # What is left of a variable is known only in the pod, and may differ there.
            is_known = "$" not in mount.sub_path + folder
            if is_known and (first := writers.setdefault((mount, folder), job.name)) != job.name:
                return Clash(first, job.name, folder)
    return None


def unchecked_volume(jobs: Sequence[Job]) -> str:
    """The path of a volume that jobs share, though their specs do not show where each writes."""
    users: dict[_Mount, str] = {}
    for job in jobs:
        containers = list(_containers(job))
        if any(_outputs(job)) or any(job.name in _settings(each) for each, _ in containers):
            continue
        for mount in (each for container, spec in containers for each in _mounts(container, spec)):
            if "$" not in mount.sub_path and users.setdefault(mount, job.name) != job.name:
                return mount.path
    return ""


def _outputs(job: Job) -> Iterator[tuple[_Mount, str]]:
    for container, spec in _containers(job):
        for found in _OUTPUT.findall(_settings(container)):
            folder = posixpath.normpath(posixpath.join(container.get("workingDir") or "", found))
            # Of nested mounts, the innermost holds the folder.
            around = (each for each in container.get("volumeMounts", ()) if _holds(each, folder))
            innermost = sorted(around, key=lambda each: len(_path_of(each)))[-1:]
            for mount in _mounts(container | {"volumeMounts": innermost}, spec):
                yield mount, folder


def _containers(job: Job) -> Iterator[tuple[Json, Json]]:
    """Each role's main container, in which the job's name is a plain value, and its pod's spec."""
    for role in training_roles(job):
        container = main_container(job, role)
        env = [
            {"name": JOB_NAME, "value": job.name} if each.get("name") == JOB_NAME else each
            for each in container.get("env", ())
        ]
        yield container | {"env": env}, role.template["spec"]


def _settings(container: Json) -> str:
    """The container's variables and its command line, with the variables that it uses filled in."""
    values = _values(container)
    assignments = (f"{name}={value}" for name, value in values.items() if name != JOB_NAME)
    return " ".join((*assignments, _expanded(" ".join(words_of(container)), values)))


def _values(container: Json) -> dict[str, str]:
    values: dict[str, str] = {}
    for each in container["env"]:
        if each.get("value"):
            values[str(each.get("name"))] = _expanded(str(each["value"]), values)[
                :MAX_VARIABLE_BYTES
            ]
    return values


def _expanded(text: str, values: dict[str, str]) -> str:
    return _REFERENCE.sub(lambda found: values.get("".join(found.groups("")), found[0]), text)


def _mounts(container: Json, pod_spec: Json) -> Iterator[_Mount]:
    volumes = {each.get("name"): each for each in pod_spec.get("volumes", ())}
    for mount in container.get("volumeMounts", ()):
        source = {k: v for k, v in volumes.get(mount.get("name"), {}).items() if k != "name" and v}
        is_read_only = mount.get("readOnly") or any(
            isinstance(each, dict) and each.get("readOnly") for each in source.values()
        )
        if source.keys() - _NOT_SHARED and not is_read_only:
            expression = _expanded(mount.get("subPathExpr") or "", _values(container))
            sub_path = mount.get("subPath") or expression
            yield _Mount(_path_of(mount), json.dumps(source, sort_keys=True), sub_path)


def _path_of(mount: Json) -> str:
    return posixpath.normpath(str(mount.get("mountPath")))


def _holds(mount: Json, folder: str) -> bool:
    return f"{folder}/".startswith(f"{_path_of(mount)}/")
