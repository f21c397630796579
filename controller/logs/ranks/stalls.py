"""Decides from the ranks' last records whether a job is stalled or slow, and for whom it waits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median

from controller.api.logs import RankWatch, SlowRank, StallKind
from controller.api.text import count, name_some
from controller.logs.ranks.reports import WINDOWS, Rank, Report, name_of

# A rank that is not stalled reports once per stall limit. It is overdue after this many limits.
_OVERDUE = 1.25
# By number of windows: a straggler waits this much less than the others in each of them, as a
# share of all time. A single pause that is too short to be a stall cannot fill half of two windows.
_GAP_BY_WINDOWS = {2: 0.5, WINDOWS: 0.35}
# A straggler stays one until the gap falls below this, so that a borderline case does not flap.
_GAP_TO_STAY = 0.2


@dataclass(frozen=True, slots=True)
class StallDiagnosis:
    kind: StallKind
    message: str
    # Tells one stall from the next. The message may differ between two looks at the same stall.
    key: tuple[object, ...]
    replica: str = ""
    # For how long the job has stalled with its suspects idle. The hang timeout applies to this.
    still: float = 0

    @property
    def is_busy(self) -> bool:
        return self.kind in (StallKind.BUSY, StallKind.UNHEARD)


def is_stalled(rank: Rank, limit: float) -> bool:
    """True if the rank reports a stall, and keeps repeating that report."""
    is_overdue = rank.quiet > 2 * rank.report.again + limit
    return rank.report.event == "stalled" and rank.log.is_readable and not is_overdue


def is_moving(rank: Rank, limit: float) -> bool:
    """True if the rank's count of collectives has moved lately, or may have. It needs counters."""
    is_recent = rank.log.is_readable and rank.quiet <= _OVERDUE * limit
    return rank.report.counted and rank.report.event in ("moving", "heartbeat") and is_recent


def without_progress(ranks: Sequence[Rank], limit: float) -> float:
    """Seconds since the last collective. Without counters, a loop on one line may be progress."""
    return min(
        (each.report.stalled if each.report.counted else each.report.still) + each.quiet
        for each in ranks
        if is_stalled(each, limit)
    )


def diagnose(
    ranks: Sequence[Rank], unreadable: Sequence[str], watch: RankWatch
) -> StallDiagnosis | None:
    limit = watch.stall_seconds
    stalled = [each for each in ranks if is_stalled(each, limit)]
    if not stalled or any(is_moving(each, limit) for each in ranks):
        return None
    waiters = [each for each in stalled if each.report.waits]
    if waiters and (diagnosis := _behind(stalled, waiters, limit)):
        return diagnosis

    usual = Counter(each.report.stack for each in stalled).most_common(1)[0][0]
    crowd = [each for each in stalled if each.report.stack == usual]
    world = max(each.report.world or 0 for each in stalled) or len(watch.pods)
    absent = [e for e in ranks if e.report.event != "exited" and not is_stalled(e, limit)]
    waiters = waiters or _presumed_waiters(stalled, crowd, absent, world, limit)
    is_whole = len(ranks) >= world or (watch.ended and not _unheard(ranks, watch))
    if absent or not is_whole:
        if waiters:
            return _absent(ranks, absent, waiters, unreadable, watch)
        # The other ranks may be at work, so this stall never counts towards the timeout. A job
        # without counters is left to the silence detector.
        diagnosis = _without_suspect(stalled, ranks, watch) if stalled[0].report.counted else None
        return diagnosis and replace(diagnosis, still=0)

    odd = [each for each in stalled if each.report.stack != usual]
    if odd and waiters and 2 * len(crowd) > len(stalled):
        report, place = odd[0].report, crowd[0].report.where
        rest = f", unlike {count(len(crowd), 'rank')} in {place}"
        if report.counted or not _is_busy(odd[0], limit) or _is_late(stalled, watch):
            return _blame(StallKind.OUTLIER, odd, stalled, rest, limit)
        return None
    return _without_suspect(stalled, ranks, watch)


def _presumed_waiters(
    stalled: list[Rank], crowd: list[Rank], absent: list[Rank], world: int, limit: float
) -> list[Rank]:
    """Guesses which ranks wait when none is in a known collective.

    They are a majority that is idle in one place, or else all the others if a rank is frozen.
    """
    is_majority = 2 * len(crowd) > world and crowd[0].report.rank is not None
    if is_majority and not any(_is_busy(each, limit) for each in crowd):
        return crowd
    # A rank without counters may look busy while it spins in MPI.
    is_working = any(each.report.counted and _is_busy(each, limit) for each in stalled)
    return stalled if not is_working and any(_is_frozen(each, limit) for each in absent) else []


def _behind(stalled: list[Rank], waiters: list[Rank], limit: float) -> StallDiagnosis | None:
    """Names a rank that has not entered a collective in which others wait."""
    furthest: dict[str, Report] = {}
    for report in sorted((each.report for each in waiters), key=lambda each: each.number):
        furthest[report.group] = report

    def missed(rank: Rank) -> Report | None:
        groups = rank.report.groups.items()
        return next(
            (furthest[g] for g, n in groups if g in furthest and n < furthest[g].number), None
        )

    # A rank that is itself waiting only passes the delay on, so first suspect those that are not.
    suspects = [each for each in stalled if not each.report.waits]
    world = max(each.report.world or 0 for each in stalled)
    if not suspects and len(stalled) >= world:
        suspects = [each for each in stalled if missed(each)]
    if not suspects:
        return None
    suspects.sort(key=lambda each: (not missed(each), sum(each.report.groups.values())))
    awaited = missed(suspects[0]) or waiters[0].report
    others = sum(each is not suspects[0] for each in waiters)
    rest = f" and has not entered {_collective(awaited)}; {_wait(others)} for it"
    return _blame(StallKind.BEHIND, suspects, stalled, rest, limit)


def _blame(
    kind: StallKind, suspects: list[Rank], stalled: list[Rank], rest: str, limit: float
) -> StallDiagnosis:
    """Names the first suspect. The timeout waits while any is busy, as when each saves a shard."""
    first = suspects[0]
    name = name_of(first.replica, first.report)
    kind, verb = (StallKind.BUSY, "is busy in") if _is_busy(first, limit) else (kind, "is in")
    message = f"{name} {verb} {first.report.where}{rest}"
    return StallDiagnosis(
        kind, message, _key(name, stalled), first.replica, _still(suspects, stalled)
    )


def _absent(
    ranks: Sequence[Rank],
    absent: list[Rank],
    waiters: list[Rank],
    unreadable: Sequence[str],
    watch: RankWatch,
) -> StallDiagnosis | None:
    report = waiters[0].report
    waiting = f"{_wait(len(waiters))} in {_collective(report) if report.waits else report.where}"
    if frozen := [each for each in absent if _is_frozen(each, watch.stall_seconds)]:
        name = name_of(frozen[0].replica, frozen[0].report)
        message = f"{name} does not answer, so it holds the GIL or is frozen; {waiting}"
        still = min(_duration(waiters), *(each.quiet for each in frozen))
        key = _key(f"frozen {name}", waiters)
        return StallDiagnosis(StallKind.FROZEN, message, key, frozen[0].replica, still)
    # The other ranks may have stopped a moment later, and be about to say so.
    if _duration(waiters) < _OVERDUE * watch.stall_seconds:
        return None
    if unreadable:
        message = f"{waiting}; the log of {name_some(unreadable)} cannot be read"
        return StallDiagnosis(StallKind.UNREADABLE, message, _key("unreadable", waiters))
    if absent:
        replica, name = absent[0].replica, name_of(absent[0].replica, absent[0].report)
        message = f"{name} is busy in {absent[0].report.where or 'its own code'}; {waiting}"
        return StallDiagnosis(StallKind.BUSY, message, _key(name, waiters), replica)
    numbers = {each.report.rank for each in ranks}
    number = next(n for n in range(len(ranks) + 1) if n not in numbers)
    unheard = _unheard(ranks, watch)
    replica = unheard[0] if len(unheard) == 1 else ""
    name = f"{replica} (rank {number})" if replica else f"rank {number}"
    message = f"{name} is busy or does not answer; {waiting}"
    return StallDiagnosis(StallKind.UNHEARD, message, _key(name, waiters), replica)


def _unheard(ranks: Sequence[Rank], watch: RankWatch) -> list[str]:
    heard = {each.replica for each in ranks}
    return [name for name in watch.pods if name not in heard and name != "launcher"]


def _without_suspect(
    stalled: list[Rank], ranks: Sequence[Rank], watch: RankWatch
) -> StallDiagnosis | None:
    report, still = stalled[0].report, _still(stalled, stalled)
    is_busy = any(_is_busy(each, watch.stall_seconds) for each in stalled)
    if all(each.report.waits for each in stalled):
        collectives = sorted({_collective(each.report) for each in stalled})
        exited = (name_of(e.replica, e.report) for e in ranks if e.report.event == "exited")
        gone = [*exited, *watch.ended]
        rest = f", but {name_some(gone)} exited" if gone else "; no rank stands out"
        message = f"{_wait(len(stalled))} in {name_some(collectives)}{rest}"
        return StallDiagnosis(StallKind.ALL_WAIT, message, _key("all", stalled), still=still)
    # Without counters, this is also what a healthy loop around one long call looks like.
    if not _is_late(stalled, watch) or (is_busy and not report.counted):
        return None
    places = name_some(sorted({each.report.where for each in stalled}))
    is_alone = len(stalled) == 1
    who = f"{name_of(stalled[0].replica, report)} is" if is_alone else f"{len(stalled)} ranks are"
    message = f"{who}{' busy' * is_busy} in {places}; no rank waits for another"
    kind = StallKind.BUSY if is_busy else StallKind.NONE_WAITS
    return StallDiagnosis(kind, message, _key("none", stalled), still=still)


def _is_late(stalled: list[Rank], watch: RankWatch) -> bool:
    limits = filter(None, (watch.report_after, watch.hang_timeout))
    return any(_duration(stalled) >= limit for limit in limits)


def _is_frozen(rank: Rank, limit: float) -> bool:
    """True if a rank that is not stalled has missed its heartbeat."""
    return rank.log.is_readable and rank.quiet > _OVERDUE * limit


def _is_busy(rank: Rank, limit: float) -> bool:
    return rank.report.still < limit / 2


def _duration(stalled: list[Rank]) -> float:
    return min(each.report.stalled for each in stalled)


def _still(suspects: list[Rank], stalled: list[Rank]) -> float:
    return min(_duration(stalled), *(e.report.still if e.is_live else 0 for e in suspects))


def _key(name: str, stalled: list[Rank]) -> tuple[object, ...]:
    return name, max(each.report.number for each in stalled)


def _collective(report: Report) -> str:
    if not report.number:
        return report.op or "a collective"
    return f"{report.op or 'collective'} {report.number}"


def _wait(ranks: int) -> str:
    return "1 rank waits" if ranks == 1 else f"{ranks} ranks wait"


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
