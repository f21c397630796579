"""Runs the controller: starts its parts in order, keeps watch over them, and stops them."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from controller.events import EventRecorder
from controller.health import Results
from controller.kube import access
from controller.kube.client import Client
from controller.kube.errors import ApiError, CredentialsError, KubeError, TransportError
from controller.kube.resources import Resource
from controller.metrics import Metrics
from controller.model.kind import Kind
from controller.model.objects import Child
from controller.reconcile.batches import MAX_BATCH
from controller.reconcile.caches import GANG_INFORMERS, Caches
from controller.reconcile.keys import JobKey
from controller.reconcile.one_pass import Context, RetryError
from controller.reconcile.reconciler import Reconciler
from controller.rivals import find_rivals
from controller.settings import Settings
from controller.survey import Survey, take_survey
from informers import Informer, InformerFactory
from workqueue import ExponentialLimiter, PrometheusQueueMetrics, RateLimitingQueue, Workers

log = logging.getLogger(__name__)

SURVEY_PERIOD_SECONDS = 5.0
# A survey that has not succeeded for this long is hanging on a silent API server.
SURVEY_STALE_SECONDS = 20.0
# Within the 30 s that a kubelet allows by default.
DRAIN_SECONDS = 20.0
# Far below client-go's caps, which would leave a job idle for minutes after an outage.
_MAX_RETRY_SECONDS = 10.0
_INFORMER_BACKOFF = (0.8, 5.0)
_LOOKOUT_PERIOD_SECONDS = 60.0
_SYNC_POLL_SECONDS = 0.05


class FatalError(Exception):
    """The controller cannot start. The message says why, and what to do."""


class Manager:
    def __init__(
        self, client: Client, metrics: Metrics, enabled: Sequence[Kind], settings: Settings
    ) -> None:
        self._client = client
        self._enabled = enabled
        self._settings = settings
        self._stopping = threading.Event()
        self._queue = RateLimitingQueue[JobKey](
            limiter=ExponentialLimiter(cap=_MAX_RETRY_SECONDS),
            metrics=PrometheusQueueMetrics(metrics.registry).for_queue("jobs"),
        )
        self._informers = InformerFactory(
            on_error=self._on_watch_error,
            backoff=_INFORMER_BACKOFF,
            watch_timeout=settings.watch_timeout,
        )
        self._caches = Caches(
            client,
            self._informers,
            settings.namespace,
            enqueue=lambda key, is_replay: self._queue.add(key, low_priority=is_replay),
            on_child_gone=self._on_child_gone,
        )
        self._recorder = EventRecorder(client)
        self._pool = ThreadPoolExecutor(MAX_BATCH, thread_name_prefix="request")
        self._reconciler = Reconciler(
            Context(client, self._caches, self._recorder, metrics, self._pool)
        )
        self._workers = Workers(
            self._queue,
            self._reconciler.reconcile,
            count=settings.threads,
            name="jobs",
            on_error=self._on_pass_error,
        )
        self._working = False
        self._survey: Survey | None = None
        self._surveyed_at = time.monotonic()
        self._api_error: str | None = "no answer yet"
        self._denied: ApiError | None = None
        self._next_lookout = 0.0
        metrics.describe_jobs(self._caches.jobs)

    def run(self) -> None:
        """Returns after `stop`. Raises FatalError, but only before any job has been touched."""
        self._recorder.start()
        try:
            if self._start():
                self._look_for_rivals()
                while not self._stopping.wait(SURVEY_PERIOD_SECONDS):
                    self._take_survey()
                    self._look_for_rivals()
        finally:
            self._stopping.set()
            # Workers first: they need the caches, the recorder and the client to finish.
            if not self._workers.stop(DRAIN_SECONDS):
                log.warning("Abandoned passes that did not finish in time")
            self._recorder.stop()
            self._informers.stop(timeout=1)
            self._client.close()
            self._pool.shutdown(wait=False, cancel_futures=True)

    def stop(self) -> None:
        """Makes `run` drain and return."""
        self._stopping.set()

    def liveness(self) -> Results:
        """Only what a restart would cure."""
        longest = self._workers.longest_running()
        dead = [informer.name for informer in self._informers if not informer.alive()]
        checks = {
            "workers": None if self._workers.alive() else "a worker or the queue's timer has died",
            "progress": f"one pass has taken {longest:.0f} s"
            if longest > self._settings.wedged_after
            else None,
            "informers": f"died: {', '.join(dead)}" if dead else None,
            "events": "the recorder has died"
            if self._working and not self._recorder.alive()
            else None,
        }
        return dict.fromkeys(checks) if self._stopping.is_set() else checks

    def readiness(self) -> Results:
        silence = time.monotonic() - self._surveyed_at
        stale = f"no answer for {silence:.0f} s" if silence > SURVEY_STALE_SECONDS else None
        survey = self._survey
        no_crds = "no job CRD is installed; `trainwarden manifests --crds` prints them"
        return {
            "api-server": self._api_error or stale,
            "permissions": survey.lacking if survey else None,
            "crds": no_crds if survey and not survey.kinds else None,
            **{f"informer-{each.name}": _trouble_of(each) for each in self._vital_informers()},
            "workers": None if self._working else "waiting for the caches to sync",
            "shutdown": "stopping" if self._stopping.is_set() else None,
        }

    def _start(self) -> bool:
        """Whether the workers were started, rather than `stop` called."""
        timeout = self._settings.cache_sync_timeout
        began = next_survey = time.monotonic()
        while not self._stopping.is_set():
            if self._denied or time.monotonic() >= next_survey:
                self._take_survey()
                next_survey = time.monotonic() + (SURVEY_PERIOD_SECONDS if self._survey else 1)
                if self._denied:
                    raise FatalError(f"{access.identity(self._client)} was refused: {self._denied}")
                if self._survey and (slow := self._unsynced()):
                    log.info("Waiting for caches to sync", extra={"outstanding": ",".join(slow)})
            if self._survey and not self._unsynced():
                self._workers.start()
                self._working = True
                log.info("Started workers", extra={"count": self._settings.threads})
                return True
            if timeout is not None and time.monotonic() - began > timeout:
                causes = (f"{name}: {cause}" for name, cause in self.readiness().items() if cause)
                raise FatalError(f"caches did not sync in {timeout:g} s ({'; '.join(causes)})")
            self._stopping.wait(_SYNC_POLL_SECONDS)
        return False

    def _vital_informers(self) -> list[Informer[Any]]:
        return [each for each in self._informers if each.name not in GANG_INFORMERS]

    def _unsynced(self) -> list[str]:
        return [each.name for each in self._vital_informers() if not each.has_synced()]

    def _look_for_rivals(self) -> None:
        if self._api_error or time.monotonic() < self._next_lookout:
            return
        self._next_lookout = time.monotonic() + _LOOKOUT_PERIOD_SECONDS
        with suppress(KubeError):  # The next survey reports it.
            for sign in find_rivals(self._client, datetime.now(UTC)):
                log.warning(
                    "Another operator is running and will fight over jobs: delete its Deployment",
                    extra={"found": sign},
                )

    def _take_survey(self) -> None:
        try:
            survey = take_survey(self._client, self._enabled, self._settings.namespace)
        except KubeError as error:
            if not self._working and (_is_denial(error) or isinstance(error, CredentialsError)):
                raise FatalError(f"{access.identity(self._client)} was refused: {error}") from error
            if str(error) != self._api_error:
                log.error("Cannot use the API server", extra={"error": error})
            self._api_error = str(error)
            if isinstance(error, TransportError):
                # What silenced this connection has probably silenced the watches too.
                self._client.reconnect()
            return
        if survey.lacking and not self._working:
            raise FatalError(survey.lacking)
        before = self._survey
        if before and self._api_error:
            log.info("The API server answers again")
        if survey.lacking and (before is None or survey.lacking != before.lacking):
            log.error("Permissions are missing", extra={"detail": survey.lacking})
        installed = survey.pod_groups_installed
        if survey.pod_groups and (before is None or installed != before.pod_groups_installed):
            self._caches.watch_gangs(survey.pod_groups, installed=installed)
            if not installed:
                log.error("No CRD is installed for gangs", extra={"resource": survey.pod_groups})
        if before is None or survey.kinds != before.kinds:
            self._serve(survey.kinds)
        self._informers.start()
        self._survey, self._surveyed_at, self._api_error = survey, time.monotonic(), None

    def _serve(self, kinds: list[Kind]) -> None:
        for kind in self._caches.kinds:
            if kind not in kinds:
                self._caches.remove_kind(kind)
        for kind in kinds:
            if kind not in self._caches.kinds:
                self._caches.add_kind(kind)
        served = [kind.name for kind in kinds]
        log.info("Serving kinds", extra={"kinds": ",".join(served) or "none"})
        if absent := sorted({kind.name for kind in self._enabled} - set(served)):
            log.warning("No CRD is installed for these kinds", extra={"kinds": ",".join(absent)})

    def _on_watch_error(self, informer: Informer[Any], error: Exception) -> None:
        vital = informer.name not in GANG_INFORMERS
        if vital and isinstance(error, ApiError) and _is_denial(error) and not self._working:
            self._denied = error

    def _on_pass_error(self, key: JobKey, error: Exception) -> None:
        # The reconciler has logged it. The queue's back-off must not delay a deadline.
        if isinstance(error, RetryError) and error.again_in is not None:
            self._queue.add_after(key, error.again_in)

    def _on_child_gone(self, key: JobKey, resource: Resource, child: Child) -> None:
        self._reconciler.on_child_gone(key, resource, child)


def _is_denial(error: KubeError) -> bool:
    return isinstance(error, ApiError) and error.code in (401, 403)


def _trouble_of(informer: Informer[Any]) -> str | None:
    if error := informer.last_error:
        return str(error)
    return None if informer.has_synced() else "has not synced yet"
