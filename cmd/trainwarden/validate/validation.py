"""`trainwarden validate`: checks the jobs in its input, and reports."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import click

from controller.api.cause import Block
from controller.api.job import Job, Kind, find_nothing
from controller.api.schema import Fault, Json, UnservedField
from controller.api.text import count
from controller.cluster.lookup import live_lookup
from controller.kinds.pod_groups import NeedsFlag
from trainwarden.options import (
    files_argument,
    gang_scheduler_option,
    json_option,
    strict_option,
    with_cluster,
)
from trainwarden.parameters import ACCELERATORS
from trainwarden.session import Session
from trainwarden.terminal import Exit, echo_json
from trainwarden.validate import offline, rendering
from trainwarden.validate.documents import Node
from trainwarden.validate.files import ERROR, WARNING, InputFile, files_of
from trainwarden.validate.offline import Referenced, is_runtime
from trainwarden.validate.online import Server
from trainwarden.validate.references import provided_by

_MAX_ISSUES_PER_OBJECT = 100

# Given a job without faults and a way to parse it, returns the jobs that take its place.
Variants = Callable[[Json, Callable[[Json], Job]], Sequence[Json]]


@click.command()
@files_argument
@click.option("--server", is_flag=True, help="Also dry-run each job and its pods on the cluster.")
@click.option("--render", is_flag=True, help="Print the children, as default flags create them.")
@strict_option
@gang_scheduler_option(help="The controller's, if it has one. Warnings depend on it.")
@click.option("--accelerators", type=ACCELERATORS, default="", help="The controller's, if any.")
@json_option
@with_cluster
def validate(session: Session, render: bool, strict: bool, as_json: bool, **flags: Any) -> None:
    """Check the jobs in FILES, which may be folders, or - for standard input.

    Without --server it needs no cluster. Other kinds of object are skipped.
    """
    run = Validation(session, **flags)
    report = {"jobs": run.jobs, "skipped": run.skipped, "findings": run.issues}
    if render:
        children = chain.from_iterable(map(offline.children_of, run.faultless))
        for text in rendering.as_json(report, children) if as_json else rendering.as_yaml(children):
            click.echo(text, nl=False)
    elif as_json:
        echo_json(report)
    if not as_json:
        for issue in run.issues:
            click.echo(issue, err=render)
        click.echo(run.summary(), err=True)
    if run.has_errors or (strict and run.issues):
        sys.exit(Exit.BAD_NEWS)


class Validation:
    """Reads and checks the files as it is created. Raises KubeError if the server is silent."""

    def __init__(
        self,
        session: Session,
        files: Sequence[str],
        *,
        server: bool,
        gang_scheduler: str = "",
        accelerators: tuple[str, ...] = (),
        variants: Variants | None = None,
    ) -> None:
        self._session = session
        self._server = server
        self._flags = gang_scheduler, accelerators
        self._namespace = session.namespace if server else session.given_namespace or "default"
        self._files: list[InputFile] = []
        self._referenced = Referenced()
        self.jobs = self.runtimes = self.skipped = 0
        self.job_nodes: list[tuple[InputFile, Node, Kind]] = []
        self.other_documents: list[Json] = []
        self.faultless: list[Job] = []
        # Every file is read first, since a job may need an object that comes after it.
        for name in files:
            self._read(name)
        if variants:
            self._replace_jobs(variants)
        self._check_jobs()
        by_line = (sorted(file.issues, key=lambda each: each.line) for file in self._files)
        issues = chain.from_iterable(by_line)
        # The variants of a job share its lines, and mostly its issues.
        self.issues = list(dict.fromkeys(issues) if variants else issues)
        self.has_errors = any(file.errors for file in self._files)

    def _read(self, name: str) -> None:
        """A folder counts as a whole: it may keep its ConfigMaps in files of their own."""
        files, has_jobs = list(map(InputFile, files_of(name))), False
        for file in files:
            for nodes, remarks in file.documents():
                are_checked = [self._read_object(file, node) for node in nodes]
                if any(are_checked):
                    has_jobs = True
                    for line, remark in remarks[:_MAX_ISSUES_PER_OBJECT]:
                        file.add(line, WARNING, remark)
        if not has_jobs and not any(file.errors for file in files):
            files.insert(0, InputFile(name))
            files[0].add(0, WARNING, Fault("", "has no job of a kind that trainwarden runs"))
        self._files += files

    def _read_object(self, file: InputFile, node: Node) -> bool:
        """False if it is neither a job nor a runtime, and so is skipped."""
        document = node.value
        kind = None if is_runtime(document) else offline.kind_of(document, *self._flags)
        if kind is not None:
            self.jobs += 1
            if isinstance(kind, Fault):
                file.report(node, ERROR, [kind])
            else:
                self.job_nodes.append((file, node, kind))
            return True
        self.other_documents.append(document)
        if is_runtime(document):
            self.runtimes += 1
            faults, doubts = self._referenced.add_runtime(document, self._namespace)
            file.report(node, ERROR, faults[:_MAX_ISSUES_PER_OBJECT])
            file.report(node, WARNING, doubts[:_MAX_ISSUES_PER_OBJECT])
            return True
        self._referenced.add_if_claim(document, self._namespace)
        self.skipped += 1
        if not isinstance(document.get("kind"), str):
            file.report(node, WARNING, [Fault("", "has no kind, and is skipped")])
        return False

    def _replace_jobs(self, variants: Variants) -> None:
        """A job with faults stays as it is, so that they are reported as the user wrote them."""
        written, self.job_nodes = self.job_nodes, []
        for file, node, kind in written:
            is_faulty = self._check(kind, node.value).faults
            made = [node.value] if is_faulty else variants(node.value, partial(self._parse, kind))
            self.job_nodes += ((file, replace(node, value=each), kind) for each in made)
        self.jobs += len(self.job_nodes) - len(written)

    def _parse(self, kind: Kind, document: Json) -> Job:
        return self._check(kind, document).job

    def _check_jobs(self) -> None:
        checked = [self._check(kind, node.value) for _, node, kind in self.job_nodes]
        provided = provided_by(self.other_documents, self._namespace, [c.job for c in checked])
        server = Server(self._session, set(provided)) if self._server else None
        for (file, node, _), (job, faults, doubts) in zip(self.job_nodes, checked, strict=True):
            if server and not faults:
                faults, doubts = server.check(job, node.value)
            elif not job.faults:
                faults = [*faults, *offline.resource_faults(job)]
            if job.lacks_reference:
                doubts = [*doubts, *map(self._as_missing, job.faults)]
            elif not faults:
                self.faultless.append(job)
            # An unknown field has been reported already, as an error or as a doubt.
            of_kind = (w for w in job.kind.warnings(job) if not _repeats(w, faults, doubts))
            warnings = [*map(_with_flag_hint, of_kind), *doubts]
            for severity, found in ((ERROR, faults), (WARNING, warnings)):
                own = (job.kind.locate(job, f) for f in found if f not in self._referenced.reported)
                file.report(node, severity, list(dict.fromkeys(own))[:_MAX_ISSUES_PER_OBJECT])

    def _check(self, kind: Kind, document: Json) -> offline.Checked:
        namespace = offline.read_metadata(document, self._namespace, []).namespace
        in_cluster = live_lookup(self._session.client, namespace) if self._server else find_nothing
        lookup = self._referenced.lookup(namespace, in_cluster)
        return offline.check(kind, document, namespace, lookup)

    def _as_missing(self, fault: Fault) -> Fault:
        if self._server:
            return Fault(fault.path, f"would wait as {Block.MISSING_DEPENDENCY}: {fault.problem}")
        problem = f"in the input, {fault.problem}, so no pod was checked"
        return Fault(fault.path, f"{problem}; add its file, or use --server")

    def summary(self) -> str:
        errors = sum(each.severity == ERROR for each in self.issues)
        parts = (
            count(errors, "error"),
            len(self.issues) > errors and count(len(self.issues) - errors, "warning"),
            self.skipped and f"{count(self.skipped, 'other object')} skipped",
        )
        runtimes = f" and {count(self.runtimes, 'runtime')}" * bool(self.runtimes)
        found = ", ".join(part for part in parts if part)
        return f"{count(self.jobs, 'job')}{runtimes} checked: {found}"


def _repeats(warning: Fault, *reported: list[Fault]) -> bool:
    paths = (each.path for faults in reported for each in faults)
    return isinstance(warning, UnservedField) and warning.path in paths


def _with_flag_hint(warning: Fault) -> Fault:
    hint = "; if it does, give validate that flag too" * isinstance(warning, NeedsFlag)
    return replace(warning, problem=warning.problem + hint)
