"""The one limit on the controller's requests for logs, which nothing in a job can lift."""

import math
import threading
import time
from collections import OrderedDict, deque
from enum import IntEnum
from typing import Generic, TypeVar

REQUESTS_PER_SECOND = 15
# The lowest urgency that waits gets one turn in this many. Otherwise one tenant's crashing jobs
# could keep every other tenant's hangs from being noticed.
_TURNS_PER_ROUND = 5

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
        # The namespace whose turn is next comes first. No part of this is ever empty.
        self._lines: dict[Urgency, OrderedDict[str, deque[_Waiter]]] = {}
        self._served = 0

    def __bool__(self) -> bool:
        return bool(self._lines)

    def join(self, urgency: Urgency, namespace: str, waiter: _Waiter) -> None:
        self._lines.setdefault(urgency, OrderedDict()).setdefault(namespace, deque()).append(waiter)

    def leave(self, urgency: Urgency, namespace: str, waiter: _Waiter) -> None:
        lines = self._lines[urgency]
        lines[namespace].remove(waiter)
        if not lines[namespace]:
            del lines[namespace]
        if not lines:
            del self._lines[urgency]

    def take(self) -> _Waiter:
        """Someone must be waiting."""
        self._served += 1
        urgency = min(self._lines) if self._served % _TURNS_PER_ROUND else max(self._lines)
        namespace, line = next(iter(self._lines[urgency].items()))
        self._lines[urgency].move_to_end(namespace)
        waiter = line[0]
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
        """Waits for leave to make one request. False if the monotonic `deadline` comes first."""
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
