"""Runs a job's requests in parallel, as widely as makes the API server answer them sooner."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextvars import copy_context
from statistics import fmean
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
Failure = TypeVar("Failure")

MIN_BATCH, MAX_BATCH = 4, 32
# Replies that take this much longer than at the least width show that requests wait in line.
_QUEUING_FACTOR = 1.5
# Pods and Services differ in latency, so only a mean over several replies says anything.
_MIN_SAMPLES = 7


class Outcome(NamedTuple, Generic[Failure]):
    # In the order of their items.
    failures: list[Failure]
    # True if it yielded before every item was tried.
    unfinished: bool


class Window:
    """How many requests to keep in flight. Thread-safe.

    Once the API server is busy, more requests do not get done sooner: they only wait there, in
    front of other jobs' requests. So the width doubles while replies stay as quick as they were at
    the least width, and halves when they do not.
    """

    def __init__(self) -> None:
        self.width = MIN_BATCH
        self._lock = threading.Lock()
        self._latencies: list[float] = []
        self._unloaded = 0.0

    def record(self, width: int, seconds: float) -> None:
        """A request that was sent at this width took this long."""
        with self._lock:
            if width != self.width:
                return
            self._latencies.append(seconds)
            if len(self._latencies) < max(width, _MIN_SAMPLES):
                return
            latency, self._latencies = fmean(self._latencies), []
            if width == MIN_BATCH:
                self._unloaded = latency
            is_queuing = latency > _QUEUING_FACTOR * self._unloaded
            self.width = width // 2 if is_queuing else min(2 * width, MAX_BATCH)


def slow_start(
    pool: Executor,
    items: Sequence[Item],
    attempt: Callable[[Item], Failure | None],
    *,
    must_yield: Callable[[], bool],
    stop_at_failure: bool = True,
) -> Outcome[Failure]:
    """What dooms one request, like a full quota, dooms them all, so this starts with 1, 2 and 4.

    The first item is always tried. After those batches each reply is followed at once by the next
    request, so that one slow reply does not leave the server idle.
    """
    waiting = deque(enumerate(items))
    failures: dict[int, Failure] = {}
    window = Window()

    def has_failed() -> bool:
        return stop_at_failure and bool(failures)

    def may_go_on() -> bool:
        return bool(waiting) and not has_failed() and not must_yield()

    def send_one() -> None:
        try:
            position, item = waiting.popleft()
        except IndexError:
            return  # Another thread took the last.
        width, began = window.width, time.monotonic()
        if (failure := attempt(item)) is not None:
            failures[position] = failure
        window.record(width, time.monotonic() - began)

    def send_on(lane: int) -> None:
        while lane < window.width and may_go_on():
            send_one()

    for size in (1, 2, MIN_BATCH):
        if size == 1 or may_go_on():
            _together(pool, send_one, min(size, len(waiting)))

    # This thread is lane 0. It starts the other lanes, and each ends when the window shuts it out.
    lanes: dict[int, Future[None]] = {}
    while may_go_on():
        for lane in range(1, min(window.width, len(waiting))):
            if lane not in lanes or (lanes[lane].done() and not lanes[lane].exception()):
                lanes[lane] = pool.submit(copy_context().run, send_on, lane)
        send_one()
    for future in lanes.values():
        if not future.cancel():
            future.result()
    ordered = [failures[position] for position in sorted(failures)]
    return Outcome(ordered, unfinished=bool(waiting) and not has_failed())


def _together(pool: Executor, work: Callable[[], None], times: int) -> None:
    # The context carries the job's log fields.
    futures = [pool.submit(copy_context().run, work) for _ in range(times - 1)]
    work()
    for future in futures:
        # The pool is shared. If another job's requests fill it, this thread sends its own.
        if future.cancel():
            work()
        else:
            future.result()
