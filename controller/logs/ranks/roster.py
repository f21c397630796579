"""Remembers what each of a job's processes reported last, and when its output last advanced."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from controller.api.pod import Pod
from controller.logs.lines import RawLine, output_in
from controller.logs.ranks.pace import step_record_in
from controller.logs.ranks.reports import Report, cleaned, one_per_rank, replica_of, report_in
from controller.logs.reader import Chunk, PodLog
from controller.logs.steps import last_steps

# A log can claim any number of ranks, and must not be able to use up our memory.
_MAX_RANKS_PER_POD = 256
# Each heartbeat covers one window of time. This many are kept for each rank.
WINDOWS = 3

# A process's replica and rank, and its ID unless it has initialised torch.distributed. Until then,
# any other Python process in the container has the same rank variables.
_Key = tuple[str, int | None, int | None]


@dataclass(slots=True)
class Rank:
    replica: str
    report: Report
    # The share of time that it spent waiting in each of its latest windows.
    waiting: tuple[float, ...]
    # False for a record that was there at our first read, and so may be of any age.
    is_live: bool
    heard_at: float
    log: PodLog
    # When it first reported its present stall, on our clock.
    stalled_at: float = math.inf
    # The worker of its data loader that it waits for, if that has reported.
    loader: "Rank | None" = None

    @property
    def quiet(self) -> float:
        """For how many seconds it has certainly reported nothing."""
        return (self.log.read_at or 0) - max(self.heard_at, self.log.whole_since)


class Roster:
    def __init__(self) -> None:
        self._ranks: dict[_Key, Rank] = {}
        # The keys of `_ranks` by replica, so that one reply costs nothing for the other pods.
        self._keys: defaultdict[str, set[_Key]] = defaultdict(set)
        self._loaders: dict[tuple[str, int | None], Rank] = {}
        # By replica, the launcher that waits there for the other nodes.
        self.joining: dict[str, Rank] = {}
        # The replicas whose logs have had a record.
        self.speakers: set[str] = set()

    @property
    def ranks(self) -> list[Rank]:
        """One process for each rank."""
        by_place: dict[tuple[str, int | None], Rank] = {}
        for each in sorted(self._ranks.values(), key=_standing):
            by_place[each.replica, each.report.rank] = each
        ranks = one_per_rank(sorted(by_place.values(), key=lambda each: each.heard_at))
        # An elastic job that has shrunk leaves records of ranks that no longer exist.
        joined = [each for each in ranks if each.report.joined and each.report.event != "exited"]
        world = max(joined, key=lambda each: each.heard_at).report.world if joined else None
        for each in ranks:
            loader = self._loaders.get((each.replica, each.report.rank))
            is_current = loader and loader.quiet <= 2 * loader.report.again
            each.loader = loader if is_current and each.report.loads else None
        return [each for each in ranks if not world or (each.report.rank or 0) < world]

    def take(self, logged_by: str, chunk: Chunk, pods: Mapping[str, Pod]) -> None:
        by_rank: dict[_Key, list[tuple[RawLine, Report]]] = {}
        has_room = len(self._ranks) + len(self._loaders) < _MAX_RANKS_PER_POD * len(pods)
        for line in chunk.lines:
            if (report := report_in(line)) is None:
                continue
            self.speakers.add(logged_by)
            replica = replica_of(report, logged_by, pods)
            if report.event == "loading":
                if has_room or (replica, report.rank) in self._loaders:
                    self._loaders[replica, report.rank] = _heard(replica, report, chunk)
            elif report.launches and report.event != "stacks":
                self._take_launcher(_heard(replica, report, chunk), by_rank)
            elif report.event != "stacks":
                self.joining.pop(replica, None)
                key = replica, report.rank, None if report.joined else report.pid
                by_rank.setdefault(key, []).append((line, report))
        for key, reports in by_rank.items():
            if key in self._ranks or len(self._ranks) < _MAX_RANKS_PER_POD * len(pods):
                self._update(key, reports, chunk)
        for replica in {key[0] for key in by_rank}:
            self._forget_preludes(replica)

    def _forget_preludes(self, replica: str) -> None:
        """Drops processes that exited without joining, and what a rank said before it joined."""
        reports = self._reports_of(replica)
        joined = {each.pid for each in reports.values() if each.joined}
        for key, report in reports.items():
            if not report.joined and (report.event == "exited" or report.pid in joined):
                self._forget(key)

    def _reports_of(self, replica: str) -> dict[_Key, Report]:
        return {key: self._ranks[key].report for key in self._keys[replica]}

    def _forget(self, key: _Key) -> None:
        self._ranks.pop(key, None)
        self._keys[key[0]].discard(key)

    def _take_launcher(
        self, launcher: Rank, unread: dict[_Key, list[tuple[RawLine, Report]]]
    ) -> None:
        """It may have passed for a rank until now. While it waits, its pod has no ranks at all."""
        replica, pid = launcher.replica, launcher.report.pid
        is_joining = launcher.report.event == "stalled"
        latest = self._reports_of(replica)
        latest |= {key: reports[-1][1] for key, reports in unread.items() if key[0] == replica}
        for key in [key for key, report in latest.items() if is_joining or report.pid == pid]:
            self._forget(key)
            unread.pop(key, None)
        known = self.joining.get(replica)
        if not is_joining:
            if known and known.report.pid == pid:
                del self.joining[replica]
        elif not known or known.report != launcher.report:
            self.joining[replica] = launcher

    def _update(self, key: _Key, reports: list[tuple[RawLine, Report]], chunk: Chunk) -> None:
        old = self._ranks.get(key)
        # Reads overlap, so skip the records up to the one that is already known.
        known = old and (old.report.pid, old.report.serial)
        places = (n for n, (_, each) in enumerate(reports, 1) if (each.pid, each.serial) == known)
        new = reports[max(places, default=0) :]
        waiting, stalled_at = (old.waiting, old.stalled_at) if old else ((), math.inf)
        for line, report in new:
            waiting = (*waiting, report.waiting)[-WINDOWS:] if report.event == "heartbeat" else ()
            is_stalled = report.event == "stalled"
            stalled_at = min(stalled_at, _time_of(line, chunk)) if is_stalled else math.inf
        if new:
            rank = self._ranks[key] = _heard(key[0], new[-1][1], chunk)
            rank.waiting, rank.stalled_at = waiting, stalled_at
            self._keys[key[0]].add(key)


def _standing(rank: Rank) -> tuple[bool, bool, bool, float]:
    """Among processes of one rank, a live one that has joined wins, or else the most active."""
    report = rank.report
    is_overdue = bool(report.again) and rank.quiet > 2 * report.again
    return report.event != "exited", report.joined, not is_overdue, -report.still


def _heard(replica: str, report: Report, chunk: Chunk) -> Rank:
    return Rank(replica, cleaned(report), (), not chunk.is_first, chunk.log.read_at or 0, chunk.log)


def _time_of(line: RawLine, chunk: Chunk) -> float:
    """The latest moment on our clock at which the line can have been written."""
    return (chunk.log.read_at or 0) - (chunk.lines[-1].at - line.at).total_seconds()


class Output:
    """When the job last showed a new step, and when it last wrote at all, on our clock."""

    def __init__(self) -> None:
        self.stepped_at = self.wrote_at = -math.inf
        # The seconds between the last two steps that were seen, or 0.
        self.step_gap = 0.0
        self._last_steps: dict[str, object] = {}
        self._last_lines: dict[str, object] = {}
        self._last_counts: dict[str, object] = {}

    @property
    def has_stepped(self) -> bool:
        return self.stepped_at > -math.inf

    def take(self, replica: str, chunk: Chunk, pattern: str) -> None:
        self._take_count(replica, chunk)
        output = output_in(chunk.lines)
        for line in output[-1:]:
            if self._last_lines.get(replica) != (identity := (line.at, len(line.text))):
                self._last_lines[replica] = identity
                self.wrote_at = max(self.wrote_at, _time_of(line, chunk))
        steps = last_steps(output, pattern, 2)
        if not steps or steps[-1].value == self._last_steps.get(replica):
            return
        # A single line proves nothing, since a hung job may repeat it.
        has_changed = replica in self._last_steps or steps[0].value != steps[-1].value
        self._last_steps[replica] = steps[-1].value
        if has_changed and (at := _time_of(steps[-1].line, chunk)) > self.stepped_at:
            earlier = max([self.stepped_at, *(_time_of(each.line, chunk) for each in steps[:-1])])
            self.step_gap = at - earlier if earlier > -math.inf else 0
            self.stepped_at = at

    def _take_count(self, replica: str, chunk: Chunk) -> None:
        """The agent's own count of steps needs no second record to be believed."""
        records = ((line, step_record_in(line)) for line in reversed(chunk.lines))
        line, record = next((pair for pair in records if pair[1]), (None, None))
        if line is None or record is None or record.step == record.first_step:
            return
        if self._last_counts.get(replica) != (identity := (record.pid, record.step)):
            self._last_counts[replica] = identity
            self.stepped_at = max(self.stepped_at, _time_of(line, chunk) - record.age)
