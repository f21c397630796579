"""GPU time as users read it: in hours, with the share that was useful."""

from collections import Counter
from collections.abc import Collection, Mapping

import msgspec

from controller.api.history import GpuTime


class GpuHours(msgspec.Struct, frozen=True):
    total: float
    # An upper bound: work that a restart made the job do again counts too.
    useful: float
    # By cause, the largest first.
    lost: dict[str, float]

    @property
    def useful_share(self) -> str:
        return share(self.useful, self.total)


def in_hours(times: Collection[GpuTime]) -> GpuHours:
    lost = sum((each.losses for each in times), Counter[str]())
    total, useful = sum(each.total for each in times), sum(each.useful for each in times)
    return GpuHours(hours(total), hours(useful), by_size(lost))


def hours(seconds: float) -> float:
    return round(seconds / 3600, 6)


def by_size(seconds: Mapping[str, float]) -> dict[str, float]:
    return {cause: hours(seconds[cause]) for cause in sorted(seconds, key=lambda c: -seconds[c])}


def figure(amount: float) -> str:
    """Three digits, and never an exponent."""
    decimals = next((n for n, least in enumerate((100, 10, 1, 0.1)) if amount >= least), 4)
    return f"{amount:,.{decimals}f}" if amount else "0"


def share(part: float, whole: float) -> str:
    if not whole:
        return "-"
    return "<1%" if 0 < part < whole / 100 else f"{part / whole:.0%}"
