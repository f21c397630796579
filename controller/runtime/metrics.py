"""The controller's metrics, under the names that controller-runtime and Kubeflow use."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from http import HTTPStatus

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller.api.job import Job, Kind
from controller.api.status import Phase
from controller.diagnosis.causes import as_label
from controller.runtime.http_server import Response, Routes

_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_START_BUCKETS = (1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 21600)
_COUNTED_AS = {Phase.CREATED: "created", Phase.SUCCEEDED: "successful", Phase.FAILED: "failed"}
_JOB_COUNTS = {
    "created": "Jobs that got their first condition.",
    "successful": "Jobs that succeeded.",
    "failed": "Jobs that failed, for any reason.",
    "restarted": "Pods replaced after they failed or were disrupted.",
    "deleted": "Jobs deleted when their TTL was up.",
}

Labels = tuple[str, ...]


@dataclass
class PassOutcome:
    again_in: float | None = None


class Total(Collector):
    """The counter `trainwarden_<name>_total`, for labels that are not known in advance.

    A series is 0 in its first scrape, because Prometheus sees no increase in a first sample.
    """

    def __init__(self, name: str, help_: str, labels: Labels) -> None:
        self._family = partial(CounterMetricFamily, f"trainwarden_{name}", help_, labels=labels)
        self._lock = threading.Lock()
        self._amounts: dict[Labels, float] = defaultdict(float)
        self._scraped: set[Labels] = set()

    def add(self, labels: Labels, amount: float) -> None:
        with self._lock:
            self._amounts[labels] += amount

    def collect(self) -> list[Metric]:
        metric = self._family()
        with self._lock:
            for labels, amount in self._amounts.items():
                metric.add_metric(labels, amount if labels in self._scraped else 0)
            self._scraped = set(self._amounts)
        return [metric]


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def counter(name: str, help_: str, *labels: str) -> Counter:
            return Counter(name, help_, labels, registry=self.registry)

        prefix = "controller_runtime_reconcile"
        self._passes = counter(f"{prefix}_total", "Passes.", "controller", "result")
        self._errors = counter(f"{prefix}_errors_total", "Passes that failed.", "controller")
        self._bugs = counter(f"{prefix}_panics_total", "Passes that hit a bug.", "controller")
        self._durations = Histogram(
            f"{prefix}_time_seconds",
            "The length of a pass.",
            ("controller",),
            buckets=_BUCKETS,
            registry=self.registry,
        )
        requests = counter(
            "rest_client_requests_total", "Requests to the API server.", "code", "method", "host"
        )
        self._requests_by = cache(requests.labels)
        self._start_latency = Histogram(
            "trainwarden_job_start_seconds",
            "From the submission of a job until it first runs, time in a queue included.",
            ("kind",),
            buckets=_START_BUCKETS,
            registry=self.registry,
        )
        self._node_failures = Total(
            "node_failures", "Failures of jobs, by the node on which they began.", ("node", "cause")
        )
        self.registry.register(self._node_failures)
        self._training_jobs = {
            name: counter(
                f"training_operator_jobs_{name}_total", help_, "job_namespace", "framework"
            )
            for name, help_ in _JOB_COUNTS.items()
        }
        self._mpi_jobs = {
            name: counter(f"mpi_operator_jobs_{name}_total", _JOB_COUNTS[name])
            for name in _COUNTED_AS.values()
        }

    @contextmanager
    def reconciling(self, kind: Kind) -> Iterator[PassOutcome]:
        controller, outcome, result = _controller_of(kind), PassOutcome(), "error"
        started = time.monotonic()
        try:
            yield outcome
            result = "success" if outcome.again_in is None else "requeue_after"
        finally:
            self._durations.labels(controller).observe(time.monotonic() - started)
            self._passes.labels(controller, result).inc()
            # They are raised by 0 too, because a series that begins at 1 shows no increase.
            self._errors.labels(controller).inc(result == "error")
            self._bugs.labels(controller).inc(0)

    def bug(self, kind: Kind) -> None:
        self._bugs.labels(_controller_of(kind)).inc()

    def request(self, host: str, method: str, code: str) -> None:
        self._requests_by(code, method, host).inc()

    def job_became(self, job: Job, condition_type: str) -> None:
        submitted = job.metadata.creation_timestamp
        if condition_type == Phase.RUNNING and submitted and not job.state.lifetime.ran:
            self._start_latency.labels(job.kind.name).observe(time.time() - submitted.timestamp())
        for phase, name in _COUNTED_AS.items():
            if phase == condition_type:
                self._count(job, name)

    def job_restarted(self, job: Job, pods: int) -> None:
        self._count(job, "restarted", pods)

    def node_failed(self, node: str, cause: str) -> None:
        """The series never expire, so `node` must come from a pod that its kubelet took up."""
        self._node_failures.add((node, as_label(cause)), 1)

    def job_expired(self, job: Job) -> None:
        self._count(job, "deleted")

    def _count(self, job: Job, name: str, amount: int = 1) -> None:
        if job.kind.framework:
            # The others are raised by 0, so that a namespace's first failure shows as an increase.
            for each, counter in self._training_jobs.items():
                counter.labels(job.namespace, job.kind.framework).inc(amount * (each == name))
        elif name in self._mpi_jobs:
            self._mpi_jobs[name].inc(amount)


def gauge(name: str, help_: str, labels: Labels, amounts: Mapping[Labels, int]) -> Metric:
    """The gauge `trainwarden_<name>` as it is now, for a collector that makes it in each scrape."""
    metric = GaugeMetricFamily(f"trainwarden_{name}", help_, labels=labels)
    for values, amount in amounts.items():
        metric.add_metric(values, amount)
    return metric


def metrics_routes(registry: CollectorRegistry) -> Routes:
    """`/metrics`, in Prometheus' text format."""
    return {
        "/metrics": lambda _: Response(HTTPStatus.OK, generate_latest(registry), _PROMETHEUS_TEXT)
    }


def _controller_of(kind: Kind) -> str:
    return f"{kind.name.lower()}-controller"
