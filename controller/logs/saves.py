"""Finds in a pod's log what its agent has answered to the latest request for a save."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from controller.api.progress import Checkpoint
from controller.api.saves import SaveResult
from controller.api.text import shorten
from controller.logs.lines import RawLine
from controller.logs.progress.records import SaveRecord
from controller.logs.records import split_record
from controller.masking import mask

_MAX_TEXT = 200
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
        if '"save"' in (text := split_record(line.text)[1]):
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                records.append(_DECODER.decode(text))
    if not records:
        return None
    best = max(records, key=lambda each: (each.request, list(_RESULTS).index(each.result)))
    checkpoint = None
    if best.result == "saved" and (saved := best.checkpoint):
        checkpoint = Checkpoint(saved.step, _clean(saved.path), saved.by_agent, saved.seconds)
    return SaveAnswer(best.request, _RESULTS[best.result], checkpoint, _clean(best.why))


def _clean(text: str) -> str:
    return shorten(mask(text), _MAX_TEXT)
