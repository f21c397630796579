"""Starts informers for the kinds that are installed, and reports why we are not ready."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from controller.api.job import Kind
from controller.api.job_record import JOB_RECORDS
from controller.cluster.other_operators import find_other_operators
from controller.cluster.survey import Survey, Surveyor, optional_resources
from controller.kinds import TRAINJOB
from controller.kube.client import Client
from controller.kube.errors import KubeError, TransportError
from controller.kube.resources import NAMESPACES, Resource
from controller.reconcile.caches import Caches
from controller.reconcile.records.recorder import Recorder
from controller.runtime.health import Results
from informers import Informer, InformerFactory

log = logging.getLogger(__name__)

# A survey that has not succeeded for this long is hanging on a silent API server.
SURVEY_STALE_SECONDS = 20.0
_LOOKOUT_PERIOD_SECONDS = 60.0


class Monitor:
    """One thread drives it; any may read `readiness`."""

    def __init__(
        self,
        client: Client,
        informers: InformerFactory,
        caches: Caches,
        records: Recorder,
        enabled: Sequence[Kind],
        namespace: str | None,
    ) -> None:
        self._client = client
        self._informers = informers
        self._caches = caches
        self._records = records
        self._enabled = enabled
        self._surveyor = Surveyor(client, enabled, namespace)
        self._survey: Survey | None = None
        self._surveyed_at = time.monotonic()
        self._api_error: str | None = "no answer yet"
        self._next_lookout = 0.0

    def survey(self) -> Survey:
        """Raises KubeError, having logged it."""
        try:
            return self._surveyor.take(
                wants_nodes=self._caches.features.wants_nodes,
                seeks_records=self._records.seeks_crd,
            )
        except KubeError as error:
            if str(error) != self._api_error:
                log.error("Cannot use the API server", extra={"error": error})
            self._api_error = str(error)
            if isinstance(error, TransportError):
                # What silenced this connection has probably silenced the watches too.
                self._client.reconnect()
            raise

    def follow(self, survey: Survey) -> None:
        """Starts and stops informers to match what the survey found."""
        before = self._survey
        if before and self._api_error:
            log.info("The API server answers again")
        if survey.lacking and (before is None or survey.lacking != before.lacking):
            log.error("Permissions are missing", extra={"detail": survey.lacking})
        if survey.lacks_nodes and not (before and before.lacks_nodes):
            log.warning("May not list and watch nodes, so no job leaves one before its drain")
        if survey.lacks_claims and not (before and before.lacks_claims):
            log.warning("May not list and watch DRA claims, so their devices are not counted")
        for resource, installed in survey.optional.items():
            if before is None or installed != before.optional[resource]:
                self._follow_optional(resource, installed=installed)
        if before is None or survey.shared != before.shared:
            self._follow_shared(survey.shared)
        if before is None or survey.kinds != before.kinds:
            self._serve(survey.kinds)
        self._records.review(has_crd=survey.has_records)
        self._informers.start()
        self._survey, self._surveyed_at, self._api_error = survey, time.monotonic(), None

    def warn_of_other_operators(self) -> None:
        if self._api_error or time.monotonic() < self._next_lookout:
            return
        self._next_lookout = time.monotonic() + _LOOKOUT_PERIOD_SECONDS
        with suppress(KubeError):  # The next survey reports it.
            trainjob = any(kind.name.lower() == TRAINJOB for kind in self._enabled)
            for sign in find_other_operators(self._client, trainjob=trainjob):
                log.warning(
                    "Another operator is running and will fight over jobs: delete its Deployment",
                    extra={"found": sign},
                )

    def vital_informers(self) -> list[Informer[Any]]:
        return list(filter(self.is_vital, self._informers))

    def is_vital(self, informer: Informer[Any]) -> bool:
        """False for a feature's cache, whose trouble blocks only the jobs that need it."""
        optional = (*optional_resources(self._enabled), JOB_RECORDS)
        return informer.name not in map(str, optional) and not self._caches.features.has(informer)

    def readiness(self) -> Results:
        silence = time.monotonic() - self._surveyed_at
        stale = f"no answer for {silence:.0f} s" if silence > SURVEY_STALE_SECONDS else None
        survey = self._survey
        no_crds = "no job CRD is installed; `trainwarden manifests --crds` prints them"
        return {
            "api-server": self._api_error or stale,
            "permissions": survey.lacking if survey else None,
            "crds": no_crds if survey and not survey.kinds else None,
            **{f"informer-{each.name}": _trouble_of(each) for each in self.vital_informers()},
        }

    def _follow_optional(self, resource: Resource, *, installed: bool) -> None:
        self._caches.watch_optional(resource, installed=installed)
        if not installed and any(resource == kind.pod_group_resource for kind in self._enabled):
            log.error("No CRD is installed for a feature", extra={"resource": resource})

    def _follow_shared(self, resources: list[Resource]) -> None:
        if NAMESPACES not in resources:
            log.warning("May not list and watch Namespaces, so their defaults do not apply")
        self._caches.features.watch(resources, self._enabled)
        self._caches.replay()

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


def _trouble_of(informer: Informer[Any]) -> str | None:
    if error := informer.last_error:
        return str(error)
    return None if informer.has_synced() else "has not synced yet"
