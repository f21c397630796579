"""The two layers over the plain queue: adds that take effect later, and rate-limited retries."""

import heapq
import itertools
import math
import threading
from typing import Generic

from workqueue._clock import SYSTEM_CLOCK, Clock
from workqueue._limiters import ExponentialLimiter, MaxOfLimiter, RateLimiter, TokenBucketLimiter
from workqueue._metrics import QueueMetrics
from workqueue._queue import FairShare, K, Queue

# Delays often come from user input. No process lives a century, so a longer one needs no timer.
_NEVER_SECONDS = 100 * 365 * 24 * 3600


class Schedule(Generic[K]):
    """Which key is due when. A key has one moment, the earliest. It has no clock and no lock."""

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


class DelayingQueue(Queue[K]):
    """A queue with timers. Shut it down to release its thread."""

    def __init__(
        self,
        *,
        clock: Clock = SYSTEM_CLOCK,
        metrics: QueueMetrics | None = None,
        share: FairShare[K] | None = None,
    ) -> None:
        super().__init__(clock=clock, metrics=metrics, share=share)
        # Guards the schedule, and keeps the alarm set to its next moment.
        self._schedule_lock = threading.Lock()
        # Each key comes with its priority, so a low-priority timer never replaces a normal one.
        self._schedule: Schedule[tuple[K, bool]] = Schedule()
        self._alarm = clock.alarm(self._add_due_keys)

    def add_after(self, key: K, seconds: float, *, low_priority: bool = False) -> None:
        """Add `key` in `seconds`; at once if that is not positive, never if it is infinite.

        A key has one timer per priority, and the earliest wins. A plain `add` does not cancel it.
        """
        if self._shutting_down or seconds > _NEVER_SECONDS:
            return
        if seconds <= 0:
            self.add(key, low_priority=low_priority)
        elif math.isnan(seconds):
            raise ValueError(f"the delay for {key!r} is not a number")
        else:
            self._add_at((key, low_priority), self._clock.now() + seconds)
        self._metrics.delayed()

    def alive(self) -> bool:
        """Whether delayed keys still arrive: False after shutdown, or if the timer thread died."""
        return self._alarm.alive()

    def _add_at(self, entry: tuple[K, bool], moment: float) -> None:
        with self._schedule_lock:
            if moment < self._schedule.next_moment():
                self._alarm.set(moment)
            self._schedule.add(entry, moment)

    def _add_due_keys(self) -> None:
        with self._schedule_lock:
            due = self._schedule.pop_due(self._clock.now())
            self._alarm.set(self._schedule.next_moment())
        for key, low_priority in due:
            self.add(key, low_priority=low_priority)

    def _begin_shutdown(self, *, drain: bool) -> None:
        super()._begin_shutdown(drain=drain)
        self._alarm.close()


class RateLimitingQueue(DelayingQueue[K]):
    """A queue of keys with delayed adds and rate-limited retries.

    The default limiter is client-go's: per key, 5 ms doubling up to 1000 s, and over all keys 10
    retries a second after a burst of 100. Only `add_rate_limited` is limited.

    Shut the queue down to release its timer thread.
    """

    def __init__(
        self,
        *,
        limiter: RateLimiter | None = None,
        clock: Clock = SYSTEM_CLOCK,
        metrics: QueueMetrics | None = None,
        share: FairShare[K] | None = None,
    ) -> None:
        super().__init__(clock=clock, metrics=metrics, share=share)
        if limiter is None:
            limiter = MaxOfLimiter(ExponentialLimiter(), TokenBucketLimiter(clock=clock))
        self._limiter = limiter

    def add_rate_limited(self, key: K) -> None:
        """Count a retry of `key`, and add it when the limiter allows."""
        self.add_after(key, self._limiter.next_delay(key))

    def forget(self, key: K) -> None:
        """Zero the retries of `key`, which are otherwise remembered for ever.

        It cancels no timer, and is no substitute for `done`.
        """
        self._limiter.forget(key)

    def retries(self, key: K) -> int:
        """The calls of `add_rate_limited` for `key` since it was last forgotten."""
        return self._limiter.retries(key)
