"""The event for a job that its TTL has deleted.

Events last an hour, so after a longer TTL this one is all that is left. It has the job's labels,
the time of its creation and its ending, for the commands that read them back.
"""

from collections.abc import Mapping
from datetime import UTC, datetime

from controller.api.job import Job
from controller.api.status import Phase

# The deletion of a launcher's Job has this reason too.
REASON = "SuccessfulDeleteJob"
# In seconds since the epoch, because a label cannot hold a colon.
JOB_CREATED = "trainwarden.io/job-created"
_TTL_IS_UP = ": its TTL is up"
_ENDED_AS = ". It had "


def labels_of(job: Job) -> dict[str, str]:
    created = job.metadata.creation_timestamp
    return {**job.metadata.labels, JOB_CREATED: str(int(created.timestamp())) if created else ""}


def creation_in(labels: Mapping[str, str]) -> datetime | None:
    """None for the event of an earlier release."""
    seconds = labels.get(JOB_CREATED, "")
    is_time = seconds.isdecimal() and len(seconds) <= 10
    return datetime.fromtimestamp(int(seconds), UTC) if is_time else None


def message_of(job: Job) -> str:
    failed = job.status.condition(Phase.FAILED)
    ending = Phase.SUCCEEDED.value
    if failed and job.status.phase is Phase.FAILED:
        ending = f"{Phase.FAILED}, {failed.reason}: {failed.message}"
    return f"Deleted {job.name}{_TTL_IS_UP}{_ENDED_AS}{ending}"


def is_expiry(reason: str, message: str) -> bool:
    return reason == REASON and _TTL_IS_UP in message


def ending_in(message: str) -> tuple[str, str, str] | None:
    """The state, reason and message. None for the event of an earlier release."""
    state, _, cause = message.partition(_ENDED_AS)[2].partition(", ")
    reason, _, detail = cause.partition(": ")
    return (state, reason, detail) if state in (Phase.SUCCEEDED, Phase.FAILED) else None
