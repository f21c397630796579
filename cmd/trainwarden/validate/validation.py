"""`trainwarden validate`: checks the jobs in its input, and reports."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import click
import msgspec

from controller.api.cause import Block
from controller.api.job import Job, Kind, find_nothing
from controller.api.schema import Fault, Json
from controller.api.text import count, shorten
from controller.cluster.lookup import live_lookup
from controller.kinds.pod_groups import NeedsFlag
from trainwarden.exits import Exit
from trainwarden.session import Session
from trainwarden.terminal import echo_json, safe, styled
from trainwarden.validate import offline, rendering
from trainwarden.validate.documents import (
    Node,
    Reader,
    UnreadableError,
    files_of,
    items_of,
    read_file,
)
from trainwarden.validate.offline import resource_faults
from trainwarden.validate.online import Dependencies, ask_server
from trainwarden.validate.references import Reference, created_by
from trainwarden.validate.runtimes import Runtimes, in_the_jobs_words, is_runtime, place_of

_MAX_FINDINGS_PER_JOB = 100
ERROR, WARNING = "error", "warning"


class ValidationIssue(msgspec.Struct, frozen=True):
    file: str
    line: int
    severity: str
    path: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Options:
    server: bool
    render: bool = False
    strict: bool = False
    as_json: bool = False
    gang_scheduler: str = ""


@dataclass(frozen=True)
class _FoundJob:
    file: str
    node: Node
    kind: Kind


def validated(session: Session, names: Sequence[str], options: Options) -> "Validation":
    run = Validation(session, options)
    # Every file is read first, since a job may need an object that comes after it.
    for name in names:
        run.read(name)
    run.finish()
    return run


def validate_files(session: Session, names: Sequence[str], options: Options) -> None:
    run = validated(session, names, options)
    report = {"jobs": run.jobs, "skipped": run.skipped, "findings": run.findings}
    if options.render:
        children = chain.from_iterable(map(offline.children_of, run.faultless))
        as_json = options.as_json
        for text in rendering.as_json(report, children) if as_json else rendering.as_yaml(children):
            click.echo(text, nl=False)
    elif options.as_json:
        echo_json(report)
    if not options.as_json:
        for finding in run.findings:
            click.echo(line_of(finding), err=options.render)
        click.echo(run.summary(), err=True)
    if run.has_errors or (options.strict and run.findings):
        sys.exit(Exit.BAD_NEWS)


class Validation:
    def __init__(self, session: Session, options: Options) -> None:
        self._session = session
        self._options = options
        given = session.given_namespace
        self._namespace = session.namespace if options.server else given or "default"
        self._found: list[_FoundJob] = []
        self._runtimes = Runtimes()
        self._provided: set[Reference] = set()
        # The position of each file in the report.
        self._order: dict[str, int] = {}
        self.jobs = self.runtimes = self.skipped = 0
        self.findings: list[ValidationIssue] = []
        self.faultless: list[Job] = []
        self.other_documents: list[Json] = []

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == ERROR for finding in self.findings)

    @property
    def job_documents(self) -> list[tuple[Kind, Json]]:
        return [(found.kind, found.node.value) for found in self._found]

    @property
    def _checked(self) -> int:
        return self.jobs + self.runtimes

    def read(self, name: str) -> None:
        """A folder counts as a whole: it may keep its ConfigMaps in files of their own."""
        checked_before, findings_before = self._checked, len(self.findings)
        for file in files_of(name):
            self._read_file(file)
        is_unreadable = any(each.severity == ERROR for each in self.findings[findings_before:])
        if self._checked == checked_before and not is_unreadable:
            problem = "has no job of a kind that trainwarden runs"
            self._add(self._label(name), 0, WARNING, Fault("", problem))

    def finish(self) -> None:
        """Judges the jobs that were read. Raises KubeError if the server does not answer."""
        checked = [(found, self._check(found)) for found in self._found]
        if self._options.server:
            for job in (each.job for _, each in checked if not each.job.faults):
                self._provided.update(offline.attachments_of(job))
        dependencies = Dependencies(self._session, self._provided)
        for found, each in checked:
            job, faults, doubts = each.job, each.faults, each.doubts
            if self._options.server and not faults:
                answers = ask_server(self._session, job, found.node.value, dependencies)
                faults, doubts = answers.faults, answers.doubts
            elif not job.faults:
                faults = [*faults, *resource_faults(job)]
            if job.lacks_reference:
                doubts = [*doubts, *map(self._as_missing, job.faults)]
            elif not faults:
                self.faultless.append(job)
            warnings = [*map(_with_flag_hint, job.kind.warnings(job)), *doubts]
            for severity, findings in ((ERROR, faults), (WARNING, warnings)):
                new = (f for f in dict.fromkeys(findings) if f not in self._runtimes.reported)
                own = [in_the_jobs_words(job, fault) for fault in new]
                self._report(found.file, found.node, severity, list(dict.fromkeys(own)))
        self.findings.sort(key=lambda finding: (self._order[finding.file], finding.line))

    def _check(self, found: _FoundJob) -> offline.Checked:
        document = found.node.value
        namespace = offline.read_metadata(document, self._namespace, []).namespace
        is_online = self._options.server
        in_cluster = live_lookup(self._session.client, namespace) if is_online else find_nothing
        lookup = self._runtimes.lookup(namespace, in_cluster)
        return offline.check(found.kind, document, namespace, lookup)

    def _as_missing(self, fault: Fault) -> Fault:
        if self._options.server:
            return Fault(fault.path, f"would wait as {Block.MISSING_DEPENDENCY}: {fault.problem}")
        problem = f"in the input, {fault.problem}, so no pod was checked"
        return Fault(fault.path, f"{problem}; add its file, or use --server")

    def summary(self) -> str:
        errors = sum(finding.severity == ERROR for finding in self.findings)
        parts = (
            count(errors, "error"),
            len(self.findings) > errors and count(len(self.findings) - errors, "warning"),
            self.skipped and f"{count(self.skipped, 'other object')} skipped",
        )
        runtimes = f" and {count(self.runtimes, 'runtime')}" * bool(self.runtimes)
        found = ", ".join(part for part in parts if part)
        return f"{count(self.jobs, 'job')}{runtimes} checked: {found}"

    def _label(self, name: str) -> str:
        label = "<stdin>" if name == "-" else name
        self._order.setdefault(label, len(self._order))
        return label

    def _read_file(self, name: str) -> None:
        file, reader = self._label(name), Reader()
        try:
            data = read_file(name)
        except UnreadableError as error:
            self._add(file, error.line, ERROR, Fault("", str(error)))
            return
        for document in reader.documents(data):
            before = self._checked
            if isinstance(document, UnreadableError):
                self._add(file, document.line, ERROR, Fault("", str(document)))
            else:
                for item in items_of(document):
                    self._read_object(file, item)
            for line, remark in reader.remarks[:_MAX_FINDINGS_PER_JOB] * (self._checked > before):
                self._add(file, line, WARNING, remark)
            reader.remarks.clear()

    def _read_object(self, file: str, node: Node) -> None:
        document = node.value
        if not isinstance(document, dict):
            problem = "is not an object with an apiVersion and a kind"
            self._report(file, node, ERROR, [Fault("", problem)])
            return
        if is_runtime(document):
            self.runtimes += 1
            self.other_documents.append(document)
            self._provided.update(created_by(document, self._namespace))
            faults, doubts = self._runtimes.add(document, self._namespace)
            self._report(file, node, ERROR, faults)
            self._report(file, node, WARNING, doubts)
            return
        kind = offline.kind_of(document, self._options.gang_scheduler)
        if kind is None:
            self.skipped += 1
            self.other_documents.append(document)
            self._provided.update(created_by(document, self._namespace))
            if not isinstance(document.get("kind"), str):
                self._report(file, node, WARNING, [Fault("", "has no kind, and is skipped")])
            return
        self.jobs += 1
        if isinstance(kind, Fault):
            self._report(file, node, ERROR, [kind])
        else:
            self._found.append(_FoundJob(file, node, kind))

    def _report(self, file: str, node: Node, severity: str, faults: Sequence[Fault]) -> None:
        for fault in faults[:_MAX_FINDINGS_PER_JOB]:
            self._add(file, node.line_of(place_of(fault)), severity, fault)

    def _add(self, file: str, line: int, severity: str, fault: Fault) -> None:
        self.findings.append(ValidationIssue(file, line, severity, fault.path, fault.problem))


def _with_flag_hint(warning: Fault) -> Fault:
    hint = "; if it does, give validate that flag too" * isinstance(warning, NeedsFlag)
    return replace(warning, problem=warning.problem + hint)


def line_of(finding: ValidationIssue) -> str:
    place = f"{finding.file}:{finding.line}" if finding.line else finding.file
    severity = styled(finding.severity, "red" if finding.severity == ERROR else "yellow")
    words = ": ".join(filter(None, (shorten(finding.path, 300), shorten(finding.message))))
    return f"{safe(place)}: {severity}: {safe(words)}"
