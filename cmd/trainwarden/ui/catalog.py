"""Keeps every job that the page can show, present or deleted, up to date from watches.

One thread parses what has changed, and publishes snapshots that any thread may read.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from itertools import accumulate, chain
from typing import NamedTuple

from controller.api.job import Job, JobObject, Kind
from controller.api.job_record import record_name_of
from controller.api.pod import Pod
from controller.api.times import LONG_AGO
from controller.kube.errors import KubeError
from controller.views.pods import pods_of
from controller.views.records import job_of
from controller.views.rows import Row, row_of
from trainwarden.jobs.judging import REJUDGE_SECONDS, Judge
from trainwarden.session import Session
from trainwarden.ui.watches import Watches

log = logging.getLogger(__name__)

# A long batch publishes what it has this often, and changes gather for a moment between batches.
_BATCH_SECONDS, _PAUSE_SECONDS = 0.3, 0.1
# If the lists take longer than this, the first jobs to arrive are shown meanwhile.
_PREVIEW_SECONDS = 0.3
_RETRY_SECONDS = 3
# For more jobs than this, one list of what they refer to is cheaper than a request for each.
_MANY = 20


class Entry(NamedTuple):
    job: Job
    # None if the user may not list pods.
    pods: Sequence[Pod] | None
    row: Row
    # When the job, one of its pods or its warnings last changed, on the monotonic clock.
    changed_at: float = 0
    # True if a job of another kind has the same name.
    has_twin: bool = False

    @property
    def key(self) -> str:
        return f"{self.job.namespace}/{self.job.name}"

    @property
    def path(self) -> tuple[str, ...]:
        """The parts of its address. A plain name stands for whichever job has it at the time."""
        is_plain = not (self.job.deletion or self.has_twin)
        return "jobs", self.job.namespace, self.job.name if is_plain else record_name_of(self.job)


@dataclass(frozen=True)
class Snapshot:
    # By the job's UID.
    entries: Mapping[str, Entry] = field(default_factory=dict)
    # None for all.
    namespace: str | None = None
    is_loading: bool = True
    # Why the cluster is out of reach, and why the user may list no jobs. Both are usually empty.
    trouble: str = ""
    refusal: str = ""
    # What is left out for lack of rights, in sentences.
    limits: tuple[str, ...] = ()
    # True while the entries are only the first jobs of a long list, without their pods.
    is_preview: bool = False
    lacks_kinds: bool = False
    # It grows with each change.
    serial: int = 0

    def called(self, namespace: str, name: str) -> list[Entry]:
        """The jobs with that name, or the one with that record's name. The likeliest is first."""
        stem = name.rpartition(".")[0]
        found = [
            entry
            for entry in self.entries.values()
            if entry.row.namespace == namespace
            if entry.row.name == name or (stem and record_name_of(entry.job) == name)
        ]
        return sorted(found, key=lambda e: (not e.row.deleted, e.row.created or LONG_AGO))[::-1]


class _Keys:
    """Those that wait to be looked at, the latest first. Any thread may add."""

    def __init__(self, wake: threading.Event) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._keys: dict[str, None] = {}

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, key: str) -> None:
        with self._lock:
            self._keys.pop(key, None)
            self._keys[key] = None
        self._wake.set()

    def pop(self) -> str:
        with self._lock:
            return self._keys.popitem()[0]


class Catalog:
    def __init__(self, session: Session, on_change: Callable[[], None]) -> None:
        self._session, self._on_change = session, on_change
        self.judge = Judge(session)
        self.snapshot = Snapshot(namespace=session.given_namespace)
        self._wake, self._stop = threading.Event(), threading.Event()
        self._due_jobs, self._due_records = _Keys(self._wake), _Keys(self._wake)
        # These two are by key. A name may have a job of each kind.
        self._present: dict[str, list[Entry]] = {}
        self._recorded: dict[str, Entry] = {}
        self._changed_at: dict[str, float] = {}
        # By UID, the jobs as they were parsed, before any judgement.
        self._parsed: dict[str, Job] = {}
        threading.Thread(target=self._run, name="catalog", daemon=True).start()

    def close(self) -> None:
        self._stop.set()
        self._wake.set()

    def rejudge(self, entries: Iterable[Entry]) -> None:
        """For after `judge` has read more about them."""
        for entry in entries:
            self._due_jobs.add(entry.key)

    def _run(self) -> None:
        namespace = self._session.given_namespace
        while not self._stop.is_set():
            try:
                if not self._session.kinds:
                    del self._session.kinds  # So that it asks again.
                    self._publish(Snapshot({}, namespace, is_loading=False, lacks_kinds=True))
                elif self._follow(namespace):
                    namespace = self._session.namespace
                    continue
            except KubeError as error:
                self._publish(replace(self.snapshot, trouble=str(error)))
            self._stop.wait(_RETRY_SECONDS)

    def _follow(self, namespace: str | None) -> bool:
        """Returns True as soon as it turns out that the user may not watch all namespaces."""
        listeners = {"on_job": self._job_changed, "on_warning": self._warned}
        with Watches(self._session, namespace, on_record=self._due_records.add, **listeners) as own:
            is_loading, rejudged_at, is_sorted = True, time.monotonic(), False
            preview_at = time.monotonic() + _PREVIEW_SECONDS
            while not self._stop.is_set():
                own.drop_refused()
                if own.refusal and namespace is None:
                    return True
                entries, trouble = self.snapshot.entries, own.trouble
                has_records = own.has_records
                if own.has_jobs_and_pods:
                    own.start_the_rest()
                    if not is_sorted:
                        self._put_newest_first(own)
                        entries, is_sorted = {}, True
                    if self._due_jobs or self._due_records:
                        trouble = self._work_off(own) or trouble
                        entries = self._by_uid()
                    is_loading &= bool(self._due_jobs or self._due_records or not has_records)
                elif not entries and time.monotonic() > preview_at:
                    entries = self._preview(own)
                limits = tuple(self._limits(own))
                self._publish(
                    Snapshot(
                        entries, namespace, is_loading, trouble, own.refusal, limits, not is_sorted
                    )
                )
                if time.monotonic() > rejudged_at + REJUDGE_SECONDS:
                    self.rejudge(e for e in entries.values() if e.job.judged and not e.row.ended)
                    self.judge.keep_only(entries.keys())
                    rejudged_at = time.monotonic()
                if trouble or not (self._due_jobs or self._due_records) or not is_sorted:
                    self._wake.wait(_PAUSE_SECONDS if is_loading else 0.5)
                    self._wake.clear()
                    self._stop.wait(_PAUSE_SECONDS / 2 if is_loading else _PAUSE_SECONDS)
        return False

    def _limits(self, watches: Watches) -> Iterable[str]:
        if watches.refusal:
            return
        if watches.namespace and not self._session.given_namespace:
            yield (
                f"You may not list jobs in all namespaces, so this shows only {watches.namespace}. "
                "For another one, start trainwarden ui with -n."
            )
        if forbidden := watches.forbidden:
            yield f"Left out, since you may not list and watch them: {'; '.join(forbidden)}."

    def _job_changed(self, key: str) -> None:
        self._changed_at[key] = time.monotonic()
        self._due_jobs.add(key)

    def _warned(self, key: str) -> None:
        """The names of a job's children begin with its own."""
        for stem in accumulate(key.split("-"), "{}-{}".format):
            if stem in self._present:
                self._job_changed(stem)

    def _preview(self, watches: Watches) -> dict[str, Entry]:
        now, entries = datetime.now(UTC), {}
        for kind, cached in watches.first_jobs[:]:
            with suppress(Exception):  # `_work_off` meets the same error later, and reports it.
                job = self.judge.known(self._session.parse(kind, cached), None)
                entries[job.metadata.uid] = Entry(job, None, row_of(job, None, now))
        return entries

    def _put_newest_first(self, watches: Watches) -> None:
        """The first page lists those, and can then be shown while the others are parsed."""
        keys = [self._due_jobs.pop() for _ in range(len(self._due_jobs))]

        def created(key: str) -> datetime:
            times = (cached.metadata.creation_timestamp for _, cached in watches.jobs_called(key))
            return max(filter(None, times), default=LONG_AGO)

        for key in sorted(keys, key=created):
            self._due_jobs.add(key)

    def _work_off(self, watches: Watches) -> str:
        """Updates what is due, for a limited time. Returns what kept it from that, if anything."""
        is_many = len(self._due_jobs) > _MANY

        @cache
        def parser(kind: Kind) -> Callable[[JobObject], Job]:
            if is_many:
                return self._session.parse_many(kind, watches.namespace)
            return partial(self._session.parse, kind)

        deadline = time.monotonic() + _BATCH_SECONDS
        while (due := self._due_jobs or self._due_records) and time.monotonic() < deadline:
            key = due.pop()
            try:
                if due is self._due_jobs:
                    self._update_jobs(watches, key, parser)
                else:
                    self._update_record(watches, key)
            except KubeError as error:
                due.add(key)
                return str(error)
            except Exception:
                # One tenant's odd job must not freeze the page for all.
                log.exception("Cannot show %s", key)
        return ""

    def _update_jobs(
        self, watches: Watches, key: str, parser: Callable[[Kind], Callable[[JobObject], Job]]
    ) -> None:
        found, labelled = list(watches.jobs_called(key)), watches.pods_labelled(key)
        entries, now = [], datetime.now(UTC)
        for kind, cached in found:
            stored = self._parsed.get(cached.metadata.uid)
            if not stored or stored.metadata.resource_version != cached.metadata.resource_version:
                stored = self._parsed[cached.metadata.uid] = parser(kind)(cached)
            pods = None if labelled is None else pods_of(stored, labelled)
            job, changed_at = self.judge.known(stored, pods), self._changed_at.get(key, 0)
            entries.append(Entry(job, pods, row_of(job, pods, now), changed_at, len(found) > 1))
        uids = {entry.row.uid for entry in entries}
        for gone in (old for old in self._present.pop(key, ()) if old.row.uid not in uids):
            del self._parsed[gone.row.uid]
        if entries:
            self._present[key] = entries
        else:
            self._changed_at.pop(key, None)

    def _update_record(self, watches: Watches, key: str) -> None:
        self._recorded.pop(key, None)
        if (record := watches.record(key)) and (job := job_of(record)):
            row = row_of(job, (), datetime.now(UTC))
            self._recorded[key] = Entry(job, (), row, time.monotonic())

    def _by_uid(self) -> dict[str, Entry]:
        """A job has its record while it still exists, and then the job itself is shown."""
        entries = chain(self._recorded.values(), *self._present.values())
        return {entry.row.uid: entry for entry in entries}

    def _publish(self, new: Snapshot) -> None:
        old = self.snapshot
        # The entries are compared by identity, since there may be thousands.
        is_same = new.entries is old.entries and replace(new, serial=old.serial) == old
        if not is_same:
            self.snapshot = replace(new, serial=old.serial + 1)
            self._on_change()
