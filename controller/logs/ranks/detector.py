"""Follows one job's ranks with few requests.

Each poll reads one pod's log, in rotation. All are read only when a rank says that it has stalled
or waits much, and then less often the longer that lasts. Durations are measured either by a
rank itself or on our own clock, so no two nodes' clocks are ever compared.
"""

import math
from dataclasses import dataclass, replace
from datetime import datetime

import msgspec

from controller.api.logs import BlindSpot, RankFindings, RankWatch, Stall
from controller.api.text import shorten
from controller.api.times import after
from controller.logs.ranks import stalls, stragglers
from controller.logs.ranks.pace import PaceFinder
from controller.logs.ranks.reports import bounded, fold, text_of
from controller.logs.ranks.roster import Output, Rank, Roster
from controller.logs.ranks.stalls import StallDiagnosis
from controller.logs.reader import Chunk, Depth, LogReader

_MIN_PERIOD_SECONDS = 0.25
# These are multiples of the stall limit.
_SETTLES_AFTER = 2
_SILENT_AFTER = 3
_NO_LONGER_BUSY = 4
_LONGEST_STALL_PAUSE, _LONGEST_SLOW_PAUSE = 2, 10
# The polls in each period while a stall is about to pass the hang timeout.
_POLLS_AT_THE_END = 4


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
        self._roster, self._output, self._steps = Roster(), Output(), PaceFinder()
        self._stall_sweeps = _Sweeps(self.period / 2, _LONGEST_STALL_PAUSE * limit)
        self._slow_sweeps = _Sweeps(limit, _LONGEST_SLOW_PAUSE * limit)
        self._polls = 0
        self._asked_at = dict.fromkeys(watch.pods, 0)
        self._polled_until = -math.inf
        # For how many seconds the ranks have been followed.
        self._watched = 0.0
        self._diagnosis: StallDiagnosis | None = None
        # From when a new record may show that the present stall is past the hang timeout. Polls
        # are then frequent, and each reads all pods.
        self._ends_at = math.inf

    def take(self, replica: str, chunk: Chunk) -> None:
        self._roster.take(replica, chunk, self.watch.pods)
        self._output.take(replica, chunk, self.watch.pattern)
        self._steps.take(replica, chunk)

    def poll(self, reader: LogReader, monotonic: float, now: datetime) -> float:
        roster, limit, slow = self._roster, self.watch.stall_seconds, self.findings.slow
        was_read = reader.read(self._next_pod()).is_readable
        ranks = roster.ranks
        has_sign = any(stalls.is_stalled(e, limit) for e in (*ranks, *roster.joining.values()))
        for_stall = self._stall_sweeps.is_due(has_sign, monotonic) or monotonic >= self._ends_at
        seems_slow = bool(slow) or any(map(stragglers.waits_much, ranks))
        for_slow = self._slow_sweeps.is_due(seems_slow, monotonic)
        is_sweep = for_stall or for_slow
        if is_sweep:
            for name in self.watch.pods:
                was_read |= reader.read(name).is_readable
            ranks = roster.ranks
            slow = stragglers.find_straggler(ranks, slow)

        # A stall is reported only after all pods have been read, but one moving rank ends it.
        stall = self.findings.stall
        unreadable = [name for name in self.watch.pods if not reader.is_readable(name)]
        heard = [each for each in ranks if each.heard_at > self._polled_until]
        self._polled_until = reader.clock()
        if was_read and any(stalls.is_moving(each, limit) for each in heard):
            stall, self._diagnosis, self._ends_at = None, None, math.inf
        elif was_read and (is_sweep or not (has_sign or unreadable)):
            stall = self._stall(ranks, unreadable, reader.clock(), now)
        elif stall and not was_read:
            stall = replace(stall, is_past_timeout=False)

        self._watched += self.period * was_read
        since = self._stall_sweeps.since
        is_undecided = since is not None and not stall and monotonic - since < 2 * limit
        has_seen_enough = self._watched > _SETTLES_AFTER * limit and not is_undecided
        is_settled = self.findings.is_settled or bool(stall) or has_seen_enough
        slow, spots = None if stall else slow, self._blind_spots(unreadable)
        pace = self._steps.pace
        if stall and stall.is_past_timeout and pace != self.findings.pace and not is_sweep:
            stall = replace(stall, is_past_timeout=False)  # The timeout may have grown.
        self.findings = RankFindings(self.watch.run, stall, slow, is_settled, spots, pace)
        usual = self.period / 2 if is_undecided else self.period
        return min(usual, max(self._ends_at - reader.clock(), self.period / _POLLS_AT_THE_END))

    def _blind_spots(self, unreadable: list[str]) -> dict[BlindSpot, bool]:
        is_heard = bool(self._roster.speakers)
        is_overdue = self._watched > _SILENT_AFTER * self.watch.stall_seconds and not unreadable
        return {BlindSpot.AGENT: not is_heard} if is_heard or is_overdue else {}

    def _next_pod(self) -> str:
        """The pod that was asked longest ago. Those without records get one turn in four."""
        self._polls += 1
        speakers = self._roster.speakers
        names = [name for name in self._asked_at if name in speakers and self._polls % 4]
        name = min(names or self._asked_at, key=self._asked_at.__getitem__)
        self._asked_at[name] = self._polls
        return name

    def _stall(
        self, ranks: list[Rank], unreadable: list[str], monotonic: float, now: datetime
    ) -> Stall | None:
        joining, told = list(self._roster.joining.values()), self._diagnosis
        watch = self.watch
        if watch.pauses:
            watch = replace(watch, hang_timeout=watch.pauses.timeout(self._steps.pace))
        diagnosis = stalls.diagnose(ranks, joining, unreadable, self._output, watch, monotonic)
        self._ends_at = math.inf
        if diagnosis is None:
            self._diagnosis = None
            return None
        timeout, stall = watch.hang_timeout, self.findings.stall
        is_past_timeout = timeout is not None and diagnosis.still >= timeout
        if timeout and diagnosis.may_time_out and not is_past_timeout:
            # The record that says how long the ranks have been still may be a period old.
            self._ends_at = monotonic + timeout - diagnosis.still - self.period
        if stall and told and told.key == diagnosis.key:
            # Each new message is a status write, so it changes only if the rank has begun to work,
            # or has long stopped.
            is_still = diagnosis.still >= _NO_LONGER_BUSY * self.watch.stall_seconds
            if not ((is_still or is_past_timeout) if told.is_busy else diagnosis.is_busy):
                if is_past_timeout == stall.is_past_timeout:
                    return stall
                diagnosis = told
        self._diagnosis = diagnosis
        live = [*(each for each in ranks if each.report.event != "exited"), *joining]
        idle = stalls.without_progress(live, self.watch.stall_seconds)
        idle = min(idle, monotonic - self._output.stepped_at)
        return Stall(
            shorten(diagnosis.message),
            diagnosis.replica,
            bounded(text_of(fold(map(_with_loader, live)))),
            is_past_timeout,
            after(now, -max(diagnosis.still, idle)),
            diagnosis.kind,
            may_time_out=diagnosis.may_time_out,
            rank=diagnosis.rank,
        )


def _with_loader(rank: Rank) -> Rank:
    """The stack of a rank that waits for its data loader goes on in that loader's worker."""
    if rank.loader is None:
        return rank
    stack = (*rank.loader.report.stack, "(in a DataLoader's worker, for:)", *rank.report.stack)
    return replace(rank, report=msgspec.structs.replace(rank.report, stack=stack))
