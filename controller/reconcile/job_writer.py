"""Writes to the job itself. Every write holds only for the version that the pass decided on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from controller.api import labels
from controller.api.job import Job, Kind
from controller.api.objects import Child, OpenMetadata
from controller.api.state import JobState
from controller.api.state_codec import annotations_of
from controller.api.status import JobStatus
from controller.diagnosis.refusals import Severity, classify_change
from controller.kube.client import Client
from controller.kube.errors import ApiError
from controller.kube.source import decode_leniently
from controller.lifecycle.plan import JobEvent
from controller.lifecycle.status.events import after_wait, announce, changed_conditions
from controller.reconcile.memory import Memory
from controller.runtime.events import EventRecorder, ObjectReference
from controller.runtime.metrics import Metrics

log = logging.getLogger(__name__)

_METADATA = msgspec.json.Decoder(Child)


def reference_to(kind: Kind, metadata: OpenMetadata) -> ObjectReference:
    """What a job's events are about."""
    where = metadata.namespace, metadata.name, metadata.uid
    return ObjectReference(kind.resource.api_version, kind.name, *where)


class JobWriter:
    """Lives for one pass. Events and metrics follow a write, so a retried pass repeats none."""

    def __init__(
        self, client: Client, recorder: EventRecorder, metrics: Metrics, job: Job, memory: Memory
    ) -> None:
        self._client = client
        self._recorder = recorder
        self._metrics = metrics
        self._job = job
        self._memory = memory
        self._version = job.metadata.resource_version

    @property
    def has_written(self) -> bool:
        return self._version != self._job.metadata.resource_version

    def knows(self, version: str) -> bool:
        """True if this pass has read or written that version of the job."""
        return version == self._version or version in self._memory.superseded

    def store_state(self, state: JobState) -> bytes:
        """Returns the job as it then is."""
        job = self._job
        annotations = annotations_of(state, over=job.metadata.annotations.get(labels.STATE, ""))
        metadata = {"resourceVersion": self._version, "annotations": annotations}
        patch = {"metadata": metadata}
        reply = self._client.merge_patch(job.kind.resource, job.namespace, job.name, patch)
        self._advance(reply)
        return reply

    def store_status(self, status: JobStatus) -> None:
        job = self._job
        if status == job.status:
            return
        encoded = job.kind.encode_status(job, status)
        # What changed may be a part that the API does not show.
        if not job.status.conditions or encoded != job.kind.encode_status(job, job.status):
            self._put_status(encoded)
        changed = changed_conditions(job.status, status)
        for event in (*announce(job, changed), *after_wait(job, status)):
            self.notify(event)
        for entry in changed:
            if entry.status == "True":
                self._metrics.job_became(job, entry.type)
                details = {"state": entry.type, "reason": entry.reason, "detail": entry.message}
                log.info("Job changed state", extra=details)

    def delete(self) -> None:
        job = self._job.as_decided()
        with self._refusal_as_event("FailedDeleteJob"):
            self._client.delete(
                job.kind.resource,
                job.namespace,
                job.name,
                uid=job.metadata.uid,
                resource_version=self._version,
            )
        self._memory.superseded.add(self._version)
        self._metrics.job_expired(job)
        self.notify(JobEvent("Normal", "SuccessfulDeleteJob", f"Deleted {job.name}: its TTL is up"))
        log.info("Deleted job after its TTL")

    def notify(self, event: JobEvent) -> None:
        job = self._job
        self._recorder.record(
            *(reference_to(job.kind, job.metadata), event.type, event.reason, event.message),
            component=job.kind.event_source,
        )

    def _put_status(self, encoded: object) -> None:
        job, resource = self._job, self._job.kind.resource
        body = {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": job.name, "resourceVersion": self._version},
            "status": encoded,
        }
        with self._refusal_as_event("FailedUpdateStatus"):
            self._advance(
                self._client.update(resource, job.namespace, job.name, body, subresource="status")
            )

    @contextmanager
    def _refusal_as_event(self, reason: str) -> Iterator[None]:
        """For the refusals that no condition can show."""
        try:
            yield
        except ApiError as error:
            if classify_change(error)[0] is Severity.WAITING:
                self.notify(JobEvent("Warning", reason, error.message))
            raise

    def _advance(self, reply: bytes) -> None:
        version = decode_leniently(_METADATA, reply).metadata.resource_version
        if version != self._version:
            self._memory.superseded.add(self._version)
            self._version = version
