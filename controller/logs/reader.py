"""Polls the logs of one running job, and gives their new lines to its detectors.

Each pod's log has one cursor. A poll reads it at most once, however many detectors ask, and every
detector that follows the pod gets the lines. The reader's owner supplies the requests and the
clock. To follow something new in a running job, write a `Detector` and add it to the list in
`controller.reconcile.logs.job_logs`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Protocol

from controller.api.logs import ProgressWatch, RankWatch, StepWatch
from controller.api.times import format_time
from controller.kube.client import Query
from controller.logs.lines import PART_BYTES, RawLine, lines_of, output_in

# Requests the log of the pod with this name. Returns None if it cannot be read.
Fetch = Callable[[str, Query], bytes | None]


class Depth(NamedTuple):
    """How much of a log's end one request asks for. The limit on bytes drops the newest lines."""

    lines: int
    bytes: int

    @property
    def query(self) -> Query:
        return {"timestamps": True, "tailLines": self.lines, "limitBytes": self.bytes}


LAST_LINE = Depth(1, 1024)
SEARCH = Depth(1000, 512 * 1024)
_LAST_PARTS = Depth(2, 4 * PART_BYTES)


@dataclass(slots=True)
class PodLog:
    """How far the log of one run of a container has been read."""

    depth: Depth
    # The time of the last line read. It is on the node's clock, so it is only ever compared with
    # other times from the same log.
    cursor: datetime | None = None
    # On our clock: no line that was written between these two times has been missed.
    whole_since: float = 0
    read_at: float | None = None
    # These two describe the latest request. An unreadable log is never taken for a silent one.
    is_readable: bool = False
    is_cut: bool = False


class Chunk(NamedTuple):
    """The lines of one reply. The first few may repeat the end of the previous reply."""

    log: PodLog
    lines: list[RawLine]
    # True for the first reply, whose lines may be of any age.
    is_first: bool
    # True if earlier lines were rotated away, or were more than one request asks for.
    follows_gap: bool


class Detector(Protocol):
    depth: Depth
    # The usual number of seconds between its polls. It is infinite for one that only listens.
    period: float

    @property
    def watch(self) -> ProgressWatch | RankWatch | StepWatch: ...

    def take(self, replica: str, chunk: Chunk) -> None:
        """Gets every reply from the pods that it watches, whichever detector asked."""

    def poll(self, reader: "LogReader", monotonic: float, now: datetime) -> float:
        """Reads the logs that it needs, judges, and returns the seconds until its next poll."""


class LogReader:
    """Lasts for one run of the job's containers. One thread at a time may use it."""

    def __init__(
        self, detectors: Sequence[Detector], fetch: Fetch, clock: Callable[[], float]
    ) -> None:
        self.clock = clock
        self.period = min(each.period for each in detectors)
        self._fetch = fetch
        self._due = dict.fromkeys(detectors, clock())
        self._logs: dict[str, PodLog] = {}
        self._read_in_this_poll: set[str] = set()

    def poll(self, now: datetime) -> float:
        """Runs the detectors that are due, and returns the seconds until the next poll."""
        self._read_in_this_poll.clear()
        began = self.clock()
        for detector, due in self._due.items():
            if due <= began:
                pause = detector.poll(self, began, now)
                self._due[detector] = self.clock() + pause
        # A detector waits for another that is due soon after it, so that they share their reads.
        soon = min(self._due.values()) + self.period / 2
        return max(due for due in self._due.values() if due < soon) - self.clock()

    def is_readable(self, replica: str) -> bool:
        """False if the latest read failed, or there has been none."""
        return replica in self._logs and self._logs[replica].is_readable

    def read(self, replica: str) -> PodLog:
        """Gives the detectors what the pod has logged since the last read."""
        followers = [each for each in self._due if replica in each.watch.pods]
        log = self._logs.setdefault(replica, PodLog(max(each.depth for each in followers)))
        if replica not in self._read_in_this_poll:
            self._read_in_this_poll.add(replica)
            if chunk := self._advance(replica, log):
                for detector in followers:
                    detector.take(replica, chunk)
        return log

    def peek(self, replica: str, depth: Depth) -> list[RawLine] | None:
        """The log's last lines, or None if it cannot be read. The cursor does not move."""
        return self._request(replica, depth, None)[0]

    def _advance(self, replica: str, log: PodLog) -> Chunk | None:
        if log.depth < SEARCH:
            lines = self.peek(replica, log.depth)
            if lines and not output_in(lines):
                log.depth = SEARCH  # An agent's record or a blank line hides the program's last.
        if log.depth >= SEARCH:
            lines, log.is_cut = self._request(replica, log.depth, log.cursor)
            # Within one endless line the cursor would never move, so it skips to the log's end.
            if log.is_cut and not (lines and lines[-1].at != log.cursor):
                lines, log.is_cut = self._request(replica, _LAST_PARTS, None)
        # A log that has become empty has been rotated.
        log.is_readable = lines is not None and bool(lines or not log.cursor)
        if lines is None or not log.is_readable:
            return None
        follows_gap = log.cursor is None or lines[0].at > log.cursor
        chunk = Chunk(log, lines, log.read_at is None, follows_gap)
        # The clock is read after the request, which may have waited long for the budget.
        log.cursor, log.read_at = lines[-1].at if lines else None, self.clock()
        if follows_gap or log.is_cut:
            log.whole_since = log.read_at
        return chunk

    def _request(
        self, replica: str, depth: Depth, since: datetime | None
    ) -> tuple[list[RawLine] | None, bool]:
        """The lines, and whether the reply lacks the log's end or has no timestamp at all."""
        watch = next(each.watch for each in self._due if replica in each.watch.pods)
        pod = watch.pods[replica]
        query = {**depth.query, "container": pod.main_status(watch.main_container).name}
        data = self._fetch(pod.name, {**query, "sinceTime": format_time(since)} if since else query)
        if data is None:
            return None, False
        lines = lines_of(data[: depth.bytes], since)
        # A kubelet that cannot find a log may say so with code 200, and without a timestamp.
        if data and not lines:
            return None, True
        return lines, len(data) >= depth.bytes
