"""Shares a namespace's quotas among its jobs, and says what a job lacks and who has it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum

from controller.api.cluster import LimitRange, Quota
from controller.api.objects import OpenMetadata
from controller.api.quantities import format_quantity
from controller.api.times import LONG_AGO
from controller.quota.usage import Amounts, Usage, times

_MAX_NAMED = 3


class Rank(IntEnum):
    """Room goes to jobs in this order, and within one rank to the oldest."""

    # It was given room, and is creating its pods.
    STARTING = 0
    # It has started before, and keeps the room of the pods that it has to replace.
    STARTED = 1
    WAITING = 2


# A job's creation time, which has whole seconds, and then its name in natural order.
Age = tuple[datetime, int, str]


def age_of(metadata: OpenMetadata) -> Age:
    return metadata.creation_timestamp or LONG_AGO, len(metadata.name), metadata.name


@dataclass(frozen=True, slots=True)
class Shortage:
    quota: str
    resource: str
    needed: int
    free: int
    limit: int
    # True if the job's minimum is more than the limit.
    hopeless: bool = False


@dataclass(frozen=True, slots=True)
class Demand:
    # As in "PyTorchJob mnist", which is unique in a namespace.
    job: str
    age: Age
    rank: Rank = Rank.WAITING
    # What its pods use now.
    held: Amounts = field(default_factory=Counter)
    # What it has to create in order to run, all or nothing.
    needed: Amounts = field(default_factory=Counter)
    # The part of `held` that is in pods which `needed` replaces.
    returning: Amounts = field(default_factory=Counter)
    # What its pods use when it runs with as few as it can.
    minimum: Amounts = field(default_factory=Counter)
    # An elastic job can use this many more replicas, at this cost each.
    extras: int = 0
    extra: Amounts = field(default_factory=Counter)
    has_started: bool = False
    restarting: bool = False

    # The rest is what came of the job's last pass.
    # What it lacks, in words, and since when it has lacked anything.
    lacks: str = ""
    short_since: datetime | None = None
    # True once the pods of that generation of its spec have had a dry run while it waits.
    generation: int = 0
    checked: bool = False


@dataclass(frozen=True, slots=True)
class QuotaView:
    """One job's view of a namespace that has quotas."""

    quotas: Sequence[Quota]
    limit_ranges: Sequence[LimitRange] = ()
    others: Sequence[Demand] = ()
    # The job's own, from its last pass.
    previous: Demand | None = None
    # By role, what dry runs showed a pod to cost. Admission may add containers, or a priority.
    measured: Mapping[str, Usage] = field(default_factory=dict)
    # True if a waiting job may have its dry runs in this pass.
    may_check: bool = False


@dataclass(frozen=True, slots=True)
class Share:
    # What keeps the job from its minimum. Empty if it may create that.
    shortages: tuple[Shortage, ...] = ()
    # How many further replicas it may create, and what keeps it from one more.
    extras: int = 0
    extra_shortages: tuple[Shortage, ...] = ()


def allocate(quotas: Sequence[Quota], demands: Iterable[Demand]) -> dict[str, Share]:
    """By job. A waiting job that does not fit takes nothing, so younger ones may pass it."""
    limits = {(q.metadata.name, name): q.limit(name) for q in quotas for name in q.hard}
    free = Counter({(q.metadata.name, n): q.limit(n) - q.used(n) for q in quotas for n in q.hard})
    # Room that is about to be returned may already show as free. No waiting job may count on it.
    returning: Amounts = Counter()
    shares: dict[str, Share] = {}

    def shortages(wanted: Amounts, minimum: Amounts) -> tuple[Shortage, ...]:
        found = []
        for key, limit in limits.items():
            if minimum[key] > limit and wanted[key]:
                found.append(Shortage(*key, minimum[key], max(free[key], 0), limit, hopeless=True))
            elif wanted[key] > max(free[key], 0):
                found.append(Shortage(*key, wanted[key], max(free[key], 0), limit))
        return tuple(found)

    for rank, _, is_extra, demand in sorted(_turns(demands), key=lambda turn: turn[:3]):
        if rank is Rank.WAITING:
            free.subtract(returning)
            returning.clear()
        if not is_extra:
            wanted = demand.needed - demand.returning
            share = shares[demand.job] = Share(shortages(wanted, demand.minimum | demand.needed))
            is_hopeless = any(each.hopeless for each in share.shortages)
            if not share.shortages or (rank is not Rank.WAITING and not is_hopeless):
                free.subtract(wanted)
                returning += demand.needed & demand.returning
        elif not shares[demand.job].shortages:
            fitting = (max(free[k], 0) // each for k, each in demand.extra.items() if k in limits)
            number = min((demand.extras, *fitting))
            free.subtract(times(demand.extra, number))
            lacking = shortages(demand.extra, Counter()) if number < demand.extras else ()
            shares[demand.job] = Share((), number, lacking)
    return shares


def _turns(demands: Iterable[Demand]) -> Iterable[tuple[Rank, Age, bool, Demand]]:
    for demand in demands:
        if demand.needed or demand.extras:
            yield demand.rank, demand.age, False, demand
        if demand.extras:
            # A job that only grows has no right to pass the jobs that are older than it.
            keeps = demand.restarting or demand.rank is Rank.STARTING
            yield demand.rank if keeps else Rank.WAITING, demand.age, True, demand


def describe_share(
    share: Share, demand: Demand, quotas: Sequence[Quota], demands: Sequence[Demand]
) -> str:
    """Empty if the job lacks nothing."""
    if hopeless := [each for each in share.shortages if each.hopeless]:
        return f"The job {describe_hopeless(hopeless)}"
    shortages = share.shortages or share.extra_shortages
    if not shortages:
        return ""
    subject = "The job needs"
    if not share.shortages:
        subject = f"The job is {demand.extras - share.extras} short of its replicas. Each needs"
    lacks = "; ".join(
        f"{_amount(each, each.needed)} {each.resource}, and ResourceQuota {each.quota} has "
        f"{_amount(each, each.free)} of {_amount(each, each.limit)} free"
        for each in shortages[:_MAX_NAMED]
    )
    return f"{subject} {lacks}{_holders(shortages[0], demand, quotas, demands)}"


def describe_hopeless(shortages: Sequence[Shortage]) -> str:
    return "can never fit: it needs " + "; ".join(
        f"{_amount(each, each.needed)} {each.resource}, and ResourceQuota {each.quota} allows "
        f"{_amount(each, each.limit)}"
        for each in shortages[:_MAX_NAMED]
    )


def _holders(
    shortage: Shortage, own: Demand, quotas: Sequence[Quota], demands: Sequence[Demand]
) -> str:
    key = shortage.quota, shortage.resource
    used = next(q.used(shortage.resource) for q in quotas if q.metadata.name == shortage.quota)
    holdings = []
    for each in demands:
        is_owed = each.rank is not Rank.WAITING and each is not own
        if amount := each.held[key] + is_owed * max(each.needed[key] - each.returning[key], 0):
            holdings.append((-amount, each.age, "this job" if each is own else each.job))
    holdings.sort()
    named = [f"{job} ({_amount(shortage, -amount)})" for amount, _, job in holdings[:_MAX_NAMED]]
    if len(holdings) > _MAX_NAMED:
        named.append(f"{len(holdings) - _MAX_NAMED} more")
    if (rest := used - sum(each.held[key] for each in demands)) > 0:
        named.append(f"other objects in the namespace ({_amount(shortage, rest)})")
    return f". It is held by {', '.join(named)}" if named else ". Older jobs go first"


def _amount(shortage: Shortage, amount: int) -> str:
    is_bytes = any(word in shortage.resource for word in ("memory", "storage", "hugepages"))
    return format_quantity(amount, binary=is_bytes and not shortage.resource.endswith("claims"))
