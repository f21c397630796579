"""Converts each job in a file, keeps its other objects, and gives each finding a line."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from controller.api.job import Job
from controller.api.schema import Fault, Json
from trainwarden.convert.source import Source, stale_references
from trainwarden.convert.trainjob import CONVERTERS, to_trainjob
from trainwarden.validate import offline
from trainwarden.validate.documents import Node, Reader, UnreadableError, items_of
from trainwarden.validate.offline import resource_faults

ERROR, WARNING = "error", "warning"
_CONVERTIBLE = "PyTorchJob, MPIJob, JAXJob or XGBoostJob"


class Finding(NamedTuple):
    line: int
    severity: str
    path: str
    message: str


@dataclass(frozen=True)
class Converted:
    """If any finding is an error, there are no objects and no warnings."""

    objects: list[Json]
    findings: list[Finding]


def convert_manifest(data: bytes, gang_scheduler: str = "") -> Converted:
    run, reader = _Conversion(gang_scheduler), Reader()
    for document in reader.documents(data):
        if isinstance(document, UnreadableError):
            run.findings.append(Finding(document.line, ERROR, "", str(document)))
        else:
            for item in items_of(document):
                run.add(item)
    for node in run.kept:
        for job in run.jobs.values():
            run.report(node, WARNING, stale_references(job, node.value, ""))
    remarks = (Finding(line, WARNING, each.path, each.problem) for line, each in reader.remarks)
    findings = sorted(dict.fromkeys((*run.findings, *remarks)), key=lambda each: each.line)
    if errors := [finding for finding in findings if finding.severity == ERROR]:
        return Converted([], errors)
    if not run.jobs:
        return Converted([], [Finding(0, ERROR, "", f"has no {_CONVERTIBLE}")])
    return Converted(run.objects, findings)


class _Conversion:
    def __init__(self, gang_scheduler: str) -> None:
        self._gang_scheduler = gang_scheduler
        self.objects: list[Json] = []
        self.findings: list[Finding] = []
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
            Finding(node.line_of(f.path), severity, f.path, f.problem) for f in faults
        )

    def _convert(self, node: Node, document: Json, checked: offline.Checked) -> None:
        if faults := checked.faults or list(resource_faults(checked.job)):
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
