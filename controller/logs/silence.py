"""Follows one job's output with few requests, and tells when it has been silent for too long.

Each poll asks only the pod that spoke last. The others are asked when that one has been silent
for half the limit, and again at the limit. Time is counted on our own clock, and only between
polls that succeeded. A pod's timestamps show only whether its last line has changed, and, once
corrected, which pod spoke last.
"""

from collections.abc import Iterable
from datetime import datetime

from controller.api.logs import Activity, LastOutput, ProgressWatch, Silence
from controller.logs.last_lines import LastLines, Line, Read, UnknownError

# A silence is reported when it is this many times the longest that the job has come back from.
TIMES_LONGEST = 5
# Until its output is regular, a job may be compiling or loading, and gets this many times as long.
_TIMES_WHILE_STARTING = 12
# Output is regular if it looks like steps, or has been there at this many polls.
_REGULAR_POLLS = 6
_POLLS_PER_LIMIT = 6
_MIN_PERIOD_SECONDS, _MAX_PERIOD_SECONDS = 0.5, 100.0
# After asking every pod in vain. A big job that never logs would otherwise ask without a pause.
_REST_SECONDS_PER_POD = 0.2


class ProgressTracker:
    """Does no I/O of its own, and reads no clock. One thread polls, and any may read `findings`."""

    def __init__(self, watch: ProgressWatch) -> None:
        self.watch = watch
        presumed = Silence(watch.run) if watch.is_reported else None
        self.findings = Activity(presumed, watch.longest_silence)
        self._shortest = min(filter(None, (watch.report_after, watch.hang_timeout)))
        period = self._shortest / _POLLS_PER_LIMIT
        self.period = min(max(period, _MIN_PERIOD_SECONDS), _MAX_PERIOD_SECONDS)
        self._reader = LastLines(watch.pattern, watch.main_container)
        # The last line of each replica that has been asked since the job last spoke.
        self._lines: dict[str, Line | None] = {}
        self._speaker: str | None = None
        self._asked = 0
        self._times_heard = 0
        self._is_regular = bool(watch.pattern)
        self._polled_at = 0.0
        self._quiet = 0.0
        self._next_sweep = self._shortest / 2

    def poll(self, read: Read, monotonic: float, now: datetime) -> float:
        """Returns the seconds until the next poll."""
        # A long wait for this poll was an outage of ours, and is not held against the job. A poll
        # that heard the job may have waited for the budget first, so only its pause counts.
        elapsed = min(monotonic - self._polled_at, self.period * (2 if self._quiet else 1))
        self._polled_at = monotonic
        try:
            if self._speaker is None:
                self._find_speaker(read, now)
                if self._speaker is None and self.watch.hang_timeout:
                    return max(self.period, len(self.watch.pods) * _REST_SECONDS_PER_POD)
            elif not self._has_spoken(read, self._speaker):
                self._quiet += elapsed
                if self._quiet >= self._next_sweep:
                    self._sweep(read, self._speaker, now)
        except UnknownError:
            return self.period
        return min(self.period, max(self._next_sweep - self._quiet, _MIN_PERIOD_SECONDS / 10))

    def _find_speaker(self, read: Read, now: datetime) -> None:
        """Many jobs never log. They are never judged. Only under a timeout are all pods asked."""
        names = list(self.watch.pods)
        for _ in names if self.watch.hang_timeout else names[:1]:
            name = names[self._asked % len(names)]
            self._asked += 1
            if line := self._reader.last(read, name, self.watch.pods[name]):
                self._speaker, self._lines = name, {name: line}
                if self.findings.silence:
                    self._check_presumed_silence(read, now)
                return

    def _check_presumed_silence(self, read: Read, now: datetime) -> None:
        """The job may have spoken while no controller was listening."""
        self._lines = {n: self._reader.last(read, n, pod) for n, pod in self.watch.pods.items()}
        self._speaker = self._latest()
        if self._outputs(now)[0].age < (self.watch.report_after or 0):
            self.findings = Activity(None, self.findings.longest_silence)

    def _has_spoken(self, read: Read, name: str) -> bool:
        line = self._reader.last(read, name, self.watch.pods[name])
        if name not in self._lines or line == self._lines[name]:
            self._lines[name] = line
            return False
        self.findings = Activity(None, max(self.findings.longest_silence, self._quiet))
        self._speaker, self._lines = name, {name: line}
        self._quiet, self._next_sweep = 0.0, self._shortest / 2
        self._times_heard += 1
        self._is_regular |= self._times_heard >= _REGULAR_POLLS
        return True

    def _sweep(self, read: Read, speaker: str, now: datetime) -> None:
        is_second_look = len(self._lines) == len(self.watch.pods)
        if any(self._has_spoken(read, name) for name in self.watch.pods if name != speaker):
            return
        self._speaker = self._latest()
        later = self._time_of(self._speaker) - self._time_of(speaker)
        self._quiet = max(self._quiet - later.total_seconds(), 0)
        if not self._is_regular:
            self._learn(self._reader.history(read, self.watch.pods[self._speaker]))

        report_after, timeout = self._report_limit(), self.watch.hang_timeout
        limits = list(filter(None, (report_after, timeout)))
        is_past_timeout = timeout is not None and self._quiet >= timeout
        known = self.findings.silence
        is_news = known is None or not known.outputs or is_past_timeout != known.is_past_timeout
        if is_second_look and is_news and self._quiet >= min(limits):
            silence = Silence(self.watch.run, self._outputs(now), now, is_past_timeout)
            self.findings = Activity(silence, self.findings.longest_silence)
        due = (moment for limit in limits for moment in (limit / 2, limit) if moment > self._quiet)
        self._next_sweep = min(due, default=self._quiet + is_second_look * self._shortest / 2)

    def _learn(self, history: Iterable[Line]) -> None:
        self._is_regular, gap = LastLines.rhythm_of(list(history))
        self.findings = Activity(self.findings.silence, max(self.findings.longest_silence, gap))

    def _report_limit(self) -> float | None:
        least = self.watch.report_after
        if least is None:
            return None
        least *= 1 if self._is_regular else _TIMES_WHILE_STARTING
        return max(least, TIMES_LONGEST * self.findings.longest_silence)

    def _latest(self) -> str:
        return max((name for name, line in self._lines.items() if line), key=self._time_of)

    def _time_of(self, name: str) -> datetime:
        line = self._lines[name]
        assert line is not None
        return self.watch.pods[name].cluster_time(line.at)

    def _outputs(self, now: datetime) -> tuple[LastOutput, ...]:
        outputs = (
            LastOutput(
                name, line.shown, max((now - self._time_of(name)).total_seconds(), self._quiet)
            )
            for name, line in self._lines.items()
            if line
        )
        return tuple(sorted(outputs, key=lambda each: each.age))
