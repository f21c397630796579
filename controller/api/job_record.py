"""The JobRecord, which outlives its job. It has what the job's views need, and no more of its spec.

Later releases must read what this one wrote: give a new field a default, and never change a field's
stored name or its meaning. Whoever may write a record can put anything in it, so numbers are
bounded.
"""

from datetime import datetime
from typing import Annotated, Literal, Self

import msgspec
from msgspec.structs import replace

from controller.api.job import Deletion, Job
from controller.api.objects import OpenMetadata, Slim, Stored
from controller.api.schema import MAX_NAME_LENGTH, MAX_REPLICAS
from controller.api.status import Condition
from controller.api.times import NEVER, AwareTime
from controller.kube.resources import Resource

JOB_RECORDS = Resource("trainwarden.io", "v1", "jobrecords", "JobRecord")
# It changes only if an earlier release could no longer make sense of a record.
FORMAT = 1
# A record has its job's labels and this one, by which the runs of one name are found.
JOB_NAME_LABEL = "trainwarden.io/job-name"
_RUN_ID_LENGTH = 8

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class JobRecord(Slim, frozen=True):
    """A record as it is listed. Its spec stays JSON text, so no content can upset an informer."""

    metadata: OpenMetadata
    spec: msgspec.Raw = msgspec.Raw(b"null")

    def trimmed(self) -> Self:
        """What to keep in a cache. The spec is copied, so that the reply can be freed."""
        return replace(self, metadata=replace(self.metadata, annotations={}), spec=self.spec.copy())


class JobReference(Stored, frozen=True):
    api_version: str
    kind: str
    name: str
    uid: str


class RecordedRole(Stored, frozen=True):
    name: str
    replicas: Annotated[int, msgspec.Meta(ge=0, le=MAX_REPLICAS)]
    # Of one pod.
    gpus: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    is_auxiliary: bool = False
    # These two decide whether the advice may be to save before a stop.
    has_command: bool = False
    grace_seconds: _Number | None = None


class RecordedPolicy(Stored, frozen=True):
    """The fields of its run policy that the job set itself."""

    suspend: bool = False
    clean_pod_policy: Literal["None", "Running", "All"] | None = None
    ttl_seconds_after_finished: _Number | None = None
    active_deadline_seconds: _Number | None = None
    backoff_limit: _Number | None = None


class RecordSpec(Stored, frozen=True, kw_only=True):
    format: int
    job: JobReference
    created: AwareTime
    started: str | None = None
    # When it succeeded or failed, or else when it was deleted. The record's age counts from here.
    ended: AwareTime
    # None while the job exists, and if no controller saw it go.
    deletion: Deletion | None = None
    # Succeeded, Failed or Deleted, and the cause of a failure in one word. They are for kubectl.
    outcome: str = ""
    cause: str = ""
    conditions: tuple[Condition, ...] = ()
    roles: tuple[RecordedRole, ...] = ()
    run_policy: RecordedPolicy = RecordedPolicy()
    # True if the job is built to train on while one replica restarts.
    outlives_losses: bool = False
    # The job's settings, and the values of its sweep.
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    # As in the annotation `trainwarden.io/state`.
    state: str = ""
    # True if details were left out to keep the record within its size.
    abridged: bool = False
    # It tells the controller whether the record is up to date, without keeping it in memory.
    digest: str = ""


class _Identity(Slim, frozen=True):
    name: str
    namespace: str
    uid: str
    resource_version: str
    creation_timestamp: datetime


class _Gist(Slim, frozen=True):
    format: int = 0
    ended: AwareTime = NEVER
    # Only its presence matters.
    deletion: Slim | None = None
    digest: str = ""


class CachedRecord(Slim, frozen=True):
    """The little that the controller keeps of each record, since it may hold many thousands."""

    metadata: _Identity
    spec: _Gist = _Gist()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def ended(self) -> datetime:
        """Never later than its creation, so that no record can claim to be young for ever."""
        return min(self.spec.ended, self.metadata.creation_timestamp)


def name_label(job_name: str) -> str:
    """A job whose name is too long for a label has failed for that, and still gets a record."""
    return job_name[:MAX_NAME_LENGTH].rstrip("-.")


def record_name(job_name: str, uid: str) -> str:
    """As in `train.1a2b3c4d`. No valid job has a dot in its name, so this can name one run."""
    return f"{name_label(job_name)}.{uid[:_RUN_ID_LENGTH]}"


def shown_name(name: str, uid: str, *, is_deleted: bool) -> str:
    """What commands call a job. A deleted one goes by its record, since its name may be reused."""
    return record_name(name, uid) if is_deleted else name


def record_name_of(job: Job) -> str:
    return record_name(job.name, job.metadata.uid)
