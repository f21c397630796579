"""Keeps tracebacks and the ends of logs in a job's ConfigMap of errors, which outlives its pods."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from controller.api import labels
from controller.api.cause import errors_name
from controller.api.job import Job
from controller.api.logs import KeptEnd, LogRequest
from controller.api.objects import ConfigMap
from controller.api.schema import Json
from controller.api.times import Timer, after
from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import CONFIG_MAPS
from controller.lifecycle.logs.ends import WantedEnd
from controller.lifecycle.plan import JobEvent, KeptLog
from controller.logs.errors.report import tail_of
from controller.reconcile.keys import JobKey
from workqueue import FairShare, RateLimitingQueue, Workers

# How long deletions wait for a log. A read that takes longer still has the pod's grace period.
HOLD_SECONDS = 2
_THREADS, _THREADS_PER_NAMESPACE = 8, 4
# A pass waits this long for the first try, so that the state seldom refers to a missing entry.
_PATIENCE_SECONDS = 1.0
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 300.0
# Finished jobs are kept in their thousands, and must not cost memory and requests for ever.
_SECONDS_AFTER_THE_END = 3600


class Ends:
    """Carries the ends that one job is to keep from pass to pass, until their logs are read."""

    def __init__(self) -> None:
        # The ends being read, and when each was first wanted. One stays here even if no plan wants
        # it any more, as when its pod has gone.
        self._unread: dict[WantedEnd, datetime] = {}
        self._wanted: Sequence[WantedEnd] = ()

    def __bool__(self) -> bool:
        return bool(self._unread or self._wanted)

    @property
    def requests(self) -> list[LogRequest]:
        return [each.request for each in self._unread]

    def want(self, wanted: Sequence[WantedEnd], now: datetime) -> None:
        for each in wanted:
            if each not in self._wanted:
                self._unread.setdefault(each, now)
        self._wanted = wanted

    def take(self, logs: Mapping[LogRequest, bytes]) -> list[KeptLog]:
        """The entries to write. `logs` has each read that is over, empty if it was given up."""
        entries: dict[str, str] = {}
        for each in [each for each in self._unread if each.request in logs]:
            if end := _end_of(each, logs[each.request]):
                entries |= end.entries()
                # An older read of the same slot that comes late must not overwrite this one.
                since = self._unread[each]
                older = [o for o, at in self._unread.items() if o.slot is each.slot and at < since]
                for other in older:
                    del self._unread[other]
            del self._unread[each]
        return [KeptLog(key, text) for key, text in entries.items()]

    def holds_up_steps(self, timer: Timer) -> bool:
        waits = (self._unread.get(each) for each in self._wanted if each.is_doomed)
        return any(since and not timer.passed(since, HOLD_SECONDS) for since in waits)


def _end_of(wanted: WantedEnd, data: bytes) -> KeptEnd | None:
    offset = wanted.clock_offset.total_seconds()
    lines = tuple((after(at, offset), text) for at, text in tail_of(data))
    return KeptEnd(wanted.slot, wanted.run, lines) if lines else None


@dataclass(slots=True)
class _Unwritten:
    job: Job
    notify: Callable[[JobEvent], None]
    # A newer text replaces an older one under its key, so this is as bounded as the ConfigMap.
    data: dict[str, str] = field(default_factory=dict)
    tried: threading.Event = field(default_factory=threading.Event)
    # Zero until a try has failed.
    pause: float = 0
    give_up_at: float = math.inf


class LogKeeper:
    """Retries each write until it succeeds, while recovery goes on. Any thread may use it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._unwritten: dict[JobKey, _Unwritten] = {}
        share = FairShare[JobKey](lambda key: key.namespace, _THREADS_PER_NAMESPACE)
        self._queue = RateLimitingQueue[JobKey](share=share)
        self.workers = Workers(self._queue, self._write, count=_THREADS, name="kept-logs")

    def keep(
        self, key: JobKey, job: Job, entries: Iterable[KeptLog], notify: Callable[[JobEvent], None]
    ) -> None:
        """Call it in each pass, even with no entries, so that it learns of the job's end."""
        data = {each.key: each.text for each in entries}
        with self._lock:
            work = self._unwritten.get(key)
            if work is None or work.job.metadata.uid != job.metadata.uid:
                self._unwritten.pop(key, None)
                if not data:
                    return
                work = self._unwritten[key] = _Unwritten(job, notify)
            if job.status.finished:
                work.give_up_at = min(work.give_up_at, time.monotonic() + _SECONDS_AFTER_THE_END)
            # If a write is already late, waiting for the next would only slow every pass.
            is_on_time = not work.data
            work.data = work.data | data
        if data:
            self._queue.add(key)
            work.tried.wait(_PATIENCE_SECONDS if is_on_time else 0)

    def forget(self, key: JobKey) -> None:
        with self._lock:
            self._unwritten.pop(key, None)

    def _write(self, key: JobKey) -> float | None:
        with self._lock:
            if (work := self._unwritten.get(key)) is None:
                return None
            data = work.data
        # Without the label that our watches select on, the ConfigMap stays out of our memory.
        metadata = work.job.child_metadata(errors_name(key.name), {})
        metadata["labels"] = {labels.JOB_NAME: key.name}
        why = write_entries(self._client, key.namespace, metadata, data)
        is_over = not why or time.monotonic() >= work.give_up_at
        with self._lock:
            if is_over and work.data is data and self._unwritten.get(key) is work:
                del self._unwritten[key]
        work.tried.set()
        if is_over:
            return None
        if not work.pause:
            message = f"Cannot keep the log, and will try again: {why}"
            work.notify(JobEvent("Warning", "FailedKeepLog", message))
        work.pause = min(2 * work.pause or _FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS)
        return work.pause


def read_entries(client: Client, job: Job) -> dict[str, str]:
    """Those of the job's ConfigMap of errors. Raises KubeError."""
    found = _find(client, job.namespace, errors_name(job.name))
    return found.data if found and found.owner.uid == job.metadata.uid else {}


def write_entries(client: Client, namespace: str, metadata: Json, data: dict[str, str]) -> str:
    """Returns the reason if the write failed, and otherwise an empty string.

    It creates the ConfigMap with that metadata, or adds to one that has the same owner.
    """
    name, [owner] = metadata["name"], metadata["ownerReferences"]
    try:
        if (found := _find(client, namespace, name)) is None:
            client.create(CONFIG_MAPS, namespace, {"metadata": metadata, "data": data})
        elif found.owner.uid != owner["uid"]:
            return f"ConfigMap {name} is not this job's"
        elif not data.items() <= found.data.items():
            patch = {"metadata": {"uid": found.uid}, "data": data}
            client.merge_patch(CONFIG_MAPS, namespace, name, patch)
    except KubeError as error:
        return str(error)
    return ""


def _find(client: Client, namespace: str, name: str) -> ConfigMap | None:
    try:
        return msgspec.json.decode(client.get(CONFIG_MAPS, namespace, name), type=ConfigMap)
    except ApiError as error:
        if not error.is_not_found:
            raise
    return None
