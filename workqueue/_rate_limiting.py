"""The top layer: retries, delayed by a rate limiter."""

from workqueue._clock import SYSTEM_CLOCK, Clock
from workqueue._delaying import DelayingQueue
from workqueue._limiters import ExponentialLimiter, MaxOfLimiter, RateLimiter, TokenBucketLimiter
from workqueue._metrics import QueueMetrics
from workqueue._ready import FairShare, K


class RateLimitingQueue(DelayingQueue[K]):
    """A queue of keys with delayed adds and rate-limited retries.

    The default limiter is client-go's: per key, 5 ms doubling up to 1000 s, and over all keys 10
    retries a second after a burst of 100. Only `add_rate_limited` is limited.

    Shut the queue down to release its timer thread.
    """

    def __init__(
        self,
        *,
        limiter: RateLimiter | None = None,
        clock: Clock = SYSTEM_CLOCK,
        metrics: QueueMetrics | None = None,
        share: FairShare[K] | None = None,
    ) -> None:
        super().__init__(clock=clock, metrics=metrics, share=share)
        if limiter is None:
            limiter = MaxOfLimiter(ExponentialLimiter(), TokenBucketLimiter(clock=clock))
        self._limiter = limiter

    def add_rate_limited(self, key: K) -> None:
        """Count a retry of `key`, and add it when the limiter allows."""
        self.add_after(key, self._limiter.next_delay(key))

    def forget(self, key: K) -> None:
        """Zero the retries of `key`, which are otherwise remembered for ever.

        It cancels no timer, and is no substitute for `done`.
        """
        self._limiter.forget(key)

    def retries(self, key: K) -> int:
        """The calls of `add_rate_limited` for `key` since it was last forgotten."""
        return self._limiter.retries(key)
