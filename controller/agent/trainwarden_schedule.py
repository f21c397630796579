"""Decides when a periodic save is due. Times are seconds on any one clock."""

from __future__ import annotations

_SHARE = 0.03
_SHORTEST_INTERVAL = 30
# The first save shows what one costs. Until then it is guessed from the model's size, and a wrong
# guess puts it off for no longer than this.
_LATEST_FIRST_SAVE = 600
_GUESSED_BYTES_PER_SECOND = 500e6


class Schedule:
    def __init__(self, now: float, *, cost: float | None, size: int) -> None:
        """`cost` is that of a save in an earlier attempt, and `size` a guess at one's bytes."""
        self._began_at, self._spent = now, 0.0
        if cost is None:
            guess = _interval_for(size / _GUESSED_BYTES_PER_SECOND)
            self.due_at = now + min(guess, _LATEST_FIRST_SAVE)
        else:
            self.due_at = now + _interval_for(cost)

    def saved(self, now: float, cost: float, *, is_periodic: bool) -> None:
        """Any save counts, and so does one that failed. A dear one is made up for afterwards."""
        self._spent += cost * is_periodic
        affordable_at = self._began_at + (self._spent + cost) / _SHARE - cost
        self.due_at = max(now + _interval_for(cost), affordable_at)

    def postpone(self, now: float) -> None:
        self.due_at = max(self.due_at, now + _SHORTEST_INTERVAL)


def _interval_for(cost: float) -> float:
    return max(cost / _SHARE - cost, _SHORTEST_INTERVAL)
