"""Requests for pods' logs: the threads that make them, and their one limit, which no job can lift.

Failures come first, and namespaces take turns, both for a thread and for a request.
"""

import itertools
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from http import HTTPStatus
from typing import NamedTuple, cast

from controller.kube.client import Client, Query
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import PODS
from workqueue import FairShare, RateLimitingQueue, Workers

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 4.5
# We may not ask, or the pod has gone.
_FINAL_CODES = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
# The API server's words, under code 500, for a node that has no kubelet, such as a simulated one.
_NO_KUBELET = "no preferred addresses found"
REQUESTS_PER_SECOND = 15
# Unused requests are saved for the logs of ended runs, since a sweep's jobs tend to end together.
_MAX_SAVED = 300
# The lowest urgency that waits gets one turn in this many. Otherwise one tenant's crashing jobs
# could keep every other tenant's hangs from being noticed.
_TURNS_PER_ROUND = 5
# A poll of a big job holds its thread until the budget has reached all its pods, and a kubelet that
# does not answer holds one until the timeout. So neither sort of task may have all the threads.
_THREADS = 24
_POLL_THREADS, _POLL_THREADS_PER_NAMESPACE = 12, 4
_TAIL_THREADS, _TAIL_THREADS_PER_NAMESPACE = 16, 10


class Unread(Enum):
    """Why there is no log, which is common: pods go, and nodes fail."""

    GONE = auto()
    # The kubelet has answered that the container has no such run.
    NO_RUN = auto()
    # Asking again may help.
    FAILED = auto()


def fetch_log(
    client: Client, namespace: str, pod: str, query: Query, timeout: float = TIMEOUT_SECONDS
) -> bytes | Unread:
    path = PODS.path(namespace, pod, "log")
    try:
        # Logs have a budget of their own, and must not use up the one that creating pods needs.
        return client.request("GET", path, query=dict(query), timeout=timeout, throttled=False)
    except KubeError as error:
        log.debug("Cannot read a log", extra={"pod": f"{namespace}/{pod}", "error": error})
        return _reason_of(error)


def _reason_of(error: KubeError) -> Unread:
    if not (isinstance(error, ApiError) and error.is_status):
        return Unread.FAILED
    if error.code == HTTPStatus.BAD_REQUEST:
        return Unread.NO_RUN
    is_final = error.code in _FINAL_CODES or _NO_KUBELET in error.message
    return Unread.GONE if is_final else Unread.FAILED


class Urgency(IntEnum):
    """The most urgent first."""

    # A decision or a deletion waits for the log of a run that is over, or about to be.
    ENDED_RUN = 0
    # A decision asks what a container that still runs has to say.
    LIVE_RUN = 1
    POLL = 2


@dataclass(eq=False)
class Waiter:
    """A thread that waits for its turn to make a request."""

    urgency: Urgency
    namespace: str
    granted: threading.Event = field(default_factory=threading.Event)


def take_turn(line: list[Waiter], turn: int) -> Waiter:
    """Removes the first of the most urgent from the line. `turn` counts from 1."""
    choose = min if turn % _TURNS_PER_ROUND else max
    chosen = choose(line, key=lambda each: each.urgency)
    line.remove(chosen)
    # The rest of its namespace goes to the back, so that namespaces take turns.
    line.sort(key=lambda each: (each.urgency, each.namespace) == (chosen.urgency, chosen.namespace))
    return chosen


class LogBudget:
    """A thread-safe token bucket of one second's requests. Its overflow is saved for ended runs.

    An ordinary limiter promises tokens in the order of asking, so an urgent read would wait
    behind every poll that had asked before it. Here a token is given out only once it exists.
    """

    def __init__(self, rate: float = REQUESTS_PER_SECOND, saved: float = _MAX_SAVED) -> None:
        self._rate = self._tokens = rate
        self._max_saved = self._saved = saved
        self._refilled_at = time.monotonic()
        self._lock = threading.Lock()
        self._line: list[Waiter] = []
        self._turns = itertools.count(1)

    def spend(self, urgency: Urgency, namespace: str, deadline: float = math.inf) -> bool:
        """Waits until one request may be made. False if the monotonic `deadline` comes first."""
        waiter = Waiter(urgency, namespace)
        with self._lock:
            self._give_out(time.monotonic())
            if urgency is Urgency.ENDED_RUN and self._saved >= 1:
                self._saved -= 1
                return True
            self._line.append(waiter)
        while True:
            with self._lock:
                now = time.monotonic()
                self._give_out(now)
                if waiter.granted.is_set():
                    return True
                if now >= deadline:
                    self._line.remove(waiter)
                    return False
                pause = min((1 - self._tokens) / self._rate, deadline - now)
            waiter.granted.wait(pause)

    def _give_out(self, now: float) -> None:
        tokens = self._tokens + (now - self._refilled_at) * self._rate
        self._tokens, self._refilled_at = min(tokens, self._rate), now
        self._saved = min(self._saved + tokens - self._tokens, self._max_saved)
        while self._line and self._tokens >= 1:
            self._tokens -= 1
            take_turn(self._line, next(self._turns)).granted.set()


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
