"""The threads that read logs, and the one limit on their requests, which no job can lift.

Failures come first, and namespaces take turns, both for a thread and for a request.
"""

import math
import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar, cast

from controller.kube.client import Client, Query
from controller.reconcile.logs.fetch import TIMEOUT_SECONDS, Unread, fetch_log
from workqueue import FairShare, RateLimitingQueue, Workers

REQUESTS_PER_SECOND = 15
# The lowest urgency that waits gets one turn in this many. Otherwise one tenant's crashing jobs
# could keep every other tenant's hangs from being noticed.
_TURNS_PER_ROUND = 5
# A poll of a big job holds its thread until the budget has reached all its pods, and a kubelet that
# does not answer holds one until the timeout. So neither sort of task may have all the threads.
_THREADS = 24
_POLL_THREADS, _POLL_THREADS_PER_NAMESPACE = 12, 4
_TAIL_THREADS, _TAIL_THREADS_PER_NAMESPACE = 16, 10

_Waiter = TypeVar("_Waiter")


class Urgency(IntEnum):
    """The most urgent first."""

    # A decision or a deletion waits for the log of a run that is over, or about to be.
    ENDED_RUN = 0
    # A decision asks what a container that still runs has to say.
    LIVE_RUN = 1
    POLL = 2


class Turns(Generic[_Waiter]):
    """Who goes next: the most urgent, and among those each namespace in turn."""

    def __init__(self) -> None:
        # The namespace whose turn is next comes first. Empty queues are removed.
        self._queues: dict[Urgency, OrderedDict[str, deque[_Waiter]]] = {}
        self._served = 0

    def __bool__(self) -> bool:
        return bool(self._queues)

    def join(self, urgency: Urgency, namespace: str, waiter: _Waiter) -> None:
        self._queues.setdefault(urgency, OrderedDict()).setdefault(namespace, deque()).append(
            waiter
        )

    def leave(self, urgency: Urgency, namespace: str, waiter: _Waiter) -> None:
        queues = self._queues[urgency]
        queues[namespace].remove(waiter)
        if not queues[namespace]:
            del queues[namespace]
        if not queues:
            del self._queues[urgency]

    def take(self) -> _Waiter:
        """Someone must be waiting."""
        self._served += 1
        urgency = min(self._queues) if self._served % _TURNS_PER_ROUND else max(self._queues)
        namespace, queue = next(iter(self._queues[urgency].items()))
        self._queues[urgency].move_to_end(namespace)
        waiter = queue[0]
        self.leave(urgency, namespace, waiter)
        return waiter


class LogBudget:
    """A token bucket that holds one second's requests. Any thread may use it.

    An ordinary limiter promises tokens in the order of asking, so an urgent read would wait
    behind every poll that had asked before it. Here a token is given out only once it exists.
    """

    def __init__(self, rate: float = REQUESTS_PER_SECOND) -> None:
        self._rate = self._tokens = rate
        self._refilled_at = time.monotonic()
        self._lock = threading.Lock()
        self._turns = Turns[threading.Event]()

    def spend(self, urgency: Urgency, namespace: str, deadline: float = math.inf) -> bool:
        """Waits until one request may be made. False if the monotonic `deadline` comes first."""
        granted = threading.Event()
        with self._lock:
            self._turns.join(urgency, namespace, granted)
        while True:
            with self._lock:
                now = time.monotonic()
                self._give_out(now)
                if granted.is_set():
                    return True
                if now >= deadline:
                    self._turns.leave(urgency, namespace, granted)
                    return False
                pause = min((1 - self._tokens) / self._rate, deadline - now)
            granted.wait(pause)

    def _give_out(self, now: float) -> None:
        self._tokens = min(self._rate, self._tokens + (now - self._refilled_at) * self._rate)
        self._refilled_at = now
        while self._turns and self._tokens >= 1:
            self._tokens -= 1
            self._turns.take().set()


@dataclass(frozen=True, slots=True)
class Task:
    """Tasks that are equal run one at a time, and wait in the queue only once."""

    urgency: Urgency
    namespace: str
    # What it reads, such as the logs of one job or of one node.
    subject: Hashable
    # Returns the seconds until it should run again, or None.
    run: Callable[[], float | None] = field(compare=False)


class _Group(NamedTuple):
    namespace: str
    is_poll: bool


class ThreadShare(FairShare[Task]):
    """Limits the threads of polls and of other reads, in all and for each namespace."""

    def __init__(self) -> None:
        super().__init__(
            lambda task: _Group(task.namespace, task.urgency is Urgency.POLL), _THREADS
        )

    def has_room(self, group: Hashable, in_progress: Counter[Hashable]) -> bool:
        is_poll = cast(_Group, group).is_poll
        alike = sum(n for each, n in in_progress.items() if cast(_Group, each).is_poll == is_poll)
        if is_poll:
            return alike < _POLL_THREADS and in_progress[group] < _POLL_THREADS_PER_NAMESPACE
        return alike < _TAIL_THREADS and in_progress[group] < _TAIL_THREADS_PER_NAMESPACE


class LogPool:
    """Any thread may use it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._budget = LogBudget()
        self._queue = RateLimitingQueue[Task](share=ThreadShare())
        self.workers = Workers(self._queue, self._run, count=_THREADS, name="logs")

    def schedule(self, task: Task, seconds: float) -> None:
        self._queue.add_after(task, seconds, low_priority=task.urgency is not Urgency.ENDED_RUN)

    def fetch(
        self, urgency: Urgency, namespace: str, pod: str, query: Query, deadline: float = math.inf
    ) -> bytes | Unread:
        """Waits for the budget, and makes one request. `deadline` is on the monotonic clock."""
        if time.monotonic() >= deadline or not self._budget.spend(urgency, namespace, deadline):
            return Unread.FAILED
        timeout = min(deadline - time.monotonic(), TIMEOUT_SECONDS)
        return fetch_log(self._client, namespace, pod, query, timeout)

    def _run(self, task: Task) -> None:
        if (seconds := task.run()) is not None:
            self.schedule(task, seconds)
