"""Reads the ends of logs that a pass asks for, to judge a failure or to keep them."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from controller.api.logs import LogRequest
from controller.api.times import after
from controller.kube.client import Query
from controller.logs.errors.report import LogReport, read_log
from controller.logs.lines import PART_BYTES, lines_of
from controller.logs.progress.ends import HEAD, first_progress, has_start
from controller.logs.reader import Depth
from controller.reconcile.keys import JobKey, Wake
from controller.reconcile.logs.pool import TIMEOUT_SECONDS, LogPool, Task, Unread, Urgency

# The limit on bytes cuts off the end, where the error is. So we ask for far more than we parse,
# and for fewer lines if even that is not enough.
_TAIL = Depth(500, 2 * 1024 * 1024)
_SHORT_TAIL = Depth(60, _TAIL.bytes)
# A little more than is kept of a log's end.
_HELD_BYTES = 56 * 1024
# The pause doubles, which allows five tries before the timeout.
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.25, 2.0


class Reading(NamedTuple):
    report: LogReport
    # The log's end as the kubelet gave it, and so not yet masked.
    data: bytes


class _Lane(NamedTuple):
    """The reads of one lane are made one at a time, so a silent kubelet holds few threads."""

    urgency: Urgency
    namespace: str
    node: str


@dataclass(slots=True, eq=False)
class _Read:
    key: JobKey
    request: LogRequest
    # These two are on the monotonic clock.
    deadline: float
    due: float = 0
    pause: float = _FIRST_PAUSE_SECONDS
    is_over: bool = False
    reading: Reading | None = None


class LogTails:
    """A read that fails is tried again for `TIMEOUT_SECONDS`, or for its request's patience."""

    def __init__(self, pool: LogPool, wake: Wake) -> None:
        self._pool = pool
        self._wake = wake
        self._lock = threading.Lock()
        self._lanes: dict[_Lane, list[_Read]] = {}
        self._wanted: dict[JobKey, dict[LogRequest, _Read]] = {}

    def readings(self, key: JobKey) -> dict[LogRequest, Reading | None]:
        """None for a read that was given up. One that is still being tried is left out."""
        now = time.monotonic()
        with self._lock:
            reads = self._wanted.get(key, {}).values()
            return {r.request: r.reading for r in reads if r.is_over or now >= r.deadline}

    def want(self, key: JobKey, requests: Mapping[LogRequest, Urgency]) -> None:
        """Starts the reads that are new, and forgets the job's others. Each one wakes the job."""
        now = time.monotonic()
        with self._lock:
            before = self._wanted.pop(key, {})
            for request, urgency in requests.items():
                if (read := before.get(request)) is None:
                    read = _Read(key, request, now + max(TIMEOUT_SECONDS, request.patience))
                    lane = _Lane(urgency, key.namespace, request.node)
                    self._lanes.setdefault(lane, []).append(read)
                    self._pool.schedule(Task(*lane, run=partial(self._serve, lane)), 0)
                self._wanted.setdefault(key, {})[request] = read

    def _serve(self, lane: _Lane) -> float | None:
        """Makes one try, and then lets other namespaces have the thread."""
        if due := [each for each in self._waiting_in(lane) if each.due <= time.monotonic()]:
            self._try(due[0], lane.urgency)
        return min((each.due - time.monotonic() for each in self._waiting_in(lane)), default=None)

    def _waiting_in(self, lane: _Lane) -> list[_Read]:
        """Also drops the reads that are over or no longer wanted."""
        with self._lock:
            waiting = [
                read
                for read in self._lanes.pop(lane, ())
                if not read.is_over and self._wanted.get(read.key, {}).get(read.request) is read
            ]
            if waiting:
                self._lanes[lane] = waiting.copy()
            return waiting

    def _try(self, read: _Read, urgency: Urgency) -> None:
        found: bytes | Unread = Unread.GONE
        try:
            where = urgency, read.key.namespace, read.request.pod
            found = tail_of(read.request, partial(self._pool.fetch, *where, deadline=read.deadline))
            if isinstance(found, bytes):
                read.reading = reading_of(found, read.request)
        finally:
            read.due = time.monotonic() + read.pause
            read.pause = min(2 * read.pause, _MAX_PAUSE_SECONDS)
            if found is not Unread.FAILED or read.due >= read.deadline:
                read.is_over = True
                self._wake(read.key)


def tail_of(request: LogRequest, fetch: Callable[[Query], bytes | Unread]) -> bytes | Unread:
    """The end of the log of that very run. `fetch` makes one request for its pod's log."""

    def read(previous: bool, depth: Depth) -> bytes | Unread:
        amount = HEAD if request.from_start else depth.query
        return fetch({**amount, "container": request.container, "previous": previous})

    result: bytes | Unread = Unread.GONE
    # The kubelet may have restarted the container since our cache heard of its exit.
    has_ended = request.exit_code is not None
    for previous in (request.previous, not request.previous) if has_ended else (False,):
        data = read(previous, _TAIL)
        if isinstance(data, bytes) and len(data) >= _TAIL.bytes:
            data = read(previous, _SHORT_TAIL)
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


def reading_of(data: bytes, request: LogRequest) -> Reading:
    lines = lines_of(data)
    if request.from_start:
        return Reading(LogReport(progress=first_progress(lines, request.started_at)), b"")
    # A reply this large may be the shorter tail.
    asked = _SHORT_TAIL if len(data) >= _SHORT_TAIL.lines * PART_BYTES * 0.9 else _TAIL
    is_whole = has_start(lines, asked.lines, request.started_at)
    report = read_log(data, exit_code=request.exit_code, has_start=is_whole)
    return Reading(report, data[-_HELD_BYTES:])


def _is_of_run(data: bytes, request: LogRequest) -> bool:
    """All these times are on the node's clock. Those from the pod's status are whole seconds."""
    first = next(iter(lines_of(data[:100])), None)
    if first is None:
        return not data  # A kubelet says with code 200, and no timestamp, that a log has gone.
    is_too_old = request.started_at is not None and first.at < request.started_at
    is_too_new = request.finished_at is not None and first.at > after(request.finished_at, 1)
    return not (is_too_old or is_too_new)
