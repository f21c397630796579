"""Follows one job's ranks with few requests.

Each poll reads one pod's log, in rotation. All are read only when a rank says that it has stalled
or waits much, and then less often the longer that lasts. Durations are measured either by a
rank itself or on our own clock, so no two nodes' clocks are ever compared.
"""

import math
from dataclasses import dataclass, replace
from datetime import datetime

from controller.api.logs import RankFindings, RankWatch, Stall
from controller.api.text import shorten
from controller.api.times import after
from controller.logs.ranks import stalls
from controller.logs.ranks.reports import Rank, Roster, bounded, fold, text_of
from controller.logs.ranks.stalls import StallDiagnosis
from controller.logs.reader import Chunk, Depth, LogReader

_MIN_PERIOD_SECONDS = 0.25
# These are multiples of the stall limit.
_SETTLES_AFTER = 2
_NO_LONGER_BUSY = 4
_LONGEST_STALL_PAUSE, _LONGEST_SLOW_PAUSE = 2, 10


@dataclass(slots=True)
class _Sweeps:
    """Decides when to read all pods: less often, the longer a sign of trouble lasts."""

    shortest: float
    longest: float
    since: float | None = None
    due: float = 0

    def is_due(self, has_sign: bool, monotonic: float) -> bool:
        if not has_sign:
            self.since = None
            return False
        if self.since is None:
            self.since = self.due = monotonic
        if monotonic < self.due:
            return False
        self.due = monotonic + min(max((monotonic - self.since) / 4, self.shortest), self.longest)
        return True


class RankDetector:
    """One thread polls, and any may read `findings`."""

    depth = Depth(2000, 1024 * 1024)

    def __init__(self, watch: RankWatch) -> None:
        self.watch = watch
        self.findings = RankFindings(watch.run)
        limit = watch.stall_seconds
        self.period = max(limit / 2, _MIN_PERIOD_SECONDS)
        self._roster = Roster()
        self._stall_sweeps = _Sweeps(self.period / 2, _LONGEST_STALL_PAUSE * limit)
        self._slow_sweeps = _Sweeps(limit, _LONGEST_SLOW_PAUSE * limit)
        self._polls = 0
        self._asked_at = dict.fromkeys(watch.pods, 0)
        self._polled_until = -math.inf
        # For how many seconds the ranks have been followed.
        self._watched = 0.0
        self._diagnosis: StallDiagnosis | None = None

    def take(self, replica: str, chunk: Chunk) -> None:
        self._roster.take(replica, chunk, self.watch.pods)

    def poll(self, reader: LogReader, monotonic: float, now: datetime) -> float:
        roster, limit, slow = self._roster, self.watch.stall_seconds, self.findings.slow
        was_read = reader.read(self._next_pod()).is_readable
        ranks = roster.ranks
        has_sign = any(stalls.is_stalled(each, limit) for each in ranks)
        for_stall = self._stall_sweeps.is_due(has_sign, monotonic)
        seems_slow = bool(slow) or any(map(stalls.waits_much, ranks))
        for_slow = self._slow_sweeps.is_due(seems_slow, monotonic)
        is_sweep = for_stall or for_slow
        if is_sweep:
            for name in self.watch.pods:
                was_read |= reader.read(name).is_readable
            ranks = roster.ranks
            slow = stalls.find_straggler(ranks, slow)

        # A stall is reported only after all pods have been read, but one moving rank ends it.
        stall = self.findings.stall
        unreadable = [name for name in self.watch.pods if not reader.is_readable(name)]
        heard = [each for each in ranks if each.heard_at > self._polled_until]
        self._polled_until = reader.clock()
        if was_read and any(stalls.is_moving(each, limit) for each in heard):
            stall = self._diagnosis = None
        elif was_read and (is_sweep or not (has_sign or unreadable)):
            stall = self._stall(ranks, unreadable, now)
        elif stall and not was_read:
            stall = replace(stall, is_past_timeout=False)

        self._watched += self.period * was_read
        since = self._stall_sweeps.since
        is_undecided = since is not None and not stall and monotonic - since < 2 * limit
        has_seen_enough = self._watched > _SETTLES_AFTER * limit and not is_undecided
        is_settled = self.findings.is_settled or bool(stall) or has_seen_enough
        self.findings = RankFindings(self.watch.run, stall, None if stall else slow, is_settled)
        return self.period / 2 if is_undecided else self.period

    def _next_pod(self) -> str:
        """The pod that was asked longest ago. Those without records get one turn in four."""
        self._polls += 1
        speakers = self._roster.speakers
        names = [name for name in self._asked_at if name in speakers and self._polls % 4]
        name = min(names or self._asked_at, key=self._asked_at.__getitem__)
        self._asked_at[name] = self._polls
        return name

    def _stall(self, ranks: list[Rank], unreadable: list[str], now: datetime) -> Stall | None:
        diagnosis, told = stalls.diagnose(ranks, unreadable, self.watch), self._diagnosis
        if diagnosis is None:
            self._diagnosis = None
            return None
        timeout, stall = self.watch.hang_timeout, self.findings.stall
        is_past_timeout = timeout is not None and diagnosis.still >= timeout
        if stall and told and told.key == diagnosis.key:
            # Each new message is a status write, so it changes only if a busy rank has stopped.
            is_still = diagnosis.still >= _NO_LONGER_BUSY * self.watch.stall_seconds
            if not (told.is_busy and (is_still or is_past_timeout)):
                if is_past_timeout == stall.is_past_timeout:
                    return stall
                diagnosis = told
        self._diagnosis = diagnosis
        stacks = bounded(text_of(fold(each for each in ranks if each.report.event != "exited")))
        idle = stalls.without_progress(ranks, self.watch.stall_seconds)
        since = after(now, -max(diagnosis.still, idle))
        message = shorten(diagnosis.message)
        return Stall(message, diagnosis.replica, stacks, is_past_timeout, since, diagnosis.kind)
