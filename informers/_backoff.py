"""How long to stay away from a server after a failure."""

import math
import random

# Failures further apart than this belong to different outages.
_RESET_AFTER_SECONDS = 120.0


class Backoff:
    """Doubles from `first` up to `cap`, each delay stretched by a random factor below two.

    The jitter keeps the clients of a restarted server from all coming back at once.
    """

    def __init__(self, first: float, cap: float, rng: random.Random) -> None:
        if not 0 < first <= cap:
            raise ValueError(f"backoff needs 0 < first <= cap, got {(first, cap)}")
        self._first = first
        self._cap = cap
        self._rng = rng
        self._step = first
        self._retried_at = -math.inf

    def next_delay(self, now: float) -> float:
        """The seconds to wait after a failure at `now`."""
        if now - self._retried_at > _RESET_AFTER_SECONDS:
            self._step = self._first
        delay = self._step * (1 + self._rng.random())
        self._step = min(2 * self._step, self._cap)
        self._retried_at = now + delay
        return delay
