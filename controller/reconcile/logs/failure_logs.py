"""Reads and parses the logs that decisions ask for after a failure."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection
from typing import NamedTuple

from controller.api.logs import LogRequest
from controller.api.times import after
from controller.diagnosis.logs.last_lines import Query, lines_of
from controller.diagnosis.logs.parser import LogReport, read_log
from controller.kube.client import Client
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.fetch import TIMEOUT_SECONDS, fetch_log
from workqueue import RateLimitingQueue, Workers

_THREADS = 16
_TAIL_LINES = 500
_PARSED_BYTES = 256 * 1024
# The server's limit cuts off the end, where the error is, so we ask for more than we parse.
_FETCHED_BYTES = 2 * 1024 * 1024
_FEWER_LINES = 60


class _Task(NamedTuple):
    key: JobKey
    request: LogRequest
    deadline: float


class FailureLogs:
    """The queue's keys are nodes. A kubelet that does not answer thus holds only one thread."""

    def __init__(self, client: Client, wake: Wake) -> None:
        self._client = client
        self._wake = wake
        self._lock = threading.Lock()
        self._tasks: dict[str, deque[_Task]] = defaultdict(deque)
        self._wanted: dict[JobKey, set[LogRequest]] = {}
        self._reports: dict[JobKey, dict[LogRequest, LogReport | None]] = {}
        self._queue = RateLimitingQueue[str]()
        self.workers = Workers(self._queue, self._serve, count=_THREADS, name="failure-logs")

    def reports(self, key: JobKey) -> dict[LogRequest, LogReport | None]:
        with self._lock:
            return dict(self._reports.get(key, {}))

    def want(self, key: JobKey, requests: Collection[LogRequest]) -> None:
        """Reads those that are new, wakes the job for each, and forgets its others."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        with self._lock:
            before, reports = self._wanted.pop(key, set()), self._reports.pop(key, {})
            if requests:
                self._wanted[key] = set(requests)
                self._reports[key] = {each: reports[each] for each in requests if each in reports}
            for request in requests:
                if request not in before:
                    self._tasks[request.node].append(_Task(key, request, deadline))
                    self._queue.add(request.node)

    def _serve(self, node: str) -> None:
        while task := self._next_task(node):
            report = None
            try:
                report = self._read(task)
            finally:
                with self._lock:
                    if task.request in self._wanted.get(task.key, ()):
                        self._reports[task.key][task.request] = report
                self._wake(task.key)

    def _next_task(self, node: str) -> _Task | None:
        with self._lock:
            if self._tasks[node]:
                return self._tasks[node].popleft()
            del self._tasks[node]
            return None

    def _read(self, task: _Task) -> LogReport | None:
        request = task.request
        report = None
        # The kubelet may have restarted the container since our cache heard of its exit.
        for previous in (request.previous, not request.previous) if request.exit_code else (False,):
            data = self._fetch(task, previous, _TAIL_LINES)
            if data and len(data) >= _FETCHED_BYTES:
                data = self._fetch(task, previous, _FEWER_LINES)
            if data is not None and _is_of_run(data, request):
                report = read_log(data[-_PARSED_BYTES:], exit_code=request.exit_code)
                # An empty log may be that of the next container.
                if data:
                    break
        return report

    def _fetch(self, task: _Task, previous: bool, lines: int) -> bytes | None:
        request, seconds = task.request, task.deadline - time.monotonic()
        which: Query = {"container": request.container, "previous": previous, "timestamps": True}
        query: Query = {**which, "tailLines": lines, "limitBytes": _FETCHED_BYTES}
        if seconds <= 0:
            return None
        return fetch_log(self._client, task.key.namespace, request.pod, query, seconds)


def _is_of_run(data: bytes, request: LogRequest) -> bool:
    """These times are all from one node. A status has whole seconds."""
    first = next(iter(lines_of(data[:100])), None)
    if first is None:
        return not data
    is_too_old = request.started_at is not None and first.at < request.started_at
    is_too_new = request.finished_at is not None and first.at > after(request.finished_at, 1)
    return not (is_too_old or is_too_new)
