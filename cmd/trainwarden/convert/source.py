"""The job that is being converted, and a record of which of its fields have been used.

A rule takes the fields that it converts. Any other field is reported, so one that no rule knows
of, such as a field that a kind gains later, cannot be lost unnoticed.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from controller.api import labels
from controller.api.job import Job
from controller.api.roles import Role
from controller.api.schema import Fault, Json
from controller.kinds.mpi import DISCOVERY_SCRIPT
from controller.kinds.trainjob.names import (
    COMPLETION_INDEX,
    JOBSET_NAME,
    JOBSET_PREFIX,
    LAUNCHER,
    NODE,
)

_ROLE_LABEL = f"{JOBSET_PREFIX}replicatedjob-name"
_NEW_LABELS = {
    labels.JOB_NAME: JOBSET_NAME,
    labels.JOB_ROLE: _ROLE_LABEL,
    labels.REPLICA_TYPE: _ROLE_LABEL,
    labels.REPLICA_INDEX: COMPLETION_INDEX,
    labels.OPERATOR_NAME: JOBSET_NAME,
}


class Source:
    def __init__(self, document: Json, job: Job) -> None:
        """`job` is the document with its defaults, and has no faults."""
        self.job = job
        self.warnings: list[Fault] = []
        self.errors: list[Fault] = []
        self._document = document
        self._taken = {"apiVersion", "kind"}

    def peek(self, path: str) -> Any:
        """The value as it was written, or None. The field does not count as used."""
        value: Any = self._document
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def take(self, *paths: str) -> Any:
        """The first of these fields that is set. All count as used, with everything in them."""
        self._taken.update(paths)
        return next((value for value in map(self.peek, paths) if value is not None), None)

    def policy_paths(self, name: str) -> list[str]:
        """The two paths at which a run policy's field may be. One that is set comes first."""
        paths = (f"spec.runPolicy.{name}", f"spec.{name}")
        return sorted(paths, key=lambda path: self.peek(path) is None)

    def warn(self, path: str, problem: str) -> None:
        self.warnings.append(Fault(path, problem))

    def drop(self, path: str, why: str) -> None:
        """Gives the reason for leaving a field out, if it is set."""
        if self.take(path) is not None:
            self.warn(path, f"is left out: {why}")

    def refuse(self, path: str, problem: str) -> None:
        self.errors.append(Fault(path, problem))

    def untaken(self) -> Iterator[Fault]:
        for key, value in self._document.items():
            yield from self._untaken(value, key)

    def _untaken(self, value: Any, path: str) -> Iterator[Fault]:
        if path in self._taken or value in (None, {}, []):
            return
        if isinstance(value, dict) and any(each.startswith(f"{path}.") for each in self._taken):
            for key, item in value.items():
                yield from self._untaken(item, f"{path}.{key}")
        else:
            yield Fault(path, "is left out: it has no equivalent in a new TrainJob")


def walk(value: Any, path: str) -> Iterator[tuple[str, str | int, Any]]:
    """The path, the key or index, and the value of everything inside `value`."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".removeprefix(".")
            yield inner, key, item
            yield from walk(item, inner)


@dataclass(frozen=True)
class ReplicatedJob:
    name: str
    # The replica types whose pods it replaces. The first gives it its template.
    roles: list[Role]
    template: Json
    # The name that the container `node` had.
    old_container: str
    # The replicated job that must be Ready before this one starts.
    waits_for: str = ""

    @property
    def pods(self) -> int:
        return sum(role.replicas for role in self.roles)


@dataclass(frozen=True)
class Layout:
    """What the rules of one kind decide. The TrainJob and its runtime are built from it."""

    framework: str
    ml_policy: Json
    replicated_jobs: list[ReplicatedJob]
    # The replicated job to which `spec.trainer` applies, and whose success is the TrainJob's.
    lead: ReplicatedJob
    trainer: Json = field(default_factory=dict)


def host_name(job_name: str, index: int | str, replicated_job: str = NODE) -> str:
    return f"{job_name}-{replicated_job}-0-{index}.{job_name}"


def stale_references(job: Job, value: Any, path: str) -> Iterator[Fault]:
    """Finds text that names something which the old job has and its TrainJob does not."""
    for place, key, item in walk(value, path):
        # A selector has the label as its key.
        text = f"{key} {item}" if isinstance(item, str) else str(key)
        yield from (Fault(place, problem) for problem in _problems(job, text))


def _problems(job: Job, text: str) -> Iterator[str]:
    for old, new in _NEW_LABELS.items():
        if old in text:
            yield f"names the label {old}, which a TrainJob's pods lack; the nearest is {new}"
    # An index may be a variable, as in `job-worker-$i`.
    hosts = rf"(?<![\w-]){job.name}-(?:(master|worker)-(\d+\b|(?=[${{%]))|launcher(?![\w-]))"
    if found := re.search(hosts, text):
        first = job.replicas("Master") if found[1] == "worker" else 0
        index = first + int(found[2][:9]) if found[2] else "<index>"
        new = host_name(job.name, index) if found[1] else host_name(job.name, 0, LAUNCHER)
        yield f"names {found[0]}; that pod's host name becomes {new}"
    if DISCOVERY_SCRIPT in text and "Launcher" in job.roles:
        yield f"names {DISCOVERY_SCRIPT}, which a TrainJob does not provide"
