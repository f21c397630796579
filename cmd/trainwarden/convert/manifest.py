"""Converts each job in a file, keeps its other objects, and gives each finding a line."""

import json
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import click

from controller.api.job import Job
from controller.api.schema import Fault, Json
from trainwarden.convert.source import Source, stale_references
from trainwarden.convert.trainjob import CONVERTERS, to_trainjob
from trainwarden.editable_yaml import to_yaml
from trainwarden.exits import Exit
from trainwarden.validate import offline
from trainwarden.validate.documents import Node, Reader, UnreadableError, items_of, read_file
from trainwarden.validate.validation import ERROR, WARNING, ValidationIssue, line_of

_CONVERTIBLE = "PyTorchJob, MPIJob, JAXJob or XGBoostJob"


class ConversionNote(NamedTuple):
    line: int
    severity: str
    path: str
    message: str


@dataclass(frozen=True)
class Converted:
    """If any finding is an error, there are no objects and no warnings."""

    objects: list[Json]
    findings: list[ConversionNote]


def print_converted(file: str, gang_scheduler: str, *, strict: bool) -> None:
    try:
        result = convert_manifest(read_file(file), gang_scheduler)
    except UnreadableError as error:
        result = Converted([], [ConversionNote(error.line, ERROR, "", str(error))])
    for note in result.findings:
        click.echo(line_of(ValidationIssue("<stdin>" if file == "-" else file, *note)), err=True)
    # A failure prints nothing, because kubectl at the end of a pipe ignores the exit code.
    if any(strict or note.severity == ERROR for note in result.findings):
        sys.exit(Exit.BAD_NEWS)
    for index, each in enumerate(result.objects):
        click.echo(("---\n" * bool(index) + to_yaml([each])).encode(), nl=False)


def convert_manifest(data: bytes, gang_scheduler: str = "") -> Converted:
    run, reader = _Conversion(gang_scheduler), Reader()
    for document in reader.documents(data):
        if isinstance(document, UnreadableError):
            run.findings.append(ConversionNote(document.line, ERROR, "", str(document)))
        else:
            for item in items_of(document):
                run.add(item)
    for node in run.kept:
        for job in run.jobs.values():
            run.report(node, WARNING, stale_references(job, node.value, ""))
    remarks = (
        ConversionNote(line, WARNING, each.path, each.problem) for line, each in reader.remarks
    )
    findings = sorted(dict.fromkeys((*run.findings, *remarks)), key=lambda each: each.line)
    if errors := [finding for finding in findings if finding.severity == ERROR]:
        return Converted([], errors)
    if not run.jobs:
        return Converted([], [ConversionNote(0, ERROR, "", f"has no {_CONVERTIBLE}")])
    return Converted(run.objects, findings)


class _Conversion:
    def __init__(self, gang_scheduler: str) -> None:
        self._gang_scheduler = gang_scheduler
        self.objects: list[Json] = []
        self.findings: list[ConversionNote] = []
        self.kept: list[Node] = []
        # By the namespace and name of their runtimes.
        self.jobs: dict[tuple[str, str], Job] = {}

    def add(self, node: Node) -> None:
        document = json.loads(offline.to_json(node.value))
        is_object = isinstance(document, dict)
        kind = offline.kind_of(document, self._gang_scheduler) if is_object else None
        if isinstance(kind, Fault):
            self.report(node, ERROR, [kind])
        elif kind and kind.name in CONVERTERS:
            self._convert(node, document, offline.check(kind, document, ""))
        elif kind:
            problem = f"{kind.name} has no equivalent in a TrainJob; convert takes a {_CONVERTIBLE}"
            self.report(node, ERROR, [Fault("kind", problem)])
        elif is_object and document.get("kind"):
            self.kept.append(node)
            self.objects.append(document)
        else:
            self.report(node, ERROR, [Fault("", "is not an object with an apiVersion and a kind")])

    def report(self, node: Node, severity: str, faults: Iterable[Fault]) -> None:
        self.findings += (
            ConversionNote(node.line_of(f.path), severity, f.path, f.problem) for f in faults
        )

    def _convert(self, node: Node, document: Json, checked: offline.Checked) -> None:
        if faults := checked.faults or list(offline.resource_faults(checked.job)):
            self.report(node, ERROR, faults)
            return
        source = Source(document, checked.job)
        runtime, trainjob = to_trainjob(source)
        key = (source.job.namespace, runtime["metadata"]["name"])
        if twin := self.jobs.get(key):
            problem = f"is also an earlier {twin.kind.name}'s, and one TrainJob would replace the "
            source.refuse("metadata.name", problem + "other; rename one")
        self.jobs[key] = source.job
        self.objects += (runtime, trainjob)
        self.report(node, ERROR, source.errors)
        self.report(node, WARNING, (*source.warnings, *source.untaken(), *checked.doubts))
