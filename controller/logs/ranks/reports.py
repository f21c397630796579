"""Parses the records of the agent's probes, keeps each rank's latest, and folds their stacks.

A record is a tenant's text, so each field is checked, masked and cut.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal, Protocol, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from controller.api.logs import MARK
from controller.api.pod import Pod
from controller.api.text import name_some, shorten
from controller.logs.lines import RawLine
from controller.logs.reader import Chunk, PodLog
from controller.masking import mask

_MAX_LINE, _MAX_TEXT = 4096, 160
_START = MARK + "{"
_MAX_STACKS_BYTES = 16 * 1024
_CUT = "\n..."
# A log can claim any number of ranks, and must not be able to use up our memory.
_MAX_RANKS_PER_POD = 256
# Each heartbeat covers one window of time. This many are kept for each rank.
WINDOWS = 3

_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Seconds = Annotated[float, Meta(ge=0, le=1e9)]
# A process's replica, its rank, and whether it has initialised torch.distributed.
_Key = tuple[str, int | None, bool]


class Report(msgspec.Struct, frozen=True):
    """One record of one process."""

    event: Literal["moving", "heartbeat", "stalled", "stacks", "exited"]
    host: str = ""
    rank: _Count | None = None
    world: _Count | None = None
    pid: _Count = 0
    # Counts the records of the process.
    serial: _Count = 0
    # True if it has initialised torch.distributed, and if that counts its collectives.
    joined: bool = False
    counted: bool = False
    # A frame of the user's code: the current one, or in a heartbeat the most sampled.
    where: str = ""
    # The innermost frame first.
    stack: Annotated[tuple[str, ...], Meta(max_length=64)] = ()
    # The share of a heartbeat's window that was spent in collectives.
    waiting: Annotated[float, Meta(ge=0, le=1)] = 0
    # The last collective that it entered in each process group.
    groups: dict[str, _Count] = {}
    # True if it is in a collective. The next three say which, as far as that is known.
    waits: bool = False
    op: str = ""
    group: str = ""
    number: _Count = 0
    # For how long it has made no progress, and for how long its stack and I/O have been still.
    stalled: _Seconds = 0
    still: _Seconds = 0
    # The seconds until its next record, while it is stalled.
    again: Annotated[float, Meta(ge=0, le=60)] = 0
    request: str = ""


_DECODER = msgspec.json.Decoder(Report)


def reports_of(lines: Iterable[RawLine]) -> list[Report]:
    """They are not masked. Masking is slow, so call `cleaned` only on those that are kept."""
    reports = []
    for text in (line.text for line in lines):
        # A launcher may add a prefix, and a progress bar may have left its line open.
        start = text.find(_START, max(len(text) - _MAX_LINE, 0))
        if start >= 0:
            try:
                reports.append(_DECODER.decode(text[start + len(MARK) : text.rfind("}") + 1]))
            except (msgspec.DecodeError, ValueError, RecursionError):
                continue
    return reports


def cleaned(report: Report) -> Report:
    stack = tuple(map(_clean, report.stack))
    return replace(report, where=_clean(report.where), op=_clean(report.op), stack=stack)


@lru_cache(maxsize=512)  # Most ranks have the same frames.
def _clean(text: str) -> str:
    return shorten(mask(text), _MAX_TEXT)


def replica_of(report: Report, logged_by: str, pods: Mapping[str, Pod]) -> str:
    """The replica that a rank runs in. mpirun relays its workers' lines to the launcher's log."""
    host = report.host.partition(".")[0]
    if pods[logged_by].name == host:
        return logged_by
    return next((replica for replica, pod in pods.items() if pod.name == host), logged_by)


def name_of(replica: str, report: Report) -> str:
    return replica if report.rank is None else f"{replica} (rank {report.rank})"


class Reporter(Protocol):
    @property
    def replica(self) -> str: ...
    @property
    def report(self) -> Report: ...


R = TypeVar("R", bound=Reporter)


def one_per_rank(reporters: Iterable[R]) -> list[R]:
    """In order of rank, without scripts that only started the ranks. A later report wins."""
    everyone = list(reporters)
    joined = {each.report.rank: each for each in everyone if each.report.joined}
    others = [each for each in everyone if each.report.rank not in joined]
    kept = [*joined.values(), *others]
    ranked = [each for each in kept if each.report.rank is not None]
    return sorted(ranked or kept, key=lambda each: (each.report.rank or 0, each.replica))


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
    """Remembers what each rank reported last."""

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
            waiting = (*waiting, report.waiting)[-WINDOWS:] if report.event == "heartbeat" else ()
        if reports[start:]:
            last, log = cleaned(reports[-1]), chunk.log
            self._ranks[key] = Rank(
                key[0], last, waiting, not chunk.is_first, log.read_at or 0, log
            )


@dataclass(frozen=True, slots=True)
class Fold:
    """Ranks that have the same stack."""

    # As in "worker-1 (rank 2)".
    ranks: list[str]
    # The innermost frame first. Empty for ranks that gave none.
    stack: tuple[str, ...]


def fold(reporters: Iterable[Reporter]) -> list[Fold]:
    """The rarest stack first, since that is usually the one to read."""
    names: dict[tuple[str, ...], list[str]] = {}
    for each in reporters:
        names.setdefault(each.report.stack, []).append(name_of(each.replica, each.report))
    folds = (Fold(ranks, stack) for stack, ranks in names.items())
    return sorted(folds, key=lambda each: len(each.ranks))


def text_of(folds: Iterable[Fold]) -> str:
    return "\n\n".join(
        "\n  ".join((f"{name_some(each.ranks, 8)}:", *(each.stack or ("no answer",))))
        for each in folds
    )


def bounded(text: str) -> str:
    data = text.encode()
    if len(data) <= _MAX_STACKS_BYTES:
        return text
    return data[: _MAX_STACKS_BYTES - len(_CUT)].decode(errors="ignore").rpartition("\n")[0] + _CUT
