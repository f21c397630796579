"""Decides what to write for an event, so that a noisy job cannot flood etcd. Does no I/O.

Three rules, in this order, each per component, object, type and reason:
- from the tenth distinct message on, the messages share one combined Event;
- a repeat raises the count of the Event written before;
- after a burst of 25, one write passes every five minutes. What is held back is still counted.

client-go keeps one budget for all reasons, so there a big job's pod creations use up the budget
that its final event needs.
"""

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from cachetools import LRUCache

EventType = Literal["Normal", "Warning"]

COMBINED_PREFIX = "(combined from similar events): "
COMBINE_FROM = 10
COMBINE_UNTIL_QUIET_SECONDS = 600.0
BURST = 25
REFILL_SECONDS = 300.0
MAX_MESSAGE_BYTES = 1024  # The limit of events.k8s.io, which serves the same objects.
CACHE_SIZE = 4096
_MAX_NAME = 253


@dataclass(frozen=True, slots=True)
class ObjectReference:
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
    labels: Mapping[str, str] | None = None
    annotations: Mapping[str, str] | None = None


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
    """Applies the rules above, in bounded memory. Not thread-safe."""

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
