"""Lays a job's steps over its history, to tell which of its running time was kept.

The history alone takes all time in Running for useful. Here that time is divided further: into
steps that were kept, steps that a restart discarded, loading, and saving. What the steps do not
explain stays unverified, and is never called lost. Time in any other state is left as it is, so
nothing is lost twice.

All is derived when it is read, so a later or better reading of the steps corrects it. Only what is
about to be dropped from the history is settled into stored sums.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from itertools import pairwise
from math import inf
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from controller.api.history import (
    KEPT_FIRST,
    RESTART,
    History,
    Ledger,
    Period,
    RunState,
    Settled,
    StepLoss,
)
from controller.api.progress import Progress, Stretch

# A job in these states waits its turn or is over, so they are no part of its wall time.
_OFF_THE_CLOCK = (RunState.QUEUED, RunState.SUSPENDED, RunState.ENDED)
# A step's time comes from its node's clock, which we can correct only to about this.
_SKEW_SECONDS = 2
# We store far fewer. This bounds the work for a state that someone has edited.
_MAX_STRETCHES = 64


class _Use(Enum):
    KEPT = auto()
    # After the last step of a job that succeeded, as for an evaluation or an export.
    FINISHING = auto()


class Span(NamedTuple):
    """A period with its end. Times are in seconds since 1970."""

    begin: float
    end: float
    # None for the time of periods that were dropped.
    period: Period | None
    # True if the history takes it for useful.
    is_busy: bool = False
    gpu_seconds: float = 0

    @property
    def seconds(self) -> float:
        return self.end - self.begin


class _Part(NamedTuple):
    """An interval in which this share of the busy time went into one thing."""

    begin: float
    end: float
    use: _Use | StepLoss
    share: float = 1
    # For kept steps: the step that the job was at when the interval began, and when it ended.
    steps: tuple[float, float] = (0, 0)


class Split(NamedTuple):
    """Where a job's time went. The parts are never negative, and add up to `total`."""

    kept: float
    finishing: float
    # Busy time that no known step explains. It may have been useful.
    unverified: float
    lost: Mapping[str, float]

    @property
    def useful(self) -> float:
        return self.kept + self.finishing + self.unverified

    @property
    def total(self) -> float:
        return self.useful + sum(self.lost.values())


class Setback(NamedTuple):
    """A restart that is known to have discarded steps."""

    stretch: Stretch
    # The step from which the job went on.
    back_to: int
    # What stopped the training, if the history still shows it.
    stop: Period | None


Measure = Callable[[Span], float]
WALL_TIME: Measure = attrgetter("seconds")
GPU_TIME: Measure = attrgetter("gpu_seconds")


class Timeline:
    """`history` must have a period, and is taken to last until `now`."""

    def __init__(
        self, history: History, progress: Progress, now: datetime, *, succeeded: bool = False
    ) -> None:
        self._history = history
        self._succeeded = succeeded
        self._settled = history.settled or Settled(history.periods[0].at)
        self._since = self._settled.until.timestamp()
        self._spans = list(_spans_of(history, now, succeeded=succeeded))
        # Where the steps that we still have begin.
        self._omitted_until = progress.omitted.until.timestamp() if progress.omitted else -inf
        self._stretches = list(_in_turn(progress.stretches[-_MAX_STRETCHES:]))
        self._restarts = [self._restart_before(n) for n in range(len(self._stretches))]

    def of_gpus(self) -> Split:
        """In GPU-seconds. Its total is that of the history."""
        time = self._history.gpu_time
        ledger, finishing = self._ledger(self._settled.gpus, GPU_TIME, inf)
        # Only rounding or an edit of the state can make the parts exceed the whole.
        explained = ledger.kept + finishing + sum(ledger.lost.values())
        scale = min(time.useful / explained, 1) if explained else 0
        lost = defaultdict[str, float](float, time.losses.items())
        for cause, seconds in ledger.lost.items() if scale else ():
            lost[cause] += seconds * scale
        unverified = max(time.useful - explained, 0)
        return Split(ledger.kept * scale, finishing * scale, unverified, dict(lost))

    def of_wall(self) -> Split:
        """In seconds, without the time in which the job was queued or suspended."""
        ledger, finishing = self._wall_ledger(inf)
        return Split(ledger.kept, finishing, ledger.unverified, ledger.lost)

    def settled_up_to(self, moment: datetime) -> Settled:
        """The sums that stand in for the periods and the steps before that moment."""
        until = max(moment, self._settled.until)
        gpus, _ = self._ledger(self._settled.gpus, GPU_TIME, until.timestamp())
        wall, _ = self._wall_ledger(until.timestamp())
        return Settled(until, _rounded(gpus), _rounded(wall))

    @property
    def stretches(self) -> list[Stretch]:
        """Those whose steps are known from the first, and whose time has not been settled."""
        unsettled = (each for each in self._stretches if _begin(each) >= self._since)
        return [each for each in unsettled if each.is_start_known and each.steps]

    def setbacks(self) -> Iterator[Setback]:
        with_steps = self.stretches
        for position, (stretch, following) in enumerate(pairwise(self._stretches), 1):
            back_to = max(following.first_step, stretch.first_step)
            if stretch in with_steps and self._replaces(position) and back_to < stretch.last_step:
                yield Setback(stretch, back_to, self._stop_between(stretch, following))

    def rate_during(self, stretch: Stretch, measure: Measure) -> float:
        """How much of the measure each second of that stretch was counted as useful."""
        begin, end = _begin(stretch), _end(stretch)
        return self._busy(measure, begin, end) / (end - begin) if end > begin else 0

    def _wall_ledger(self, until: float) -> tuple[Ledger, float]:
        before = self._settled.wall
        ledger, finishing = self._ledger(before, WALL_TIME, until)
        lost, open_seconds = defaultdict(float, ledger.lost), 0.0
        for span in self._spans:
            seconds = _overlap(span, self._since, until)
            if span.period is None or span.is_busy:
                open_seconds += seconds
            elif seconds and span.period.state not in _OFF_THE_CLOCK:
                lost[span.period.idle_cause] += seconds
        explained = finishing + ledger.kept + sum(ledger.lost.values())
        known_before = before.kept + sum(before.lost.values())
        unverified = max(before.unverified + known_before + open_seconds - explained, 0)
        return replace(ledger, unverified=unverified, lost=dict(lost)), finishing

    def _ledger(self, before: Ledger, measure: Measure, until: float) -> tuple[Ledger, float]:
        """Adds the parts up to `until` to what was settled. Also returns the finishing time."""
        settled = sum(_begin(stretch) < self._since for stretch in self._stretches)
        doubted, discarded = self._steps_taken_back(settled, until)
        sums = defaultdict[_Use | str, float](float, before.lost.items())
        sums[_Use.KEPT] += before.kept * _share_up_to(doubted, before)
        sums[StepLoss.REPEATED] += before.kept * (1 - _share_up_to(discarded, before))
        steps: list[float] = (
            [before.first_step, min(before.last_step, doubted)] if sums[_Use.KEPT] else []
        )
        for part in self._parts(until):
            begin, end = max(part.begin, self._since), min(part.end, until)
            if begin < end:
                sums[part.use] += part.share * self._busy(measure, begin, end)
                steps += (_step_at(part, begin), _step_at(part, end)) * (part.use is _Use.KEPT)
        kept, finishing = sums.pop(_Use.KEPT), sums.pop(_Use.FINISHING, 0)
        lost = {str(cause): amount for cause, amount in sums.items() if amount > 0}
        first, last = round(min(steps, default=0)), round(max(steps, default=0))
        return Ledger(kept, first, last, 0, lost), finishing

    def _busy(self, measure: Measure, begin: float, end: float) -> float:
        busy = (span for span in self._spans if span.is_busy and span.seconds)
        return sum(measure(span) * _overlap(span, begin, end) / span.seconds for span in busy)

    def _parts(self, until: float) -> Iterator[_Part]:
        ended = self._omitted_until
        for position, stretch in enumerate(self._stretches):
            if (restart := self._restarts[position]) and stretch.is_start_known:
                yield _Part(max(restart.end, ended), _begin(stretch), StepLoss.LOADING)
            ended = _end(stretch)
            yield from _steps_of(stretch, *self._steps_taken_back(position + 1, until))
            yield from self._after_last_step(position)

    def _after_last_step(self, position: int) -> Iterator[_Part]:
        stretch = self._stretches[position]
        begin = _end(stretch)
        end = next((span.begin for span in self._idle_after(begin)), inf)
        if position + 1 == len(self._stretches):
            if self._succeeded and not self._has_run_unseen():
                yield _Part(begin, end, _Use.FINISHING)
            return
        following = self._stretches[position + 1]
        if self._replaces(position + 1) and following.first_step <= stretch.last_step:
            end, saved = min(end, _begin(following)), following.resumed_from
            was_saved_last = saved and saved.step == stretch.last_step
            saved_at = min(begin + (saved.seconds if saved and was_saved_last else 0), end)
            yield _Part(begin, saved_at, StepLoss.SAVING)
            yield _Part(saved_at, end, StepLoss.REPEATED)

    def _restart_before(self, position: int) -> Span | None:
        """The span that started a stretch's processes. None if they ran the one before it too."""
        spans = self._idle_after(
            _end(self._stretches[position - 1]) if position else self._omitted_until
        )
        earlier = [span for span in spans if span.begin < _begin(self._stretches[position])]
        return earlier[-1] if earlier else None

    def _idle_after(self, moment: float) -> Iterator[Span]:
        since = moment - _SKEW_SECONDS
        return (span for span in self._spans if not span.is_busy and span.end > since)

    def _has_run_unseen(self) -> bool:
        """True if the job was stopped after its last known step, and has run again since."""
        if not self._stretches:
            return True
        last = self._stretches[-1]
        stops = (span for span in self._idle_after(_end(last)) if span.begin > _begin(last))
        stopped = next((span.end for span in stops), inf)
        return any(span.is_busy and span.end > span.begin >= stopped for span in self._spans)

    def _replaces(self, position: int) -> bool:
        """True if that stretch is known to have begun in place of all steps after its first.

        A count can also fall because a script trains a second model, or counts only its own run.
        """
        stretch = self._stretches[position]
        is_restart = self._restarts[position] is not None and not stretch.may_count_afresh
        return stretch.is_start_known and (is_restart or stretch.resumed_from is not None)

    def _steps_taken_back(self, position: int, until: float) -> tuple[float, float]:
        """The steps after which the stretches from there on may have, and have, begun again.

        Doubts that arise after `until` are left out, since a later reading may remove them.
        """
        later = list(enumerate(self._stretches))[position:]
        discarded = min((s.first_step for n, s in later if self._replaces(n)), default=inf)
        starts = [s.first_step * s.is_start_known for _, s in later if _begin(s) < until]
        starts += [0] * (until == inf and self._has_run_unseen())
        return min((discarded, *starts)), discarded

    def _stop_between(self, stretch: Stretch, following: Stretch) -> Period | None:
        spans = (span for span in self._idle_after(_end(stretch)) if span.begin < _begin(following))
        # A loss is first recorded without its reason, which the next period then has.
        return next((s.period for s in spans if not s.period or s.period.reason != RESTART), None)


def _spans_of(history: History, now: datetime, *, succeeded: bool) -> Iterator[Span]:
    periods, begin = history.periods, -inf
    for position, period in enumerate(periods, 1):
        following = periods[position] if position < len(periods) else None
        begin = max(begin, period.at.timestamp())
        end = max(begin, (following.at if following else now).timestamp())
        if history.omitted and position == KEPT_FIRST:
            yield Span(begin, end, None)
            continue
        went_on = following is not None and (
            following.state is RunState.RUNNING or (following.state is RunState.ENDED and succeeded)
        )
        is_busy = period.state is RunState.RUNNING or (period.may_be_busy and went_on)
        first = period.useful_before
        last = following.useful_before if following else history.gpu_time.useful
        gpu_seconds = 0 if first is None or last is None else max(last - first, 0)
        yield Span(begin, end, period, is_busy, gpu_seconds)


def _steps_of(stretch: Stretch, doubted: float, discarded: float) -> Iterator[_Part]:
    """Steps are taken to be equally long, and saves to be spread evenly among them."""
    begin, end, first, last = _begin(stretch), _end(stretch), stretch.first_step, stretch.last_step
    if not stretch.is_start_known:
        # Its time includes its loading, and it may have begun at any step. Counting from 0 makes
        # its steps as short as they can have been.
        first, doubted = 0, 0
    if end <= begin or last <= first:
        return

    def time_of(step: float) -> float:
        return begin + (end - begin) * min(max((step - first) / (last - first), 0), 1)

    saving = min(stretch.saving_seconds / (end - begin), 1)
    yield _Part(begin, end, StepLoss.SAVING, saving)
    yield _Part(begin, time_of(doubted), _Use.KEPT, 1 - saving, (first, min(last, doubted)))
    yield _Part(time_of(discarded), end, StepLoss.REPEATED, 1 - saving)


def _in_turn(stretches: Sequence[Stretch]) -> Iterator[Stretch]:
    """Moves each one's times so that it does not overlap the one before."""
    ended = None
    for stretch in stretches:
        began = max(stretch.began_at, ended or stretch.began_at)
        ended = max(stretch.last_step_at, began)
        yield replace(stretch, began_at=began, last_step_at=ended)


def _rounded(ledger: Ledger) -> Ledger:
    lost = {cause: round(amount, 2) for cause, amount in ledger.lost.items()}
    return replace(
        ledger, kept=round(ledger.kept, 2), unverified=round(ledger.unverified, 2), lost=lost
    )


def _share_up_to(step: float, ledger: Ledger) -> float:
    if step >= ledger.last_step:
        return 1
    return max(step - ledger.first_step, 0) / max(ledger.last_step - ledger.first_step, 1)


def _step_at(part: _Part, moment: float) -> float:
    first, last = part.steps
    return first + (last - first) * (moment - part.begin) / (part.end - part.begin)


def _overlap(span: Span, begin: float, end: float) -> float:
    return max(min(span.end, end) - max(span.begin, begin), 0)


def _begin(stretch: Stretch) -> float:
    return stretch.began_at.timestamp()


def _end(stretch: Stretch) -> float:
    return stretch.last_step_at.timestamp()
