"""Finds the rank that the others keep waiting for, in a job that still makes progress."""

from collections.abc import Iterator, Sequence
from statistics import median

from controller.api.logs import SlowRank
from controller.logs.ranks.reports import name_of
from controller.logs.ranks.roster import WINDOWS, Rank

# By number of windows: a straggler waits this much less than the others in each of them, as a
# share of all time. A single pause that is too short to be a stall cannot fill half of two windows.
_GAP_BY_WINDOWS = {2: 0.5, WINDOWS: 0.35}
# A straggler stays one until the gap falls below this, so that a borderline case does not flap.
_GAP_TO_STAY = 0.2


def waits_much(rank: Rank) -> bool:
    return any(_stands_out([rank.waiting], (0,) * WINDOWS))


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
