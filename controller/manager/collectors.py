"""Metrics that are read from the caches at each scrape, and so never go stale or pile up."""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller.api.cause import Block, Failure
from controller.api.job import Kind
from controller.api.status import JobStatus, Phase
from controller.reconcile.caches import Caches
from informers import InformerFactory

_OUR_REASONS = frozenset({*Block, *Failure})


class JobCollector(Collector):
    def __init__(self, caches: Caches) -> None:
        self._caches = caches

    def collect(self) -> Iterator[Metric]:
        info = GaugeMetricFamily(
            "mpi_operator_job_info", "One for each MPIJob.", labels=("launcher", "namespace")
        )
        counts: Counter[tuple[str, str, str]] = Counter()
        silent: Counter[str] = Counter()
        by_namespace: Counter[tuple[str, str, str]] = Counter()
        for kind, job in self._caches.jobs():
            state = _state_of(kind, kind.read_status(job))
            counts[state] += 1
            by_namespace[job.metadata.namespace, *state[1:]] += 1
            silent[job.metadata.namespace] += state[2] == Block.NO_PROGRESS
            if kind.framework is None:
                info.add_metric((f"{job.metadata.name}-launcher", job.metadata.namespace), 1)
        jobs = GaugeMetricFamily(
            "trainwarden_jobs",
            "Jobs by present state. Only Blocked and Failed have a reason.",
            labels=("kind", "state", "reason"),
        )
        for labels, number in counts.items():
            jobs.add_metric(labels, number)
        without_progress = GaugeMetricFamily(
            "trainwarden_jobs_without_progress",
            "Running jobs whose pods have all gone silent.",
            labels=("job_namespace",),
        )
        for namespace, number in silent.items():
            without_progress.add_metric((namespace,), number)
        of_teams = GaugeMetricFamily(
            "trainwarden_namespace_jobs",
            "Jobs by namespace and present state.",
            labels=("job_namespace", "state", "reason"),
        )
        for labels, number in by_namespace.items():
            of_teams.add_metric(labels, number)
        yield from (info, jobs, of_teams, without_progress)


def _state_of(kind: Kind, status: JobStatus) -> tuple[str, str, str]:
    """Users can write a status too, so a reason that is not one of ours becomes `Other`."""
    phase = status.phase
    condition = status.condition(phase) if phase in (Phase.BLOCKED, Phase.FAILED) else None
    reason = "" if condition is None else condition.reason
    return kind.name, phase or "None", reason if not reason or reason in _OUR_REASONS else "Other"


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


class ReplicaCollector(Collector):
    """Reports whether this replica leads, and whether it is ready."""

    def __init__(self, lease: str, leads: Callable[[], bool], ready: Callable[[], bool]) -> None:
        self._lease = lease
        self._leads = leads
        self._ready = ready

    def collect(self) -> Iterator[Metric]:
        leads, help_ = self._leads(), "1 if this replica is the one that runs jobs."
        status = GaugeMetricFamily("leader_election_master_status", help_, labels=("name",))
        status.add_metric((self._lease,), leads)
        yield status
        yield GaugeMetricFamily("mpi_operator_is_leader", help_, value=leads)
        yield GaugeMetricFamily("trainwarden_ready", "1 if /readyz passes.", value=self._ready())
