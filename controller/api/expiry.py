"""What events say of a job's ending, for the commands that look for a job that has been deleted.

Events last an hour, so after a longer TTL the event for the deletion is all that is left of a job.
It therefore has the job's labels, the time of its creation and its ending.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

import msgspec

from controller.api.job import Job
from controller.api.status import Condition, Phase

REASON = "SuccessfulDeleteJob"
# A label, in seconds since the epoch, because a label cannot hold a colon.
JOB_CREATED = "trainwarden.io/job-created"
# An annotation, with the job's Succeeded or Failed condition as JSON.
ENDING = "trainwarden.io/ending"


def labels_of(job: Job) -> dict[str, str]:
    created = job.metadata.creation_timestamp
    return {**job.metadata.labels, JOB_CREATED: str(int(created.timestamp())) if created else ""}


def creation_in(labels: Mapping[str, str]) -> datetime | None:
    """None for the event of an earlier release."""
    seconds = labels.get(JOB_CREATED, "")
    is_time = seconds.isdecimal() and len(seconds) <= 10
    return datetime.fromtimestamp(int(seconds), UTC) if is_time else None


def message_of(job: Job, ending: Condition) -> str:
    why = f", {ending.reason}: {ending.message}" if ending.type == Phase.FAILED else ""
    return f"Deleted {job.name}: its TTL is up. It had {ending.type}{why}"


def ending_in(annotations: Mapping[str, str]) -> Condition | None:
    """None for any other event, and for the event of an earlier release."""
    try:
        return msgspec.json.decode(annotations.get(ENDING, ""), type=Condition)
    except (msgspec.DecodeError, RecursionError):
        return None
