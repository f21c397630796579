"""Adds up what several readings show of one job's progress, within fixed bounds.

Readings overlap, come in any order, and may be of different pods. So a stretch is known by its
time, and merging a reading a second time changes nothing.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from controller.api.progress import (
    MAX_STEP,
    LossCurve,
    Notice,
    OmittedStretches,
    Progress,
    Stretch,
)
from controller.api.times import LONG_AGO, after

MAX_STRETCHES, MAX_POINTS = 16, 32
_MAX_NOTICES_PER_REASON = 3
# The times that two logs, or two readings of a bar, give for one moment differ by less than this.
_SLACK_SECONDS = 1


def merged(old: Progress, new: Progress, points: int = MAX_POINTS) -> Progress:
    """`points` is about the most that the curve of the loss may have."""
    is_newer = new.as_of is not None and new.as_of >= (old.as_of or LONG_AGO)
    earlier, later = (old, new) if is_newer else (new, old)
    checkpoint = later.checkpoint or earlier.checkpoint
    if checkpoint and new.checkpoint and new.checkpoint.step > checkpoint.step:
        checkpoint = new.checkpoint  # It may come from a log that shows no steps.
    # After a resume the later losses replace those of the steps that are taken again.
    undone_from = new.losses[0][0] if is_newer and new.losses else MAX_STEP + 1
    curve = {step: loss for step, loss in old.losses if step < undone_from}
    if is_newer or not old.losses:
        curve |= new.losses
    else:
        curve |= {step: loss for step, loss in new.losses if step < old.losses[0][0]}
    progress = replace(
        old,
        total_steps=later.total_steps or earlier.total_steps,
        checkpoint=checkpoint,
        loss=later.loss or earlier.loss,
        losses=thinned(curve.items(), points),
        first_non_finite=old.first_non_finite or new.first_non_finite,
        notices=distinct((*old.notices, *new.notices)),
        as_of=later.as_of,
    )
    if is_newer and new.stretches and new.stretches[-1].is_start_known:
        # The first of several epochs passes for the whole job until the second begins.
        progress = replace(progress, total_steps=new.total_steps)
    for stretch in new.stretches:
        progress = with_stretch(progress, stretch)
    return progress


def thinned(losses: Iterable[tuple[int, float]], points: int) -> LossCurve:
    """The first point, and the last of each span of steps. Thinning it again changes nothing."""
    curve = sorted(dict(losses).items())
    if len(curve) <= points:
        return tuple(curve)
    width = 1 << ((curve[-1][0] - curve[0][0]) // points).bit_length()
    return curve[0], *{step // width: (step, loss) for step, loss in curve[1:]}.values()


def distinct(notices: Iterable[Notice]) -> tuple[Notice, ...]:
    """The first few of each reason. An error's text may differ each time."""
    kept, seen = [], Counter[str]()
    for notice in dict.fromkeys(notices):
        seen[notice.reason] += 1
        kept += [notice] * (seen[notice.reason] <= _MAX_NOTICES_PER_REASON)
    return tuple(kept)


def with_stretch(progress: Progress, new: Stretch) -> Progress:
    omitted, stretches = progress.omitted, list(progress.stretches)
    if omitted and new.last_step_at <= after(omitted.until, _SLACK_SECONDS):
        return progress
    same = next((each for each in reversed(stretches) if _is_same(each, new)), None)
    if same:
        stretches[stretches.index(same)] = _joined(same, new)
    else:
        stretches = sorted([*stretches, new], key=lambda each: each.last_step_at)
    stretches = list(map(_after, [None, *stretches], stretches))
    while len(stretches) > MAX_STRETCHES:
        count = min(omitted.count + 1, MAX_STEP) if omitted else 1
        omitted = OmittedStretches(count, stretches.pop(0).last_step_at)
    return replace(progress, stretches=tuple(stretches), omitted=omitted)


def _is_same(old: Stretch, new: Stretch) -> bool:
    shared = min(old.last_step_at, new.last_step_at) - max(old.began_at, new.began_at)
    if shared.total_seconds() >= min(old.seconds, new.seconds) / 2:
        return True
    if _is_sample_of(old, new) or _is_sample_of(new, old):
        return True
    has_same_start = (old.attempt, old.first_step) == (new.attempt, new.first_step)
    return has_same_start and abs((old.began_at - new.began_at).total_seconds()) <= _SLACK_SECONDS


def _is_sample_of(sample: Stretch, whole: Stretch) -> bool:
    """A sample is taken to begin with its container, so most of it may lie before the steps."""
    return (
        not sample.is_start_known
        and sample.attempt == whole.attempt
        and whole.first_step < sample.last_step <= whole.last_step
        and _is_later(sample.last_step_at, whole.began_at)
        and not _is_later(sample.last_step_at, whole.last_step_at)
    )


def _is_later(moment: datetime, than: datetime) -> bool:
    return moment > after(than, _SLACK_SECONDS)


def _joined(old: Stretch, new: Stretch) -> Stretch:
    """A reading that shows more steps after the start has also estimated that start better."""
    goes_further = new.last_step > old.last_step and not _is_later(
        old.last_step_at, new.last_step_at
    )
    is_corrected = new.last_step < old.last_step and _is_later(new.last_step_at, old.last_step_at)
    end = new if goes_further or (is_corrected and not old.is_start_known) else old
    starts = [each for each in (end, old, new) if each.is_start_known] or [old, new]
    return replace(
        old,
        first_step=starts[0].first_step,
        began_at=min(each.began_at for each in starts),
        is_start_known=starts[0].is_start_known,
        last_step=end.last_step,
        last_step_at=end.last_step_at,
        saving_seconds=max(old.saving_seconds, new.saving_seconds),
        resumed_from=old.resumed_from or new.resumed_from,
        may_count_afresh=starts[0].may_count_afresh,
    )


def _after(previous: Stretch | None, stretch: Stretch) -> Stretch:
    """One whose start is unknown is taken to go on from the one before it."""
    if stretch.is_start_known:
        return stretch
    if previous is None:
        return replace(stretch, first_step=stretch.first_step if stretch.resumed_from else 0)
    began_at = min(max(stretch.began_at, previous.last_step_at), stretch.last_step_at)
    first_step = min(stretch.first_step, previous.last_step)
    return replace(stretch, first_step=first_step, began_at=began_at)
