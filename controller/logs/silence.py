"""Follows one job's output with few requests, and tells when it has been silent for too long.

Each poll asks only the pod that spoke last. The others are asked when that one has been silent
for half the limit, and again at the limit. Time is counted on our own clock, and only between
polls that succeeded. A pod's timestamps show only whether its last line has changed, and, once
corrected for its node's clock, which pod spoke last.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from controller.api.logs import MARK, Activity, LastOutput, ProgressWatch, Silence
from controller.api.recovery import compile_pattern
from controller.logs.lines import RawLine, lazy_regex
from controller.logs.reader import LAST_LINE, SEARCH, Chunk, Depth, LogReader

# A silence is reported when it is this many times the longest that the job has come back from.
TIMES_LONGEST = 5
# Until its output is regular, a job may be compiling or loading, and gets this many times as long.
_TIMES_WHILE_STARTING = 12
# Output is regular once this many polls have found some, or this many lines look like steps.
_REGULAR_POLLS, _REGULAR_STEPS = 6, 3
_STEP = lazy_regex(r"(?i)(?:step|iter|epoch|batch|loss|round)\D{0,12}\d|\d ?(?:it/s|s/it)")
_HISTORY = Depth(50, 64 * 1024)
# A job is polled less often than usual if it can then share another detector's requests.
_POLLS_PER_LIMIT, _FEWEST_POLLS_PER_LIMIT = 6, 4
_MIN_PERIOD_SECONDS, _MAX_PERIOD_SECONDS = 0.5, 100.0
# The pause after asking every pod in vain, so that a big job that never logs costs few requests.
_REST_SECONDS_PER_POD = 0.2


class _UnreadableError(Exception):
    """A log cannot be read, or has just been rotated. That never means silence."""


class _Output(NamedTuple):
    """The last line of a pod that counts as progress."""

    # On the node's clock.
    at: datetime
    shown: str
    # A line that a progress bar keeps open grows, and its time stays the same.
    length: int
    # What the group of the job's pattern matched.
    step: str | None = None


class SilenceDetector:
    """One thread polls, and any may read `findings`."""

    def __init__(self, watch: ProgressWatch, shared_period: float = 0) -> None:
        """`shared_period` is the period at which another detector polls the same job."""
        self.watch = watch
        presumed = Silence(watch.run) if watch.is_reported else None
        self.findings = Activity(presumed, watch.longest_silence)
        self.depth = SEARCH if watch.pattern else LAST_LINE
        self._shortest = limit = min(filter(None, (watch.report_after, watch.hang_timeout)))
        period = max(limit / _POLLS_PER_LIMIT, min(shared_period, limit / _FEWEST_POLLS_PER_LIMIT))
        self.period = min(max(period, _MIN_PERIOD_SECONDS), _MAX_PERIOD_SECONDS)
        self._outputs: dict[str, _Output] = {}
        # The output of each replica that has been asked since the job last spoke, as it was then.
        self._asked: dict[str, _Output | None] = {}
        self._speaker: str | None = None
        self._searches = 0
        self._times_heard = 0
        self._is_regular = bool(watch.pattern)
        self._polled_at = 0.0
        # The seconds of silence so far, and the number at which all pods are asked next.
        self._quiet = 0.0
        self._next_sweep = self._shortest / 2

    def take(self, replica: str, chunk: Chunk) -> None:
        old = self._outputs.get(replica)
        if new := self._progress_in(chunk.lines, old):
            self._outputs[replica] = new
        elif old and chunk.follows_gap:
            # The lines that were missed may have shown progress.
            self._outputs[replica] = old._replace(at=chunk.lines[-1].at)

    def poll(self, reader: LogReader, monotonic: float, now: datetime) -> float:
        # A long wait for this poll was our own outage, and is not held against the job. A poll
        # that heard the job may have waited for the budget first, so only its pause counts.
        elapsed = min(monotonic - self._polled_at, self.period * (2 if self._quiet else 1))
        self._polled_at = monotonic
        try:
            if self._speaker is None:
                self._find_speaker(reader, now)
                if self._speaker is None and self.watch.hang_timeout:
                    return max(self.period, len(self.watch.pods) * _REST_SECONDS_PER_POD)
            elif not self._has_spoken(reader, self._speaker):
                self._quiet += elapsed
                if self._quiet >= self._next_sweep:
                    self._sweep(reader, self._speaker, now)
        except _UnreadableError:
            return self.period
        return min(self.period, max(self._next_sweep - self._quiet, _MIN_PERIOD_SECONDS / 10))

    def _progress_in(self, lines: Sequence[RawLine], old: _Output | None) -> _Output | None:
        pattern = self.watch.pattern and compile_pattern(self.watch.pattern)
        for line in reversed(lines):
            if not pattern:
                if line.is_output:
                    return _Output(line.at, line.shown, len(line.text))
            elif MARK not in line.text and (match := pattern.search(line.text)):
                step = match[1] if pattern.groups else None
                is_repeated = old and step is not None and step == old.step
                return None if is_repeated else _Output(line.at, line.shown, len(line.text), step)
        return None

    def _last_output(self, reader: LogReader, replica: str) -> _Output | None:
        """None if the pod has never written such a line."""
        log = reader.read(replica)
        if not log.is_readable:
            raise _UnreadableError
        # A reply that reached its limit on bytes does not end with the log's last line.
        is_behind = log.is_cut and not self.watch.pattern
        last = self._progress_in(_peek(reader, replica, LAST_LINE), None) if is_behind else None
        return last or self._outputs.get(replica)

    def _find_speaker(self, reader: LogReader, now: datetime) -> None:
        """A job that never logs is never judged. Without a timeout, each poll asks only one pod."""
        names = list(self.watch.pods)
        for _ in names if self.watch.hang_timeout else names[:1]:
            name = names[self._searches % len(names)]
            self._searches += 1
            if output := self._last_output(reader, name):
                self._speaker, self._asked = name, {name: output}
                if self.findings.silence:
                    self._check_presumed_silence(reader, now)
                return

    def _check_presumed_silence(self, reader: LogReader, now: datetime) -> None:
        """An earlier controller reported a silence, but the job may have spoken since."""
        self._asked = {name: self._last_output(reader, name) for name in self.watch.pods}
        self._speaker = self._latest()
        if self._last_outputs(now)[0].age < (self.watch.report_after or 0):
            self.findings = Activity(None, self.findings.longest_silence)

    def _has_spoken(self, reader: LogReader, name: str) -> bool:
        output = self._last_output(reader, name)
        if output == self._asked.setdefault(name, output):
            return False
        self.findings = Activity(None, max(self.findings.longest_silence, self._quiet))
        self._speaker, self._asked = name, {name: output}
        self._quiet, self._next_sweep = 0.0, self._shortest / 2
        self._times_heard += 1
        self._is_regular |= self._times_heard >= _REGULAR_POLLS
        return True

    def _sweep(self, reader: LogReader, speaker: str, now: datetime) -> None:
        """Asks every other pod. It takes two sweeps to show that none of them has spoken."""
        is_second_look = len(self._asked) == len(self.watch.pods)
        if any(self._has_spoken(reader, name) for name in self.watch.pods if name != speaker):
            return
        self._speaker = self._latest()
        later = self._time_of(self._speaker) - self._time_of(speaker)
        self._quiet = max(self._quiet - later.total_seconds(), 0)
        if not self._is_regular:
            self._learn_pace(_peek(reader, self._speaker, _HISTORY))

        report_after, timeout = self._report_limit(), self.watch.hang_timeout
        limits = list(filter(None, (report_after, timeout)))
        is_past_timeout = timeout is not None and self._quiet >= timeout
        known = self.findings.silence
        is_news = known is None or not known.outputs or is_past_timeout != known.is_past_timeout
        if is_second_look and is_news and self._quiet >= min(limits):
            silence = Silence(self.watch.run, self._last_outputs(now), now, is_past_timeout)
            self.findings = Activity(silence, self.findings.longest_silence)
        due = (moment for limit in limits for moment in (limit / 2, limit) if moment > self._quiet)
        self._next_sweep = min(due, default=self._quiet + is_second_look * self._shortest / 2)

    def _learn_pace(self, history: Sequence[RawLine]) -> None:
        steps = [each.at for each in history if each.is_output and _STEP().search(each.text[:1024])]
        gaps = ((later - earlier).total_seconds() for earlier, later in pairwise(steps))
        self._is_regular = len(steps) >= _REGULAR_STEPS
        self.findings = Activity(self.findings.silence, max([self.findings.longest_silence, *gaps]))

    def _report_limit(self) -> float | None:
        least = self.watch.report_after
        if least is None:
            return None
        least *= 1 if self._is_regular else _TIMES_WHILE_STARTING
        return max(least, TIMES_LONGEST * self.findings.longest_silence)

    def _latest(self) -> str:
        return max((name for name, output in self._asked.items() if output), key=self._time_of)

    def _time_of(self, name: str) -> datetime:
        output = self._asked[name]
        assert output is not None
        return self.watch.pods[name].cluster_time(output.at)

    def _last_outputs(self, now: datetime) -> tuple[LastOutput, ...]:
        outputs = (
            LastOutput(
                name, output.shown, max((now - self._time_of(name)).total_seconds(), self._quiet)
            )
            for name, output in self._asked.items()
            if output
        )
        return tuple(sorted(outputs, key=lambda each: each.age))


def _peek(reader: LogReader, replica: str, depth: Depth) -> list[RawLine]:
    if (lines := reader.peek(replica, depth)) is None:
        raise _UnreadableError
    return lines
