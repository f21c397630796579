"""Says what a job lacks of a quota, and who has it."""

from collections.abc import Sequence

from controller.api.quantities import format_quantity
from controller.api.quota import Quota
from controller.quota.allocation import Share
from controller.quota.demand import Demand, Rank, Shortage

_MAX_NAMED = 3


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
