"""For `explain`: where one job's time went, and what would have kept more of it."""

from collections.abc import Iterator, Mapping

from controller.api.times import format_duration
from controller.views.usage import Goodput, GpuHours, figure, share


def time_in_words(hours: GpuHours | None, goodput: Goodput | None) -> Iterator[str]:
    if hours:
        useful = f"{figure(hours.total)} GPU-hours, {hours.useful_share} useful"
        why = " (no steps are known)" * (0 < hours.useful == hours.unverified)
        yield useful + why + _losses(hours.lost, hours.total)
        yield from hours.advice
    elif goodput and goodput.kept_seconds:
        whole, kept = goodput.seconds, share(goodput.kept_seconds, goodput.seconds)
        if goodput.share_at_most - goodput.share >= 0.01:
            most = share(goodput.share_at_most, 1)
            kept = f"at least {kept}" if goodput.share >= 0.01 else f"at most {most}"
        words = f"{kept} of it in steps that were kept"
        yield f"{format_duration(whole)}, {words}{_losses(goodput.lost, whole)}"
        yield from goodput.advice


def _losses(lost: Mapping[str, float], total: float) -> str:
    largest = (f"{share(amount, total)} {cause}" for cause, amount in list(lost.items())[:3])
    return f"; lost: {', '.join(largest)}" if lost else ""
