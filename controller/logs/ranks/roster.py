"""Remembers what each rank said last, and for how long it has provably said nothing since."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from controller.api.ranks import RankWatch
from controller.api.times import format_time, parse_time
from controller.logs.last_lines import Query, Read
from controller.logs.ranks.reports import Report, cleaned, one_per_rank, replica_of, reports_of

WINDOWS = 3
_TAIL_LINES, _TAIL_BYTES = 2000, 1024 * 1024
# A log can claim any number of ranks, and memory must not follow it.
_MAX_RANKS_PER_POD = 256


@dataclass(slots=True)
class _Log:
    # On the node's clock, and only ever compared with other times from the same log.
    read_until: datetime | None = None
    # On our clock: no line that was written between these two has been missed.
    whole_since: float = 0
    read_at: float | None = None
    is_readable: bool = False


@dataclass(slots=True)
class Rank:
    replica: str
    report: Report
    # The shares of time spent waiting in its latest heartbeats, at most WINDOWS.
    waiting: tuple[float, ...]
    # False for a line that was there at our first look, and so may be of any age.
    is_live: bool
    heard_at: float
    log: _Log

    @property
    def quiet(self) -> float:
        return (self.log.read_at or 0) - max(self.heard_at, self.log.whole_since)


class Roster:
    def __init__(self, watch: RankWatch, clock: Callable[[], float] | None) -> None:
        self._watch = watch
        self._clock = clock
        self._logs = {name: _Log() for name in watch.pods}
        self._ranks: dict[tuple[str, int | None, bool], Rank] = {}
        # The replicas in whose logs a probe has spoken.
        self.speakers: set[str] = set()

    @property
    def ranks(self) -> list[Rank]:
        ranks = one_per_rank(sorted(self._ranks.values(), key=lambda each: each.heard_at))
        # An elastic job that has shrunk leaves lines of ranks that no longer exist.
        joined = [each for each in ranks if each.report.joined]
        world = max(joined, key=lambda each: each.heard_at).report.world if joined else None
        return [each for each in ranks if not world or (each.report.rank or 0) < world]

    @property
    def unreadable(self) -> list[str]:
        return [name for name, log in self._logs.items() if not log.is_readable]

    def read(self, read: Read, name: str, monotonic: float) -> bool:
        """Takes in what a pod has logged since the last read. False if that cannot be read."""
        log, pod = self._logs[name], self._watch.pods[name]
        query: Query = {
            "container": pod.main_status(self._watch.main_container).name,
            "timestamps": True,
            "tailLines": _TAIL_LINES,
            "limitBytes": _TAIL_BYTES,
        }
        since = {"sinceTime": format_time(log.read_until)} if log.read_until else {}
        data = read(pod, {**query, **since})
        # A read may wait long for its turn. Dated from the start of the poll, a line that it
        # finds would seem old at the next, and its rank would seem to have stopped answering.
        monotonic = self._clock() if self._clock else monotonic
        lines = data[:_TAIL_BYTES].rstrip(b"\n").split(b"\n") if data else []
        first = _time_of(lines[0]) if lines else None
        # A rotated log is empty, and a kubelet may put an error in place of a log.
        log.is_readable = first is not None or (data == b"" and log.read_until is None)
        if data is None or not log.is_readable:
            return False
        is_cut = len(data) >= _TAIL_BYTES
        if is_cut or not (first and log.read_until and first <= log.read_until):
            log.whole_since = monotonic
        self._take(reports_of(data[:_TAIL_BYTES]), name, monotonic)
        log.read_until = next(filter(None, map(_time_of, reversed(lines))), None)
        log.read_at = monotonic
        return True

    def _take(self, reports: list[Report], name: str, monotonic: float) -> None:
        log, pods = self._logs[name], self._watch.pods
        by_rank: dict[tuple[str, int | None, bool], list[Report]] = {}
        for report in reports:
            if report.event != "stacks":
                key = replica_of(report, name, pods), report.rank, report.joined
                by_rank.setdefault(key, []).append(report)
        for key, said in by_rank.items():
            self.speakers.add(name)
            old, last = self._ranks.get(key), said[-1]
            if old is None and len(self._ranks) >= _MAX_RANKS_PER_POD * len(pods):
                continue
            # Reads overlap, so the lines up to the one that we know are not news.
            known = old.report if old else None
            seen = [i for i, r in enumerate(said) if known and _identity(r) == _identity(known)]
            news = said[seen[-1] + 1 :] if seen else said
            waiting = old.waiting if old else ()
            for report in news:
                is_heartbeat = report.event == "heartbeat"
                waiting = (*waiting, report.waiting)[-WINDOWS:] if is_heartbeat else ()
            if news:
                is_live = log.read_at is not None
                self._ranks[key] = Rank(key[0], cleaned(last), waiting, is_live, monotonic, log)


def _identity(report: Report) -> tuple[int, int]:
    return report.pid, report.serial


def _time_of(line: bytes) -> datetime | None:
    return parse_time(line[:64].partition(b" ")[0].decode(errors="replace"))
