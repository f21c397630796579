"""`trainwarden resubmit`: makes a new job of one that was read back from the cluster."""

import copy
import json
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import count

import click
import msgspec

from controller.api import labels
from controller.api.job import LAST_APPLIED, Job, JobObject
from controller.api.schema import Json
from controller.api.text import enumerate_within_limit
from controller.kinds.trainjob.names import KUEUE_MANAGER, TRAIN_JOBS
from trainwarden.actions.submit import create, follow_option, follow_to_the_end, say
from trainwarden.jobs.history import locate_present
from trainwarden.options import dry_run_option, job_argument, output_option, with_cluster
from trainwarden.parameters import OBJECT_NAME, Parsed
from trainwarden.session import Session, suppress_forbidden
from trainwarden.sweeps import folders, variables
from trainwarden.sweeps.grid import values_of, with_values
from trainwarden.sweeps.names import name_room, names_for, renamed
from trainwarden.terminal import CommandError, warn
from trainwarden.validate.offline import to_json
from trainwarden.validate.rendering import to_yaml

_SUFFIX = re.compile(r"-r[0-9]+$")
_NOT_COPIED = (
    *labels.OUR_RECORDS,
    labels.CANCEL,
    labels.RESTART,
    LAST_APPLIED,
    f"{labels.KUEUE_PREFIX}prebuilt-workload-name",
)
# The fields of a pod template that Kueue and its admission checks add to.
_ADMISSION_FIELDS = {
    "metadata": ("labels", "annotations"),
    "spec": ("nodeSelector", "tolerations", "schedulingGates"),
}
# The labels, annotations and scheduling gates that Kueue adds by itself.
_ADDED_BY_KUEUE = tuple(
    labels.KUEUE_PREFIX + key
    for key in ("workload", "podset", "local-queue-name", "cluster-queue-name", "tas", "topology")
)


@click.command()
@job_argument
@click.option(
    "--name", "new_name", type=OBJECT_NAME, help="Without it: NAME-r2, NAME-r3, and so on."
)
@click.option("--image", help="For the main container of every role.")
@click.option(
    "--env",
    type=Parsed("NAME=VALUE", variables.parse_assignment),
    multiple=True,
    help="Set this variable in the main container of every role. Repeatable.",
)
@follow_option
@dry_run_option
@output_option("yaml", help="yaml prints the new job, to edit it after --dry-run.")
@with_cluster
def resubmit(
    session: Session,
    name: str,
    *,
    new_name: str | None,
    image: str | None,
    env: Sequence[tuple[str, str]],
    follow: bool,
    dry_run: bool,
    output: str,
) -> None:
    """Run a job again under a new name. The old one stays as it is."""
    variables.check_distinct([variable for variable, _ in env], "--env")
    job, _ = locate_present(session, name)
    kind = job.kind
    if image is not None and not image.strip():
        raise click.UsageError("--image is empty")
    changes = dict(env)
    stored = json.loads(session.client.get(kind.resource, job.namespace, job.name))
    if job.faults and not job.lacks_reference and not (new_name or image or changes):
        raise _refusal(job)

    def parse(document: Json) -> Job:
        return session.parse(kind, msgspec.json.decode(to_json(document), type=JobObject))

    workload = None
    with suppress_forbidden():
        workload = session.workload_of(job)
    try:
        document = _with_env(job, _copy_of(job, stored, image, workload), changes)
    except (AttributeError, LookupError, TypeError):
        if not job.faults:
            raise
        raise _refusal(job) from None  # Under Kubeflow's CRDs, a spec can have any shape.
    if not new_name:
        new_name = _free_name(job, changes, name_room(document, parse), session.job_names())
    parsed = parse(document := renamed(document, new_name))
    if parsed.faults:
        raise _refusal(parsed)
    if problem := variables.why_overridden(parsed, changes):
        raise CommandError(problem)

    for warning in variables.warnings(job, changes):
        warn(warning)
    if changes and not job.faults and (clash := folders.first_clash([job, parsed])):
        warn(f"the copy writes to {clash.folder} too, and may overwrite the files of {job.name}")
    if _names_own_pods(job, document):
        warn(f"the spec names pods of {job.name}; edit what `--dry-run -o yaml` prints instead")
    if not job.status.finished and not job.policy.suspend:
        warn(f"{job.name} has not ended, and the two may write to the same files")
    if job.queue and not workload and kind.conventions.pods_are_editable and job.state.lifetime.ran:
        warn("its Workload cannot be read, so the copy keeps where Kueue placed the old job")
    created = create(session, kind, document, dry_run=dry_run)
    if output == "yaml":
        click.echo(to_yaml([document]).encode(), nl=False)
    else:
        say(kind.resource, created.name, "created", dry_run=dry_run)
    if follow and not dry_run:
        follow_to_the_end(session, [created])


def _refusal(job: Job) -> CommandError:
    return CommandError(f"the copy could not run: {enumerate_within_limit(job.faults)}")


def _with_env(job: Job, document: Json, changes: Mapping[str, str]) -> Json:
    """The job of a sweep also gets its record of the swept values brought up to date."""
    changed = variables.with_variables(job, document, changes) if changes else document
    return with_values(changed, values) if (values := _new_sweep_values(job, changes)) else changed


def _new_sweep_values(job: Job, changes: Mapping[str, str]) -> dict[str, str]:
    """Empty unless the job belongs to a sweep, and one of the swept variables changes."""
    old = values_of(job.metadata.annotations)
    new = {name: changes.get(name, value) for name, value in old.items()}
    return new if new != old else {}


def _free_name(job: Job, changes: Mapping[str, str], room: int, taken: Collection[str]) -> str:
    """The first unused one of NAME-r2, NAME-r3 and so on, cut so that its pods' names fit."""
    stem = _SUFFIX.sub("", job.name)
    sweep, values = job.metadata.labels.get(labels.SWEEP), _new_sweep_values(job, changes)
    if values and sweep and job.name.startswith(f"{sweep}-"):
        # The old name spells out the old values.
        [stem] = names_for(sweep, [values], room)
        if stem not in taken:
            return stem
    names = (f"{stem[: room - len(f'-r{n}')].rstrip('-.')}-r{n}" for n in count(2))
    return next(name for name in names if name not in taken)


def _copy_of(job: Job, stored: Json, image: str | None, workload: Json | None) -> Json:
    """With a `workload`, the pods may again run wherever they could before Kueue placed them."""
    metadata: Json = {"name": job.name, "namespace": job.namespace}
    for part in ("labels", "annotations"):
        kept = {k: v for k, v in stored["metadata"].get(part, {}).items() if k not in _NOT_COPIED}
        metadata |= {part: kept} if kept else {}
    spec = copy.deepcopy(stored["spec"])
    document = {key: stored[key] for key in ("apiVersion", "kind")}
    document |= {"metadata": metadata, "spec": spec}

    *path, field = job.kind.conventions.suspend_field.split(".")
    _at(document, path)[field] = bool(job.queue or workload)
    if job.kind.resource == TRAIN_JOBS:
        patches = [p for p in spec.pop("runtimePatches", ()) if p.get("manager") != KUEUE_MANAGER]
        spec |= {"runtimePatches": patches} if patches else {}
        spec |= {"trainer": {**spec.get("trainer", {}), "image": image}} if image else {}
        return document
    pod_sets = {each["name"]: each for each in workload["spec"]["podSets"]} if workload else {}
    for role in job.roles.values():
        template = _at(document, [*role.path.split("."), "template"])
        if pod_set := pod_sets.get(role.name.lower()):
            _restore_admission_fields(template, pod_set["template"])
        _remove_kueues_keys(template)
        for container in variables.main_containers(job, template) if image else ():
            container["image"] = image
    return document


def _names_own_pods(job: Job, document: Json) -> bool:
    """True if the spec has the old job's host names, which the new pods will not have."""
    text = str(document["spec"])
    return any(f"{job.name}-{role.lower()}" in text for role in job.roles)


def _at(document: Json, path: list[str]) -> Json:
    for key in path:
        document[key] = document.get(key) or {}
        document = document[key]
    return document


def _restore_admission_fields(template: Json, original: Json) -> None:
    """Kueue fails a job for good if its new admission conflicts with what an old one has left."""
    for part, fields in _ADMISSION_FIELDS.items():
        kept = {k: v for k, v in (template.get(part) or {}).items() if k not in fields}
        template[part] = kept | {k: v for k, v in original.get(part, {}).items() if k in fields}


def _remove_kueues_keys(template: Json) -> None:
    for part in ("labels", "annotations"):
        for key in _ADDED_BY_KUEUE:
            (template.get("metadata") or {}).get(part, {}).pop(key, None)
    spec = template.get("spec", {})
    gates = [g for g in spec.pop("schedulingGates", ()) if g.get("name") not in _ADDED_BY_KUEUE]
    spec |= {"schedulingGates": gates} if gates else {}
