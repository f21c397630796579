"""A job's events. They outlive it by an hour, and have its ending."""

from controller.api.limits import DNS_SUBDOMAIN
from controller.kube.resources import EVENTS
from controller.views.job_view import Event
from trainwarden.session import Session, permitted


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
