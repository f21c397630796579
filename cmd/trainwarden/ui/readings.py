"""Reads in the background what no watch can deliver, such as logs, while a page shows it."""

import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

from cachetools import TTLCache

from controller.kube.errors import KubeError

T = TypeVar("T")
log = logging.getLogger(__name__)

_MOST_KEPT, _KEPT_SECONDS = 2000, 1800


@dataclass(slots=True)
class _Reading(Generic[T]):
    value: T | None = None
    # What the subject was like when the read began. None after a failure.
    version: Hashable = None
    ended_at: float = -math.inf
    is_under_way: bool = False


class Readings(Generic[T]):
    """Asking gives the latest result at once, and starts a read if that is out of date.

    Nothing is read that no page asks for, and one subject never has two reads at once.
    """

    def __init__(
        self,
        on_change: Callable[[], None],
        *,
        threads: int,
        pause: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`pause` is the least time between two reads of one subject."""
        self._on_change, self._pause, self._clock = on_change, pause, clock
        self._pool = ThreadPoolExecutor(threads, "reading")
        self._lock = threading.Lock()
        self._readings = TTLCache[Hashable, _Reading[T], float](_MOST_KEPT, _KEPT_SECONDS, clock)

    def get(
        self,
        subject: Hashable,
        read: Callable[[T | None], T | None],
        version: Hashable = True,
        max_age: float = math.inf,
    ) -> T | None:
        """`read` is given the result before its own. None until there is one."""
        with self._lock:
            reading = self._readings[subject] = self._readings.get(subject) or _Reading()
            age = self._clock() - reading.ended_at
            is_outdated = reading.version != version or age >= max_age
            if is_outdated and age >= self._pause and not reading.is_under_way:
                reading.is_under_way = True
                self._pool.submit(self._read, reading, read, version)
            return reading.value

    def peek(self, subject: Hashable) -> T | None:
        """The latest result, without a new read."""
        with self._lock:
            reading = self._readings.get(subject)
            return reading.value if reading else None

    def outdate(self, subject: Hashable) -> None:
        with self._lock:
            if reading := self._readings.get(subject):
                reading.version = None

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _read(
        self, reading: _Reading[T], read: Callable[[T | None], T | None], version: Hashable
    ) -> None:
        old = value = reading.value
        try:
            value = read(old)
        except KubeError:
            version = None  # The page reports a cluster that is out of reach.
        except Exception:
            log.exception("A read for the page failed")
        with self._lock:
            reading.value, reading.version = value, version
            reading.ended_at, reading.is_under_way = self._clock(), False
        if value != old:
            self._on_change()
