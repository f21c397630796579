"""The bottom layer: deduplication, one worker per key, priorities and shutdown."""

import threading
from dataclasses import dataclass
from typing import Generic

from workqueue._clock import SYSTEM_CLOCK, Clock
from workqueue._metrics import NoMetrics, QueueMetrics, QueueStats
from workqueue._ready import FairShare, K, ReadyKeys


class ShutDownError(Exception):
    """Raised by `get` once the queue is shut down and has nothing left to hand out."""


@dataclass(slots=True)
class _Request:
    """All the adds of one key since it was last handed out."""

    since: float
    low_priority: bool


class Queue(Generic[K]):
    """Hands each added key to one worker at a time."""

    def __init__(
        self,
        *,
        clock: Clock = SYSTEM_CLOCK,
        metrics: QueueMetrics | None = None,
        share: FairShare[K] | None = None,
    ) -> None:
        self._clock = clock
        self._metrics = NoMetrics() if metrics is None else metrics

        self._lock = threading.Lock()
        self._key_ready = threading.Condition(self._lock)
        self._drained = threading.Condition(self._lock)
        # Keys that need a pass which has not begun.
        self._dirty: dict[K, _Request] = {}
        # Keys that a worker holds, with the time it got them. They may be dirty as well.
        self._processing: dict[K, float] = {}
        # A key is here exactly if it is dirty and not processing.
        self._ready = ReadyKeys(share)
        self._shutting_down = False
        self._draining = False

        self._metrics.attach(self.stats)

    def add(self, key: K, *, low_priority: bool = False) -> None:
        """Ask for a pass over `key`. Ignored after shutdown.

        A low-priority key is handed out only when no normal key can be. A normal add promotes
        it, and nothing demotes a key.
        """
        with self._lock:
            if self._shutting_down:
                return
            request = self._dirty.get(key)
            if request is None:
                self._dirty[key] = _Request(self._clock.now(), low_priority)
                self._metrics.added()
            elif request.low_priority and not low_priority:
                request.low_priority = False
                self._ready.discard(key, low_priority=True)
            else:
                return
            if key not in self._processing:
                self._make_ready(key)
                self._wake_a_worker()

    def get(self) -> K:
        """Block until a key is ready, and take it. The caller must pass it to `done`.

        After shutdown, hand out what is still ready and then raise `ShutDownError`.
        """
        with self._lock:
            while not self._ready.can_take():
                if self._shutting_down:
                    raise ShutDownError
                self._key_ready.wait()
            key = self._ready.take()
            now = self._clock.now()
            self._processing[key] = now
            self._metrics.started(now - self._dirty.pop(key).since)
            return key

    def done(self, key: K) -> None:
        """Give back a key from `get`. If it was added meanwhile, it becomes ready again."""
        with self._lock:
            if key not in self._processing:
                raise ValueError(f"{key!r} is not in progress")
            self._metrics.finished(self._clock.now() - self._processing.pop(key))
            self._ready.release(key)
            if key in self._dirty:
                self._make_ready(key)
            self._wake_a_worker()
            if not self._processing:
                self._drained.notify_all()

    def shut_down(self) -> None:
        """Refuse further adds, drop delayed ones, and wake whoever waits in `get` or a drain."""
        self._begin_shutdown(drain=False)

    def shut_down_with_drain(self, timeout: float | None = None) -> bool:
        """Shut down, then wait until no key is in progress, and return whether none is.

        It does not wait for keys that are merely ready.
        """
        self._begin_shutdown(drain=True)
        with self._lock:
            self._drained.wait_for(lambda: not (self._processing and self._draining), timeout)
            return not self._processing

    def stats(self) -> QueueStats:
        """The depth of the queue and the age of the work in progress."""
        with self._lock:
            now = self._clock.now()
            ages = [now - started for started in self._processing.values()]
            return QueueStats(
                normal_depth=self._ready.depth(low_priority=False),
                low_priority_depth=self._ready.depth(low_priority=True),
                unfinished_seconds=sum(ages),
                longest_running_seconds=max(ages, default=0.0),
            )

    def __len__(self) -> int:
        """The number of keys ready now, which leaves out those delayed or in progress."""
        with self._lock:
            return self._ready.depth(low_priority=False) + self._ready.depth(low_priority=True)

    def _make_ready(self, key: K) -> None:
        self._ready.put(key, low_priority=self._dirty[key].low_priority)

    def _wake_a_worker(self) -> None:
        if self._ready.can_take():
            self._key_ready.notify()

    def _begin_shutdown(self, *, drain: bool) -> None:
        with self._lock:
            self._shutting_down = True
            self._draining = drain
            self._key_ready.notify_all()
            self._drained.notify_all()
