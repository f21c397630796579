"""Finds deleted jobs by their records."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from controller.api.job import Job
from controller.api.job_record import (
    JOB_NAME_LABEL,
    JOB_RECORDS,
    JobRecord,
    name_label,
    record_name_of,
)
from controller.api.schema import DNS_SUBDOMAIN
from controller.api.times import LONG_AGO
from controller.kube.errors import ApiError
from controller.views.records import deleted_jobs, end_of
from trainwarden.session import NoSuchJobError, Session
from trainwarden.terminal import warn

_RUN_NAME = re.compile(r"(.+)\.[0-9a-f]{8}")
# What kubectl calls a record, as `jobs -o name` prints it.
_RECORD_WORDS = (JOB_RECORDS.kind.lower(), JOB_RECORDS.plural)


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
        # Without the CRD there is no history to miss.
        if error.code == 403 and not quiet:
            warn(f"deleted jobs are left out: {error.message}")
        return []
    return sorted(found, key=_order_of_runs)


def find_run(session: Session, reference: str) -> Job:
    """The job that exists, or else the latest that had this name. It also takes a run's name."""
    try:
        return session.find(reference)
    except NoSuchJobError:
        if runs := _runs_called(session, reference):
            return runs[-1]
        raise


def find_runs(session: Session, references: Sequence[str]) -> list[Job]:
    """All the runs of each name, or the one that a run's name stands for."""
    found: list[Job] = []
    for reference in references:
        try:
            job = session.find(reference)
        except NoSuchJobError:
            if not (runs := _runs_called(session, reference)):
                raise
            found += runs
        else:
            found += (*other_runs(session, job), job)
    return list({job.metadata.uid: job for job in found}.values())


def other_runs(session: Session, job: Job) -> list[Job]:
    """The deleted jobs that had this one's name and kind, the earliest first."""
    runs = _recorded(session, job.namespace, job.name, quiet=True)
    others = (each for each in runs if each.metadata.uid != job.metadata.uid)
    return [each for each in others if each.kind.name == job.kind.name]


def recorded(session: Session, job: Job) -> Job | None:
    """The job as its record has it."""
    runs = _recorded(session, job.namespace, job.name, quiet=True)
    return next((each for each in runs if each.metadata.uid == job.metadata.uid), None)


def is_since(job: Job, since: datetime | None) -> bool:
    """True unless it had ended by then."""
    ended = end_of(job)
    return since is None or ended is None or ended >= since


def _runs_called(session: Session, reference: str) -> list[Job]:
    """For a reference that names no job which exists."""
    prefix, _, name = reference.rpartition("/")
    if not DNS_SUBDOMAIN.fullmatch(name):
        return []
    kind = prefix.lower().partition(".")[0]
    run_name = _RUN_NAME.fullmatch(name)
    runs = _recorded(session, session.namespace, run_name[1] if run_name else name)
    return [
        _itself(session, job) if run_name else job
        for job in runs
        if name in (job.name, record_name_of(job))
        if kind in ("", *_RECORD_WORDS, job.kind.name.lower(), job.kind.resource.plural)
    ]


def _recorded(session: Session, namespace: str, name: str, *, quiet: bool = False) -> list[Job]:
    selector = f"{JOB_NAME_LABEL}={name_label(name)}"
    return deleted_in(session, namespace, (), selector, quiet=quiet)


def _itself(session: Session, job: Job) -> Job:
    """A job has its record from its end on, so it may still exist."""
    with suppress(NoSuchJobError):
        present = session.find(f"{job.kind.name}/{job.name}")
        if present.metadata.uid == job.metadata.uid:
            return present
    return job


def _order_of_runs(job: Job) -> tuple[datetime, datetime]:
    """Times of creation are whole seconds, so two runs can share one."""
    return job.metadata.creation_timestamp or LONG_AGO, job.up_to(LONG_AGO)
