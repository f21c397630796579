"""A queue of keys that need work, and the threads that work on them.

Guarantees:

- A key waits at most once, however often it is added.
- A key is with at most one worker at a time.
- No wake-up is lost: a key added while it is being worked on is handed out again afterwards.
- Keys of one priority are handed out in the order in which they became ready.
- An idle queue uses no CPU, and memory follows the number of keys, not of calls.

Not guaranteed:

- One pass per add. Work from the present state of what the key names, never from a count.
- Progress for low-priority keys while normal ones keep arriving.
- That a delayed key stays away until its time: any other add hands it out sooner.
- Anything across a restart. Keys, delays and failure counts live in memory.

Everything here is safe to call from any thread.
"""

from workqueue._clock import Alarm, Clock, VirtualClock
from workqueue._delaying import RateLimitingQueue
from workqueue._limiters import ExponentialLimiter, MaxOfLimiter, RateLimiter, TokenBucketLimiter
from workqueue._metrics import PrometheusQueueMetrics, QueueMetrics, QueueStats
from workqueue._queue import FairShare, ShutDownError
from workqueue._workers import PermanentError, Workers

__all__ = [
    "Alarm",
    "Clock",
    "ExponentialLimiter",
    "FairShare",
    "MaxOfLimiter",
    "PermanentError",
    "PrometheusQueueMetrics",
    "QueueMetrics",
    "QueueStats",
    "RateLimiter",
    "RateLimitingQueue",
    "ShutDownError",
    "TokenBucketLimiter",
    "VirtualClock",
    "Workers",
]
