"""The middle layer: adds that take effect later."""

import math
import threading

from workqueue._clock import SYSTEM_CLOCK, Clock
from workqueue._metrics import QueueMetrics
from workqueue._queue import Queue
from workqueue._ready import FairShare, K
from workqueue._schedule import Schedule

# Delays often come from user input. No process lives a century, so a longer one needs no timer.
_NEVER_SECONDS = 100 * 365 * 24 * 3600


class DelayingQueue(Queue[K]):
    """A queue with timers. Shut it down to release its thread."""

    def __init__(
        self,
        *,
        clock: Clock = SYSTEM_CLOCK,
        metrics: QueueMetrics | None = None,
        share: FairShare[K] | None = None,
    ) -> None:
        super().__init__(clock=clock, metrics=metrics, share=share)
        # Guards the schedule, and keeps the alarm set to its next moment.
        self._schedule_lock = threading.Lock()
        # Each key comes with its priority, so a low-priority timer never replaces a normal one.
        self._schedule: Schedule[tuple[K, bool]] = Schedule()
        self._alarm = clock.alarm(self._add_due_keys)

    def add_after(self, key: K, seconds: float, *, low_priority: bool = False) -> None:
        """Add `key` in `seconds`; at once if that is not positive, never if it is infinite.

        A key has one timer per priority, and the earliest wins. A plain `add` does not cancel it.
        """
        if self._shutting_down or seconds > _NEVER_SECONDS:
            return
        if seconds <= 0:
            self.add(key, low_priority=low_priority)
        elif math.isnan(seconds):
            raise ValueError(f"the delay for {key!r} is not a number")
        else:
            self._add_at((key, low_priority), self._clock.now() + seconds)
        self._metrics.delayed()

    def alive(self) -> bool:
        """Whether delayed keys still arrive: False after shutdown, or if the timer thread died."""
        return self._alarm.alive()

    def _add_at(self, entry: tuple[K, bool], moment: float) -> None:
        with self._schedule_lock:
            if moment < self._schedule.next_moment():
                self._alarm.set(moment)
            self._schedule.add(entry, moment)

    def _add_due_keys(self) -> None:
        with self._schedule_lock:
            due = self._schedule.pop_due(self._clock.now())
            self._alarm.set(self._schedule.next_moment())
        for key, low_priority in due:
            self.add(key, low_priority=low_priority)

    def _begin_shutdown(self, *, drain: bool) -> None:
        super()._begin_shutdown(drain=drain)
        self._alarm.close()
