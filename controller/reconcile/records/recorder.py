"""Writes the record of each job that has ended or was deleted, and copies the logs that explain it.

The writes have threads of their own, so no pass waits for one. Only a TTL waits, and if the record
cannot be written, it waits for an hour and the job's events say why. Jobs have no finalizer, so one
that is deleted before its end gets a record only if a controller is watching.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from dataclasses import replace as evolve
from datetime import UTC, datetime
from functools import reduce
from typing import NamedTuple

from controller.api.cause import errors_name
from controller.api.job import Deletion, DeletionCause, Job, JobObject, Kind
from controller.api.job_record import FORMAT, JOB_RECORDS, CachedRecord, record_name, record_name_of
from controller.api.pod import Pod
from controller.api.progress import Progress
from controller.api.state import VERSION
from controller.api.times import after, parse_time
from controller.diagnosis.refusals import Severity, classify_change
from controller.kube.client import Client, Query
from controller.kube.errors import KubeError
from controller.kube.resources import PODS
from controller.logs.progress.merging import merged
from controller.reconcile.caches import Caches
from controller.reconcile.job_writer import reference_to
from controller.reconcile.keys import NamespaceKey, Wake, key_of_job
from controller.reconcile.logs.keep import read_entries, write_entries
from controller.reconcile.logs.pool import LogPool, Urgency
from controller.reconcile.memory import Memory
from controller.reconcile.records.store import NO_CRD, PRUNE_PAUSE_SECONDS, RecordStore
from controller.records import retention
from controller.records.content import digest_of, record_of
from controller.runtime.events import EventRecorder
from controller.settings import Settings
from controller.views.progress import read_running
from informers import InformerFactory
from workqueue import FairShare, RateLimitingQueue, Workers

log = logging.getLogger(__name__)

_THREADS, _THREADS_PER_NAMESPACE = 8, 2
# A job's last step and the release of its GPUs follow its end, and one write should have them all.
_SETTLING_SECONDS = 2.0
# Jobs that ended longer ago, as before an upgrade, may number thousands. They take turns.
_RECENT_SECONDS, _BACKLOG_PAUSE_SECONDS = 60, 0.1
_LOADING_SECONDS = 0.25
# A deleted job's pods keep their logs until they stop. However many jobs are deleted at once, no
# record waits longer than this for its steps.
_LAST_READ_SECONDS = 5.0
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.5, 120.0
# A job's pods may hold GPUs until its TTL deletes it, so that wait has an end.
PATIENCE_SECONDS = 3600.0
# A standby remembers the latest deletions, since the leader may have stopped before it saw them.
_STANDBY_DELETIONS, _STANDBY_SECONDS = 256, 120


class _RecordKey(NamedTuple):
    namespace: str
    name: str


@dataclass(slots=True)
class _Task:
    """What is to be written of one job. It shares `cached` with the cache, to save memory."""

    kind: Kind
    cached: JobObject
    deletion: Deletion | None = None
    is_gone: bool = False
    # What only this process knew of the job: entries of its ConfigMap of errors, and for one that
    # was deleted before its end, its pods and the steps that their logs showed.
    logs: dict[str, str] = field(default_factory=dict)
    pods: Sequence[Pod] = ()
    progress: Sequence[Progress] = ()
    # Until this time on the monotonic clock, the logs of those pods may be read once more.
    read_until: float = 0
    # The worker sets the rest. The time is on the monotonic clock.
    failing_since: float | None = None
    pause: float = 0
    has_warned: bool = False
    is_done: bool = False

    @property
    def key(self) -> _RecordKey:
        metadata = self.cached.metadata
        return _RecordKey(metadata.namespace, record_name(metadata.name, metadata.uid))


class Recorder:
    """Passes call `follow`, the informers of jobs `job_deleted`, and the monitor `review`."""

    def __init__(
        self,
        client: Client,
        informers: InformerFactory,
        settings: Settings,
        caches: Caches,
        logs: LogPool,
        events: EventRecorder,
        wake: Wake,
    ) -> None:
        self._client = client
        self._settings = settings.history
        self._caches = caches
        self._logs = logs
        self._events = events
        self._wake = wake
        share = FairShare[_RecordKey | NamespaceKey](lambda k: k.namespace, _THREADS_PER_NAMESPACE)
        self._queue = RateLimitingQueue[_RecordKey | NamespaceKey](share=share)
        self.workers = Workers(self._queue, self._work_on, count=_THREADS, name="records")
        self._store = RecordStore(client, informers, settings, self._prune_soon)
        # It guards all that follows. A task is replaced when its job changes, and never edited, but
        # for the fields that the worker sets.
        self._lock = threading.Lock()
        self._tasks: dict[_RecordKey, _Task] = {}
        self._backlog_ends_at = 0.0
        # None once this replica leads.
        self._seen_as_standby: deque[_Task] | None = deque(maxlen=_STANDBY_DELETIONS)
        self._has_skipped_jobs = self._has_reported_crd = False

    def start(self) -> None:
        """Call it when this replica begins to lead."""
        with self._lock:
            seen, self._seen_as_standby = self._seen_as_standby or (), None
        since = after(datetime.now(UTC), -_STANDBY_SECONDS)
        for task in (each for each in seen if each.deletion and each.deletion.at > since):
            self._submit(task)
        self.workers.start()

    @property
    def seeks_crd(self) -> bool:
        """True if the next `review` needs to be told whether the CRD is installed."""
        return self._settings.enabled and self._store.may_lack_crd

    def review(self, *, has_crd: bool) -> None:
        """Follows the CRD, and returns to the jobs that had to do without the cache of records."""
        if not self._settings.enabled:
            return
        if not (has_crd or self._has_reported_crd):
            log.error("No history is kept, and each TTL waits an hour", extra={"detail": NO_CRD})
        self._has_reported_crd = not has_crd
        self._store.watch(installed=has_crd)
        if self._has_skipped_jobs and self._store.trouble() is None:
            self._has_skipped_jobs = False
            self._caches.replay()
            for key in self._tasks.copy():
                self._queue.add(key, low_priority=True)

    def failing(self) -> list[str]:
        """The namespace of each job whose record is being retried."""
        tasks = self._tasks.copy().items()
        return [key.namespace for key, task in tasks if task.failing_since and not task.is_done]

    def follow(self, cached: JobObject, job: Job, memory: Memory, *, has_expired: bool) -> bool:
        """True if the job's TTL may delete it. Otherwise the job is woken when it may."""
        if not self._settings.enabled:
            memory.kept_logs = {}
            return True
        wanted = retention.explaining_keys(job)
        logs = memory.kept_logs = {k: memory.kept_logs[k] for k in wanted if k in memory.kept_logs}
        if not job.status.finished:
            # The garbage collector deletes its ConfigMap along with it, so we hold the traceback.
            # After our own restart, that has to be read once.
            cause = job.state.run.root_cause
            if cause and cause.log_key in wanted and cause.log_key not in logs:
                memory.kept_logs = self._read_logs(job, wanted) | logs
            return False
        memory.kept_logs = {}
        task, now = _Task(job.kind, cached, logs=logs), datetime.now(UTC)
        old = self._tasks.get(task.key)
        if has_expired:
            if old and old.deletion and old.cached is cached and not logs:
                return old.is_done
            self._submit(evolve(task, deletion=Deletion(now, DeletionCause.TTL)))
        elif old or self._is_due(job, task, now):
            ended = parse_time(job.status.completion_time) or now
            is_recent = now < after(ended, _RECENT_SECONDS)
            self._submit(task, _SETTLING_SECONDS if is_recent or old else self._next_turn())
        return False

    def job_deleted(self, kind: Kind, cached: JobObject, memory: Memory | None) -> None:
        if not self._settings.enabled or (memory and memory.has_stood_back):
            return
        at = cached.metadata.deletion_timestamp or datetime.now(UTC)
        task = _Task(kind, cached, Deletion(at, DeletionCause.REQUEST), is_gone=True)
        if memory:
            task.logs, task.pods = memory.kept_logs.copy(), memory.departures.last_seen()
            task.progress = [each.findings.seen for each in memory.progress.followers]
            task.read_until = time.monotonic() + _LAST_READ_SECONDS
        with self._lock:
            if self._seen_as_standby is not None:
                self._seen_as_standby.append(task)
                return
            if (old := self._tasks.get(task.key)) and old.is_done:
                del self._tasks[task.key]  # This is the deletion that its record announces.
                return
        self._submit(task)

    def _read_logs(self, job: Job, keys: Sequence[str]) -> dict[str, str]:
        """An entry that cannot be read is empty, and is not asked for again."""
        found: Mapping[str, str] = {}
        with suppress(KubeError):
            found = read_entries(self._client, job)
        return {key: found.get(key, "") for key in keys}

    def _is_due(self, job: Job, task: _Task, now: datetime) -> bool:
        if self._store.trouble() is not None:
            self._has_skipped_jobs = True
            return False
        if found := self._store.get(*task.key):
            return bool(task.logs) or not _is_current(found, job, None)
        ended = parse_time(job.status.completion_time) or now
        return not retention.is_too_old(ended, self._settings, now)

    def _next_turn(self) -> float:
        now = time.monotonic()
        with self._lock:
            self._backlog_ends_at = max(self._backlog_ends_at, now) + _BACKLOG_PAUSE_SECONDS
            return self._backlog_ends_at - now

    def _submit(self, task: _Task, delay: float = 0) -> None:
        key = task.key
        with self._lock:
            old = self._tasks.get(key)
            if old and old.is_gone:
                return  # It comes from a pass that the deletion has overtaken.
            if old and not old.is_done:
                task.logs = old.logs | task.logs
                task.failing_since, task.pause = old.failing_since, old.pause
                task.has_warned = old.has_warned and bool(old.deletion) == bool(task.deletion)
            self._tasks[key] = task
        # A task that is waiting keeps its turn, unless a deletion has made it urgent.
        if task.deletion or old is None or old.is_done:
            self._queue.add_after(key, delay)

    def _prune_soon(self, namespace: str) -> None:
        self._queue.add_after(NamespaceKey(namespace), PRUNE_PAUSE_SECONDS, low_priority=True)

    def _work_on(self, key: _RecordKey | NamespaceKey) -> float | None:
        if isinstance(key, NamespaceKey):
            return self._store.prune(key.namespace)
        if (task := self._tasks.get(key)) is None or task.is_done:
            return None
        if (trouble := self._store.trouble()) == "":
            return _LOADING_SECONDS
        self._has_skipped_jobs |= trouble is not None
        is_overtaken = not (task.is_gone or self._exists(task))
        why = "" if is_overtaken else trouble or self._attempt(task)
        if why and (pause := self._pause_after_failure(task, why)):
            return pause
        with self._lock:
            if self._tasks[key] is not task:
                return 0.0
            # The pass that deletes the job has yet to learn that it may.
            task.is_done = task.deletion is not None and not (task.is_gone or is_overtaken)
            if not task.is_done:
                del self._tasks[key]
        if task.is_done:
            self._wake(key_of_job(task.kind, task.cached))
        return None

    def _exists(self, task: _Task) -> bool:
        found = self._caches.job(key_of_job(task.kind, task.cached))
        return found is not None and found[1].metadata.uid == task.cached.metadata.uid

    def _attempt(self, task: _Task) -> str:
        """Returns why it failed, or else an empty string."""
        try:
            return self._write(task)
        except KubeError as error:
            # A namespace that is being deleted takes its history with it.
            return "" if classify_change(error)[0] is Severity.MOOT else str(error)
        except Exception as error:
            log.exception("Cannot make a record, because of a bug in trainwarden")
            return f"trainwarden hit a bug ({type(error).__name__}); its log has the trace"

    def _write(self, task: _Task) -> str:
        namespace, name = task.key
        job = task.kind.parse(task.cached, self._caches.lookup(namespace, {})).as_decided()
        if task.is_gone and (job.policy.runs_elsewhere or job.policy.taken_by):
            return ""
        found = self._store.get(namespace, name)
        is_final = found and found.spec.deletion and task.is_gone
        if found and (is_final or _is_current(found, job, task.deletion)):
            return self._copy_logs(task, job, found.metadata.uid)
        self._read_last_steps(task, job)
        progress = reduce(merged, task.progress, job.state.lifetime.progress)
        job = evolve(job, state=job.state.with_lifetime(progress=progress))
        record = record_of(job, task.deletion, task.pods, self._settings.max_bytes)
        ended, others = record.spec.ended, self._store.of_namespace(namespace)
        if retention.is_too_old(ended, self._settings, datetime.now(UTC)):
            return ""
        if not (found or retention.would_be_kept(name, ended, others, self._settings)):
            return ""
        return self._copy_logs(task, job, self._store.write(namespace, record))

    def _read_last_steps(self, task: _Task, job: Job) -> None:
        """A healthy job's steps are not stored, so they are only in the log that is about to go."""

        def fetch(pod: Pod, query: Query) -> bytes | None:
            # The next run of the job may already have a pod of this name.
            present = self._caches.child(PODS, job.namespace, pod.name)
            if present is None or present.uid != pod.uid:
                return None
            data = self._logs.fetch(Urgency.LIVE_RUN, job.namespace, pod.name, query, deadline)
            return data if isinstance(data, bytes) else None

        deadline, task.read_until = task.read_until, 0
        pods = task.pods if job.kind.settings.read_logs else ()
        if found := read_running(job, pods, fetch, in_depth=True):
            task.progress = [*task.progress, found.seen]

    def _copy_logs(self, task: _Task, job: Job, record_uid: str) -> str:
        """They stay in a ConfigMap, so that the same people may read them. The record owns it."""
        keys, name = retention.explaining_keys(job), record_name_of(job)
        if not keys:
            return ""
        found = read_entries(self._client, job) | {k: v for k, v in task.logs.items() if v}
        if not (data := {key: found[key] for key in keys if key in found}):
            return ""
        if quota := retention.quota_without_room(self._caches.features.quotas(job.namespace)):
            why = f"half of the ConfigMaps that ResourceQuota {quota} allows are in use"
            self._warn(task, "FailedKeepLog", f"Its kept logs may not outlive the job, since {why}")
            return ""
        owner = {"apiVersion": JOB_RECORDS.api_version, "kind": JOB_RECORDS.kind, "name": name}
        metadata = {
            "name": errors_name(name),
            "ownerReferences": [owner | {"uid": record_uid, "controller": True}],
        }
        return write_entries(self._client, job.namespace, metadata, data)

    def _pause_after_failure(self, task: _Task, why: str) -> float | None:
        """None if it is time to give up."""
        now = time.monotonic()
        task.failing_since = task.failing_since or now
        if now - task.failing_since >= PATIENCE_SECONDS:
            self._warn(task, "FailedRecordJob", f"Gave up writing the job's record: {why}")
            return None
        if not task.has_warned:
            is_held = task.deletion and not task.is_gone
            what = "so its TTL waits for up to an hour" if is_held else "and will try again"
            self._warn(task, "FailedRecordJob", f"Cannot write the job's record, {what}: {why}")
            task.has_warned = True
        task.pause = min(2 * task.pause or _FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS)
        return task.pause if task.deletion else max(task.pause, self._next_turn())

    def _warn(self, task: _Task, reason: str, message: str) -> None:
        subject = reference_to(task.kind, task.cached.metadata)
        self._events.record(subject, "Warning", reason, message, component=task.kind.event_source)
        job = f"{subject.namespace}/{subject.name}"
        log.warning("History is incomplete", extra={"job": job, "detail": message})


def _is_current(found: CachedRecord, job: Job, deletion: Deletion | None) -> bool:
    """What a later release wrote is left alone."""
    if found.spec.format > FORMAT or job.state.version > VERSION:
        return True
    return bool(found.spec.deletion) == bool(deletion) and found.spec.digest == digest_of(job)
