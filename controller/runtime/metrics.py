"""The controller's metrics, under the names that controller-runtime and Kubeflow use."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from http import HTTPStatus

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily, Metric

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
        self._node_failures = counter(
            "trainwarden_node_failures_total",
            "Failures of jobs, by the node on which they began.",
            "node",
            "cause",
        )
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
            # Also by zero: a series that first appears at one shows no increase.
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
        if pods:
            self._count(job, "restarted", pods)

    def node_failed(self, node: str, cause: str) -> None:
        """The series never expire, so `node` must come from a pod that its kubelet took up."""
        self._node_failures.labels(node, as_label(cause)).inc()

    def job_expired(self, job: Job) -> None:
        self._count(job, "deleted")

    def _count(self, job: Job, name: str, amount: int = 1) -> None:
        if job.kind.framework:
            self._training_jobs[name].labels(job.namespace, job.kind.framework).inc(amount)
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
