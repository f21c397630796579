"""Reads from the lines of one log how far its program has trained.

The agent's records are exact, so they win. Without them it goes by the program's own output.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, pairwise
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from controller.api.logs import LogRequest
from controller.api.pod import Pod, number_in
from controller.api.progress import (
    Checkpoint,
    NonFiniteLoss,
    Notice,
    Progress,
    Stretch,
    format_loss,
    parse_loss,
)
from controller.api.text import shorten
from controller.api.times import after
from controller.logs.lines import RawLine, output_in
from controller.logs.progress.counters import Ascent, follow_steps, start_of
from controller.logs.progress.formats import Marks, scan
from controller.logs.progress.merging import MAX_STRETCHES, distinct, thinned, with_stretch
from controller.logs.progress.records import CheckpointRecord, NoticeRecord, ProgressRecord, clean
from controller.logs.records import decode_record, split_record
from controller.masking import mask

# Enough for a plot as wide as a terminal.
MAX_POINTS = 128
_MAX_LINES, _MAX_NOTICES = 1000, 50
_LEAST_QUIET_SECONDS = 60
# What `trainerStatus` allows in a metric's name and value.
_MAX_METRIC, _MAX_METRICS = 64, 32
_PROGRESS, _NOTICE = msgspec.json.Decoder(ProgressRecord), msgspec.json.Decoder(NoticeRecord)


class SdkStatus(Struct, frozen=True):
    """What the script last passed to Trainer's `update_trainjob_status`."""

    percent: int | None
    remaining: float | None
    metrics: dict[str, str]


class Place(NamedTuple):
    """Where a log belongs in its job's life."""

    attempt: int
    # What turns a time of its node into one of the API server.
    clock_offset: timedelta
    # When its container started, on the node's clock.
    started_at: datetime | None

    @classmethod
    def of(cls, pod: Pod, started_at: datetime | None, attempt: int) -> "Place":
        """`attempt` is the job's, for a pod that is not marked with its own."""
        moment = pod.metadata.creation_timestamp
        offset = pod.cluster_time(moment) - moment if moment else timedelta()
        return cls(number_in(pod.metadata.annotations.attempt) or attempt, offset, started_at)


@dataclass(frozen=True, slots=True)
class ProgressRead:
    """A log that is read for its progress. Its pod may have gone by the time that it is."""

    request: LogRequest
    place: Place
    since: datetime
    is_done: bool = False


class LogProgress(Struct, frozen=True):
    """What one log shows of its training. All its text is masked and printable."""

    # All that is worth storing.
    seen: Progress = Progress()
    # The steps that were complete at the log's end, and when the last of them was.
    step: int | None = None
    step_at: datetime | None = None
    # Steps per second, of late.
    rate: float | None = None
    # For how long a log like this one may show no new step while the program trains.
    quiet_seconds: float = 0
    # True if `step` is the agent's, and so is exact as of `step_at`.
    by_agent: bool = False
    # False if more of the log might show another counter to be the job's. That holds for a bar
    # with no sign of training, and for the agent's count of a plain loop that printed no step.
    is_certain: bool = True
    sdk: SdkStatus | None = None
    # True if its steps were read from the log's very first line on.
    is_whole: bool = False

    @property
    def lacks_start(self) -> bool:
        """True if it has steps whose start may be in earlier lines."""
        stretches = () if self.is_whole else self.seen.stretches
        return any(not each.is_start_known for each in stretches[:1])

    @property
    def certain(self) -> Progress:
        """What may be stored of a few lines, whose steps may not be the ones that the job shows."""
        if self.is_certain:
            return self.seen
        return replace(self.seen, stretches=(), total_steps=None, losses=())

    def is_current(self, now: datetime) -> bool:
        """False if its next step is overdue, as during a hang or a long evaluation."""
        if self.step is not None and self.step == self.seen.total_steps:
            return True
        patience = max(self.quiet_seconds, _LEAST_QUIET_SECONDS)
        return self.step_at is not None and now <= after(self.step_at, patience)

    def remaining(self, total: int | None, now: datetime) -> float | None:
        """The seconds until the last step. None unless the total and a current rate are known."""
        if not (total and self.rate and self.step_at and self.is_current(now)):
            return None
        age = max((now - self.step_at).total_seconds(), 0)
        return max((total - (self.step or 0)) / self.rate - age, 0)

    def placed(self, place: Place) -> "LogProgress":
        """On the API server's clock, and with its attempt."""
        attempt, clock_offset, started_at = place

        def converted(moment: datetime) -> datetime:
            moment = after(moment, clock_offset.total_seconds())
            return moment.replace(microsecond=moment.microsecond // 1000 * 1000)

        def of_stretch(old: Stretch) -> Stretch:
            earliest = started_at or old.began_at
            began_at = max(old.began_at, earliest) if old.is_start_known else earliest
            began_at, last_step_at = map(converted, (began_at, old.last_step_at))
            began_at = min(began_at, last_step_at)
            return replace(old, attempt=attempt, began_at=began_at, last_step_at=last_step_at)

        as_of, stretches = self.seen.as_of, tuple(map(of_stretch, self.seen.stretches))
        seen = replace(self.seen, stretches=stretches, as_of=as_of and converted(as_of))
        return replace(self, seen=seen, step_at=self.step_at and converted(self.step_at))


def read_progress(
    lines: Sequence[RawLine], *, has_start: bool, most_lines: int = _MAX_LINES
) -> LogProgress | None:
    """None if they show nothing. `has_start` is true if the log has no lines before them."""
    records, notices = _records_in(lines[-max(most_lines, _MAX_LINES) :])
    has_start, lines = has_start and len(lines) <= most_lines, lines[-most_lines:]
    of_sdk = [(at, each) for at, each in records if each.source == "sdk"]
    counted = [(at, e) for at, e in records if e.source != "sdk" and e.step is not None]
    if counted and counted[-1][1].source != "optimizer":
        found = _from_records([each for each in counted if each[1].source != "optimizer"])
    else:
        found = _from_output(scan(output_in(lines), 2 * most_lines), has_start=has_start)
        stand_ins = counted or [each for each in of_sdk if each[1].step is not None]
        found = _combined(_from_records(stand_ins), found) if stand_ins else found
    sdk = _sdk_status(of_sdk[-1][1]) if of_sdk else None
    found = replace(found, seen=replace(found.seen, notices=notices), sdk=sdk)
    return None if found == LogProgress() else found


def _records_in(
    lines: Sequence[RawLine],
) -> tuple[list[tuple[datetime, ProgressRecord]], tuple[Notice, ...]]:
    records, notices = [], dict[NoticeRecord, None]()
    for line in lines:
        text = split_record(line.text)[1]
        if '"notice"' in text:
            if notice := decode_record(text, _NOTICE):
                notices[notice] = None
        elif '"progress"' in text and (record := decode_record(text, _PROGRESS)):
            records.append((line.at, record))
    cleaned = (Notice(each.reason, clean(each.detail)) for each in islice(notices, _MAX_NOTICES))
    return records, distinct(cleaned)


def _from_records(records: Sequence[tuple[datetime, ProgressRecord]]) -> LogProgress:
    """Every record has a step. Several of a pod's ranks may have written them."""
    progress, losses = Progress(), list[tuple[int | None, float]]()
    step, step_at, latest = 0, records[0][0], records[0][1]
    for (at, record), following in zip(records, [*records[1:], None], strict=True):
        # A rank that exits may be a step behind the one that reports.
        is_behind = record.pid != latest.pid and latest.first_step < (record.step or 0) < step
        if is_behind and record.first_step == latest.first_step and record.rank != latest.rank:
            continue
        step, step_at, latest = record.step or 0, after(at, -record.age), record
        loss = parse_loss(record.loss)
        if loss is not None and not (losses and format_loss(losses[-1][1]) == format_loss(loss)):
            losses.append((step, loss))
        goes_on = following and following[1].pid == record.pid
        goes_on = goes_on and following and (following[1].step or 0) >= step
        if step > record.first_step and not goes_on:
            progress = with_stretch(progress, _stretch_of(record, step_at))
    saved = next(filter(None, (each.checkpoint for _, each in reversed(records))), None)
    progress = replace(progress, total_steps=latest.total or None, checkpoint=_checkpoint(saved))
    # The agent has no rate after the first step, which says little of the others.
    steps = step - latest.first_step
    rate = latest.rate or (steps / latest.trained if latest.trained and steps > 1 else 0)
    rate = rate if 1e-9 < rate < 1e9 else 0
    seen = _with_losses(replace(progress, as_of=step_at), losses)
    return LogProgress(seen, step, step_at, rate or None, 3 / rate if rate else 0, by_agent=True)


def _stretch_of(record: ProgressRecord, step_at: datetime) -> Stretch:
    return Stretch(
        *(0, record.first_step, record.step or 0, after(step_at, -record.trained), step_at),
        saving_seconds=round(record.saving, 2),
        resumed_from=_checkpoint(record.resumed),
        is_start_known=record.trained > 0,
        may_count_afresh=record.source == "optimizer" and not record.first_step,
    )


def _combined(counted: LogProgress, printed: LogProgress) -> LogProgress:
    """The agent counts a plain loop's steps exactly, but knows neither its loss nor its total."""
    ours, theirs = counted.seen, printed.seen
    if printed.step is not None and printed.is_certain:
        lead = (counted.step or 0) - printed.step
        steps = [step for step, _ in theirs.losses]
        interval = max((b - a for a, b in pairwise(steps)), default=max(printed.step, 1))
        # The script may count otherwise: in batches, or from a checkpoint that it loaded itself.
        if not 0 <= lead <= interval:
            return printed
        theirs = replace(theirs, total_steps=ours.total_steps or theirs.total_steps)
    else:
        theirs = replace(theirs, total_steps=ours.total_steps, losses=())
    source = theirs if theirs.loss else ours
    seen = replace(
        source,
        stretches=ours.stretches,
        total_steps=theirs.total_steps,
        checkpoint=ours.checkpoint or theirs.checkpoint,
        as_of=max(filter(None, (ours.as_of, theirs.as_of))),
    )
    return replace(counted, seen=seen, is_certain=printed.step is not None and printed.is_certain)


def _from_output(marks: Marks, *, has_start: bool) -> LogProgress:
    steps = follow_steps(marks, has_start=has_start)
    ascent = steps.ascents[-1] if steps else None
    losses: list[tuple[int | None, float]] = []
    for each in steps.ascents if steps else ():
        losses += each.losses
    unplaced = [] if ascent and ascent.losses and not marks.losses else marks.all_losses
    if not (ascent and ascent.losses):
        losses += ((None, each.value) for each in unplaced)
    if not losses and marks.mean_loss:
        losses.append((None, marks.mean_loss.value))
    times = [each.at for each in unplaced[-1:]] + ([ascent.samples[-1].at] if ascent else [])
    as_of = max(times, default=marks.mean_loss.at if marks.mean_loss else None)
    seen = Progress(checkpoint=_latest_save(marks, ascent), as_of=as_of)
    seen = _with_losses(seen, losses)
    if steps is None or ascent is None:
        return LogProgress(seen)
    is_whole = has_start and steps.has_all_counts
    stretches = tuple(_stretches(steps.ascents, marks, is_whole))
    seen = replace(seen, stretches=stretches[-MAX_STRETCHES:], total_steps=steps.total)
    last = ascent.samples[-1]
    if last.step == 0 and marks.losses and marks.losses[-1].line > ascent.last_line:
        return LogProgress(seen)  # It has trained since, and its bar is held back.
    quiet = ascent.quiet_seconds
    return LogProgress(
        seen,
        last.step,
        last.at,
        ascent.rate,
        quiet,
        is_certain=steps.is_training,
        is_whole=is_whole,
    )


def _stretches(ascents: Sequence[Ascent], marks: Marks, has_start: bool) -> Iterator[Stretch]:
    for previous, ascent in list(zip([None, *ascents], ascents, strict=False))[-MAX_STRETCHES:]:
        first, last = ascent.samples[0], ascent.samples[-1]
        since = previous.last_line if previous else -1
        resumes = [each for each in marks.resumes if since < each.line <= first.count.line]
        start = start_of(ascent, resumes, is_first=has_start or previous is not None)
        at, step = start or (first.at, first.step)
        path = next((each.path for each in reversed(resumes) if each.path), "")
        resumed = Checkpoint(step, clean(path)) if start and step and resumes else None
        # A script's own bar may count only the steps that are left, as over range(start, total).
        is_own_bar = first.count.elapsed is not None and first.count.epoch is None
        afresh = is_own_bar and not step and not any(each.is_regular for each in marks.losses)
        if last.step > (step if start else 0):
            yield Stretch(0, step, last.step, at, last.at, 0, resumed, start is not None, afresh)


def _latest_save(marks: Marks, ascent: Ascent | None) -> Checkpoint | None:
    """A line that only announces a save counts once the program has gone on."""
    reached = ascent.samples[-1].step if ascent else 0
    # transformers announces the export of the finished model in the same words.
    end = marks.mean_loss.line if marks.mean_loss else math.inf
    for save in reversed(marks.saves):
        step = save.step if save.step is not None or not ascent else ascent.step_at(save.at)
        if step and (save.is_done or step < reached or save.line < end < math.inf):
            return Checkpoint(step, clean(save.path))
    return None


def _with_losses(progress: Progress, losses: Sequence[tuple[int | None, float]]) -> Progress:
    """`losses` are in the order of the log, each with its step if that is known."""
    curve: list[tuple[int, float]] = []
    for step, loss in losses:
        while step is not None and curve and curve[-1][0] >= step:
            curve.pop()
        if step is not None and math.isfinite(loss):
            curve.append((step, loss))
    bad = (NonFiniteLoss(format_loss(v), step) for step, v in losses if not math.isfinite(v))
    return replace(
        progress,
        loss=format_loss(losses[-1][1]) if losses else "",
        losses=tuple((step, float(format_loss(v))) for step, v in thinned(curve, MAX_POINTS)),
        first_non_finite=next(bad, None),
    )


def _checkpoint(record: CheckpointRecord | None) -> Checkpoint | None:
    return record.cleaned() if record else None


def _sdk_status(record: ProgressRecord) -> SdkStatus:
    metrics = {}
    for name, value in islice(record.metrics.items(), _MAX_METRICS):
        # A value is known for a secret by its name.
        value = mask(f"{name}={value}").partition("=")[2]
        metrics[clean(name, _MAX_METRIC)] = shorten(value, _MAX_METRIC)
    return SdkStatus(
        record.percent, record.remaining, {k: v for k, v in metrics.items() if k and v}
    )
