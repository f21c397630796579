"""Remembers what each rank reported last, and finds the rank that the others keep waiting for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from controller.api.logs import SlowRank
from controller.api.pod import Pod
from controller.logs.ranks.reports import (
    Report,
    cleaned,
    name_of,
    one_per_rank,
    replica_of,
    reports_of,
)
from controller.logs.reader import Chunk, PodLog

# A log can claim any number of ranks, and must not be able to use up our memory.
_MAX_RANKS_PER_POD = 256
# Each heartbeat covers one window of time. This many are kept for each rank.
_WINDOWS = 3
# By number of windows: a straggler waits this much less than the others in each of them, as a
# share of all time. A single pause that is too short to be a stall cannot fill half of two windows.
_GAP_BY_WINDOWS = {2: 0.5, _WINDOWS: 0.35}
# A straggler stays one until the gap falls below this, so that a borderline case does not flap.
_GAP_TO_STAY = 0.2

# A process's replica, its rank, and whether it has initialised torch.distributed.
_Key = tuple[str, int | None, bool]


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

    @property
    def quiet(self) -> float:
        """For how many seconds it has certainly reported nothing."""
        return (self.log.read_at or 0) - max(self.heard_at, self.log.whole_since)


class Roster:
    def __init__(self) -> None:
        self._ranks: dict[_Key, Rank] = {}
        # The replicas whose logs have had a record.
        self.speakers: set[str] = set()

    @property
    def ranks(self) -> list[Rank]:
        ranks = one_per_rank(sorted(self._ranks.values(), key=lambda each: each.heard_at))
        # An elastic job that has shrunk leaves records of ranks that no longer exist.
        joined = [each for each in ranks if each.report.joined]
        world = max(joined, key=lambda each: each.heard_at).report.world if joined else None
        return [each for each in ranks if not world or (each.report.rank or 0) < world]

    def take(self, logged_by: str, chunk: Chunk, pods: Mapping[str, Pod]) -> None:
        by_rank: dict[_Key, list[Report]] = {}
        for report in reports_of(chunk.lines):
            if report.event != "stacks":
                key = replica_of(report, logged_by, pods), report.rank, report.joined
                by_rank.setdefault(key, []).append(report)
        for key, reports in by_rank.items():
            self.speakers.add(logged_by)
            if key in self._ranks or len(self._ranks) < _MAX_RANKS_PER_POD * len(pods):
                self._update(key, reports, chunk)

    def _update(self, key: _Key, reports: list[Report], chunk: Chunk) -> None:
        old = self._ranks.get(key)
        # Reads overlap, so skip the records up to the one that is already known.
        known = old and (old.report.pid, old.report.serial)
        start = max((n for n, r in enumerate(reports, 1) if (r.pid, r.serial) == known), default=0)
        waiting = old.waiting if old else ()
        for report in reports[start:]:
            waiting = (*waiting, report.waiting)[-_WINDOWS:] if report.event == "heartbeat" else ()
        if reports[start:]:
            last, log = cleaned(reports[-1]), chunk.log
            self._ranks[key] = Rank(
                key[0], last, waiting, not chunk.is_first, log.read_at or 0, log
            )


def waits_much(rank: Rank) -> bool:
    return any(_stands_out([rank.waiting], (0,) * _WINDOWS))


def find_straggler(ranks: Sequence[Rank], known: SlowRank | None) -> SlowRank | None:
    """The rank that waits least in collectives. It is `known` for as long as that rank is slow."""
    measured = [each for each in ranks if len(each.waiting) > 1 and each.log.is_readable]
    if len(measured) < max(len(ranks), 2):
        return None
    slowest, *others = sorted(measured, key=lambda each: sum(each.waiting))
    replica, report = slowest.replica, slowest.report
    if known and (known.replica, known.rank) == (replica, report.rank):
        gap = median(median(each.waiting) for each in others) - median(slowest.waiting)
        return known if gap >= _GAP_TO_STAY else None
    if not any(_stands_out([each.waiting for each in others], slowest.waiting)):
        return None
    place = f", mostly in {report.where}" if report.where else ""
    message = f"{name_of(replica, report)} is slow{place}; the other ranks keep waiting for it"
    return SlowRank(message, replica, report.rank)


def _stands_out(others: Sequence[Sequence[float]], own: Sequence[float]) -> Iterator[bool]:
    for windows, gap in _GAP_BY_WINDOWS.items():
        if all(len(each) >= windows for each in (*others, own)):
            yield median(min(each[-windows:]) for each in others) - max(own[-windows:]) >= gap
