"""Reads the Warning events of one stuck child. Watching all events would cost a big cluster's."""

import logging
import time
from datetime import datetime

import msgspec

from controller.api.objects import Child, Listing, PodGroup, Slim, WarningEvent
from controller.api.text import shorten
from controller.api.times import LONG_AGO
from controller.kube.client import Client
from controller.kube.errors import KubeError
from controller.kube.resources import EVENTS
from controller.masking import mask
from controller.reconcile.memory import Memory

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 10.0, 60.0


class _Event(Slim, frozen=True):
    reason: str = ""
    message: str = ""
    last_timestamp: datetime | None = None
    event_time: datetime | None = None

    @property
    def at(self) -> datetime:
        return self.last_timestamp or self.event_time or LONG_AGO


def inspect(client: Client, memory: Memory, suspect: Child | None, min_pause: float) -> bool:
    """Reads the suspect's events if that is due. Returns True if they have news."""
    before, now = memory.warning, time.monotonic()
    if suspect is None:
        memory.warning = memory.suspect_since = None
    elif now >= memory.next_inspection:
        memory.suspect_since = memory.suspect_since or now
        pause = min((now - memory.suspect_since) / 4, _MAX_PAUSE_SECONDS)
        memory.next_inspection = now + max(pause, _FIRST_PAUSE_SECONDS, min_pause)
        try:
            memory.warning = _latest_warning(client, suspect)
        except KubeError as error:
            log.warning("Cannot read events", extra={"child": suspect.name, "error": error})
    return memory.warning is not None and memory.warning != before


def _latest_warning(client: Client, child: Child) -> WarningEvent | None:
    # Volcano reports a PodGroup that it holds back in an event of the type Normal.
    sort = "reason=Unschedulable" if isinstance(child, PodGroup) else "type=Warning"
    selector = f"involvedObject.uid={child.uid},{sort}"
    reply = client.list(EVENTS, child.metadata.namespace, field_selector=selector, limit=200)
    events = msgspec.json.decode(reply, type=Listing[_Event]).items or []
    # A pod's status tells of its scheduling, and tells it more freshly.
    relevant = [event for event in events if event.reason != "FailedScheduling"]
    if not relevant:
        return None
    latest = max(relevant, key=lambda event: event.at)
    # It may quote the output of a probe or a hook, or a command line.
    return WarningEvent(child.uid, latest.reason, shorten(mask(latest.message), 1000), latest.at)
