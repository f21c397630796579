"""Decides which of a log's counts are the job's steps, and follows them through the log.

A log may have several counters: bars for downloads and evaluations, and a count that begins again
in each epoch. A step that goes back means that the processes have restarted.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from controller.api.progress import MAX_STEP
from controller.api.times import after
from controller.logs.progress.formats import CheckpointLine, Count, Loss, Marks

# This many lines like "step 7" show a loop even without a loss.
_LEAST_PLAIN_LINES = 3
# Ranks that print the same steps are less than this far apart, and a restart takes longer.
_RESTART_SECONDS = 2
# A rate is measured over at least the first of these, since a bar's clock shows whole seconds.
_LEAST_RATE_SECONDS, _RATE_SECONDS = 2, 600
# Lines that are closer together than this have come out of a buffer at once.
_BURST_SECONDS = 0.01
# About this many redraws of a bar fit in what the container runtime holds back.
_HELD_REDRAWS = 400
# tqdm redraws no more often than this.
_REDRAW_SECONDS = 0.1


class Sample(Struct, frozen=True, gc=False):
    at: datetime
    step: int
    count: Count


@dataclass(slots=True)
class Ascent:
    """The samples from one start of the processes. Their steps rise strictly."""

    samples: list[Sample]
    # The number of the last line that has one of its counts.
    last_line: int
    losses: list[tuple[int, float]] = field(default_factory=list)

    def step_at(self, moment: datetime) -> int | None:
        position = bisect_right(self.samples, moment, key=lambda each: each.at)
        return self.samples[position - 1].step if position else None

    @property
    def rate(self) -> float | None:
        """Steps per second, of late. A bar's own figure is far too high after a resume."""
        stepped = [each for each in self.samples if not _is_unstarted(each)]
        if not stepped:
            return None
        last = stepped[-1]
        recent = (each for each in stepped if each.at >= after(last.at, -_RATE_SECONDS))
        first = min(next(recent), stepped[-2:][0], key=lambda each: each.step)
        if (seconds := (last.at - first.at).total_seconds()) >= _LEAST_RATE_SECONDS:
            return (last.step - first.step) / seconds
        return None if _has_jumped(self.samples) else last.count.rate

    @property
    def quiet_seconds(self) -> float:
        """For how long its log may show no new step while it trains."""
        gaps = ((b.at - a.at).total_seconds() for a, b in pairwise(self.samples[-20:]))
        is_bar, rate = self.samples[-1].count.elapsed is not None, self.rate
        held_back = _HELD_REDRAWS * max(1 / rate, _REDRAW_SECONDS) if is_bar and rate else 0
        return max(3 * max(gaps, default=0), held_back)


class Steps(NamedTuple):
    # The oldest first, and never empty.
    ascents: list[Ascent]
    total: int | None
    # False for a bar that nothing shows to be about training.
    is_training: bool
    # False if counts that came before these had to be left out.
    has_all_counts: bool


def follow_steps(marks: Marks, *, has_start: bool) -> Steps | None:
    """`has_start` is true if the marks begin with the program's output."""
    counters: dict[str, list[Count]] = defaultdict(list)
    for count in marks.counts:
        counters[count.counter].append(count)
    loops = (each for each in counters.values() if _is_a_loop(each, marks))
    if (counts := max(loops, key=lambda each: _likelihood(each, marks), default=None)) is None:
        return None
    samples, total = _in_steps(counts, has_start=has_start)
    if not (samples := [each for each in samples if each.step <= MAX_STEP]):
        return None
    ascents = list(_ascents_of(samples))
    if counts[-1].total is None and counts[-1].epoch is None:
        total = marks.total
    if total is not None and not ascents[-1].samples[-1].step <= total <= MAX_STEP:
        total = None
    _add_losses(ascents, marks, total)
    is_training = _is_training(counts, marks) or counts[-1].elapsed is None
    return Steps(ascents, total or None, is_training, samples[0].count is counts[0])


def _is_training(counts: Sequence[Count], marks: Marks) -> bool:
    return any(each.is_training for each in counts) or counts[-1].total in marks.printed_at


def _is_a_loop(counts: Sequence[Count], marks: Marks) -> bool:
    last = counts[-1]
    if _is_training(counts, marks):
        return True
    if last.elapsed is None:
        return len({each.number for each in counts}) >= _LEAST_PLAIN_LINES
    # If transformers still logs after a bar is full, its own bar has yet to show.
    is_logging = any(each.is_regular and each.line > last.line for each in marks.losses[-1:])
    return not (last.number == last.total and is_logging and marks.mean_loss is None)


def _likelihood(counts: Sequence[Count], marks: Marks) -> tuple[object, ...]:
    last = counts[-1]
    is_line = last.elapsed is None
    if _is_training(counts, marks):
        return True, counts[0].number != last.number or len(counts) == 1, bool(last.total), last.at
    # A bar that is full and has not begun again prepared the data, or evaluated the model.
    is_open = last.number != last.total or any(map(_begins_again, counts, counts[1:]))
    return False, is_line, is_open, max(each.elapsed or 0 for each in counts), last.at


def _begins_again(earlier: Count, later: Count) -> bool:
    """A bar that is erased at its end may never show its last few counts."""
    is_near_end = earlier.total is not None and earlier.number >= 0.9 * earlier.total
    return is_near_end and later.number < earlier.number / 2


def _counts_within_epochs(counts: Sequence[Count]) -> bool:
    changes = [(a, b) for a, b in pairwise(counts) if a.epoch not in (None, b.epoch)]
    if changes:
        return not all(later.number > earlier.number for earlier, later in changes)
    return counts[-1].is_of_epoch or any(map(_begins_again, counts, counts[1:]))


def _in_steps(counts: Sequence[Count], *, has_start: bool) -> tuple[list[Sample], int | None]:
    """The counts as steps of the whole job, and their total. Without samples if that is unknown."""
    if not _counts_within_epochs(counts):
        return [Sample(each.at, each.number, each) for each in counts], counts[-1].total
    numbered = [(each.epoch, each) for each in counts if each.epoch is not None]
    first = min((min(epoch, each.first_epoch) for epoch, each in numbered), default=None)
    if first is not None and (length := counts[-1].total):
        samples = [Sample(e.at, (epoch - first) * length + e.number, e) for epoch, e in numbered]
        epochs = numbered[-1][1].epochs
        return samples, epochs * length if epochs else None
    if not (counts[0].epoch == first and (has_start or first is not None)):
        return [], None
    samples, done = [Sample(counts[0].at, counts[0].number, counts[0])], 0
    for earlier, later in pairwise(counts):
        if later.number < earlier.number / 2:
            done += earlier.total or earlier.number
        samples.append(Sample(later.at, done + later.number, later))
    return samples, None


def _ascents_of(samples: Sequence[Sample]) -> Iterator[Ascent]:
    groups = [[samples[0]]]
    highest = samples[0].step
    for before, sample, following in zip(samples, samples[1:], [*samples[2:], None], strict=False):
        # Lightning resets its bar before it renames it, so one low count is no restart.
        stays_low = following is not None and max(sample.step, following.step) < highest
        if stays_low and sample.at >= after(before.at, _RESTART_SECONDS):
            groups.append([])
            highest = sample.step
        if sample.step >= highest:
            groups[-1].append(sample)
            highest = sample.step
    for group in groups:
        firsts = {each.step: each for each in reversed(_on_one_clock(group))}
        losses = [(each.step, each.count.loss) for each in group if each.count.loss is not None]
        yield Ascent(list(reversed(firsts.values())), group[-1].count.line, losses)


def _on_one_clock(samples: list[Sample]) -> list[Sample]:
    """A bar's line may be stored long after it was drawn, so its earliest one dates them all."""
    clocks = [each.count.elapsed for each in samples if each.count.elapsed is not None]
    if len(clocks) < len(samples) or clocks != sorted(clocks) or samples[-1].count.is_of_epoch:
        return samples
    dated = list(zip(samples, clocks, strict=True))
    began_at = min(after(each.at, -elapsed) for each, elapsed in dated)
    return [replace(each, at=after(began_at, elapsed)) for each, elapsed in dated]


def _add_losses(ascents: list[Ascent], marks: Marks, total: int | None) -> None:
    """Gives steps to the losses that are printed apart from the counts."""
    last = ascents[-1]
    since = ascents[-2].last_line if len(ascents) > 1 else -1
    if last.losses:
        return
    printed_at = marks.printed_at.get(total or 0, [])
    gaps = Counter(later - earlier for earlier, later in pairwise(printed_at) if later > earlier)
    interval = max(gaps, key=lambda gap: (gaps[gap], -gap), default=0)
    if interval and (regular := [e for e in marks.losses if e.is_regular and e.line > since]):
        _count_logged_steps(last, regular, interval, total or MAX_STEP)
        return
    for each in (each for each in marks.all_losses if each.line > since):
        step = last.samples[-1].step if each.line >= last.last_line else last.step_at(each.at)
        last.losses += [(step, each.value)] if step else []


def _count_logged_steps(ascent: Ascent, losses: list[Loss], interval: int, total: int) -> None:
    """transformers logs a loss every `interval` steps, in a line that is not held back.

    So the lines before the bar's last redraw are counted back from it, and each later one shows
    that the job has gone on.
    """
    earlier = [each for each in losses if each.line < ascent.last_line]
    steps = range(ascent.samples[-1].step // interval * interval, 0, -interval)
    ascent.losses += reversed(list(zip(steps, (e.value for e in reversed(earlier)), strict=False)))
    later, rate = losses[len(earlier) :], ascent.rate
    for loss, following in zip(later, [*later[1:], None], strict=False):
        latest = ascent.samples[-1]
        step = min((latest.step // interval + 1) * interval, total)
        due_in = (step - latest.step) / rate if rate else 0
        is_buffered = following is not None and following.at < after(loss.at, _BURST_SECONDS)
        # The two streams may be stored out of order, so a line that comes early is no new step.
        is_due = loss.at >= after(max(latest.at, latest.count.at), due_in / 3)
        if step > latest.step and (loss.is_after_bar or (is_due and not is_buffered)):
            at = after(latest.at, due_in) if loss.is_after_bar else loss.at
            ascent.samples.append(Sample(at, step, latest.count))
        ascent.losses.append((ascent.samples[-1].step, loss.value))


def _is_unstarted(sample: Sample) -> bool:
    """True for the bar that tqdm draws before the first step."""
    return sample.count.elapsed == 0 and sample.count.rate is None


def _has_jumped(samples: Sequence[Sample]) -> bool:
    """True if a bar went from its start to a count that it cannot have trained to in that time.

    transformers and Lightning draw an empty bar even when they resume.
    """
    if len(samples) < 2 or not _is_unstarted(samples[0]):
        return False
    start, first, last = samples[0], samples[1], samples[-1]
    steps = first.step - start.step
    seconds = steps / first.count.rate if first.count.rate else first.count.elapsed or 0
    later_seconds = max((last.at - first.at).total_seconds() - 1, 0.1)
    return steps > 1 + 2 * seconds * (last.step - first.step) / later_seconds


def _trailing_zeros(number: int) -> int:
    return len(str(number)) - len(str(number).rstrip("0"))


class Start(NamedTuple):
    at: datetime
    # The steps that were complete by then.
    step: int


def start_of(ascent: Ascent, resumes: Sequence[CheckpointLine], *, is_first: bool) -> Start | None:
    """None if the log does not show it. `is_first` is true if no count came before its own."""
    samples = ascent.samples
    first, told = samples[0], [each.step for each in resumes if each.step is not None]
    is_empty_bar = _is_unstarted(first) and (is_first or first.step == first.count.number)
    if first.count.is_summary or not (is_first or is_empty_bar):
        return None
    if is_empty_bar and not _has_jumped(samples):
        return Start(first.at, first.step)
    stepped = samples[1:] if is_empty_bar else samples
    first, rate = stepped[0], ascent.rate
    if told and told[-1] <= first.step:
        step = told[-1]
    elif first.step <= 1:
        step = 0
    elif is_empty_bar:
        # Fast steps may pass before the first redraw, and checkpoints tend to be at round numbers.
        unseen = min(round(_REDRAW_SECONDS * (rate or 0)), 1000, first.step - 1)
        step = max(range(first.step - 1, first.step - 2 - unseen, -1), key=_trailing_zeros)
    elif len(stepped) > 1:
        step = max(2 * first.step - stepped[1].step, first.step - first.count.number)
    else:
        return None
    return Start(after(first.at, (step - first.step) / rate) if rate else first.at, step)
