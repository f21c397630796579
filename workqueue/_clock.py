"""Time as a dependency: the real clock, and a virtual one for tests."""

import math
import threading
import time
from collections.abc import Callable
from typing import Protocol


class Alarm(Protocol):
    """Rings once each time that the moment it was set to arrives."""

    def set(self, moment: float) -> None:
        """Ring at `moment` instead of any moment set before. Never rings from inside this call."""

    def close(self) -> None:
        """Stop for good, and release any thread."""

    def alive(self) -> bool:
        """Whether it can still ring."""


class Clock(Protocol):
    """A source of monotonic time, in seconds."""

    def now(self) -> float:
        """Seconds since an arbitrary origin."""

    def alarm(self, ring: Callable[[], None]) -> Alarm:
        """An alarm, not yet set, that calls `ring`."""


class _SystemClock:
    def now(self) -> float:
        return time.monotonic()

    def alarm(self, ring: Callable[[], None]) -> Alarm:
        return _ThreadAlarm(ring)


SYSTEM_CLOCK: Clock = _SystemClock()


class _ThreadAlarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._changed = threading.Condition()
        self._moment = math.inf
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="workqueue-timer", daemon=True)
        self._thread.start()

    def set(self, moment: float) -> None:
        with self._changed:
            self._moment = moment
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def alive(self) -> bool:
        return self._thread.is_alive()

    def _run(self) -> None:
        while self._sleep_until_due():
            self._ring()

    def _sleep_until_due(self) -> bool:
        """Return False if the alarm was closed first."""
        with self._changed:
            while not self._closed:
                remaining = self._moment - time.monotonic()
                if remaining <= 0:
                    self._moment = math.inf
                    return True
                # A longer wait raises OverflowError.
                self._changed.wait(min(remaining, threading.TIMEOUT_MAX / 2))
            return False


class VirtualClock:
    """A clock that moves only when told to, for tests.

    It starts no thread: alarms ring inside `advance`, so their effects are there when it returns.
    """

    def __init__(self) -> None:
        self._now = 0.0
        self._alarms: list[_VirtualAlarm] = []

    def now(self) -> float:
        """Seconds advanced so far."""
        return self._now

    def alarm(self, ring: Callable[[], None]) -> Alarm:
        """An alarm that `advance` rings."""
        alarm = _VirtualAlarm(ring)
        self._alarms.append(alarm)
        return alarm

    def advance(self, seconds: float) -> None:
        """Move time on and ring the alarms that are due. Call it from one thread at a time."""
        if not 0 <= seconds < math.inf:
            raise ValueError(f"cannot advance a clock by {seconds} seconds")
        self._now += seconds
        for alarm in list(self._alarms):
            alarm.ring_if_due(self._now)


class _VirtualAlarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._lock = threading.Lock()
        self._moment = math.inf
        self._closed = False

    def set(self, moment: float) -> None:
        with self._lock:
            self._moment = moment

    def close(self) -> None:
        self._closed = True

    def alive(self) -> bool:
        return not self._closed

    def ring_if_due(self, now: float) -> None:
        with self._lock:
            if self._closed or self._moment > now:
                return
            self._moment = math.inf
        self._ring()
