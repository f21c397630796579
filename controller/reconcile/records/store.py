"""The records in the cluster: a slim cache of them, their writes, and their pruning."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from controller.api.job_record import JOB_RECORDS, CachedRecord
from controller.api.objects import Child
from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.source import ApiSource, decode_leniently
from controller.reconcile.keys import BY_NAMESPACE, NAMESPACE
from controller.records import retention
from controller.records.content import Record
from controller.settings import Settings
from informers import Handler, Informer, InformerFactory

log = logging.getLogger(__name__)

NO_CRD = f"the CRD {JOB_RECORDS} is not installed; `trainwarden doctor` says how to add it"
# A namespace loses at most this many records in a round. The pause also lets the cache catch up.
_PRUNED_AT_ONCE, PRUNE_PAUSE_SECONDS = 25, 1.0
_PRUNE_RETRY_SECONDS = 300.0
_METADATA = msgspec.json.Decoder(Child)


class RecordStore:
    """Calls `on_added(namespace)` for each record that it learns of. Any thread may use it."""

    def __init__(
        self,
        client: Client,
        factory: InformerFactory,
        settings: Settings,
        on_added: Callable[[str], None],
    ) -> None:
        self._client = client
        self._factory = factory
        self._namespace = settings.namespace
        self._settings = settings.history
        self._on_added = on_added
        self._informer: Informer[CachedRecord] | None = None

    def watch(self, *, installed: bool) -> None:
        """Starts or stops the cache, as the CRD comes and goes. Only one thread calls it."""
        if installed and self._informer is None:
            source = ApiSource(self._client, JOB_RECORDS, CachedRecord, namespace=self._namespace)
            informer = self._factory.informer(str(JOB_RECORDS), source, indexes=BY_NAMESPACE)
            informer.add_handler(Handler(on_add=lambda new, _: self._on_added(new.namespace)))
            self._informer = informer
        elif self._informer and not installed:
            self._informer = None
            self._factory.remove(str(JOB_RECORDS))

    @property
    def may_lack_crd(self) -> bool:
        """False while the watch works, which proves that the CRD is there."""
        informer = self._informer
        return informer is None or informer.last_error is not None

    def trouble(self) -> str | None:
        """Why the cache cannot be trusted: empty while it only loads, and None if it can."""
        if (informer := self._informer) is None:
            return NO_CRD
        if informer.has_synced() and not informer.relist_pending():
            return None
        return str(informer.last_error or "")

    def get(self, namespace: str, name: str) -> CachedRecord | None:
        informer = self._informer
        return informer.store.get(f"{namespace}/{name}") if informer else None

    def of_namespace(self, namespace: str) -> list[CachedRecord]:
        informer = self._informer
        return informer.store.by_index(NAMESPACE, namespace) if informer else []

    def write(self, namespace: str, record: Record) -> str:
        """Creates or replaces it, and returns its UID. Raises KubeError."""
        if self.get(namespace, record.name) is None:
            try:
                reply = self._client.create(JOB_RECORDS, namespace, record.body())
                return decode_leniently(_METADATA, reply).uid
            except ApiError as error:
                if error.reason != "AlreadyExists":
                    raise
        parts = {"/metadata/labels": record.labels, "/spec": record.spec}
        patch = [{"op": "add", "path": path, "value": value} for path, value in parts.items()]
        reply = self._client.json_patch(JOB_RECORDS, namespace, record.name, patch)
        return decode_leniently(_METADATA, reply).uid

    def prune(self, namespace: str) -> float | None:
        """Deletes some of the surplus. Returns the seconds until there may be more to delete."""
        if self.trouble() is not None:
            return PRUNE_PAUSE_SECONDS if self._informer else None
        records, now = self.of_namespace(namespace), datetime.now(UTC)
        if not (doomed := retention.surplus(records, self._settings, now)):
            expiry = retention.next_expiry(records, self._settings)
            return (expiry - now).total_seconds() if expiry else None
        refusal = None
        for each in doomed[:_PRUNED_AT_ONCE]:
            # One record that a policy protects must not keep all later ones.
            refusal = self._delete(each) or refusal
        if refusal:
            log.warning(
                "Cannot delete old records", extra={"namespace": namespace, "error": refusal}
            )
        return _PRUNE_RETRY_SECONDS if refusal else PRUNE_PAUSE_SECONDS

    def _delete(self, record: CachedRecord) -> KubeError | None:
        try:
            self._client.delete(JOB_RECORDS, record.namespace, record.name, uid=record.metadata.uid)
        except KubeError as error:
            is_gone = isinstance(error, ApiError) and error.code in (404, 409)
            return None if is_gone else error
        return None
