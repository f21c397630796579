"""The records in which the agent tells of steps and checkpoints. All their text is a tenant's."""

from typing import Literal

import msgspec

from controller.api.progress import Checkpoint, Seconds, StepNumber
from controller.api.text import shorten
from controller.masking import mask

_MAX_TEXT = 200


def clean(text: str, limit: int = _MAX_TEXT) -> str:
    """Masked, printable and short enough to store."""
    return shorten(mask(text), limit)


class CheckpointRecord(msgspec.Struct, frozen=True):
    step: StepNumber
    path: str = ""
    by_agent: bool = False
    seconds: Seconds = 0

    def cleaned(self) -> Checkpoint:
        return Checkpoint(self.step, clean(self.path), self.by_agent, self.seconds)


class ProgressRecord(msgspec.Struct, frozen=True):
    """All that one process knows of its training, so that its latest record is enough.

    The first rank of each pod writes one every few seconds while the step changes. It writes one
    at once when training begins or ends, after a save, and when the loss stops being finite. Any
    rank that exits in mid-training writes one too.
    """

    event: Literal["progress"]
    # "optimizer" counts a plain loop's steps, and "sdk" passes on `update_trainjob_status`.
    source: Literal["transformers", "lightning", "optimizer", "sdk"]
    rank: StepNumber | None = None
    pid: StepNumber = 0
    # The steps that are complete, and how many were when this process began to train.
    step: StepNumber | None = None
    first_step: StepNumber = 0
    total: StepNumber | None = None
    # As text, since JSON has no "nan" or "inf".
    loss: str = ""
    # Steps per second, of late.
    rate: Seconds = 0
    # From the start of its first step to the end of `step`, the part of that time that went into
    # saves, and the time since.
    trained: Seconds = 0
    saving: Seconds = 0
    age: Seconds = 0
    is_over: bool = False
    # The newest that it saw finish, and the one that it began from.
    checkpoint: CheckpointRecord | None = None
    resumed: CheckpointRecord | None = None
    # Only from "sdk".
    percent: StepNumber | None = None
    remaining: Seconds | None = None
    metrics: dict[str, str] = {}


class NoticeRecord(msgspec.Struct, frozen=True):
    """Something that the user should know. It is repeated each minute while training lasts."""

    event: Literal["notice"]
    # FolderNotPersistent: `detail` is a folder for checkpoints that goes with the pod.
    # CheckpointPassedOver: `detail` is one that is half-written, or that failed to load before.
    # CheckpointLoadFailed: loading the one in `detail` has just failed, and the process will end.
    # SaveFailed: `detail` is the error of a periodic save.
    # NotCovered: `detail` names a framework's version or a setting that rules out a save or resume.
    reason: Literal[
        "FolderNotPersistent",
        "CheckpointPassedOver",
        "CheckpointLoadFailed",
        "SaveFailed",
        "NotCovered",
    ]
    detail: str = ""


class SaveRecord(msgspec.Struct, frozen=True):
    """An answer to the controller's request for a save. Each pod with a rank gives its own."""

    event: Literal["save"]
    request: StepNumber
    # "accepted" comes at once, and "saved" or "failed" follows. The other two stand alone.
    result: Literal["accepted", "saved", "failed", "declined", "signalled"]
    checkpoint: CheckpointRecord | None = None
    # For "failed" the error, and for "declined" why, as in "the script is not training yet".
    why: str = ""
