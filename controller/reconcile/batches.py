"""Runs requests in parallel: in batches of 1, 2, 4 and so on, and then 32 at a time."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextvars import copy_context
from typing import Generic, NamedTuple, TypeVar

Item = TypeVar("Item")
Failure = TypeVar("Failure")

MAX_BATCH = 32


class Outcome(NamedTuple, Generic[Failure]):
    # In the order of their items.
    failures: list[Failure]
    # True if it yielded before every item was tried.
    unfinished: bool


def slow_start(
    pool: Executor,
    items: Sequence[Item],
    attempt: Callable[[Item], Failure | None],
    *,
    must_yield: Callable[[], bool],
    stop_at_failure: bool = True,
) -> Outcome[Failure]:
    """What dooms one request, like a full quota, dooms them all. Starting small wastes few.

    The first item is always tried. At full width, each reply is followed at once by the next
    request, so that one slow reply does not leave the server idle.
    """
    waiting = deque(enumerate(items))
    failures: dict[int, Failure] = {}

    def has_failed() -> bool:
        return stop_at_failure and bool(failures)

    def send_one() -> None:
        try:
            position, item = waiting.popleft()
        except IndexError:
            return  # Another thread took the last.
        if (failure := attempt(item)) is not None:
            failures[position] = failure

    def send_on() -> None:
        while waiting and not has_failed() and not must_yield():
            send_one()

    width = 1
    while waiting and not has_failed() and (width == 1 or not must_yield()):
        _together(pool, send_one if width < MAX_BATCH else send_on, min(width, len(waiting)))
        width = min(2 * width, MAX_BATCH)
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
