"""Queue metrics under the names that dashboards for Go controllers already query."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from workqueue._metrics import QueueMetrics, QueueStats

_LABELS = ("name", "controller")
_BUCKETS = tuple(float(f"1e{exponent}") for exponent in range(-8, 4))


class PrometheusQueueMetrics:
    """The `workqueue_*` families. Make one per registry, and share it among queues."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._depth = Gauge(
            "workqueue_depth",
            "Keys ready to be handed to a worker.",
            (*_LABELS, "priority"),
            registry=registry,
        )
        self._unfinished = Gauge(
            "workqueue_unfinished_work_seconds",
            "Time spent so far on all the keys in progress. Steady growth means stuck workers.",
            _LABELS,
            registry=registry,
        )
        self._longest_running = Gauge(
            "workqueue_longest_running_processor_seconds",
            "Time spent so far on the oldest key in progress.",
            _LABELS,
            registry=registry,
        )
        self._adds = Counter(
            "workqueue_adds_total",
            "Keys added, not counting those that were already waiting.",
            _LABELS,
            registry=registry,
        )
        self._retries = Counter(
            "workqueue_retries_total",
            "Keys added with a delay or a rate limit.",
            _LABELS,
            registry=registry,
        )
        self._queue_duration = Histogram(
            "workqueue_queue_duration_seconds",
            "Time that a key waited for a worker.",
            _LABELS,
            buckets=_BUCKETS,
            registry=registry,
        )
        self._work_duration = Histogram(
            "workqueue_work_duration_seconds",
            "Time that a worker spent on a key.",
            _LABELS,
            buckets=_BUCKETS,
            registry=registry,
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
