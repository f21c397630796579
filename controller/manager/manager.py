"""Runs the controller: starts its parts in order, keeps watch over them, and stops them."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from controller.api.job import Kind
from controller.cluster import permissions
from controller.kube import access
from controller.kube.client import Client
from controller.kube.errors import ApiError, CredentialsError, KubeError
from controller.manager.collectors import InformerCollector, JobCollector, report_replica
from controller.manager.monitor import Monitor
from controller.reconcile.context import Context
from controller.reconcile.keys import Key, NamespaceKey
from controller.reconcile.one_pass import RetryError
from controller.reconcile.reconciler import Reconciler
from controller.reconcile.triggers import Triggers
from controller.runtime.elector import Elector
from controller.runtime.health import Results
from controller.runtime.metrics import Metrics
from controller.settings import Settings
from informers import Informer, InformerFactory
from workqueue import (
    ExponentialLimiter,
    FairShare,
    PrometheusQueueMetrics,
    RateLimitingQueue,
    Workers,
)

log = logging.getLogger(__name__)

SURVEY_PERIOD_SECONDS = 5.0
# Within the 30 s that a kubelet allows by default.
DRAIN_SECONDS = 20.0
# Far below client-go's caps, which would leave a job idle for minutes after an outage.
_MAX_RETRY_SECONDS = 10.0
_INFORMER_BACKOFF = (0.8, 5.0)
_SYNC_POLL_SECONDS = 0.05
# Each namespace gets at most one share of the workers. A pass waits for its requests, so a
# webhook that hangs holds a whole share, and the other tenants go on with the rest.
WORKER_SHARES = 4


class FatalError(Exception):
    """The controller cannot start, or has lost its Lease. The message says why."""


class Manager:
    def __init__(
        self, client: Client, metrics: Metrics, enabled: Sequence[Kind], settings: Settings
    ) -> None:
        self._client = client
        self._settings = settings
        self._stopping = threading.Event()
        self._queue = RateLimitingQueue[Key](
            limiter=ExponentialLimiter(cap=_MAX_RETRY_SECONDS),
            metrics=PrometheusQueueMetrics(metrics.registry).for_queue("jobs"),
            share=FairShare(lambda key: key.namespace, settings.threads),
        )
        self._informers = InformerFactory(
            on_error=self._on_watch_error,
            backoff=_INFORMER_BACKOFF,
            watch_timeout=settings.watch_timeout,
        )
        self._triggers = Triggers(self._queue)
        context = Context(client, self._informers, settings, self._triggers, metrics)
        self._caches, self._context = context.caches, context
        self._worker_count = settings.threads * (1 if settings.namespace else WORKER_SHARES)
        self._workers = Workers(
            self._queue,
            Reconciler(context).reconcile,
            count=self._worker_count,
            name="jobs",
            on_error=self._on_pass_error,
        )
        self._monitor = Monitor(
            client, self._informers, self._caches, context.records, enabled, settings.namespace
        )
        self._lease = settings.lease(client.credentials.namespace)
        self._elector = None
        if self._lease:
            self._elector = Elector(
                client, *self._lease, on_elected=self._on_elected, on_lost=self._on_lost
            )
            client.guard_writes(self._elector.check)
        self._synced = False
        self._denied: ApiError | None = None
        self._lost: str | None = None
        self._informer_metrics = InformerCollector(self._informers)
        of_jobs = JobCollector(self._caches, context.records)
        for collector in (of_jobs, context.usage, self._informer_metrics):
            metrics.registry.register(collector)
        lease_name = self._lease[1] if self._lease else ""
        report_replica(metrics.registry, lease_name, self.leads, self._is_ready)

    def run(self) -> None:
        """Returns after `stop`. Raises FatalError."""
        self._context.recorder.start()
        try:
            if self._elector:
                self._elector.look()
            if self._sync_caches():
                if self._elector:
                    self._elector.start()
                else:
                    self._start_workers()
                self._synced = True
                self._keep_watch()
        finally:
            self._shut_down()
        if self._lost:
            raise FatalError(self._lost)

    def stop(self) -> None:
        """Makes `run` drain and return."""
        self._stopping.set()

    def liveness(self) -> Results:
        """Fails only for a fault that a restart would cure. `watching_threads` finds the rest."""
        longest = self._workers.longest_running()
        is_wedged = longest > self._settings.wedged_after and not self._stopping.is_set()
        return {"progress": f"one pass has taken {longest:.0f} s" if is_wedged else None}

    def readiness(self) -> Results:
        """A standby is ready too: it serves the webhook, and a rollout must get past it."""
        return {
            **self._monitor.readiness(),
            **({"lease": self._elector.last_error} if self._elector else {}),
            "workers": None if self._synced else "waiting for the caches to sync",
            "shutdown": "stopping" if self._stopping.is_set() else None,
        }

    def _is_ready(self) -> bool:
        return not any(self.readiness().values())

    def leads(self) -> bool:
        """True if this replica is the one that may write."""
        return self._elector.leads() if self._elector else self._triggers.enabled

    def _sync_caches(self) -> bool:
        """True if they synced before `stop` was called."""
        timeout = self._settings.cache_sync_timeout
        began = next_survey = time.monotonic()
        surveyed = False
        while not self._stopping.is_set():
            is_due = time.monotonic() >= next_survey
            if is_due or self._denied:
                surveyed = self._survey_strictly() or surveyed
                next_survey = time.monotonic() + (SURVEY_PERIOD_SECONDS if surveyed else 1)
            slow = [each for each in self._monitor.vital_informers() if not each.has_synced()]
            if surveyed and not slow:
                return True
            if is_due and slow:
                log.info(
                    "Waiting for caches to sync",
                    extra={"outstanding": ",".join(each.name for each in slow)},
                )
            if timeout is not None and time.monotonic() - began > timeout:
                causes = (f"{name}: {cause}" for name, cause in self.readiness().items() if cause)
                raise FatalError(f"caches did not sync in {timeout:g} s ({'; '.join(causes)})")
            if slow and slow[0].alive():
                slow[0].wait_for_sync(_SYNC_POLL_SECONDS)
            else:
                self._stopping.wait(_SYNC_POLL_SECONDS)
        return False

    def _survey_strictly(self) -> bool:
        """True if the API server answered. At start, a refusal is a mistake in the install."""
        refused: KubeError | None = self._denied
        try:
            survey = self._monitor.survey()
            of_lease = permissions.of_lease(self._lease[0]) if self._lease else []
            missing = survey.missing + access.missing_permissions(self._client, of_lease)
        except KubeError as error:
            if not (_is_denial(error) or isinstance(error, CredentialsError)):
                return False
            refused, missing = error, []
        if missing:
            raise FatalError(permissions.describe_missing(access.identity(self._client), missing))
        if refused:
            raise FatalError(f"{access.identity(self._client)} was refused: {refused}")
        self._monitor.follow(survey)
        return True

    def _keep_watch(self) -> None:
        self._monitor.warn_of_other_operators()
        while not self._stopping.wait(SURVEY_PERIOD_SECONDS):
            with suppress(KubeError):  # It has been logged, and /readyz shows it.
                self._monitor.follow(self._monitor.survey())
            self._monitor.warn_of_other_operators()

    def _on_elected(self, another_may_have_led: bool) -> None:
        take_over = self._take_over if another_may_have_led else self._start_workers
        threading.Thread(target=take_over, name="take-over", daemon=True).start()

    def _take_over(self) -> None:
        # List again: a standby's watches may not have shown the last leader's writes yet.
        for informer in self._informers:
            informer.relist()
        # Do not wait for a list that fails. Passes block only the jobs that need that cache.
        vital = self._monitor.vital_informers()
        while any(each.relist_pending() and each.alive() and not each.last_error for each in vital):
            if self._stopping.wait(_SYNC_POLL_SECONDS):
                return
        self._start_workers()

    def _start_workers(self) -> None:
        self._triggers.enabled = True
        self._caches.replay()
        for pool in (self._workers, *self._context.logs.pools):
            pool.start()
        self._context.records.start()
        log.info("Started workers", extra={"count": self._worker_count})

    def _on_lost(self, cause: str) -> None:
        self._lost = cause
        self._stopping.set()

    def _shut_down(self) -> None:
        """Stops the workers first, which need the rest. The Lease goes once nothing can write."""
        self._stopping.set()
        drained = self._workers.stop(0 if self._lost else DRAIN_SECONDS)
        if not drained:
            log.warning("Abandoned passes that were under way")
        for pool in (*self._context.logs.pools, self._context.records.workers):
            pool.stop(timeout=0)
        self._context.recorder.stop()
        if self._elector:
            self._elector.stop(release=drained)
        self._informers.stop(timeout=1)
        self._client.close()
        self._context.pool.shutdown(wait=False, cancel_futures=True)

    def _on_watch_error(self, informer: Informer[Any], error: Exception) -> None:
        self._informer_metrics.failed(informer.name)
        if self._monitor.is_vital(informer) and isinstance(error, ApiError) and _is_denial(error):
            self._denied = error

    def _on_pass_error(self, key: Key, error: Exception) -> None:
        if isinstance(key, NamespaceKey):
            log.error("Cannot share out quotas", exc_info=error, extra={"namespace": key.namespace})
        # Keep the job's own timer, so that the queue's back-off does not delay a deadline.
        if isinstance(error, RetryError) and error.again_in is not None:
            self._queue.add_after(key, error.again_in)


def _is_denial(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.code in (401, 403)
