"""Turns a job into a sweep: one job for each combination of some variables' values."""

import json
import re
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import click
import msgspec

from controller.api import labels
from controller.api.job import Job
from controller.api.schema import MAX_NAME_LENGTH, Json
from controller.api.text import shorten
from trainwarden.sweeps import variables
from trainwarden.sweeps.names import Values, name_room, names_for, renamed

# A slip in one flag multiplies the whole grid, and each job may hold GPUs for days.
MAX_JOBS = 256

_SUFFIX_LENGTH = 5
_TOKEN = re.compile(r"\\[\\,]|.", re.DOTALL)


class Axis(NamedTuple):
    variable: str
    values: tuple[str, ...]


def parse_axis(text: str) -> Axis:
    """Reads NAME=a,b,c, where a backslash escapes a comma or a backslash. Raises ValueError."""
    name, listed = variables.parse_assignment(text)
    parts = [""]
    for token in _TOKEN.findall(listed):
        if token == ",":
            parts.append("")
        else:
            parts[-1] += token[-1]
    values = tuple(part.strip() for part in parts)
    # A stray comma, or a shell variable that is not set, should not start a job.
    if not all(values[1:] or values):
        raise ValueError(f"{name} has an empty value. If you mean one, put it first: {name}=,a,b")
    [(commonest, times)] = Counter(values).most_common(1)
    if times > 1:
        raise ValueError(f"{name} has the value {shorten(commonest, 60)!r} more than once")
    return Axis(name, values)


class Sweep:
    """It takes its name from the first job that it is given. Raises click.UsageError."""

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.variables = [axis.variable for axis in axes]
        variables.check_distinct(self.variables, "--set")
        _check_size(prod(len(axis.values) for axis in axes))
        combinations = product(*(axis.values for axis in axes))
        self._grid = [dict(zip(self.variables, each, strict=True)) for each in combinations]
        self._size = 0
        self.name = ""
        self.warnings: list[str] = []

    def jobs_from(self, document: Json, parse: Callable[[Json], Job]) -> list[Json]:
        """The manifests that take the place of one, which must have no faults."""
        self._size += len(self._grid)
        _check_size(self._size)
        job, metadata = parse(document), document["metadata"]
        stem = metadata.get("name") or _generated(metadata["generateName"])
        self.name = self.name or job.metadata.labels.get(labels.SWEEP) or stem
        self.warnings += (
            each for each in variables.warnings(job, self.variables) if each not in self.warnings
        )
        own_labels = job.metadata.labels | {labels.SWEEP: self.name}
        template = document | {"metadata": metadata | {"labels": own_labels}}
        names, made = names_for(stem, self._grid, name_room(document, parse)), []
        for name, values in zip(names, self._grid, strict=True):
            env: dict[str, str | Json] = {**values, variables.JOB_NAME: variables.JOB_NAME_SOURCE}
            changed = variables.with_variables(job, template, env)
            made.append(renamed(with_values(changed, values), name))
        return made


def _generated(prefix: str) -> str:
    """The API server would give each job another suffix, and the sweep needs one name."""
    return f"{prefix[: MAX_NAME_LENGTH - _SUFFIX_LENGTH]}{secrets.token_hex()[:_SUFFIX_LENGTH]}"


def _check_size(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise click.UsageError(f"--set would make {jobs} jobs; the limit is {MAX_JOBS}")


def annotated(document: Json, annotations: Mapping[str, str]) -> Json:
    metadata = document["metadata"]
    merged = {**(metadata.get("annotations") or {}), **annotations}
    return document | {"metadata": metadata | {"annotations": merged}}


def with_values(document: Json, values: Values) -> Json:
    return annotated(document, {labels.SWEEP_VALUES: json.dumps(values, ensure_ascii=False)})


def values_of(annotations: Mapping[str, str]) -> dict[str, str]:
    """The swept variables of a job. Empty if it has none, or an edit has made them unreadable."""
    try:
        return msgspec.json.decode(annotations.get(labels.SWEEP_VALUES, ""), type=dict[str, str])
    except (msgspec.DecodeError, UnicodeError):
        return {}
