"""A job's events. They outlive it by an hour, and have its ending."""

from collections.abc import Sequence
from datetime import datetime

from controller.api import expiry
from controller.api.limits import DNS_SUBDOMAIN
from controller.api.objects import Metadata, OwnerReference, Slim
from controller.api.status import Phase
from controller.api.times import LONG_AGO
from controller.kube.resources import EVENTS
from trainwarden.jobs.summary import DELETED, JobSummary
from trainwarden.session import Session, permitted


class Event(Slim, frozen=True):
    metadata: Metadata
    involved_object: OwnerReference = OwnerReference()
    type: str = ""
    reason: str = ""
    message: str = ""
    first_timestamp: datetime | None = None

    @property
    def at(self) -> datetime:
        return self.first_timestamp or self.metadata.creation_timestamp or LONG_AGO


def events_of(session: Session, namespace: str, uid: str) -> list[Event]:
    """The earliest first."""
    found = session.each(EVENTS, Event, namespace, fieldSelector=f"involvedObject.uid={uid}")
    return sorted(permitted(found), key=lambda event: event.at)


def events_of_deleted(session: Session, reference: str) -> list[Event]:
    """Those of the latest job that had this name, the earliest first."""
    prefix, _, name = reference.lower().rpartition("/")
    if not DNS_SUBDOMAIN.fullmatch(name):
        return []
    kinds = {k.name for k in session.kinds if prefix.startswith(k.name.lower()) or not prefix}
    selector = f"involvedObject.name={name}"
    found = permitted(session.each(EVENTS, Event, session.namespace, fieldSelector=selector))
    events = sorted((e for e in found if e.involved_object.kind in kinds), key=lambda e: e.at)
    return [e for e in events if e.involved_object.uid == events[-1].involved_object.uid]


def expired_jobs(session: Session, selector: str) -> list[JobSummary]:
    """Those with these labels that their TTL has deleted; of several with one name, the latest."""
    selectors = {"labelSelector": selector, "fieldSelector": f"reason={expiry.REASON}"}
    found = permitted(session.each(EVENTS, Event, session.namespace, **selectors))
    ours = (event for event in found if expiry.ending_in(event.message))
    summaries = (
        summarize_deleted(session.namespace, [e]) for e in sorted(ours, key=lambda e: e.at)
    )
    return list({(each.kind, each.name): each for each in summaries}.values())


def summarize_deleted(namespace: str, events: Sequence[Event]) -> JobSummary:
    subject = events[-1].involved_object
    state, reason, message, since = DELETED, "", "", None
    for event in events:
        if event.reason == f"{subject.kind}{Phase.SUCCEEDED}":
            state, since = Phase.SUCCEEDED.value, event.at
        elif event.reason == f"{subject.kind}{Phase.FAILED}":
            state, since = Phase.FAILED.value, event.at
            reason, _, message = event.message.partition(": ")
        elif event.reason == expiry.REASON and state == DELETED:
            state, reason, message = expiry.ending_in(event.message) or (DELETED, "", "")
    return JobSummary(namespace, subject.name, subject.kind, state, reason, message, since)
