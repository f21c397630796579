"""The client-side limit on requests per second."""

import threading
import time
from collections.abc import Callable


class Throttle:
    """A thread-safe token bucket that starts full and serves callers in order of arrival."""

    def __init__(self, qps: float, burst: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._qps = qps
        self._burst = max(burst, 1)
        self._clock = clock
        self._lock = threading.Lock()
        self._tokens = float(self._burst)  # Negative while callers wait for theirs.
        self._counted_at = clock()

    def reserve(self, patience: float) -> float | None:
        """Take a token and say how long to wait for it; or take none, if that exceeds patience."""
        with self._lock:
            now = self._clock()
            self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._qps)
            self._counted_at = now
            wait = max(0.0, (1 - self._tokens) / self._qps)
            if wait > patience:
                return None
            self._tokens -= 1
            return wait
