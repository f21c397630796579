"""Makes the record of a job as the controller would, and finds the one that it has written."""

import copy
import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from controller.api.job import Deletion, DeletionCause, Job, JobObject
from controller.api.job_record import JOB_NAME_LABEL, JOB_RECORDS, JobRecord, record_name
from controller.kinds import enabled_kinds
from controller.records.content import record_of
from controller.settings import JobSettings
from tests.support.waiting import eventually

_STORED_LINES = (Path(__file__).parent / "stored_records.jsonl").read_text().splitlines()
# Records that the first release with a history wrote, by their job's name. Never edit them.
STORED = {record["spec"]["job"]["name"]: record for record in map(json.loads, _STORED_LINES)}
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


def renamed(record, name, uid, **spec):
    """A copy of a record, as that of another job, for any namespace."""
    record = copy.deepcopy(record)
    labels = record["metadata"]["labels"] | {JOB_NAME_LABEL: name}
    record["metadata"] = {"name": record_name(name, uid), "labels": labels}
    old = record["spec"]["job"]
    for condition in record["spec"]["conditions"]:
        subject = f"{old['kind']} {old['name']} "
        condition["message"] = condition["message"].replace(subject, f"{old['kind']} {name} ")
    old |= {"name": name, "uid": uid}
    old_state = json.loads(record["spec"]["state"])
    record["spec"] |= {"state": json.dumps(old_state | {"uid": uid}), **spec}
    return record


def run_name(job):
    """The name of its record, by which commands also find this run."""
    return record_name(job["metadata"]["name"], job["metadata"]["uid"])


def wait_for_record(api, job, having="outcome"):
    """Returns it once its spec has that field."""

    def written():
        record = api.get(JOB_RECORDS, run_name(job))
        return record if record and having in record["spec"] else None

    return eventually(written)
