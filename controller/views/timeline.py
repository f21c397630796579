"""A job's history as a list of moments, and as spans of time."""

from collections.abc import Iterator
from datetime import datetime

from controller.api.history import KEPT_FIRST, RESTART, History, Period, RunState
from controller.api.job import Job
from controller.api.status import Phase
from controller.api.times import LONG_AGO
from controller.lifecycle.history import as_of
from controller.views.summary import View

MAX_MOMENTS = 16
GAP = "..."
# The state of a span whose periods were dropped, or are from before the history began.
UNKNOWN = "Unknown"
_FIRST_PASS_SECONDS = 60


class Moment(View, frozen=True):
    time: datetime
    what: str
    detail: str = ""
    # The reason with which `detail` begins, and for a gap, how many moments it stands for.
    reason: str = ""
    omitted: int = 0


class Span(View, frozen=True):
    state: str
    seconds: float


def moments_of(job: Job, history: History) -> list[Moment]:
    created, periods = job.metadata.creation_timestamp or LONG_AGO, history.periods
    moments = [Moment(created, "Submitted")]
    # An earlier release kept only these.
    older = (each for each in job.state.lifetime.recent_restarts if each.time < periods[0].at)
    moments += (Moment(each.time, RunState.RESTARTING.value, each.cause) for each in older)
    for position, period in enumerate(periods):
        if history.omitted and position == KEPT_FIRST:
            moments.append(_gap(periods[position - 1].at, history.omitted))
        is_news = position or period.state is not RunState.STARTING
        if is_news and not (position and _follows_its_loss(periods[position - 1], period)):
            moments.append(_moment(job, period))
    return moments


def _follows_its_loss(before: Period, period: Period) -> bool:
    """A job stops training at a loss, which is a moment before the restart for it is counted."""
    return (before.state, before.reason, before.note) == (period.state, RESTART, period.note)


def _moment(job: Job, period: Period) -> Moment:
    if period.state is RunState.ENDED:
        return Moment(period.at, str(job.status.phase))
    if period.state is RunState.RUNNING:
        return Moment(
            period.at, period.state.value, f"attempt {period.attempt}" * (period.attempt > 1)
        )
    # A restart's reason is left out, because its note includes it.
    reason = "" if period.state is RunState.RESTARTING else period.reason
    detail = ": ".join(filter(None, (reason, period.note)))
    return Moment(period.at, period.state.value, detail, reason)


def abridged(moments: list[Moment]) -> tuple[Moment, ...]:
    """How it began, and what happened last."""
    if len(moments) <= MAX_MOMENTS:
        return tuple(moments)
    head, middle, tail = moments[:3], moments[3 : 4 - MAX_MOMENTS], moments[4 - MAX_MOMENTS :]
    return *head, _gap(middle[0].time, sum(each.omitted or 1 for each in middle)), *tail


def _gap(time: datetime, omitted: int) -> Moment:
    return Moment(time, GAP, f"{omitted} more", omitted=omitted)


def spans_of(job: Job, history: History, now: datetime) -> Iterator[Span]:
    periods, created = history.periods, job.metadata.creation_timestamp
    unrecorded = (periods[0].at - created).total_seconds() if created else 0
    if unrecorded > _FIRST_PASS_SECONDS:
        yield Span(UNKNOWN, unrecorded)
    ends = (*(each.at for each in periods[1:]), now)
    for position, (period, end) in enumerate(zip(periods, ends, strict=True), 1):
        state = UNKNOWN if history.omitted and position == KEPT_FIRST else period.state.value
        if period.state is not RunState.ENDED:
            yield Span(state, max((end - period.at).total_seconds(), 0))


def is_training(job: Job, now: datetime) -> bool:
    """The Running condition alone may mean that only the lead replica runs."""
    is_running = job.status.holds(Phase.RUNNING)
    return is_running and as_of(job, (), now).periods[-1].state is RunState.RUNNING
