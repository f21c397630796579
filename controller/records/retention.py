"""Which records a namespace keeps, and which of a job's kept logs outlive it."""

from collections.abc import Collection, Iterable
from datetime import datetime

from controller.api.cause import STACKS_KEY
from controller.api.cluster import Quota
from controller.api.job import Job
from controller.api.job_record import CachedRecord
from controller.api.logs import Slot
from controller.api.status import Phase
from controller.api.times import after
from controller.settings import HistorySettings

_CONFIG_MAP_COUNTS = ("configmaps", "count/configmaps")


def is_too_old(ended: datetime, settings: HistorySettings, now: datetime) -> bool:
    return after(ended, settings.max_age) <= now


def would_be_kept(
    name: str, ended: datetime, records: Iterable[CachedRecord], settings: HistorySettings
) -> bool:
    """False if a new record would at once be one too many, so that it is not written in a loop."""
    return sum((each.ended, each.name) > (ended, name) for each in records) < settings.max_records


def surplus(
    records: Collection[CachedRecord], settings: HistorySettings, now: datetime
) -> list[CachedRecord]:
    """Those of one namespace's records that are too old or too many, the oldest first."""
    by_age = sorted(records, key=lambda each: (each.ended, each.name))
    too_old = sum(is_too_old(each.ended, settings, now) for each in by_age)
    return by_age[: max(too_old, len(by_age) - settings.max_records)]


def next_expiry(records: Iterable[CachedRecord], settings: HistorySettings) -> datetime | None:
    return min((after(each.ended, settings.max_age) for each in records), default=None)


def explaining_keys(job: Job) -> list[str]:
    """The entries of its ConfigMap of errors that `explain` may show once it is deleted."""
    settings = job.kind.settings
    if job.status.holds(Phase.SUCCEEDED) or not (settings.read_logs and settings.keep_logs):
        return []
    cause = job.state.run.root_cause
    keys = [cause.log_key] if cause and cause.log_key else []
    if job.state.run.handling.agent:
        keys.append(STACKS_KEY)
    if job.status.finished:
        keys += (f"{Slot.CULPRIT}.log", f"{Slot.CULPRIT}.json")
    return keys


def quota_without_room(quotas: Iterable[Quota]) -> str:
    """The name of a quota of which half the ConfigMaps are in use, or else an empty string.

    Jobs need ConfigMaps in order to start, so the logs of deleted jobs must never use them all up.
    """
    for quota in quotas:
        counts = (each for each in _CONFIG_MAP_COUNTS if each in quota.hard)
        if any(2 * quota.used(each) >= quota.limit(each) for each in counts):
            return quota.metadata.name
    return ""
