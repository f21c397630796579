"""GPU time by calendar day.

A job stores its sums by cause, and when each of its periods began. So each sum is spread evenly
over the periods with that cause. The days add up to the job's hours, but each is an estimate.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple

from controller.api.history import Period, RunState
from controller.api.job import Job
from controller.api.pod import Pod
from controller.lifecycle.history import as_of, timeline_of
from controller.views.usage import hours

_Interval = tuple[float, float]


class Day(NamedTuple):
    date: date
    # In GPU-hours.
    useful: float
    lost: float


def days_of(
    jobs: Iterable[tuple[Job, Sequence[Pod]]], now: datetime, count: int, zone: tzinfo | None = None
) -> list[Day]:
    """The last `count` days, the earliest first. Without a zone, they are this machine's."""
    today = now.astimezone(zone).date()
    dates = [today - timedelta(days=back) for back in range(count - 1, -2, -1)]
    midnights = [datetime.combine(each, time(), zone).timestamp() for each in dates]
    sums = {True: [0.0] * count, False: [0.0] * count}
    for job, pods in jobs:
        for is_useful, seconds, intervals in _parts(job, pods, now):
            length = sum(end - begin for begin, end in intervals)
            for begin, end in intervals:
                for day in range(count):
                    overlap = min(end, midnights[day + 1]) - max(begin, midnights[day])
                    sums[is_useful][day] += seconds * max(overlap, 0) / length
    return [Day(dates[n], hours(sums[True][n]), hours(sums[False][n])) for n in range(count)]


def _parts(
    job: Job, pods: Sequence[Pod], now: datetime
) -> Iterator[tuple[bool, float, list[_Interval]]]:
    """Whether some GPU-seconds were useful, their amount, and when they were spent."""
    history = as_of(job, pods, now)
    if not history.gpu_time.total:
        return
    periods = history.periods
    by_cause: dict[str, list[_Interval]] = defaultdict(list)
    for period, following in zip(periods, (*periods[1:], None), strict=True):
        if following:
            end = following.at
        elif history.gpu_time.held:
            end = now
        else:
            end = _last_count(job, period)
        # A period may have no length, since times are rounded.
        begin = period.at.timestamp()
        by_cause[period.idle_cause].append((begin, max(end.timestamp(), begin + 0.001)))
    # The losses that only steps reveal, and those of dropped periods, go with the running time.
    running = by_cause.get("") or [each for own in by_cause.values() for each in own]
    split = timeline_of(job, history, now).of_gpus()
    yield True, split.useful, running
    yield from ((False, lost, by_cause.get(cause, running)) for cause, lost in split.lost.items())


def _last_count(job: Job, period: Period) -> datetime:
    """A job that holds no GPU now last held some when its time was last stored."""
    until = job.state.lifetime.history.gpu_time.until
    return until if until and period.state is not RunState.RUNNING else period.at
