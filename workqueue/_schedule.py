"""Which key is due when. Plain data: no clock, no lock."""

import heapq
import itertools
import math
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Schedule(Generic[K]):
    """At most one moment per key; the earliest wins."""

    def __init__(self) -> None:
        # An entry is (moment, sequence, key). The sequence keeps ties in order of arrival, and
        # keys from being compared.
        self._sequence = itertools.count()
        self._current: dict[K, tuple[float, int, K]] = {}
        # Every current entry, and superseded ones, since a heap cannot remove from its middle.
        self._heap: list[tuple[float, int, K]] = []

    def add(self, key: K, moment: float) -> None:
        """Make `key` due at `moment`, unless it is due by then already."""
        current = self._current.get(key)
        if current is not None and current[0] <= moment:
            return
        entry = self._current[key] = (moment, next(self._sequence), key)
        heapq.heappush(self._heap, entry)
        self._compact()

    def pop_due(self, now: float) -> list[K]:
        """Remove and return the keys due by `now`, earliest first."""
        due = []
        while self._heap and self._heap[0][0] <= now:
            entry = heapq.heappop(self._heap)
            key = entry[2]
            if self._current.get(key) is entry:
                del self._current[key]
                due.append(key)
        self._compact()
        return due

    def next_moment(self) -> float:
        """A moment before which nothing is due; infinity if nothing ever is."""
        return self._heap[0][0] if self._heap else math.inf

    def _compact(self) -> None:
        # Rebuilding only once most entries are superseded keeps the cost per add logarithmic.
        if len(self._heap) > 2 * len(self._current):
            self._heap = list(self._current.values())
            heapq.heapify(self._heap)
