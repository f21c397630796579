"""Parses the probe's lines. They are tenants' text, so each field is checked, masked and cut."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Literal, Protocol, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from controller.api.pod import Pod
from controller.api.ranks import MARK
from controller.api.text import shorten
from controller.masking import mask

_MAX_LINE, _MAX_TEXT = 4096, 160
_START = MARK.encode() + b"{"

_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class Report(msgspec.Struct, frozen=True):
    """One line of one process."""

    event: Literal["moving", "heartbeat", "stalled", "stacks", "exited"]
    host: str = ""
    rank: _Count | None = None
    world: _Count | None = None
    pid: _Count = 0
    # Counts the lines of the process.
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
    # When the next stalled line is due.
    again: Annotated[float, Meta(ge=0, le=60)] = 0
    request: str = ""


_DECODER = msgspec.json.Decoder(Report)


def reports_of(log: bytes) -> list[Report]:
    """Not yet fit to show: masking is slow, so `cleaned` is only for the reports that are kept."""
    reports = []
    for line in log.split(b"\n"):
        # A launcher may add a prefix, and a progress bar may have left its line open.
        start = line.find(_START, max(len(line) - _MAX_LINE, 0))
        if start >= 0:
            try:
                reports.append(_DECODER.decode(line[start + len(MARK) : line.rfind(b"}") + 1]))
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
    """In order of rank, without scripts that only started the ranks. The later of two wins."""
    everyone = list(reporters)
    joined = {each.report.rank: each for each in everyone if each.report.joined}
    others = [each for each in everyone if each.report.rank not in joined]
    kept = [*joined.values(), *others]
    ranked = [each for each in kept if each.report.rank is not None]
    return sorted(ranked or kept, key=lambda each: (each.report.rank or 0, each.replica))
