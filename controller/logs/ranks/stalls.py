"""Decides from the ranks' last records whether a job is stalled, and for whom it waits."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from controller.api.logs import RankWatch, StallKind
from controller.api.text import count, name_some
from controller.logs.ranks.reports import Report, name_of
from controller.logs.ranks.roster import Output, Rank

# A rank that is not stalled reports once per stall limit. It is overdue after this many limits.
_OVERDUE = 1.25
# Idle ranks that had kept a pace are reported after this many of their steps, or these seconds.
_MISSED_STEPS, _MISSED_SECONDS = 10, 19
# A step that is logged this soon after a rank's first report of a stall was drawn before it.
_SLACK_SECONDS = 1
# Ranks that wait for a busy one to join them are reported after this long.
_START_SECONDS = 300


@dataclass(frozen=True, slots=True)
class StallDiagnosis:
    kind: StallKind
    message: str
    # Tells one stall from the next. The message may differ between two looks at the same stall.
    key: tuple[object, ...]
    replica: str = ""
    # For how long the job has stalled with its suspects idle. The hang timeout applies to this.
    still: float = 0
    # False if too little is known of some rank for the hang timeout to apply.
    is_conclusive: bool = True
    rank: int | None = None

    @property
    def is_busy(self) -> bool:
        return self.kind in (StallKind.BUSY, StallKind.UNHEARD)

    @property
    def may_time_out(self) -> bool:
        return self.is_conclusive and not self.is_busy


def is_stalled(rank: Rank, limit: float) -> bool:
    """True if the rank reports a stall, and keeps repeating that report."""
    is_overdue = rank.quiet > 2 * rank.report.again + limit
    return rank.report.event == "stalled" and rank.log.is_readable and not is_overdue


def is_moving(rank: Rank, limit: float) -> bool:
    """True if the rank's count of collectives has moved lately, or may have. It needs counters."""
    return rank.report.counts_moves and rank.log.is_readable and not _is_frozen(rank, limit)


def without_progress(ranks: Sequence[Rank], limit: float) -> float:
    """Seconds since the last collective. Without counters, a loop on one line may be progress."""
    return min(
        (each.report.stalled if each.report.counted else each.report.still) + each.quiet
        for each in ranks
        if is_stalled(each, limit)
    )


def diagnose(
    ranks: Sequence[Rank],
    launchers: Sequence[Rank],
    unreadable: Sequence[str],
    output: Output,
    watch: RankWatch,
    monotonic: float,
) -> StallDiagnosis | None:
    """`launchers` are those that wait for other nodes. Any sign of progress outranks a stall."""
    limit = watch.stall_seconds
    stalled = [each for each in ranks if is_stalled(each, limit)]
    joining = [each for each in launchers if is_stalled(each, limit)]
    if any(is_moving(each, limit) for each in ranks):
        return None
    if joining or not all(each.report.joined for each in stalled):
        # These belong to a later stage of the script than a rank that has exited.
        ranks = [each for each in ranks if each.report.event != "exited"]
    # A rank without counters reports its pace while it loads, too.
    is_training = output.has_stepped or any(each.report.counted for each in stalled)
    found = _of_ranks(ranks, stalled, unreadable, watch, is_training) if stalled else None
    if joining and not (found and found.is_conclusive):
        found = _of_rendezvous(ranks, joining, watch)
    if found is None:
        return None
    # Ranks often start minutes apart.
    if found.is_busy and any(each.report.op == "init_process_group" for each in stalled):
        limit_to_start = min(watch.report_after or math.inf, _START_SECONDS)
        return found if _duration(stalled) >= limit_to_start else None
    if _duration([*stalled, *joining]) < limit and (found.is_busy or not is_training):
        return None

    # Counters stand still in a healthy job too, as when it replays a CUDA graph.
    reported_at = max((each.stalled_at for each in stalled), default=-math.inf) + _SLACK_SECONDS
    advanced_at = output.stepped_at
    is_unsure = not any(each.report.counted or each.report.waits for each in stalled)
    if found.kind in (StallKind.NONE_WAITS, StallKind.FROZEN) and is_unsure and not watch.pattern:
        advanced_at = max(advanced_at, output.wrote_at)  # The work may be done elsewhere.
    if advanced_at <= reported_at:
        # The output gets a moment to disprove the stall before the timeout may act.
        is_new = monotonic < reported_at + limit / 2 and advanced_at > -math.inf
        if is_new and found.is_busy and not any(each.report.waits for each in stalled):
            return None
        return replace(found, still=0) if is_new else found
    since = monotonic - advanced_at
    patience = min(max(limit, 3 * output.step_gap), watch.hang_timeout or math.inf)
    return replace(found, still=min(found.still, since)) if since >= patience else None


def _of_ranks(
    ranks: Sequence[Rank],
    stalled: list[Rank],
    unreadable: Sequence[str],
    watch: RankWatch,
    is_training: bool,
) -> StallDiagnosis | None:
    limit = watch.stall_seconds
    waiters = [each for each in stalled if each.report.waits]
    absent = [e for e in ranks if e.report.event != "exited" and not is_stalled(e, limit)]
    # A rank without counters that has not stalled is at work, and all others may wait for that.
    is_one_at_work = any(e.log.is_readable and not _is_frozen(e, limit) for e in absent)
    if waiters and not is_one_at_work and (diagnosis := _behind(stalled, waiters, limit)):
        return diagnosis

    usual = Counter(each.report.stack for each in stalled).most_common(1)[0][0]
    crowd = [each for each in stalled if each.report.stack == usual]
    world = max(each.report.world or 0 for each in stalled) or len(watch.pods)
    waiters = waiters or _presumed_waiters(stalled, crowd, absent, world, limit)
    is_whole = len(ranks) >= world or (watch.ended and not _unheard(ranks, watch))
    if absent or not is_whole:
        if waiters:
            return _absent(ranks, absent, waiters, unreadable, watch)
        # The other ranks may be at work, so this stall never counts towards the timeout. A job
        # without counters is left to the silence detector.
        if not stalled[0].report.counted:
            return None
        diagnosis = _without_suspect(stalled, ranks, watch, is_training=False)
        return diagnosis and replace(diagnosis, still=0, is_conclusive=False)

    odd = [each for each in stalled if each.report.stack != usual]
    if odd and waiters and 2 * len(crowd) > len(stalled):
        report, place = odd[0].report, _place(crowd[0])
        rest = f", unlike {count(len(crowd), 'rank')} in {place}"
        if report.joined and not report.counted:
            rest += ". Only stacks show this, because PyTorch counts no collectives here"
        if report.counted or not _is_busy(odd[0], limit) or _is_late(stalled, watch):
            return _blame(StallKind.OUTLIER, odd, stalled, rest, limit)
        return None
    return _without_suspect(stalled, ranks, watch, is_training=is_training)


def _of_rendezvous(
    ranks: Sequence[Rank], joining: list[Rank], watch: RankWatch
) -> StallDiagnosis | None:
    """It is a hang only if no pod is still on its way, so every one must be known to be idle."""
    limit = watch.stall_seconds
    idle = [each for each in ranks if is_stalled(each, limit) and not _is_busy(each, limit)]
    verb = "waits" if len(joining) == 1 else "wait"
    message = f"{name_some([each.replica for each in joining])} {verb} in torchrun's rendezvous"
    late = _unheard([*ranks, *joining], watch) + [e.replica for e in ranks if e not in idle]
    if late:
        message = f"{message} for {name_some(list(dict.fromkeys(late)))}, which may be starting"
        found = StallDiagnosis(StallKind.UNHEARD, message, (message,), late[0], is_conclusive=False)
        return found if _is_late(joining, watch) else None
    for each in idle[:1]:
        place = each.report.op or _place(each)
        message += f", while {name_of(each.replica, each.report)} is in {place}"
    everyone = [*joining, *idle]
    key = "rendezvous", joining[0].replica
    return StallDiagnosis(StallKind.RENDEZVOUS, message, key, still=_still(everyone, everyone))


def _presumed_waiters(
    stalled: list[Rank], crowd: list[Rank], absent: list[Rank], world: int, limit: float
) -> list[Rank]:
    """Guesses which ranks wait when none is in a known collective.

    They are a majority that is idle in one place, or else all the others if a rank is frozen.
    """
    is_majority = 2 * len(crowd) > world and crowd[0].report.rank is not None
    # NCCL's threads spin while a rank waits, so they do not show that it is at work.
    if is_majority and all(
        each.report.stood >= limit / 2 or not _is_busy(each, limit) for each in crowd
    ):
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
    if suspects[0].report.gpu_behind:
        rest = f", and its GPU has not started the collective; {_wait(others)} for it"
    elif awaited.number:
        rest = f" and has not entered {_collective(awaited)}; {_wait(others)} for it"
    else:
        rest = f"; {_wait(others)} for it in {_collective(awaited)}"
    return _blame(StallKind.BEHIND, suspects, stalled, rest, limit)


def _blame(
    kind: StallKind, suspects: list[Rank], stalled: list[Rank], rest: str, limit: float
) -> StallDiagnosis:
    """Names the first suspect, or else one that is busy, since the timeout waits for that."""
    first = next((each for each in suspects if _is_busy(each, limit)), suspects[0])
    name = name_of(first.replica, first.report)
    kind, verb = (StallKind.BUSY, "is busy in") if _is_busy(first, limit) else (kind, "is in")
    key = *_key(name, stalled), first.loader is None
    message = f"{name} {verb} {_place(first)}{rest}"
    still = _still(suspects, stalled)
    return StallDiagnosis(kind, message, key, first.replica, still, rank=first.report.rank)


def _place(rank: Rank) -> str:
    if rank.loader:
        return f"its DataLoader's worker, at {rank.loader.report.where}"
    return rank.report.where


def _absent(
    ranks: Sequence[Rank],
    absent: list[Rank],
    waiters: list[Rank],
    unreadable: Sequence[str],
    watch: RankWatch,
) -> StallDiagnosis | None:
    report = waiters[0].report
    waiting = f"{_wait(len(waiters))} in {_collective(report) if report.waits else report.where}"
    frozen = [each for each in absent if _is_frozen(each, watch.stall_seconds)]
    absent = [each for each in absent if each not in frozen]
    if frozen and not any(each.log.is_readable for each in absent):
        name = name_of(frozen[0].replica, frozen[0].report)
        message = f"{name} does not answer, so it holds the GIL or is frozen; {waiting}"
        still = min(_duration(waiters), *(each.quiet for each in frozen))
        key = _key(f"frozen {name}", waiters)
        replica, rank = frozen[0].replica, frozen[0].report.rank
        return StallDiagnosis(StallKind.FROZEN, message, key, replica, still, rank=rank)
    # The other ranks may have stopped a moment later, and be about to say so.
    if _duration(waiters) < _OVERDUE * watch.stall_seconds:
        return None
    if unreadable:
        message = f"{waiting}; the log of {name_some(unreadable)} cannot be read"
        key = _key("unreadable", waiters)
        return StallDiagnosis(StallKind.UNREADABLE, message, key, is_conclusive=False)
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
    key = _key(name, waiters)
    return StallDiagnosis(StallKind.UNHEARD, message, key, replica, is_conclusive=False)


def _unheard(ranks: Sequence[Rank], watch: RankWatch) -> list[str]:
    heard = {each.replica for each in ranks}
    return [name for name in watch.pods if name not in heard and name != watch.launcher]


def _without_suspect(
    stalled: list[Rank], ranks: Sequence[Rank], watch: RankWatch, *, is_training: bool
) -> StallDiagnosis | None:
    report, still = stalled[0].report, _still(stalled, stalled)
    is_busy = any(_is_busy(each, watch.stall_seconds) for each in stalled)
    if all(each.report.waits for each in stalled):
        collectives = sorted({_collective(each.report) for each in stalled})
        exited = (name_of(e.replica, e.report) for e in ranks if e.report.event == "exited")
        gone = [*exited, *watch.ended]
        rest = f", but {name_some(gone)} exited" if gone else "; no rank stands out"
        message = f"{_wait(len(stalled))} in {name_some(collectives)}{rest}"
        kind = StallKind.BUSY if is_busy else StallKind.ALL_WAIT
        message += ", and some are still at work" * is_busy
        return StallDiagnosis(kind, message, _key("all", stalled), still=still)
    if is_busy:
        # This is what an evaluation looks like, and without counters any healthy loop.
        is_due = report.counted and _duration(stalled) >= (watch.report_after or math.inf)
    else:
        pace = max(each.report.pace for each in stalled)
        is_off_pace = pace and _duration(stalled) >= max(_MISSED_STEPS * pace, _MISSED_SECONDS)
        is_due = _is_late(stalled, watch) or bool(is_training and is_off_pace)
    if not is_due:
        return None
    places = name_some(sorted(set(map(_place, stalled))))
    is_alone = len(stalled) == 1
    who = f"{name_of(stalled[0].replica, report)} is" if is_alone else f"{len(stalled)} ranks are"
    message = f"{who}{' busy' * is_busy} in {places}; no rank waits for another"
    kind = StallKind.BUSY if is_busy else StallKind.NONE_WAITS
    replica = stalled[0].replica if is_alone else ""
    return StallDiagnosis(kind, message, _key("none", stalled), replica, still)


def _is_late(stalled: list[Rank], watch: RankWatch) -> bool:
    limits = filter(None, (watch.report_after, watch.hang_timeout))
    return any(_duration(stalled) >= limit for limit in limits)


def _is_frozen(rank: Rank, limit: float) -> bool:
    """True if a rank that is not stalled has missed its heartbeat."""
    return rank.log.is_readable and rank.quiet > _OVERDUE * max(limit, rank.report.again)


def _is_busy(rank: Rank, limit: float) -> bool:
    return rank.report.still < min(limit, rank.report.stalled) / 2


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
