"""Finds a job's pace in its agents' progress records. Each rank times its steps itself."""

import math
from collections.abc import Iterable, Iterator

import msgspec

from controller.api.pace import Pace, Stage
from controller.logs.lines import RawLine
from controller.logs.progress.records import ProgressRecord
from controller.logs.ranks.reports import Report, report_in
from controller.logs.reader import Chunk
from controller.logs.records import decode_record, split_record

# The first steps of a process compile and fill caches, and say little of the rest.
_STEPS_OF_A_PACE = 5
_DECODER = msgspec.json.Decoder(ProgressRecord)


def step_record_in(line: RawLine) -> ProgressRecord | None:
    """None unless it counts steps. The script itself chooses when the SDK's records come."""
    record = decode_record(split_record(line.text)[1], _DECODER)
    return record if record and record.step is not None and record.source != "sdk" else None


def step_records_of(lines: Iterable[RawLine]) -> Iterator[ProgressRecord]:
    return filter(None, map(step_record_in, lines))


class PaceFinder:
    def __init__(self) -> None:
        # By the replica whose log had it, the latest record. None once its process has gone.
        self._latest: dict[str, ProgressRecord | None] = {}
        self._longest_step = 0.0

    @property
    def pace(self) -> Pace:
        """The job is training only if every pod that has reported says so."""
        stages = set(map(_stage_of, self._latest.values())) or {Stage.STARTING}
        stage = next(s for s in (Stage.FINISHING, Stage.STARTING, Stage.TRAINING) if s in stages)
        sources = {each.source for each in self._latest.values() if each}
        has_framework = "optimizer" not in sources if sources else None
        return Pace(stage, math.ceil(self._longest_step), has_framework)

    def take(self, replica: str, chunk: Chunk) -> None:
        latest = self._latest.get(replica)
        # Steps that lines were missed between would look like one long step.
        before = None if chunk.follows_gap else latest
        for line in chunk.lines:
            if record := step_record_in(line):
                if not (latest and _is_repeated(record, latest)):
                    self._measure(before, record)
                    latest = before = self._latest[replica] = record
            elif latest and (report := report_in(line)) and _replaces(report, latest):
                latest = before = self._latest[replica] = None

    def _measure(self, before: ProgressRecord | None, record: ProgressRecord) -> None:
        if record.checkpoint:
            self._longest_step = max(self._longest_step, record.checkpoint.seconds)
        if before is None or before.is_over or not _is_same_loop(before, record):
            return
        steps, seconds = (record.step or 0) - (before.step or 0), record.trained - before.trained
        if steps > 0 and before.step != before.first_step:
            # A record may cover several steps. All but one are taken to have kept the usual pace.
            usual = min(1 / before.rate if before.rate else 0, seconds / steps)
            self._longest_step = max(self._longest_step, seconds - (steps - 1) * usual)


def _stage_of(record: ProgressRecord | None) -> Stage:
    if record is None or record.step is None:
        return Stage.STARTING
    if record.is_over or (record.total and record.step >= record.total):
        return Stage.FINISHING
    has_pace = record.step - record.first_step >= _STEPS_OF_A_PACE
    return Stage.TRAINING if has_pace else Stage.STARTING


def _is_same_loop(one: ProgressRecord, other: ProgressRecord) -> bool:
    return (one.pid, one.first_step) == (other.pid, other.first_step)


def _is_repeated(record: ProgressRecord, latest: ProgressRecord) -> bool:
    """Reads overlap, so a reply may begin with records that are older than the latest."""
    is_older = (record.step or 0) < (latest.step or 0)
    return is_older and _is_same_loop(record, latest) and not latest.is_over


def _replaces(report: Report, record: ProgressRecord) -> bool:
    """True if the process that trained has gone, as when torchrun starts its ranks again."""
    if report.launches:
        return report.event == "stalled"
    if report.pid == record.pid:
        return report.event == "exited" and not record.is_over
    return report.rank == record.rank and report.event in ("moving", "heartbeat", "stalled")
