"""Metrics that are read from the caches at each scrape, and so never go stale or pile up."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from prometheus_client import CollectorRegistry, Gauge
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller.api.cause import Block, Failure
from controller.api.status import JobStatus, Phase
from controller.reconcile.caches import Caches
from controller.reconcile.records.recorder import Recorder
from controller.runtime.metrics import Labels, gauge
from informers import InformerFactory

_OUR_REASONS = frozenset({*Block, *Failure})


class JobCollector(Collector):
    def __init__(self, caches: Caches, records: Recorder) -> None:
        self._caches = caches
        self._records = records

    def collect(self) -> Iterator[Metric]:
        info = GaugeMetricFamily(
            "mpi_operator_job_info", "One for each MPIJob.", labels=("launcher", "namespace")
        )
        by_kind, by_namespace, silent = Counter[Labels](), Counter[Labels](), Counter[Labels]()
        for kind, job in self._caches.jobs():
            namespace = job.metadata.namespace
            state, reason = _state_of(kind.read_status(job))
            by_kind[kind.name, state, reason] += 1
            by_namespace[namespace, state, reason] += 1
            silent[(namespace,)] += reason == Block.NO_PROGRESS
            if kind.framework is None:
                info.add_metric((f"{job.metadata.name}-launcher", namespace), 1)
        yield info
        help_ = "Jobs by present state. Only Blocked and Failed have a reason."
        yield gauge("jobs", help_, ("kind", "state", "reason"), by_kind)
        help_ = "Jobs by namespace and present state."
        yield gauge("namespace_jobs", help_, ("job_namespace", "state", "reason"), by_namespace)
        help_ = "Running jobs whose pods have all gone silent."
        yield gauge("jobs_without_progress", help_, ("job_namespace",), silent)
        help_ = "Jobs whose record cannot be written, and is being retried."
        failing = Counter[Labels](dict.fromkeys(silent, 0))
        failing.update((namespace,) for namespace in self._records.failing())
        yield gauge("jobs_without_record", help_, ("job_namespace",), failing)


def _state_of(status: JobStatus) -> tuple[str, str]:
    """Users can write a status too, so a reason that is not one of ours becomes `Other`."""
    phase = status.phase
    condition = status.condition(phase) if phase in (Phase.BLOCKED, Phase.FAILED) else None
    reason = "" if condition is None else condition.reason
    return phase or "None", reason if not reason or reason in _OUR_REASONS else "Other"


class InformerCollector(Collector):
    def __init__(self, informers: InformerFactory) -> None:
        self._informers = informers
        self._errors: Counter[str] = Counter()

    def failed(self, name: str) -> None:
        """Called on that informer's thread alone."""
        self._errors[name] += 1

    def collect(self) -> Iterator[Metric]:
        def family(name: str, help_: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"trainwarden_informer_{name}", help_, labels=("informer",))

        synced = family("synced", "1 once the first list is in.")
        size = family("objects", "Objects in the cache.")
        contact = family("last_contact_seconds", "Since the API server last sent it anything.")
        errors = CounterMetricFamily(
            "trainwarden_informer_errors", "Lists and watches that failed.", labels=("informer",)
        )
        for informer in self._informers:
            errors.add_metric((informer.name,), self._errors[informer.name])
            synced.add_metric((informer.name,), informer.has_synced())
            size.add_metric((informer.name,), len(informer.store))
            if informer.last_contact is not None:
                contact.add_metric((informer.name,), time.monotonic() - informer.last_contact)
        yield from (synced, size, contact, errors)


def report_replica(
    registry: CollectorRegistry, lease: str, leads: Callable[[], bool], ready: Callable[[], bool]
) -> None:
    """Adds the gauges that say whether this replica leads, and whether it is ready."""
    new_gauge = partial(Gauge, registry=registry)
    help_ = "1 if this replica is the one that runs jobs."
    new_gauge("leader_election_master_status", help_, ["name"]).labels(lease).set_function(leads)
    new_gauge("mpi_operator_is_leader", help_).set_function(leads)
    new_gauge("trainwarden_ready", "1 if /readyz passes.").set_function(ready)
