"""Policies for how long a key that failed must wait."""

import math
import sys
import threading
from collections.abc import Hashable
from typing import Protocol

from workqueue._clock import SYSTEM_CLOCK, Clock

# One more and the power of two overflows a float.
_MAX_DOUBLINGS = sys.float_info.max_exp - 1


class RateLimiter(Protocol):
    """Decides the delay of each retry. Must be safe to call from any thread."""

    def next_delay(self, key: Hashable) -> float:
        """Count one more retry of `key`, and return the seconds that it must wait."""

    def forget(self, key: Hashable) -> None:
        """Drop whatever is remembered about `key`."""

    def retries(self, key: Hashable) -> int:
        """The retries of `key` since it was last forgotten; 0 if keys are not told apart."""


class ExponentialLimiter:
    """Each key waits `base` seconds, then twice as long each time, up to `cap`."""

    def __init__(self, base: float = 0.005, cap: float = 1000.0) -> None:
        if not 0 < base <= cap:
            raise ValueError(f"need 0 < base <= cap, got base={base} and cap={cap}")
        self._base = base
        self._cap = cap
        self._lock = threading.Lock()
        self._retries: dict[Hashable, int] = {}

    def next_delay(self, key: Hashable) -> float:
        """Count one more retry of `key`, and return the seconds that it must wait."""
        with self._lock:
            earlier = self._retries.get(key, 0)
            self._retries[key] = earlier + 1
        return min(self._cap, self._base * 2.0 ** min(earlier, _MAX_DOUBLINGS))

    def forget(self, key: Hashable) -> None:
        """Start `key` from `base` again."""
        with self._lock:
            self._retries.pop(key, None)

    def retries(self, key: Hashable) -> int:
        """The retries of `key` since it was last forgotten."""
        with self._lock:
            return self._retries.get(key, 0)


class TokenBucketLimiter:
    """All keys together get `burst` retries at once, and then `rate` per second."""

    def __init__(
        self, rate: float = 10.0, burst: int = 100, *, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        if not (rate > 0 and burst >= 1):
            raise ValueError(f"need rate > 0 and burst >= 1, got rate={rate} and burst={burst}")
        self._rate = rate
        self._burst = burst
        self._clock = clock
        self._lock = threading.Lock()
        # Negative while future tokens are promised to keys that wait for them.
        self._tokens = float(burst)
        self._refilled_at = clock.now()

    def next_delay(self, key: Hashable) -> float:
        """Reserve a token, and return the seconds until it exists."""
        return self.reserve(math.inf) or 0.0

    def reserve(self, max_wait: float) -> float | None:
        """Like `next_delay`, but reserve nothing and return None if the wait would be longer."""
        with self._lock:
            now = self._clock.now()
            refill = (now - self._refilled_at) * self._rate
            self._tokens = min(self._burst, self._tokens + refill)
            self._refilled_at = now
            wait = max(0.0, (1 - self._tokens) / self._rate)
            if wait > max_wait:
                return None
            self._tokens -= 1
            return wait

    def forget(self, key: Hashable) -> None:
        """Do nothing: the bucket does not tell keys apart."""

    def retries(self, key: Hashable) -> int:
        """Always 0: the bucket does not tell keys apart."""
        return 0


class MaxOfLimiter:
    """The strictest of several limiters. Each of them counts every retry."""

    def __init__(self, first: RateLimiter, /, *others: RateLimiter) -> None:
        self._limiters = (first, *others)

    def next_delay(self, key: Hashable) -> float:
        """The longest of their delays."""
        return max(limiter.next_delay(key) for limiter in self._limiters)

    def forget(self, key: Hashable) -> None:
        """Forget `key` in all of them."""
        for limiter in self._limiters:
            limiter.forget(key)

    def retries(self, key: Hashable) -> int:
        """The highest of their counts."""
        return max(limiter.retries(key) for limiter in self._limiters)
