"""A job's history as a list of moments, and as a bar. No I/O."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from controller.api.durations import format_duration
from controller.api.history import KEPT_FIRST, RESTART, History, Period, RunState
from controller.api.job import Job
from controller.api.times import LONG_AGO
from trainwarden.terminal import COLOURS, styled

MAX_MOMENTS = 16
GAP = "..."
# The state of a span whose periods were dropped, or are from before the history began.
UNKNOWN = "Unknown"
_MARKS = {
    RunState.SUSPENDED: "_",
    RunState.QUEUED: ".",
    RunState.STARTING: "-",
    RunState.RUNNING: "#",
    RunState.STALLED: "!",
    RunState.RESTARTING: "~",
    UNKNOWN: "?",
}
_FIRST_PASS_SECONDS = 60


class Moment(msgspec.Struct, frozen=True):
    time: datetime
    what: str
    detail: str = ""


class Span(msgspec.Struct, frozen=True):
    state: str
    seconds: float


def moments_of(job: Job, history: History) -> list[Moment]:
    created, periods = job.metadata.creation_timestamp or LONG_AGO, history.periods
    moments = [Moment(created, "Submitted")]
    # An earlier release kept only these.
    older = (each for each in job.state.recent_restarts if each.time < periods[0].at)
    moments += (Moment(each.time, RunState.RESTARTING.value, each.cause) for each in older)
    for position, period in enumerate(periods):
        if history.omitted and position == KEPT_FIRST:
            moments.append(Moment(periods[position - 1].at, GAP, f"{history.omitted} more"))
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
    # A restart's note says more than its reason, and says that too.
    reason = "" if period.state is RunState.RESTARTING else period.reason
    note = period.note.replace(f"pod {job.name}-", "")
    return Moment(period.at, period.state.value, ": ".join(filter(None, (reason, note))))


def abridged(moments: list[Moment]) -> tuple[Moment, ...]:
    """How it began, and what happened last."""
    if len(moments) <= MAX_MOMENTS:
        return tuple(moments)
    head, middle, tail = moments[:3], moments[3 : 4 - MAX_MOMENTS], moments[4 - MAX_MOMENTS :]
    more = sum(int(each.detail.split()[0]) if each.what == GAP else 1 for each in middle)
    return *head, Moment(middle[0].time, GAP, f"{more} more"), *tail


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


def bar(spans: Sequence[Span], width: int) -> str:
    """Every span gets at least one cell, so that a short restart in a long run shows."""
    total, spare = sum(each.seconds for each in spans) or 1, max(width - len(spans), 0)
    cells, elapsed, used = [], 0.0, 0
    for span in spans:
        elapsed += span.seconds
        extra = round(spare * elapsed / total) - used
        used += extra
        cells.append(styled(_MARKS[span.state] * (1 + extra), COLOURS.get(span.state)))
    return "".join(cells)


def legend(spans: Sequence[Span]) -> str:
    totals: Counter[str] = Counter()
    for span in spans:
        totals[span.state] += round(span.seconds * 1000)
    return "  ".join(
        f"{mark} {state.lower()} {format_duration(totals[state] / 1000 + 0.5)}"
        for state, mark in _MARKS.items()
        if state in totals
    )
