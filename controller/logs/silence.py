"""Follows one job's output with few requests, and tells when it has been silent for too long.

Each poll asks only the pod that spoke last. The others are asked when that one has been silent
for half the limit, and again at the limit. Time is counted on our own clock, and only between
polls that succeeded. A pod's timestamps show only whether its last line has changed, and, once
corrected for its node's clock, which pod spoke last.

A silence can end a job only if no progress bar could explain it: see `controller.logs.style`.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from controller.api.logs import Activity, BlindSpot, LastOutput, ProgressWatch, Silence
from controller.logs.lines import RawLine, output_in
from controller.logs.ranks.pace import step_records_of
from controller.logs.ranks.reports import reports_of
from controller.logs.reader import LAST_LINE, SEARCH, Chunk, Depth, LogReader
from controller.logs.steps import last_steps
from controller.logs.style import OutputStyle

# A silence is reported when it is this many times the longest that the job has come back from.
TIMES_LONGEST = 5
# Until its output is regular, a job may be compiling or loading, and gets this many times as long.
_TIMES_WHILE_STARTING = 12
# Output is also regular once this many polls have found some.
_REGULAR_POLLS = 6
# 16 KiB are some 200 redraws of a bar. These allow for 18 s between redraws if the job's steps have
# been seen, and otherwise for over a minute.
_BAR_SECONDS, _UNSEEN_BAR_SECONDS = 3600, 4 * 3600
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
    # The step that the job's pattern matched. Without one it is the line's length, since a line
    # that a progress bar keeps open grows while its time stays the same.
    value: object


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
        self._style = OutputStyle(watch.pattern)
        self._outputs: dict[str, _Output] = {}
        # The output of each replica that has been asked since the job last spoke, as it was then.
        self._asked: dict[str, _Output | None] = {}
        # By replica, the most seconds between its agent's records.
        self._agents: dict[str, float] = {}
        # By replica and sort of record, the process and number of the latest that showed work.
        self._work: dict[tuple[str, str], tuple[int, int]] = {}
        self._speaker: str | None = None
        self._searches = 0
        self._times_heard = 0
        self._began_at: float | None = None
        self._polled_at = 0.0
        # The seconds of silence so far, and the number at which all pods are asked next.
        self._quiet = 0.0
        self._next_sweep = self._shortest / 2
        # The seconds of that silence in which no agent has seen any work.
        self._idle = 0.0

    def take(self, replica: str, chunk: Chunk) -> None:
        old, output = self._outputs.get(replica), output_in(chunk.lines)
        self._style.take(replica, output)
        if new := self._progress_in(output, old):
            self._outputs[replica] = new
        elif old and chunk.follows_gap:
            # The lines that were missed may have shown progress.
            self._outputs[replica] = old._replace(at=chunk.lines[-1].at)
        reports = reports_of(chunk.lines)
        of_ranks = [each for each in reports if not each.launches]
        if of_ranks and of_ranks[-1].event == "exited":
            self._agents.pop(replica, None)  # What the container runs next may have no agent.
        elif of_ranks:
            self._agents[replica] = max(each.again for each in of_ranks)
        work = [(each.pid, each.serial) for each in reports if each.shows_work]
        steps = [(each.pid, each.step or 0) for each in step_records_of(chunk.lines)]
        for sort, signs in (("work", work), ("step", steps)):
            if signs and signs[-1] != self._work.get((replica, sort)):
                self._work[replica, sort], self._idle = signs[-1], -self.period
                if not self.watch.pattern:
                    shown = self._outputs[replica].shown if replica in self._outputs else ""
                    self._outputs[replica] = _Output(chunk.lines[-1].at, shown, signs[-1])

    def poll(self, reader: LogReader, monotonic: float, now: datetime) -> float:
        # A long wait for this poll was our own outage, and is not held against the job. A poll
        # that heard the job may have waited for the budget first, so only its pause counts.
        elapsed = min(monotonic - self._polled_at, self.period * (2 if self._quiet else 1))
        self._polled_at = monotonic
        self._began_at = monotonic if self._began_at is None else self._began_at
        try:
            if self._speaker is None:
                self._find_speaker(reader, now)
            elif not self._has_spoken(reader, self._speaker):
                self._quiet, self._idle = self._quiet + elapsed, self._idle + elapsed
                if self._quiet >= self._next_sweep:
                    self._sweep(reader, self._speaker, now)
        except _UnreadableError:
            return self.period
        self._find_blind_spots(monotonic - self._began_at)
        if self._speaker is None:
            rest = len(self.watch.pods) * _REST_SECONDS_PER_POD if self.watch.hang_timeout else 0
            return max(self.period, rest)
        return min(self.period, max(self._next_sweep - self._quiet, _MIN_PERIOD_SECONDS / 10))

    @property
    def _has_agents(self) -> bool:
        """An MPI launcher has no ranks, and so no agent that speaks."""
        return bool(self._agents) and self.watch.pods.keys() <= {*self._agents, self.watch.launcher}

    @property
    def _is_armed(self) -> bool:
        """True if no bar could explain a silence: agents would reveal it, or the job draws none."""
        return self._has_agents or self._style.prints_steps

    def _find_blind_spots(self, watched: float) -> None:
        """Each is judged once it matters, so that a job that is only starting is left in peace."""
        spots, timeout = dict(self.findings.blind_spots), self.watch.hang_timeout
        has_speaker = self._speaker is not None
        is_unheard = not has_speaker and self._searches >= len(self.watch.pods)
        if has_speaker or not self.watch.pattern:
            spots[BlindSpot.PATTERN] = False
        elif is_unheard and watched >= self._shortest:
            spots[BlindSpot.PATTERN] = True
        if self._is_armed or self.watch.needs_agents or not timeout:
            spots[BlindSpot.TIMEOUT] = False
        elif self._quiet >= timeout or (is_unheard and watched >= timeout):
            spots[BlindSpot.TIMEOUT] = True
        self.findings = replace(self.findings, blind_spots=spots)

    def _progress_in(self, output: Sequence[RawLine], old: _Output | None) -> _Output | None:
        if not self.watch.pattern:
            last = output[-1] if output else None
            is_old = last and old and last.at < old.at
            return _Output(last.at, last.shown, len(last.text)) if last and not is_old else None
        for step in last_steps(output, self.watch.pattern, 1):
            if not old or step.value != old.value:
                return _Output(step.line.at, step.line.shown, step.value)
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
            output = self._last_output(reader, name)
            self._searches += 1
            if output:
                self._speaker, self._asked, self._idle = name, {name: output}, 0.0
                if self.findings.silence:
                    self._check_presumed_silence(reader, now)
                return

    def _check_presumed_silence(self, reader: LogReader, now: datetime) -> None:
        """An earlier controller reported a silence, but the job may have spoken since."""
        self._asked = {name: self._last_output(reader, name) for name in self.watch.pods}
        self._speaker = self._latest()
        if self._last_outputs(now)[0].age < (self.watch.report_after or 0):
            self.findings = replace(self.findings, silence=None)

    def _has_spoken(self, reader: LogReader, name: str) -> bool:
        output = self._last_output(reader, name)
        if output == self._asked.setdefault(name, output):
            return False
        longest = max(self.findings.longest_silence, self._quiet)
        self.findings = replace(self.findings, silence=None, longest_silence=longest)
        self._speaker, self._asked = name, {name: output}
        self._quiet, self._idle, self._next_sweep = 0.0, 0.0, self._shortest / 2
        self._times_heard += 1
        return True

    def _sweep(self, reader: LogReader, speaker: str, now: datetime) -> None:
        """Asks every other pod. It takes two sweeps to show that none of them has spoken."""
        is_second_look = len(self._asked) == len(self.watch.pods)
        if any(self._has_spoken(reader, name) for name in self.watch.pods if name != speaker):
            return
        self._speaker = self._latest()
        later = self._time_of(self._speaker) - self._time_of(speaker)
        self._quiet = max(self._quiet - later.total_seconds(), 0)
        self._idle = min(self._idle, self._quiet)
        if not (self._is_armed and self._style.is_regular):
            gap = self._style.take(self._speaker, _peek(reader, self._speaker, _HISTORY))
            longest = max(self.findings.longest_silence, gap)
            self.findings = replace(self.findings, longest_silence=longest)

        report_after, timeout = self._report_limit(), self.watch.hang_timeout
        # The timeout may have been lowered since the agents were told how often to speak.
        patience = timeout and max([timeout, *(2 * each for each in self._agents.values())])
        may_end = self._has_agents if self.watch.needs_agents else self._is_armed
        is_past_timeout = may_end and self._idle >= patience if patience else False
        is_due = is_past_timeout or (report_after is not None and self._quiet >= report_after)
        known = self.findings.silence
        is_news = known is None or not known.outputs or is_past_timeout != known.is_past_timeout
        if is_second_look and is_news and is_due:
            silence = Silence(
                self.watch.run,
                self._last_outputs(now),
                now,
                is_past_timeout,
                may_be_bar=not self._is_armed,
                is_working=self._idle < min(self._quiet, self._shortest) / 2,
            )
            self.findings = replace(self.findings, silence=silence)
        limits = filter(None, (report_after, timeout))
        due = [moment for limit in limits for moment in (limit / 2, limit) if moment > self._quiet]
        if not due or (timeout and self._quiet >= timeout):
            due.append(self._quiet + is_second_look * self._shortest / 2)
        self._next_sweep = min(due)

    def _report_limit(self) -> float | None:
        least = self.watch.report_after
        if least is None:
            return None
        has_shown_steps = self._style.is_regular or self._style.prints_steps
        if not (has_shown_steps or self.watch.pattern or self._times_heard >= _REGULAR_POLLS):
            least *= _TIMES_WHILE_STARTING
        if not self._is_armed:
            least = max(least, _BAR_SECONDS if has_shown_steps else _UNSEEN_BAR_SECONDS)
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
    return output_in(lines)
