"""`trainwarden submit`."""

import shlex
import sys
from collections.abc import Callable, Sequence

import click
import msgspec

from controller.api import labels
from controller.api.job import Job, JobObject, Kind
from controller.api.recovery import AUTO
from controller.api.schema import Json
from controller.api.text import count
from controller.cluster.lookup import live_lookup
from controller.kube.discovery import resource_of_kind
from controller.kube.errors import ApiError
from controller.kube.resources import Resource
from trainwarden.jobs.waiting import Goal, report, wait_for
from trainwarden.logs.following import MAX_FOLLOWED, Follower
from trainwarden.logs.output import Output
from trainwarden.logs.printing import Logs, Options
from trainwarden.options import dry_run_option, files_argument, scope_of, with_cluster
from trainwarden.parameters import Parsed
from trainwarden.session import Session
from trainwarden.sweeps import folders, variables
from trainwarden.sweeps.grid import MAX_JOBS, Axis, Sweep, annotated, parse_axis, values_of
from trainwarden.terminal import CommandError, Exit, safe, warn
from trainwarden.validate.offline import to_json
from trainwarden.validate.online import as_new
from trainwarden.validate.validation import Validation

# As a shell reports Ctrl-C.
_INTERRUPTED = 130

follow_option = click.option(
    "-f", "--follow", is_flag=True, help="Then print the logs until the end, and exit as wait does."
)


@click.command()
@files_argument
@click.option(
    "--set",
    "axes",
    type=Parsed("NAME=a,b,c", parse_axis),
    multiple=True,
    help="One job for each value of this environment variable. Repeat it for a grid of up to "
    f"{MAX_JOBS} jobs. Write \\, for a comma in a value.",
)
@click.option("--recovery", is_flag=True, help=f"Annotate the jobs with {labels.RECOVERY}: {AUTO}.")
@follow_option
@dry_run_option
@with_cluster
def submit(
    session: Session,
    files: Sequence[str],
    axes: Sequence[Axis],
    recovery: bool,
    follow: bool,
    dry_run: bool,
) -> None:
    """Check the jobs in FILES as `validate --server` does, and create them.

    Other objects in the files are applied first. After an error in the check, nothing is created.
    """
    sweep = Sweep(axes) if axes else None

    def variants(document: Json, parse: Callable[[Json], Job]) -> list[Json]:
        document = annotated(document, {labels.RECOVERY: AUTO}) if recovery else document
        return sweep.jobs_from(document, parse) if sweep else [document]

    run = Validation(session, files, server=True, variants=variants if sweep or recovery else None)
    for issue in run.issues:
        click.echo(issue, err=True)
    if run.has_errors or not run.jobs:
        click.echo(f"{run.summary()}. Nothing was created.", err=True)
        sys.exit(Exit.BAD_NEWS)
    jobs, others = [(kind, node.value) for _, node, kind in run.job_nodes], run.other_documents
    for document in (*others, *(document for _, document in jobs)):
        _check_metadata(session, document)
    namespaces = {_namespace_of(session, document) for _, document in jobs}
    if len(namespaces) > 1 and (follow or sweep):
        raise click.UsageError(f"{'--set' if sweep else '-f'} is for the jobs of one namespace")
    if sweep:
        _check_sweep(sweep, run.faultless)
    _check_names_are_free(session, jobs)
    resources = [(_resource_of(session, document), document) for document in others]

    for resource, document in resources:
        _apply(session, resource, document, dry_run=True)
    for resource, document in resources:
        if not dry_run:
            _apply(session, resource, document, dry_run=False)
        say(resource, document["metadata"]["name"], "applied", dry_run=dry_run)
    if dry_run:
        for kind, document in jobs:
            name = document["metadata"].get("name") or f"{document['metadata']['generateName']}*"
            say(kind.resource, name, "created", dry_run=True, note=_values(document))
        return
    created = []
    for kind, document in jobs:
        created.append(create(session, kind, document))
        say(kind.resource, created[-1].name, "created", note=_values(document))
    if sweep:
        _say_what_follows(session, sweep, created)
    if follow:
        follow_to_the_end(session, created)


def create(session: Session, kind: Kind, document: Json, *, dry_run: bool = False) -> Job:
    body, namespace = to_json(as_new(document)), _namespace_of(session, document)
    reply = session.client.create(kind.resource, namespace, body, dry_run=dry_run)
    return session.parse(kind, msgspec.json.decode(reply, type=JobObject))


def follow_to_the_end(session: Session, jobs: list[Job]) -> None:
    """Of several jobs, or a very large one, it shows only the states."""
    try:
        if len(jobs) == 1 and jobs[0].total_replicas <= MAX_FOLLOWED:
            output = Output()
            logs = Logs(session, jobs[0], Options(), output)
            if (last := Follower(session, [logs], output).run()) is None:
                raise KeyboardInterrupt
            jobs = last
        report(wait_for(session, jobs, Goal()))
    except KeyboardInterrupt:
        click.echo("Stopped following. Nothing was cancelled.", err=True)
        sys.exit(_INTERRUPTED)


def _check_sweep(sweep: Sweep, jobs: Sequence[Job]) -> None:
    for job in jobs:
        if problem := variables.why_overridden(job, sweep.variables):
            raise _refusal(problem)
    own_folder = f"$({variables.JOB_NAME})"
    if clash := folders.first_clash(jobs):
        raise _refusal(
            f"{clash.first} and {clash.second} would both write to {clash.folder}. "
            f"Give each job its own folder, as in {clash.folder}/{own_folder}"
        )
    for warning in sweep.warnings:
        warn(warning)
    if path := folders.unchecked_volume(jobs):
        warn(
            f"all jobs can write to {path}. If your script saves there, have it use a folder of "
            f"its own, such as the job's name, which is in the variable {variables.JOB_NAME}"
        )


def _values(document: Json) -> str:
    values = values_of(document["metadata"].get("annotations") or {})
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())


def _say_what_follows(session: Session, sweep: Sweep, jobs: Sequence[Job]) -> None:
    flags = f"-l {labels.SWEEP}={sweep.name}{scope_of(session).flags(jobs[0].namespace)}"
    for line in (
        f"Added {count(len(jobs), 'job')} to the sweep {sweep.name}.",
        f"  Follow it:  trainwarden logs {flags} -f",
        f"  Rank it:    trainwarden jobs {flags} --sort-by loss",
    ):
        click.echo(safe(line), err=True)


def _check_metadata(session: Session, document: Json) -> None:
    metadata, kind = document.get("metadata"), document.get("kind")
    names = ("name", "generateName") if kind in {k.name for k in session.kinds} else ("name",)
    is_named = isinstance(metadata, dict) and any(isinstance(metadata.get(k), str) for k in names)
    if not (is_named and isinstance(kind, str) and isinstance(document.get("apiVersion"), str)):
        raise _refusal("an object in the input lacks its apiVersion, kind or metadata.name")
    namespace, given = _namespace_of(session, document), session.given_namespace
    if given and namespace != given:
        raise _refusal(f"a {kind} in the input is for namespace {namespace}, and not {given}")


def _check_names_are_free(session: Session, jobs: Sequence[tuple[Kind, Json]]) -> None:
    seen = set()
    for kind, document in jobs:
        name, namespace = document["metadata"].get("name"), _namespace_of(session, document)
        if not name:
            continue
        if (kind.name, namespace, name) in seen:
            raise _refusal(f"the input has two of {kind.name} {name}")
        seen.add((kind.name, namespace, name))
        if live_lookup(session.client, namespace)(kind.resource, name):
            raise _refusal(f"{kind.name} {name} already exists. Rename the new one, or delete that")


def _resource_of(session: Session, document: Json) -> Resource:
    api_version, kind = document["apiVersion"], document["kind"]
    if resource := resource_of_kind(session.client, api_version, kind):
        return resource
    raise _refusal(f"the cluster has no kind {kind} in {api_version}")


def _apply(session: Session, resource: Resource, document: Json, *, dry_run: bool) -> None:
    name, namespace = document["metadata"]["name"], _namespace_of(session, document)
    try:
        session.client.apply(resource, namespace, name, to_json(document), dry_run=dry_run)
    except ValueError as error:
        raise _refusal(f"{resource.kind}: {error}") from None
    except ApiError as error:
        if not dry_run or error.code == 401 or not error.is_status:
            raise
        # Its namespace may be in the input too.
        if error.details.kind != "namespaces":
            hint = "; `kubectl apply` can change it" * (error.code == 409)
            raise _refusal(f"{resource.kind} {name}: {error.message}{hint}") from None


def _namespace_of(session: Session, document: Json) -> str:
    return str(document["metadata"].get("namespace") or session.namespace)


def _refusal(why: str) -> CommandError:
    return CommandError(f"{why}. Nothing was created.")


def say(resource: Resource, name: str, verb: str, *, dry_run: bool = False, note: str = "") -> None:
    words = f"{resource.kind.lower()}/{name} {verb}{f' with {note}' * bool(note)}"
    click.echo(safe(words + " (dry run)" * dry_run))
