"""The plain queue: deduplication, one worker per key, priorities, fair shares and shutdown."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from workqueue._clock import SYSTEM_CLOCK, Clock
from workqueue._metrics import NoMetrics, QueueMetrics, QueueStats

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class FairShare(Generic[K]):
    """Keeps one group of keys, such as a tenant's, from taking every worker."""

    group_of: Callable[[K], Hashable]
    """Must always give the same group for a key. It is called with the queue's lock held."""
    limit: int
    """The most keys of one group that are in progress at once."""

    def __post_init__(self) -> None:
        if self.limit < 1:
            raise ValueError(f"a group needs a limit of at least 1, got {self.limit}")

    def has_room(self, group: Hashable, in_progress: Counter[Hashable]) -> bool:
        """Whether `group` may start another key. Override it for limits that span groups."""
        return in_progress[group] < self.limit


class ReadyKeys(Generic[K]):
    """The keys that wait for a worker. They go out by priority, and then by turns among groups.

    The queue's lock guards it.
    """

    def __init__(self, share: FairShare[K] | None) -> None:
        self._share = share
        # By `low_priority` and then by group. The next group to be served is first, and no
        # group is empty.
        self._lanes: dict[bool, OrderedDict[Hashable, OrderedDict[K, None]]] = {
            False: OrderedDict(),
            True: OrderedDict(),
        }
        self._in_progress: Counter[Hashable] = Counter()

    def put(self, key: K, *, low_priority: bool) -> None:
        self._lanes[low_priority].setdefault(self._group_of(key), OrderedDict())[key] = None

    def discard(self, key: K, *, low_priority: bool) -> None:
        lanes, group = self._lanes[low_priority], self._group_of(key)
        if key in lanes.get(group, ()):
            del lanes[group][key]
            if not lanes[group]:
                del lanes[group]

    def can_take(self) -> bool:
        return self._next() is not None

    def take(self) -> K:
        """Counts the key against its group until it is released. Needs `can_take`."""
        found = self._next()
        assert found is not None
        low_priority, group = found
        lanes = self._lanes[low_priority]
        lanes.move_to_end(group)
        key = next(iter(lanes[group]))
        self.discard(key, low_priority=low_priority)
        self._in_progress[group] += 1
        return key

    def release(self, key: K) -> None:
        group = self._group_of(key)
        self._in_progress[group] -= 1
        if not self._in_progress[group]:
            del self._in_progress[group]

    def depth(self, *, low_priority: bool) -> int:
        return sum(map(len, self._lanes[low_priority].values()))

    def _next(self) -> tuple[bool, Hashable] | None:
        # Only groups that hold workers are skipped, so this is short however many groups wait.
        for low_priority, lanes in self._lanes.items():
            for group in lanes:
                if self._share is None or self._share.has_room(group, self._in_progress):
                    return low_priority, group
        return None

    def _group_of(self, key: K) -> Hashable:
        return self._share.group_of(key) if self._share else None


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
