"""Follows one training's steps and loss, and reports them with the agent's notices.

`controller.logs.progress.records` describes the records.
"""

from __future__ import annotations

import atexit
import math
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from controller.agent import trainwarden_output as output
    from controller.agent.trainwarden_requests import inbox
else:
    import trainwarden_output as output
    from trainwarden_requests import inbox

_RECORD_SECONDS, _NOTICE_SECONDS = 5, 60
# The loss is the mean of this many steps, and the rate that of up to this many seconds.
_LOSS_STEPS, _RATE_SECONDS = 10, 60
_MAX_BATCHES_IN_STEP = 1024
# A rank is stuck after twice its longest pause so far, but not within these seconds.
_SHORTEST_PATIENCE, _PATIENCE_IN_SAVE = 5, 60


class Notices:
    """The probe's thread says them while the main thread may be adding one."""

    def __init__(self) -> None:
        # By reason and detail, when it is next said.
        self._due: dict[tuple[str, str], float] = {}

    def add(self, reason: str, detail: str, *, delay: float = 0) -> None:
        self._due.setdefault((reason, detail), time.monotonic() + delay)

    def withdraw(self, reason: str = "") -> None:
        self._due = {key: at for key, at in self._due.copy().items() if reason not in ("", key[0])}

    def say_due(self, now: float) -> None:
        due = self._due
        for key, at in due.copy().items():
            if now >= at:
                due[key] = now + _NOTICE_SECONDS
                say_notice(*key)


def say_notice(reason: str, detail: str) -> None:
    output.say({"event": "notice", "reason": reason, "detail": detail})


notices = Notices()


class Loss:
    """Keeps the latest steps' losses on their device, since reading one waits for the GPU."""

    def __init__(self) -> None:
        self.value: float | None = None
        self._steps: deque[list[Any]] = deque(maxlen=_LOSS_STEPS)
        self._batches: list[Any] = []

    def add(self, tensor: Any) -> None:
        """Takes one batch's share of the step's loss."""
        with suppress(Exception):
            # Reading an XLA tensor would compile a graph for it.
            if not tensor.is_xla and len(self._batches) < _MAX_BATCHES_IN_STEP:
                loss = tensor.detach() if tensor.requires_grad else tensor
                # A CUDA graph reuses the memory of its outputs.
                self._batches.append(loss.clone() if loss.is_cuda else loss)

    def end_step(self) -> None:
        if self._batches:
            self._steps.append(self._batches)
            self._batches = []

    def read(self) -> float | None:
        with suppress(Exception):
            total = sum(each.float().mean() for step in self._steps for each in step)
            self.value = float(total) / len(self._steps)
        return self.value


class Progress:
    """Create it when the first step begins. The probe's thread calls the last two methods."""

    def __init__(
        self,
        source: str,
        rank: int | None,
        *,
        is_first_in_pod: bool,
        step: int,
        total: int | None = None,
        resumed: dict[str, Any] | None = None,
    ) -> None:
        self.is_first_in_pod = is_first_in_pod
        self.loss = Loss()
        self.has_stepped = False
        # Tells whether the script's own save may be under way, here or in another rank.
        self.is_script_saving: Callable[[], bool] = lambda: False
        self._pid = os.getpid()
        self._fields = {"source": source, "rank": rank, "pid": self._pid, "first_step": step}
        self._total, self._resumed = total, resumed
        self._checkpoint: dict[str, Any] | None = None
        self._is_over = self._has_ended = False
        now = time.monotonic()
        self._began_at = self.moved_at = self._read_loss_at = self._said_at = now
        self._longest_pause = self._saving = self._rate = 0.0
        # The latest step, when it ended, and the seconds of saving until then. They change as one.
        self._latest = step, now, 0.0
        self._said_step = step
        # About one a second: the time without the saves, and the step.
        self._samples: deque[tuple[float, int]] = deque(maxlen=_RATE_SECONDS)

    @property
    def step(self) -> int:
        return self._latest[0]

    def begin(self) -> None:
        if self.is_first_in_pod:
            self._say()
            notices.say_due(time.monotonic())
        inbox.progress = self

    def move(self) -> None:
        """The rank has got somewhere, as to the next batch of an evaluation."""
        now = time.monotonic()
        # The first step may take minutes to compile.
        if self.has_stepped:
            self._longest_pause = max(self._longest_pause, now - self.moved_at)
        self.moved_at = now

    def end_step(self, step: int) -> None:
        self.move()
        self.loss.end_step()
        now, is_first, self.has_stepped = self.moved_at, not self.has_stepped, True
        self._latest = step, now, self._saving
        clock, samples = now - self._saving, self._samples
        if samples and clock > samples[0][0]:
            self._rate = max(step - samples[0][1], 0) / (clock - samples[0][0])
        if not samples or clock - samples[-1][0] >= 1:
            samples.append((clock, step))
        if self.is_first_in_pod and (is_first or now - self._read_loss_at >= _RECORD_SECONDS):
            self._read_loss_at = now
            self.loss.read()
            self._say()

    def is_loss_finite(self) -> bool:
        return math.isfinite(self.loss.read() or 0)

    def spent_saving(self, seconds: float) -> None:
        self._saving += seconds
        self.moved_at = time.monotonic()

    def saved(self, checkpoint: dict[str, Any]) -> None:
        self._checkpoint = checkpoint
        if self.is_first_in_pod:
            self.loss.read()
            self._say()

    def end(self, *, is_over: bool) -> None:
        """After an error the loss is not read again, since the GPU may be hung."""
        if self._has_ended or os.getpid() != self._pid:
            return
        self._has_ended, self._is_over = True, is_over
        if is_over and self.is_first_in_pod:
            self.loss.read()
        if self.is_first_in_pod or not is_over:
            self._say()
        if self.is_first_in_pod:
            notices.say_due(time.monotonic())

    def report_if_due(self, now: float) -> None:
        """The steps just before a pause would otherwise be reported only after it."""
        if self.is_first_in_pod and not self._has_ended:
            if self.step != self._said_step and now - self._said_at > _RECORD_SECONDS + 1:
                self._say()
            notices.say_due(now)

    def is_stuck(self, now: float, *, is_stalled: bool) -> bool:
        """True if its next step is overdue, as it is when a peer has died."""
        patience = max(2 * self._longest_pause, _SHORTEST_PATIENCE)
        if self.is_script_saving():
            return now - self.moved_at > max(patience, _PATIENCE_IN_SAVE, self._saving)
        # The second step is the first that shows how long one takes.
        return is_stalled or (self._longest_pause > 0 and now - self.moved_at > patience)

    def _say(self) -> None:
        step, ended_at, saving = self._latest
        self._said_step, self._said_at = step, time.monotonic()
        loss = self.loss.value
        record: dict[str, object] = {
            "event": "progress",
            **self._fields,
            "step": step,
            "total": self._total,
            "loss": None if loss is None else f"{loss:.6g}",
            "rate": float(f"{self._rate:.4g}"),
            "trained": round(ended_at - self._began_at, 3),
            "saving": round(saving, 3),
            "age": round(self._said_at - ended_at, 3),
            "is_over": self._is_over,
            "checkpoint": self._checkpoint,
            "resumed": self._resumed,
        }
        with suppress(OSError):
            output.say(record)


@atexit.register
def _end_at_exit() -> None:
    if inbox.progress:
        inbox.progress.end(is_over=False)
