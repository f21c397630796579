"""Follows a running job's progress in the lines that the hang detectors' polls bring.

It makes requests of its own only for a job that publishes its progress. What it sees is enough to
warn of a loss that has turned NaN, to sketch the loss, and to stand in for a log that is lost.
"""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from controller.api.logs import MARK, StepWatch
from controller.api.progress import Progress
from controller.logs.progress.ends import latest_progress
from controller.logs.progress.merging import merged
from controller.logs.progress.reading import LogProgress, Place, read_progress
from controller.logs.reader import Chunk, Depth, LogReader

POLL_SECONDS = 15
# A controller follows thousands of jobs, so it parses little of each reply.
_PARSED_LINES = 40


@dataclass(frozen=True, slots=True)
class Followed:
    """What the logs of one `StepWatch.run` have shown, on the API server's clock."""

    run: int
    seen: Progress
    # Only for a job that publishes its progress: what its latest poll showed.
    latest: LogProgress | None = None


class ProgressFollower:
    """One thread polls, and any may read `findings`."""

    # The last line alone is seldom the one with the loss. Ten parts of a bar fit in these bytes.
    depth = Depth(10, 192 * 1024)

    def __init__(self, watch: StepWatch) -> None:
        self.watch = watch
        self.period = POLL_SECONDS if watch.is_published else math.inf
        self.findings = Followed(watch.run, Progress())
        self._speaker = ""

    def take(self, replica: str, chunk: Chunk) -> None:
        is_reporter = replica in self.watch.reporters
        lines = [line for line in chunk.lines if is_reporter or MARK in line.text]
        if found := read_progress(lines, has_start=False, most_lines=_PARSED_LINES):
            self._add(found.placed(self._place(replica)), self.findings.latest)

    def poll(self, reader: LogReader, monotonic: float, now: datetime) -> float:
        """Asks the reporter that showed a step last time, and the other only if it shows none."""
        reporters = self.watch.reporters if self.watch.is_published else ()
        for replica in sorted(reporters, key=lambda each: each != self._speaker):
            found = latest_progress(partial(reader.peek, replica), self._place(replica).started_at)
            if found:
                found = found.placed(self._place(replica))
                self._add(found, found)
            if found and (found.step is not None or found.sdk):
                self._speaker = replica
                break
        return self.period

    def _add(self, found: LogProgress, latest: LogProgress | None) -> None:
        self.findings = Followed(self.watch.run, merged(self.findings.seen, found.certain), latest)

    def _place(self, replica: str) -> Place:
        pod = self.watch.pods[replica]
        running = pod.main_status(self.watch.main_container).state.running
        return Place.of(pod, running.started_at if running else None, self.watch.attempt)
