"""Finds in a pod's log what its agent has answered to the latest request for a save."""

from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from controller.api.progress import Checkpoint
from controller.api.saves import SaveResult
from controller.logs.lines import RawLine
from controller.logs.progress.records import SaveRecord, clean
from controller.logs.records import decode_record, split_record

_DECODER = msgspec.json.Decoder(SaveRecord)
# Each of a pod's processes may answer, and a later entry here outranks an earlier one. One
# process that is no rank must not decline for those that are.
_RESULTS = {
    "declined": SaveResult.DECLINED,
    "signalled": SaveResult.SIGNALLED,
    "accepted": None,
    "saved": SaveResult.SAVED,
    "failed": SaveResult.FAILED,
}


@dataclass(frozen=True, slots=True)
class SaveAnswer:
    """All its text is masked and printable."""

    number: int
    # None while the ranks are saving.
    result: SaveResult | None
    checkpoint: Checkpoint | None = None
    why: str = ""


def answer_in(lines: Iterable[RawLine]) -> SaveAnswer | None:
    records = []
    for line in lines:
        text = split_record(line.text)[1]
        if '"save"' in text and (record := decode_record(text, _DECODER)):
            records.append(record)
    if not records:
        return None
    best = max(records, key=lambda each: (each.request, list(_RESULTS).index(each.result)))
    checkpoint = best.checkpoint.cleaned() if best.checkpoint and best.result == "saved" else None
    return SaveAnswer(best.request, _RESULTS[best.result], checkpoint, clean(best.why))
