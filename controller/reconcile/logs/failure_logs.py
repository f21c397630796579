"""Reads the logs that a pass asks for: to judge a failure, or to keep the end of a run."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from controller.api.logs import LogRequest
from controller.api.times import after
from controller.kube.client import Client
from controller.logs.errors.report import LogReport, read_log
from controller.logs.last_lines import Query, lines_of
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.budget import LogBudget, Urgency
from controller.reconcile.logs.fetch import TIMEOUT_SECONDS, Unread, fetch_log
from workqueue import FairShare, RateLimitingQueue, Workers

_THREADS, _THREADS_PER_NAMESPACE = 16, 12
_TAIL_LINES = 500
_PARSED_BYTES = 256 * 1024
# The server's limit cuts off the end, where the error is, so we ask for more than we parse.
_FETCHED_BYTES = 2 * 1024 * 1024
_FEWER_LINES = 60
# A little more than is kept of a log's end.
_HELD_BYTES = 56 * 1024
# It doubles, which makes five tries in the time that a read has.
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.25, 2.0


class Reading(NamedTuple):
    report: LogReport
    # The log's end as the kubelet gave it, and so not yet masked.
    data: bytes


class _Lane(NamedTuple):
    """The reads of one lane are made one at a time, so a silent kubelet holds few threads."""

    namespace: str
    node: str
    urgency: Urgency


@dataclass(slots=True, eq=False)
class _Task:
    key: JobKey
    request: LogRequest
    # These two are on the monotonic clock.
    deadline: float
    due: float = 0
    pause: float = _FIRST_PAUSE_SECONDS
    is_over: bool = False
    reading: Reading | None = None


class FailureLogs:
    """A read that fails is tried again for `TIMEOUT_SECONDS`, or for its request's patience."""

    def __init__(self, client: Client, budget: LogBudget, wake: Wake) -> None:
        self._client = client
        self._budget = budget
        self._wake = wake
        self._lock = threading.Lock()
        self._lanes: dict[_Lane, list[_Task]] = {}
        self._wanted: dict[JobKey, dict[LogRequest, _Task]] = {}
        share = FairShare[_Lane](lambda lane: lane.namespace, _THREADS_PER_NAMESPACE)
        self._queue = RateLimitingQueue[_Lane](share=share)
        self.workers = Workers(self._queue, self._serve, count=_THREADS, name="failure-logs")

    def readings(self, key: JobKey) -> dict[LogRequest, Reading | None]:
        """None for a read that was given up. One that is still being tried is left out."""
        now = time.monotonic()
        with self._lock:
            tasks = self._wanted.get(key, {}).values()
            return {t.request: t.reading for t in tasks if t.is_over or now >= t.deadline}

    def want(self, key: JobKey, requests: Mapping[LogRequest, Urgency]) -> None:
        """Reads those that are new, wakes the job for each, and forgets its others."""
        now = time.monotonic()
        with self._lock:
            before = self._wanted.pop(key, {})
            for request, urgency in requests.items():
                if (task := before.get(request)) is None:
                    task = _Task(key, request, now + max(TIMEOUT_SECONDS, request.patience))
                    lane = _Lane(key.namespace, request.node, urgency)
                    self._lanes.setdefault(lane, []).append(task)
                    self._schedule(lane, 0)
                self._wanted.setdefault(key, {})[request] = task

    def _serve(self, lane: _Lane) -> None:
        """Makes one try, and then lets other namespaces have the thread."""
        with self._lock:
            tasks = (task for task in self._waiting_in(lane) if task.due <= time.monotonic())
            task = next(tasks, None)
        try:
            if task:
                self._try(task, lane.urgency)
        finally:
            with self._lock:
                if waiting := self._waiting_in(lane):
                    self._schedule(lane, min(each.due for each in waiting) - time.monotonic())

    def _waiting_in(self, lane: _Lane) -> list[_Task]:
        """Also drops the tasks that are over or no longer wanted. The lock is held."""
        waiting = [
            task
            for task in self._lanes.pop(lane, ())
            if not task.is_over and self._wanted.get(task.key, {}).get(task.request) is task
        ]
        if waiting:
            self._lanes[lane] = waiting
        return waiting

    def _schedule(self, lane: _Lane, seconds: float) -> None:
        self._queue.add_after(lane, seconds, low_priority=lane.urgency is not Urgency.ENDED_RUN)

    def _try(self, task: _Task, urgency: Urgency) -> None:
        found: bytes | Unread = Unread.GONE
        try:
            found = self._read(task, urgency)
            if isinstance(found, bytes):
                report = read_log(found[-_PARSED_BYTES:], exit_code=task.request.exit_code)
                task.reading = Reading(report, found[-_HELD_BYTES:])
        finally:
            task.due = time.monotonic() + task.pause
            task.pause = min(2 * task.pause, _MAX_PAUSE_SECONDS)
            if found is not Unread.FAILED or task.due >= task.deadline:
                task.is_over = True
                self._wake(task.key)

    def _read(self, task: _Task, urgency: Urgency) -> bytes | Unread:
        request = task.request
        result: bytes | Unread = Unread.GONE
        # The kubelet may have restarted the container since our cache heard of its exit.
        has_ended = request.exit_code is not None
        for previous in (request.previous, not request.previous) if has_ended else (False,):
            data = self._fetch(task, urgency, previous, _TAIL_LINES)
            if isinstance(data, bytes) and len(data) >= _FETCHED_BYTES:
                data = self._fetch(task, urgency, previous, _FEWER_LINES)
            if data is Unread.FAILED:
                return data
            if data is Unread.NO_RUN and not (has_ended or request.started_at):
                return b""  # It has yet to start, and its kubelet is alive to say so.
            if isinstance(data, bytes) and _is_of_run(data, request):
                result = data
                # An empty log may be that of the container that replaced a failed one.
                if data or not request.exit_code:
                    break
        return result

    def _fetch(self, task: _Task, urgency: Urgency, previous: bool, lines: int) -> bytes | Unread:
        request, namespace, deadline = task.request, task.key.namespace, task.deadline
        if time.monotonic() >= deadline or not self._budget.spend(urgency, namespace, deadline):
            return Unread.FAILED
        which: Query = {"container": request.container, "previous": previous, "timestamps": True}
        query: Query = {**which, "tailLines": lines, "limitBytes": _FETCHED_BYTES}
        timeout = min(deadline - time.monotonic(), TIMEOUT_SECONDS)
        return fetch_log(self._client, namespace, request.pod, query, timeout)


def _is_of_run(data: bytes, request: LogRequest) -> bool:
    """These times are all from one node. A status has whole seconds."""
    first = next(iter(lines_of(data[:100])), None)
    if first is None:
        return not data  # A kubelet says with code 200, and no timestamp, that a log has gone.
    is_too_old = request.started_at is not None and first.at < request.started_at
    is_too_new = request.finished_at is not None and first.at > after(request.finished_at, 1)
    return not (is_too_old or is_too_new)
