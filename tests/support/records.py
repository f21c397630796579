"""Makes the record of a job as the controller would, and finds the one that it has written."""

import json
from datetime import UTC, datetime

import msgspec

from controller.api.job import Deletion, DeletionCause, Job, JobObject
from controller.api.job_record import JOB_RECORDS, JobRecord, record_name
from controller.kinds import enabled_kinds
from controller.records.content import record_of
from controller.settings import JobSettings
from tests.support.waiting import eventually

_KINDS = {
    (kind.resource.api_version, kind.name): kind
    for kind in enabled_kinds((), JobSettings(), trainjob=True)
}


def parsed(job):
    """The `Job` of a dict as the API server returns it."""
    cached = msgspec.json.decode(json.dumps(job), type=JobObject)
    return _KINDS[job["apiVersion"], job["kind"]].parse(cached)


def record_document(job, deleted_at=None, cause=DeletionCause.REQUEST, **options):
    """A dict for `api.create`, of a job that was deleted then, or else now. `job` may be a dict."""
    job = job if isinstance(job, Job) else parsed(job)
    record = record_of(job, Deletion(deleted_at or datetime.now(UTC), cause), **options)
    document = json.loads(record.encoded())
    document["metadata"]["namespace"] = job.namespace
    return document


def as_listed(document):
    """The `JobRecord` that a list or an informer gives for that dict."""
    return msgspec.json.decode(json.dumps(document), type=JobRecord)


def run_name(job):
    """The name of its record, by which commands also find this run."""
    return record_name(job["metadata"]["name"], job["metadata"]["uid"])


def wait_for_record(api, job, having="outcome"):
    """Returns it once its spec has that field."""

    def written():
        record = api.get(JOB_RECORDS, run_name(job))
        return record if record and having in record["spec"] else None

    return eventually(written)
