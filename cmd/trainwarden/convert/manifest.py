"""`trainwarden convert`: converts each job in a file, and keeps its other objects."""

import json
import sys

import click

from controller.api.job import Job
from controller.api.schema import Fault, Json
from controller.kinds.trainjob.names import TRAIN_JOBS
from trainwarden.convert import older_trainer
from trainwarden.convert.source import Source, stale_references
from trainwarden.convert.trainjob import CONVERTERS, to_trainjob
from trainwarden.options import FILE, gang_scheduler_option, strict_option
from trainwarden.terminal import Exit
from trainwarden.validate import offline
from trainwarden.validate.documents import Node
from trainwarden.validate.files import ERROR, NOT_AN_OBJECT, WARNING, InputFile
from trainwarden.validate.rendering import to_yaml

_CONVERTIBLE = "PyTorchJob, MPIJob, JAXJob, XGBoostJob, TrainJob or runtime"


@click.command()
@click.argument("file", type=FILE)
@strict_option
@gang_scheduler_option(
    help="The controller's, if it has one. The runtime then asks for a PodGroup."
)
def convert(file: str, strict: bool, gang_scheduler: str) -> None:
    """Print the job in FILE as a TrainJob and its TrainingRuntime.

    It takes a PyTorchJob, MPIJob, JAXJob or XGBoostJob, and brings Trainer 2.1's TrainJobs and
    runtimes up to date. It needs no cluster. FILE may be - for standard input. Whatever has no
    equivalent is listed on standard error.
    """
    result = Conversion(InputFile(file), gang_scheduler)
    for issue in result.issues:
        click.echo(issue, err=True)
    # A failure prints nothing, because kubectl at the end of a pipe ignores the exit code.
    if not result.objects or (strict and result.issues):
        sys.exit(Exit.BAD_NEWS)
    click.echo("---\n".join(to_yaml([each]) for each in result.objects).encode(), nl=False)


class Conversion:
    """Converts the file as it is created. After an error it has no objects and no warnings."""

    def __init__(self, file: InputFile, gang_scheduler: str = "") -> None:
        self._file = file
        self._gang_scheduler = gang_scheduler
        self._kept: list[Node] = []
        # By the namespace and name of their runtimes.
        self._jobs: dict[tuple[str, str], Job] = {}
        self._runtimes: list[tuple[Node, Json]] = []
        self._trainjobs: list[tuple[Node, Json]] = []
        self.objects: list[Json] = []
        for nodes, remarks in file.documents():
            for node in nodes:
                self._add(node)
            for line, remark in remarks:
                file.add(line, WARNING, remark)
        if not file.errors:
            self._update_older()
        for node in self._kept:
            for job in self._jobs.values():
                file.report(node, WARNING, stale_references(job, node.value, ""))
        if not (self._jobs or self._trainjobs or self._runtimes or file.errors):
            file.add(0, ERROR, Fault("", f"has no {_CONVERTIBLE}"))
        if file.errors:
            self.objects = []
        self.issues = sorted(dict.fromkeys(file.errors or file.issues), key=lambda each: each.line)

    def _add(self, node: Node) -> None:
        document = json.loads(offline.to_json(node.value))
        kind = offline.kind_of(document, self._gang_scheduler)
        if isinstance(kind, Fault):
            self._file.report(node, ERROR, [kind])
        elif kind and kind.name in CONVERTERS:
            self._convert(node, document, offline.check(kind, document, ""))
        elif kind and kind.resource == TRAIN_JOBS:
            self._file.report(node, ERROR, offline.check(kind, document, "").faults)
            self._trainjobs.append((node, document))
            self.objects.append(document)
        elif offline.is_runtime(document):
            self._file.report(node, WARNING, older_trainer.drop_elastic_policy(document))
            self._file.report(node, ERROR, offline.Referenced().add_runtime(document, "")[0])
            self._runtimes.append((node, document))
            self.objects.append(document)
        elif kind:
            problem = f"{kind.name} has no equivalent in a TrainJob; convert takes a {_CONVERTIBLE}"
            self._file.report(node, ERROR, [Fault("kind", problem)])
        elif document.get("kind"):
            self._kept.append(node)
            self.objects.append(document)
        else:
            self._file.report(node, ERROR, [NOT_AN_OBJECT])

    def _update_older(self) -> None:
        """A job takes over a value of its runtime's, which may come later in the file."""
        for node, job in self._trainjobs:
            own = (each for _, each in self._runtimes if older_trainer.is_runtime_of(each, job))
            processes = older_trainer.processes_of(next(own, {}))
            self._file.report(node, WARNING, older_trainer.update_job(job, processes))
        for node, runtime in self._runtimes:
            self._file.report(node, WARNING, older_trainer.update_runtime(runtime))

    def _convert(self, node: Node, document: Json, checked: offline.Checked) -> None:
        if faults := checked.faults or list(offline.resource_faults(checked.job)):
            self._file.report(node, ERROR, faults)
            return
        source = Source(document, checked.job)
        runtime, trainjob = to_trainjob(source)
        key = (source.job.namespace, runtime["metadata"]["name"])
        if twin := self._jobs.get(key):
            problem = f"is also an earlier {twin.kind.name}'s, and one TrainJob would replace the "
            source.refuse("metadata.name", problem + "other; rename one")
        self._jobs[key] = source.job
        self.objects += (runtime, trainjob)
        self._file.report(node, ERROR, source.errors)
        self._file.report(node, WARNING, (*source.warnings, *source.untaken(), *checked.doubts))
