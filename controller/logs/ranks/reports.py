"""Parses the records of the agent's probes, and folds their stacks.

A record is a tenant's text, so each field is checked, masked and cut.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal, Protocol, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from controller.api.pod import Pod
from controller.api.text import name_some, shorten
from controller.logs.lines import RawLine
from controller.logs.records import decode_record, split_record
from controller.masking import mask

_MAX_TEXT = 160
_MAX_STACKS_BYTES = 16 * 1024
_CUT = "\n..."

_Count = Annotated[int, Meta(ge=0, le=2**53)]
_Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class Report(msgspec.Struct, frozen=True):
    """One record of one process."""

    # "loading" comes from a data loader's worker that is stuck in its dataset.
    event: Literal["moving", "heartbeat", "stalled", "stacks", "loading", "exited"]
    host: str = ""
    rank: _Count | None = None
    world: _Count | None = None
    pid: _Count = 0
    # Counts the records of the process.
    serial: _Count = 0
    # True if it has initialised torch.distributed, and if that counts its collectives.
    joined: bool = False
    counted: bool = False
    # True if it is no rank, but starts ranks or waits for its children. If it has stalled, it
    # waits for the other nodes.
    launches: bool = False
    # True if it has lately done something that a hung process would not.
    works: bool = False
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
    # True if it waits for a batch from its data loader's workers.
    loads: bool = False
    # True if its GPU has started none of the collectives that are queued for it.
    gpu_behind: bool = False
    # The usual seconds between its moves before it stalled, or 0 if it had made too few.
    pace: _Seconds = 0
    # For how long it has made no progress, and for how long it has shown no sign of work.
    stalled: _Seconds = 0
    still: _Seconds = 0
    # The same as `still`, but without threads that may only be spinning.
    stood: _Seconds = 0
    # The most seconds until its next record.
    again: Annotated[float, Meta(ge=0, le=60)] = 0
    request: str = ""

    @property
    def counts_moves(self) -> bool:
        """True if its count of collectives has moved lately."""
        return self.counted and self.event in ("moving", "heartbeat")

    @property
    def shows_work(self) -> bool:
        return self.works or self.counts_moves


_DECODER = msgspec.json.Decoder(Report)


def report_in(line: RawLine) -> Report | None:
    """It is not masked. Masking is slow, so call `cleaned` only on those that are kept."""
    return decode_record(split_record(line.text)[1], _DECODER)


def reports_of(lines: Iterable[RawLine]) -> list[Report]:
    return list(filter(None, map(report_in, lines)))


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
