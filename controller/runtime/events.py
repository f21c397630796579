"""Writes Kubernetes Events in the background. Best effort: recording never blocks or fails."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import EVENTS
from controller.runtime.event_correlator import (
    Event,
    EventCorrelator,
    EventType,
    ObjectReference,
    Topic,
)

__all__ = ["EventRecorder", "EventType", "ObjectReference"]

log = logging.getLogger(__name__)

# With the default pause, an event outlives two minutes without an API server.
MAX_TRIES = 12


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
            event = dataclasses.replace(event, is_new=earlier.is_new)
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

    def __init__(
        self,
        client: Client,
        *,
        capacity: int = 1000,
        retry_seconds: float = 10.0,
        monotonic: Callable[[], float] = time.monotonic,
        wall_clock_ns: Callable[[], int] = time.time_ns,
    ) -> None:
        self._client = client
        self._retry_seconds = retry_seconds
        self._thread = threading.Thread(target=self._run, name="events", daemon=True)
        self._stopping = threading.Event()
        self._changed = threading.Condition()  # Guards the three below.
        self._correlator = EventCorrelator(monotonic, wall_clock_ns)
        self._backlog = Backlog(capacity)
        self._dropped = 0  # Since the last log line about it.

    def record(
        self,
        subject: ObjectReference,
        type_: EventType,
        reason: str,
        message: str,
        *,
        component: str,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        """Note that something happened to `subject`. Ignored after `stop`."""
        with self._changed:
            if self._stopping.is_set():
                return
            if event := self._correlator.observe(Topic(component, subject, type_, reason), message):
                if self._backlog.put(
                    dataclasses.replace(event, labels=labels, annotations=annotations)
                ):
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

    def alive(self) -> bool:
        """Whether the writing thread runs."""
        return self._thread.is_alive()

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
    topic, subject = event.topic, event.topic.subject
    return {
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.kind,
        "metadata": {"name": event.name, "labels": event.labels, "annotations": event.annotations},
        "involvedObject": {
            "apiVersion": subject.api_version,
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "uid": subject.uid,
        },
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
