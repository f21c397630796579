"""Reads jobs' events, which outlive a job by an hour and have its ending.

They also tell which of the jobs that a TTL has deleted belong to the latest run of a sweep. Labels
are used again from run to run, and only times and names tell the runs apart. A job that is left out
by mistake could hide a failure, so in doubt it belongs to the run.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from controller.api import expiry
from controller.api.job import Job
from controller.api.schema import DNS_SUBDOMAIN
from controller.api.times import LONG_AGO, NEVER, after
from controller.kube.resources import EVENTS
from controller.views.job_view import Event
from controller.views.summary import JobSummary, summarize_ending
from trainwarden.session import Session, suppress_forbidden
from trainwarden.terminal import warn

# A script may still be submitting a sweep when its first job has already failed and gone.
SUBMISSION_GAP_SECONDS = 30


def _events(session: Session, namespace: str, **selectors: str) -> list[Event]:
    """The earliest first. A user who may not list them gets none, and a warning."""
    with suppress_forbidden() as refusals:
        return sorted(session.each(EVENTS, Event, namespace, **selectors), key=lambda e: e.at)
    warn(refusals[0].message)
    return []


def events_of(session: Session, namespace: str, uid: str) -> list[Event]:
    """The earliest first."""
    return _events(session, namespace, fieldSelector=f"involvedObject.uid={uid}")


def events_of_deleted(session: Session, reference: str) -> list[Event]:
    """Those of the latest job that had this name, the earliest first."""
    prefix, _, name = reference.lower().rpartition("/")
    if not DNS_SUBDOMAIN.fullmatch(name):
        return []
    kinds = {k.name for k in session.kinds if prefix.startswith(k.name.lower()) or not prefix}
    found = _events(session, session.namespace, fieldSelector=f"involvedObject.name={name}")
    events = [each for each in found if each.involved_object.kind in kinds]
    return [e for e in events if e.involved_object.uid == events[-1].involved_object.uid]


@dataclass(frozen=True)
class Life:
    kind: str
    name: str
    # Both are on the API server's clock.
    created: datetime
    deleted: datetime = NEVER
    # How a deleted job had ended.
    ending: JobSummary | None = None


def expired_jobs(
    session: Session, selector: str, present: Sequence[Job]
) -> tuple[list[JobSummary], list[JobSummary]]:
    """The deleted jobs with these labels: those of the latest run, and those of earlier ones."""
    lives = (Life(j.kind.name, j.name, j.metadata.creation_timestamp or LONG_AGO) for j in present)
    latest, earlier = split_runs([*lives, *_expired(session, selector)])
    return [e.ending for e in latest if e.ending], [e.ending for e in earlier if e.ending]


def split_runs(lives: Iterable[Life]) -> tuple[list[Life], list[Life]]:
    """The latest run's jobs, and the others. Of several with one name, only the last is in either.

    A run is over when all its jobs have gone. The next job then begins a new one, unless it has a
    new name and was created just after the job before it.
    """
    earlier: dict[tuple[str, str], Life] = {}
    run: dict[tuple[str, str], Life] = {}
    last_created = all_gone = LONG_AGO
    for life in sorted(lives, key=lambda each: (each.created, each.deleted)):
        key = life.kind, life.name
        follows_closely = life.created <= after(last_created, SUBMISSION_GAP_SECONDS)
        if life.created >= all_gone and (key in run or not follows_closely):
            earlier |= run
            run = {}
        run[key] = life
        last_created, all_gone = life.created, max(all_gone, life.deleted)
    return list(run.values()), [life for key, life in earlier.items() if key not in run]


def _expired(session: Session, selector: str) -> Iterator[Life]:
    selectors = {"labelSelector": selector, "fieldSelector": f"reason={expiry.REASON}"}
    for event in _events(session, session.namespace, **selectors):
        if ending := expiry.ending_in(event.metadata.annotations):
            kind, name = event.involved_object.kind, event.involved_object.name
            created = expiry.creation_in(event.metadata.labels) or LONG_AGO
            summary = summarize_ending(session.namespace, name, kind, ending)
            yield Life(kind, name, created, event.metadata.creation_timestamp or NEVER, summary)
