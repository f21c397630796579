"""Waiting for a condition, never for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# What comes of reading a field, an item or an object that the cluster has not written yet.
_NOT_YET = (AssertionError, AttributeError, LookupError, StopIteration, TypeError, ValueError)


def eventually(probe: Callable[[], T | None], timeout: float = 60, interval: float = 0.1) -> T:
    """Return the first truthy value of `probe`, retrying while it is falsy or finds too little.

    A probe made only of assertions must end by returning something truthy. To give up at once, it
    raises RuntimeError.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        failure = None
        try:
            if value := probe():
                return value
            outcome = f"returned {value!r}"
        except _NOT_YET as error:
            failure, outcome = error, f"raised {type(error).__name__}: {error}"
        if time.monotonic() >= deadline:
            name = getattr(probe, "__name__", repr(probe))
            raise AssertionError(f"after {timeout} s, {name} last {outcome}") from failure
        time.sleep(interval)
