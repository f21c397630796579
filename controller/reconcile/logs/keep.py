"""Writes to a job's ConfigMap of errors, which outlives its pods, until the write succeeds."""

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec

from controller.api import labels
from controller.api.job import Job
from controller.api.objects import Child
from controller.api.root_cause import errors_name
from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import CONFIG_MAPS
from controller.lifecycle.plan import KeptLog, Notice
from controller.reconcile.keys import JobKey
from workqueue import FairShare, RateLimitingQueue, Workers

_THREADS, _THREADS_PER_NAMESPACE = 8, 4
# A pass waits this long for the first try, so that the state seldom refers to a missing entry.
_PATIENCE_SECONDS = 1.0
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 300.0
# Finished jobs are kept in their thousands, and must not cost memory and requests for ever.
_SECONDS_AFTER_THE_END = 3600


@dataclass(slots=True)
class _Unwritten:
    job: Job
    notify: Callable[[Notice], None]
    # A newer text replaces an older one under its key, so this is as bounded as the ConfigMap.
    data: dict[str, str] = field(default_factory=dict)
    tried: threading.Event = field(default_factory=threading.Event)
    # Zero until a try has failed.
    pause: float = 0
    give_up_at: float = math.inf


class LogKeeper:
    """Any thread may use it. Recovery goes on whether or not a write succeeds."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._unwritten: dict[JobKey, _Unwritten] = {}
        share = FairShare[JobKey](lambda key: key.namespace, _THREADS_PER_NAMESPACE)
        self._queue = RateLimitingQueue[JobKey](share=share)
        self.workers = Workers(self._queue, self._write, count=_THREADS, name="kept-logs")

    def keep(
        self, key: JobKey, job: Job, entries: Iterable[KeptLog], notify: Callable[[Notice], None]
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
        why = _write_entries(self._client, work.job, data)
        is_over = not why or time.monotonic() >= work.give_up_at
        with self._lock:
            if is_over and work.data is data and self._unwritten.get(key) is work:
                del self._unwritten[key]
        work.tried.set()
        if is_over:
            return None
        if not work.pause:
            message = f"Cannot keep the log, and will try again: {why}"
            work.notify(Notice("Warning", "FailedKeepLog", message))
        work.pause = min(2 * work.pause or _FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS)
        return work.pause


def _write_entries(client: Client, job: Job, data: dict[str, str]) -> str:
    """Returns why it could not, or nothing."""
    name = errors_name(job.name)
    try:
        try:
            found = msgspec.json.decode(client.get(CONFIG_MAPS, job.namespace, name), type=Child)
        except ApiError as error:
            if not error.is_not_found:
                raise
            # Without the label that our watches select on, it stays out of our memory.
            metadata = job.child_metadata(name, {}) | {"labels": {labels.JOB_NAME: job.name}}
            client.create(CONFIG_MAPS, job.namespace, {"metadata": metadata, "data": data})
            return ""
        if found.owner.uid != job.metadata.uid:
            return f"ConfigMap {name} is not this job's"
        patch = {"metadata": {"uid": found.uid}, "data": data}
        client.merge_patch(CONFIG_MAPS, job.namespace, name, patch)
    except KubeError as error:
        return str(error)
    return ""
