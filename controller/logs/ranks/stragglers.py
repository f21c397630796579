"""Finds the rank that is always last: it is the one that waits least in collectives."""

from collections.abc import Iterator, Sequence
from statistics import median

from controller.api.ranks import SlowRank
from controller.logs.ranks.reports import name_of
from controller.logs.ranks.roster import WINDOWS, Rank

# A straggler waits this much less than the others, as a share of all time, in each of so many
# windows. One pause that is too short for a stall cannot fill half of two.
_GAP_BY_WINDOWS = {2: 0.5, WINDOWS: 0.35}
# Once named, it stays so down to this gap, so that a borderline case does not flap.
_GAP_TO_STAY = 0.2


def waits_much(rank: Rank) -> bool:
    return any(_stands_out([rank.waiting], (0,) * WINDOWS))


def find_straggler(ranks: Sequence[Rank], known: SlowRank | None) -> SlowRank | None:
    """Returns `known` for as long as the same rank is slow, whichever line it is on."""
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
