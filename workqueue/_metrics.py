"""What a queue reports about itself, and a collector of that for Prometheus."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_LABELS = ("name", "controller")
_BUCKETS = tuple(float(f"1e{exponent}") for exponent in range(-8, 4))


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueStats:
    """One queue at one moment."""

    normal_depth: int
    """Normal keys ready to be handed out."""
    low_priority_depth: int
    """Low-priority keys ready to be handed out."""
    unfinished_seconds: float
    """Time spent so far on all the keys in progress, together."""
    longest_running_seconds: float
    """Time spent so far on the oldest key in progress."""


class QueueMetrics(Protocol):
    """Receives one queue's measurements. It is called under the queue's lock: be quick."""

    def attach(self, stats: Callable[[], QueueStats]) -> None:
        """Called once, with a function to call whenever the gauges are read."""

    def added(self) -> None:
        """A key that was not already waiting was added."""

    def delayed(self) -> None:
        """A key was added with a delay or a rate limit."""

    def started(self, waited_seconds: float) -> None:
        """A key was handed to a worker."""

    def finished(self, worked_seconds: float) -> None:
        """A worker was done with a key."""


class NoMetrics:
    """Discards everything."""

    def attach(self, stats: Callable[[], QueueStats]) -> None: ...
    def added(self) -> None: ...
    def delayed(self) -> None: ...
    def started(self, waited_seconds: float) -> None: ...
    def finished(self, worked_seconds: float) -> None: ...


class PrometheusQueueMetrics:
    """The `workqueue_*` metrics, under the names that dashboards for Go controllers query.

    Make one per registry, and share it among queues.
    """

    def __init__(self, registry: CollectorRegistry) -> None:
        gauge = partial(Gauge, labelnames=_LABELS, registry=registry)
        counter = partial(Counter, labelnames=_LABELS, registry=registry)
        histogram = partial(Histogram, labelnames=_LABELS, buckets=_BUCKETS, registry=registry)
        self._depth = gauge(
            "workqueue_depth",
            "Keys ready to be handed to a worker.",
            labelnames=(*_LABELS, "priority"),
        )
        self._unfinished = gauge(
            "workqueue_unfinished_work_seconds",
            "Time spent so far on all the keys in progress. Steady growth means stuck workers.",
        )
        self._longest_running = gauge(
            "workqueue_longest_running_processor_seconds",
            "Time spent so far on the oldest key in progress.",
        )
        self._adds = counter(
            "workqueue_adds_total", "Keys added, not counting those that were already waiting."
        )
        self._retries = counter(
            "workqueue_retries_total", "Keys added with a delay or a rate limit."
        )
        self._queue_duration = histogram(
            "workqueue_queue_duration_seconds", "Time that a key waited for a worker."
        )
        self._work_duration = histogram(
            "workqueue_work_duration_seconds", "Time that a worker spent on a key."
        )

    def for_queue(self, name: str) -> QueueMetrics:
        """The `metrics` argument for one queue. Both labels get `name`."""
        return _Series(self, (name, name))


class _Series:
    def __init__(self, families: PrometheusQueueMetrics, labels: tuple[str, str]) -> None:
        self._normal_depth = families._depth.labels(*labels, "normal")
        self._low_priority_depth = families._depth.labels(*labels, "low")
        self._unfinished = families._unfinished.labels(*labels)
        self._longest_running = families._longest_running.labels(*labels)
        self._adds = families._adds.labels(*labels)
        self._retries = families._retries.labels(*labels)
        self._queue_duration = families._queue_duration.labels(*labels)
        self._work_duration = families._work_duration.labels(*labels)

    def attach(self, stats: Callable[[], QueueStats]) -> None:
        self._normal_depth.set_function(lambda: stats().normal_depth)
        self._low_priority_depth.set_function(lambda: stats().low_priority_depth)
        self._unfinished.set_function(lambda: stats().unfinished_seconds)
        self._longest_running.set_function(lambda: stats().longest_running_seconds)

    def added(self) -> None:
        self._adds.inc()

    def delayed(self) -> None:
        self._retries.inc()

    def started(self, waited_seconds: float) -> None:
        self._queue_duration.observe(waited_seconds)

    def finished(self, worked_seconds: float) -> None:
        self._work_duration.observe(worked_seconds)
