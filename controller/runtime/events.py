"""Writes Kubernetes Events in the background. Best effort: recording never blocks or fails.

Three rules keep a noisy job from flooding etcd. They apply in this order, to each combination of
component, object, type and reason:
- from the tenth distinct message on, the messages share one combined Event;
- a repeat raises the count of the Event written before;
- after a burst of 25, one write passes every five minutes. What is held back is still counted.

client-go keeps one budget for all reasons, so there a big job's pod creations use up the budget
that its final event needs.
"""

import logging
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

import msgspec
from cachetools import LRUCache

from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import EVENTS

log = logging.getLogger(__name__)

EventType = Literal["Normal", "Warning"]

COMBINED_PREFIX = "(combined from similar events): "
COMBINE_FROM = 10
COMBINE_UNTIL_QUIET_SECONDS = 600.0
BURST = 25
REFILL_SECONDS = 300.0
MAX_MESSAGE_BYTES = 1024  # The limit of events.k8s.io, which serves the same objects.
CACHE_SIZE = 4096
_MAX_NAME = 253
_BACKLOG_SIZE = 1000
# With the default pause, an event outlives two minutes without an API server.
MAX_TRIES = 12


class ObjectReference(msgspec.Struct, frozen=True, rename="camel"):
    """The object that an event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Topic:
    """What similar events have in common: everything but the message."""

    component: str
    subject: ObjectReference
    type: EventType
    reason: str


@dataclass(frozen=True, slots=True)
class Event:
    """The state that one Event object should have. Times are nanoseconds since the epoch."""

    topic: Topic
    name: str
    message: str
    count: int
    first_seen: int
    last_seen: int
    is_new: bool
    """No earlier state of it was let through, so there is nothing to patch."""


@dataclass(slots=True)
class _TopicState:
    last_seen: float
    budget: float = BURST
    messages: set[str] = field(default_factory=set)  # At most COMBINE_FROM.


@dataclass(slots=True)
class _Series:
    first_seen: int
    count: int = 0
    is_new: bool = True


class EventCorrelator:
    """Applies the three rules, in bounded memory and with no I/O. Not thread-safe."""

    def __init__(
        self,
        monotonic: Callable[[], float] = time.monotonic,
        wall_clock_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self._monotonic = monotonic
        self._wall_clock_ns = wall_clock_ns
        self._topics: LRUCache[Topic, _TopicState] = LRUCache(CACHE_SIZE)
        # The combined series of a topic has None for its message.
        self._series: LRUCache[tuple[Topic, str | None], _Series] = LRUCache(CACHE_SIZE)
        self._last_stamp = 0

    def observe(self, topic: Topic, message: str) -> Event | None:
        """Count one occurrence. Returns what to write, or None to write nothing."""
        message = _bounded(message)
        state = self._advance(topic)
        if len(state.messages) < COMBINE_FROM:
            state.messages.add(message)
        combined = len(state.messages) == COMBINE_FROM

        # Names are made from stamps, so no two may be equal, even on a coarse clock.
        stamp = self._last_stamp = max(self._wall_clock_ns(), self._last_stamp + 1)
        key = (topic, None if combined else message)
        series = self._series.get(key)
        if series is None:
            series = self._series[key] = _Series(stamp)
        series.count += 1

        if state.budget < 1:
            return None
        state.budget -= 1
        is_new, series.is_new = series.is_new, False
        return Event(
            topic=topic,
            name=_event_name(topic.subject.name, series.first_seen),
            message=_bounded(COMBINED_PREFIX + message) if combined else message,
            count=series.count,
            first_seen=series.first_seen,
            last_seen=stamp,
            is_new=is_new,
        )

    def _advance(self, topic: Topic) -> _TopicState:
        now = self._monotonic()
        state = self._topics.get(topic)
        if state is None:
            state = self._topics[topic] = _TopicState(now)
        quiet, state.last_seen = now - state.last_seen, now
        state.budget = min(BURST, state.budget + quiet / REFILL_SECONDS)
        if quiet > COMBINE_UNTIL_QUIET_SECONDS:
            state.messages.clear()
        return state


def _bounded(message: str) -> str:
    encoded = message.encode(errors="replace")
    if len(encoded) > MAX_MESSAGE_BYTES:
        encoded = encoded[: MAX_MESSAGE_BYTES - 3] + b"..."
    return encoded.decode(errors="ignore")  # The cut may have split a character.


def _event_name(subject: str, stamp: int) -> str:
    suffix = f".{stamp:x}"
    return re.sub(r"[.-]+$", "", subject[: _MAX_NAME - len(suffix)]) + suffix


class Backlog:
    """The events not yet written: bounded, Warnings first, else oldest first. Not thread-safe."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._warnings: dict[str, Event] = {}
        self._normal: dict[str, Event] = {}

    def __len__(self) -> int:
        return len(self._warnings) + len(self._normal)

    def put(self, event: Event) -> Event | None:
        """Add an event, or bring a waiting one up to date. Returns the one dropped for room."""
        waiting = self._warnings if event.topic.type == "Warning" else self._normal
        if earlier := waiting.get(event.name):
            event = replace(event, is_new=earlier.is_new)
        waiting[event.name] = event
        # The oldest goes, because the newest may be the one that says how a job ended.
        return _pop_oldest(self._normal or self._warnings) if len(self) > self._capacity else None

    def pop(self) -> Event:
        """Remove the next event to write. There must be one."""
        return _pop_oldest(self._warnings or self._normal)


def _pop_oldest(events: dict[str, Event]) -> Event:
    return events.pop(next(iter(events)))


class EventRecorder:
    """Takes events from any thread, thins them out as EventCorrelator says, and writes them."""

    def __init__(self, client: Client, *, retry_seconds: float = 10.0) -> None:
        self._client = client
        self._retry_seconds = retry_seconds
        self._thread = threading.Thread(target=self._run, name="events", daemon=True)
        self._stopping = threading.Event()
        self._changed = threading.Condition()  # Guards the three below.
        self._correlator = EventCorrelator()
        self._backlog = Backlog(_BACKLOG_SIZE)
        self._dropped = 0  # Since the last log line about it.

    def record(
        self,
        subject: ObjectReference,
        type_: EventType,
        reason: str,
        message: str,
        *,
        component: str,
    ) -> None:
        """Note that something happened to `subject`. Ignored after `stop`."""
        with self._changed:
            if self._stopping.is_set():
                return
            if event := self._correlator.observe(Topic(component, subject, type_, reason), message):
                if self._backlog.put(event):
                    self._dropped += 1
                self._changed.notify()

    def start(self) -> None:
        """Start writing, beginning with what was recorded so far."""
        self._thread.start()

    def stop(self, timeout: float = 2.0) -> None:
        """Write what is waiting for up to `timeout` seconds, and drop the rest."""
        with self._changed:
            self._stopping.set()
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join(timeout)
        with self._changed:
            unwritten = len(self._backlog)
            self._backlog = Backlog(0)
        if unwritten:
            log.warning("Stopped with events unwritten", extra={"events": unwritten})

    def _run(self) -> None:
        while event := self._next():
            try:
                self._deliver(event)
            except Exception:
                log.exception("Could not write event", extra=_log_fields(event))

    def _next(self) -> Event | None:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog or self._stopping.is_set())
            event = self._backlog.pop() if self._backlog else None
            dropped = 0
            if not self._backlog:  # One line for each flood, when it is over.
                dropped, self._dropped = self._dropped, 0
        if dropped:
            log.warning("Dropped events that came too fast to write", extra={"events": dropped})
        return event

    def _deliver(self, event: Event) -> None:
        for tries_left in reversed(range(MAX_TRIES)):
            try:
                self._write(event)
                return
            except KubeError as error:
                refused = isinstance(error, ApiError) and error.is_status
                if refused or not tries_left or self._stopping.wait(self._retry_seconds):
                    level = logging.DEBUG if _is_harmless(error) else logging.WARNING
                    fields = _log_fields(event) | {"error": str(error)}
                    log.log(level, "Could not write event", extra=fields)
                    return

    def _write(self, event: Event) -> None:
        namespace = event.topic.subject.namespace or "default"
        if not event.is_new:
            try:
                self._client.merge_patch(EVENTS, namespace, event.name, _changing_fields(event))
                return
            except ApiError as error:
                if not error.is_not_found:  # Events expire, after an hour by default.
                    raise
        self._client.create(EVENTS, namespace, _manifest(event))


def _is_harmless(error: KubeError) -> bool:
    """The namespace is going or gone, or an earlier try arrived after all."""
    return isinstance(error, ApiError) and (
        error.reason == "AlreadyExists"
        or error.details.kind == "namespaces"
        or any(cause.reason == "NamespaceTerminating" for cause in error.details.causes)
    )


def _manifest(event: Event) -> dict[str, object]:
    topic = event.topic
    return {
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.kind,
        "metadata": {"name": event.name},
        "involvedObject": topic.subject,
        "type": topic.type,
        "reason": topic.reason,
        "source": {"component": topic.component},
        "reportingComponent": topic.component,
        "firstTimestamp": _timestamp(event.first_seen),
        **_changing_fields(event),
    }


def _changing_fields(event: Event) -> dict[str, object]:
    return {
        "message": event.message,
        "count": event.count,
        "lastTimestamp": _timestamp(event.last_seen),
    }


def _timestamp(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // 10**9, UTC)


def _log_fields(event: Event) -> dict[str, str]:
    subject = event.topic.subject
    return {
        "object": f"{subject.namespace}/{subject.name}",
        "kind": subject.kind,
        "reason": event.topic.reason,
    }
