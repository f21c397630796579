"""Finds deleted jobs by their records."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from controller.api.job import Job, JobObject
from controller.api.job_record import (
    JOB_NAME_LABEL,
    JOB_RECORDS,
    JobRecord,
    name_label,
    record_name_of,
)
from controller.api.schema import DNS_SUBDOMAIN
from controller.kube.errors import ApiError
from controller.views.records import deleted_jobs, end_of
from trainwarden.jobs.rounds import life_of
from trainwarden.session import NoSuchJobError, Session, suppress_forbidden
from trainwarden.terminal import warn

_RUN_NAME = re.compile(r"(.+)\.[0-9a-f]{8}")
# What kubectl calls a record, as `jobs -o name` prints it.
_RECORD_PREFIX = re.compile(r"^jobrecords?(\.[a-z0-9.]+)?/", re.IGNORECASE)


def deleted_in(
    session: Session,
    namespace: str | None,
    present: Iterable[Job],
    selector: str | None = None,
    *,
    quiet: bool = False,
) -> list[Job]:
    """The jobs with these labels that are not among `present`, the earliest first.

    List `present` first, so that a job which is deleted in between is not missed.
    """
    uids = {job.metadata.uid for job in present}
    try:
        records = session.each(JOB_RECORDS, JobRecord, namespace, labelSelector=selector or "")
        found = deleted_jobs(records, uids)
    except ApiError as error:
        if error.code not in (403, 404):
            raise
        # Without the CRD there is no history to miss, but the answer can still be a refusal.
        if error.code == 403 and not quiet and session.serves(JOB_RECORDS):
            warn(f"deleted jobs are left out: {error.message}")
        return []
    return sorted(found, key=life_of)


def find_run(session: Session, reference: str) -> Job:
    """The job that exists, or else the latest that had this name. It also takes a run's name."""
    return _called(session, reference)[-1]


def locate_present(session: Session, reference: str) -> tuple[Job, str]:
    """Like `Session.locate`, but its error says if the job has been deleted."""
    try:
        return session.locate(reference)
    except NoSuchJobError:
        runs = _runs_called(session, reference, quiet=True)
        if not (runs and runs[-1].deletion):
            raise
    what_is_left = "`trainwarden explain` shows its ending, and any log that was kept"
    raise NoSuchJobError(f"job {runs[-1].name} has been deleted; {what_is_left}")


def find_runs(session: Session, references: Sequence[str]) -> list[Job]:
    """All the runs of each name, or the one that a run's name stands for."""
    found: list[Job] = []
    for reference in references:
        runs = _called(session, reference)
        if not (runs[-1].deletion or is_run_name(reference)):
            found += other_runs(session, runs[-1], quiet=False)
        found += runs
    return list({job.metadata.uid: job for job in found}.values())


def is_run_name(reference: str) -> bool:
    return _RUN_NAME.fullmatch(reference) is not None


def other_runs(session: Session, job: Job, *, quiet: bool = True) -> list[Job]:
    """The other jobs with this one's name and kind, the earliest first. The last may exist."""
    present = _present(session, job.namespace, job.name) if job.deletion else []
    runs = (*_recorded(session, job.namespace, job.name, present, quiet=quiet), *present)
    others = (each for each in runs if each.metadata.uid != job.metadata.uid)
    return [each for each in others if (each.kind.name, each.name) == (job.kind.name, job.name)]


def recorded(session: Session, job: Job) -> Job | None:
    """The job as its record has it."""
    runs = _recorded(session, job.namespace, job.name, quiet=True)
    return next((each for each in runs if each.metadata.uid == job.metadata.uid), None)


def is_since(job: Job, since: datetime | None) -> bool:
    """True unless it had ended by then."""
    ended = end_of(job)
    return since is None or ended is None or ended >= since


def _called(session: Session, reference: str) -> list[Job]:
    """The job that exists, or else the runs that the reference fits. It is never empty."""
    reference = _RECORD_PREFIX.sub("", reference)
    try:
        return [session.find(reference)]
    except NoSuchJobError:
        if runs := _runs_called(session, reference):
            return runs
        raise


def _runs_called(session: Session, reference: str, *, quiet: bool = False) -> list[Job]:
    """For a reference that is not the name of a job which exists."""
    prefix, _, name = reference.rpartition("/")
    if not DNS_SUBDOMAIN.fullmatch(name):
        return []
    kind = prefix.lower().partition(".")[0]
    run_name = _RUN_NAME.fullmatch(name)
    job_name = run_name[1] if run_name else name
    # A job has its record from its end on, so the run may still exist, with or without one.
    present = _present(session, session.namespace, job_name) if run_name else []
    return [
        job
        for job in (
            *_recorded(session, session.namespace, job_name, present, quiet=quiet),
            *present,
        )
        if name in (job.name, record_name_of(job))
        if kind in ("", job.kind.name.lower(), job.kind.resource.plural)
    ]


def _recorded(
    session: Session, namespace: str, name: str, present: Iterable[Job] = (), *, quiet: bool = False
) -> list[Job]:
    selector = f"{JOB_NAME_LABEL}={name_label(name)}"
    return deleted_in(session, namespace, present, selector, quiet=quiet)


def _present(session: Session, namespace: str, name: str) -> list[Job]:
    """The jobs of any kind that have this name now, as far as the user may list them."""
    found: list[Job] = []
    only = f"metadata.name={name}"
    for kind in session.kinds:
        with suppress_forbidden():
            listed = session.each(kind.resource, JobObject, namespace, fieldSelector=only)
            found += (session.parse(kind, each) for each in listed)
    return found
