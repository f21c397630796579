"""`trainwarden resubmit`."""

import json

import click
import msgspec

from controller.api.job import Job, JobObject
from controller.api.schema import Json
from controller.api.text import enumerate_within_limit
from controller.kube.errors import ApiError
from trainwarden.actions.copying import copy_of, free_name, names_own_pods
from trainwarden.actions.submit import create, follow_to_the_end
from trainwarden.editable_yaml import to_yaml
from trainwarden.jobs.inventory import workload_of, workload_resource
from trainwarden.session import Session
from trainwarden.terminal import safe, warn


def resubmit_job(
    session: Session,
    job: Job,
    *,
    new_name: str | None,
    image: str | None,
    follow: bool,
    dry_run: bool,
    output: str,
) -> None:
    kind = job.kind
    if image is not None and not image.strip():
        raise click.UsageError("--image is empty")
    stored = json.loads(session.client.get(kind.resource, job.namespace, job.name))
    if job.faults and not job.lacks_reference and not (new_name or image):
        raise _refusal(job)
    name, workload = new_name or free_name(job, session.job_names()), _workload(session, job)
    try:
        document = copy_of(job, stored, name, image, workload)
    except (AttributeError, TypeError):
        if not job.faults:
            raise
        raise _refusal(job) from None  # Under Kubeflow's CRDs, a spec can have any shape.
    copy = session.parse(kind, msgspec.json.decode(json.dumps(document), type=JobObject))
    if copy.faults:
        raise _refusal(copy)

    if names_own_pods(job, document):
        warn(f"the spec names pods of {job.name}; edit what `--dry-run -o yaml` prints instead")
    if not job.status.finished and not job.policy.suspend:
        warn(f"{job.name} has not ended, and the two may write to the same files")
    if job.queue and not workload and kind.conventions.pods_are_editable and job.state.lifetime.ran:
        warn("its Workload cannot be read, so the copy keeps where Kueue placed the old job")
    created = create(session, kind, document, dry_run=dry_run)
    if output == "yaml":
        click.echo(to_yaml([document]).encode(), nl=False)
    else:
        click.echo(safe(f"{kind.name.lower()}/{created.name} created{' (dry run)' * dry_run}"))
    if follow and not dry_run:
        follow_to_the_end(session, [created])


def _workload(session: Session, job: Job) -> Json | None:
    try:
        resource = workload_resource(session)
        return workload_of(session, resource, job) if resource else None
    except ApiError as error:
        if error.code != 403:
            raise
        return None


def _refusal(job: Job) -> click.ClickException:
    return click.ClickException(
        safe(f"the copy could not run: {enumerate_within_limit(job.faults)}")
    )
