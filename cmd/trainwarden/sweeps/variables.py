"""Sets environment variables in a job's manifest, and says where that will not have its effect."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import reduce

import click

from controller.api import labels
from controller.api.commands import main_container, words_of
from controller.api.job import Job
from controller.api.roles import Role
from controller.api.schema import Json
from controller.api.text import shorten
from controller.kinds.pods import env_vars, from_field
from controller.kinds.trainjob.names import TRAIN_JOBS

_OUR_PREFIX = "TRAINWARDEN_"
# Each job of a sweep has it. It comes from the pod's label, so a copy of the job gets its own.
JOB_NAME = f"{_OUR_PREFIX}JOB_NAME"
JOB_NAME_SOURCE = from_field(f"metadata.labels['{labels.JOB_NAME}']")

_NAME = re.compile(r"[A-Za-z_][-.A-Za-z0-9_]*")


def parse_assignment(text: str) -> tuple[str, str]:
    """Reads NAME=VALUE. Raises ValueError."""
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{shorten(text, 60)!r} has no '=' between the name and the value")
    if not _NAME.fullmatch(name):
        raise ValueError(f"{shorten(name, 60)!r} is not the name of an environment variable")
    if name.startswith(_OUR_PREFIX):
        raise ValueError(f"variables that begin with {_OUR_PREFIX} are set by trainwarden")
    return name, value


def check_distinct(names: Iterable[str], flag: str) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise click.UsageError(f"{flag} gives {name} more than once")


def with_variables(job: Job, document: Json, values: Mapping[str, str | Json]) -> Json:
    """A copy of the job's manifest, with these in the main container of each role."""
    # Unlike deepcopy, this also separates the parts that YAML's aliases share.
    changed: Json = json.loads(json.dumps(document))
    for container in _containers_in(job, changed):
        container["env"] = reduce(_with_entry, env_vars(values), container.get("env") or [])
    return changed


def main_containers(job: Job, template: Json) -> list[Json]:
    containers, name = template.get("spec", {}).get("containers", []), job.kind.main_container
    return [each for each in containers if each.get("name") == name] if name else containers[:1]


def _containers_in(job: Job, document: Json) -> Iterator[Json]:
    if job.kind.resource == TRAIN_JOBS:
        document["spec"]["trainer"] = document["spec"].get("trainer") or {}
        yield document["spec"]["trainer"]
        return
    for role in job.roles.values():
        of_role = reduce(lambda parent, key: parent[key] or {}, role.path.split("."), document)
        yield from main_containers(job, of_role.get("template") or {})


def _with_entry(env: list[Json], entry: Json) -> list[Json]:
    """Kubernetes expands $(NAME) only from earlier variables, so a new one precedes its uses."""
    if any(each.get("name") == entry["name"] for each in env):
        return [entry if each.get("name") == entry["name"] else each for each in env]
    uses = (at for at, each in enumerate(env) if f"$({entry['name']})" in str(each.get("value")))
    first = next(uses, len(env))
    return [*env[:first], entry, *env[first:]]


def training_roles(job: Job) -> list[Role]:
    return [role for role in job.roles.values() if role.replicas and not role.rule.auxiliary]


def why_overridden(job: Job, names: Collection[str]) -> str:
    """Empty unless the kind adds one of these variables after the job's own. It has no faults."""
    for role in training_roles(job):
        own = main_container(job, role)
        containers = job.kind.pod(job, role, 0)["spec"]["containers"]
        [built] = (each for each in containers if each.get("name") == own.get("name"))
        for added in built.get("env", [])[len(own.get("env", ())) :]:
            if added["name"] in names:
                return f"{added['name']} cannot be set: trainwarden sets it in a {job.kind.name}"
    return ""


def warnings(job: Job, names: Collection[str]) -> Iterator[str]:
    """About setting these variables in a job that does not have the new values yet."""
    roles = training_roles(job)
    env = [each for role in roles for each in main_container(job, role).get("env", ())]
    given = [str(each.get("name")) for each in env]
    launchers = (role for role in roles if role.rule.launches or role is job.launcher_role)
    command = " ".join(word for role in launchers for word in words_of(main_container(job, role)))
    # Intel MPI and MPICH pass the launcher's variables on to the ranks, and Open MPI does not.
    is_open_mpi = job.has_mpi_workers and job.spec.get("mpiImplementation") in (None, "OpenMPI")
    for name in names:
        if any(each.get("name") == name and each.get("valueFrom") for each in env):
            yield f"the new value of {name} takes the place of its valueFrom"
        if name not in given and (twins := [n for n in given if n.lower() == name.lower()]):
            yield f"{name} is a new variable; did you mean {twins[0]}?"
        if is_open_mpi and not re.search(rf"(?:-x |\$[({{]?){re.escape(name)}\b", command):
            yield f"ranks that mpirun starts over SSH see {name} only if it is given `-x {name}`"
