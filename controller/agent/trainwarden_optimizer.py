"""Counts the steps of a training loop that no known framework runs, by its optimizers' steps."""

from __future__ import annotations

import os
import sys
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from controller.agent.trainwarden_progress import Progress
    from controller.agent.trainwarden_requests import inbox, is_first_in_pod
    from controller.agent.trainwarden_torch import joined_group
else:
    from trainwarden_progress import Progress
    from trainwarden_requests import inbox, is_first_in_pod
    from trainwarden_torch import joined_group

_OWN_LOOP = "the script has its own training loop, so only it can save. Give it a save-signal"
# Another optimizer takes the lead when it has taken this many steps and the leader none.
_TAKEOVER_STEPS = 20


class StepCounter:
    """Follows one optimizer, the leader, so that a second one does not double the count."""

    def __init__(self) -> None:
        self._leader: weakref.ref[Any] | None = None
        self._step = 0
        # The others' steps since the leader's last.
        self._others: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def count(self, optimizer: Any) -> int:
        """Call it after each step of any optimizer. Returns the training's step."""
        if self._leader is None:
            self._leader, self._step = weakref.ref(optimizer), _saved_step(optimizer)
            return self._step
        leader, steps = self._leader(), 1
        if optimizer is not leader:
            steps = self._others[optimizer] = self._others.get(optimizer, 0) + 1
            if leader is not None and steps < _TAKEOVER_STEPS:
                return self._step
            self._leader = weakref.ref(optimizer)
        self._others.clear()
        self._step += steps
        return self._step


def _saved_step(optimizer: Any) -> int:
    """Adam and most others keep their step in the state that a script loads when it resumes."""
    with suppress(Exception):
        states = (*optimizer.param_groups, *optimizer.state.values())
        return max(int(next(each["step"] for each in states if "step" in each)), 1)
    return 1


class _Hook:
    def __init__(self) -> None:
        self.is_on = True
        self._torch = sys.modules.get("torch")
        self._counter = StepCounter()
        self._progress: Progress | None = None

    def after_step(self, optimizer: Any, args: object, kwargs: object) -> None:
        # torch.compile traces an optimizer's hooks, and cannot trace the rest of this one.
        compiler = getattr(self._torch, "compiler", None)
        if compiler is not None and hasattr(compiler, "is_compiling") and compiler.is_compiling():
            return
        try:
            if self.is_on:
                self._count(optimizer)
        except Exception:
            self.is_on = False

    def _count(self, optimizer: Any) -> None:
        # The two also differ in a process that has been forked.
        if self._progress is None or self._progress is not inbox.progress:
            self._counter = StepCounter()
            step, rank = self._counter.count(optimizer), (joined_group() or (None,))[0]
            is_first = is_first_in_pod() and not (rank and _is_spawned())
            self._progress = Progress("optimizer", rank, is_first_in_pod=is_first, step=step - 1)
            self._progress.begin()
            inbox.obstacle = _OWN_LOOP
        else:
            step = self._counter.count(optimizer)
        if step != self._progress.step:
            self._progress.end_step(step)


def _is_spawned() -> bool:
    """True for a rank whose variables do not say which of its pod's it is, as under mp.spawn."""
    multiprocessing = sys.modules.get("multiprocessing")
    is_child = multiprocessing is not None and multiprocessing.parent_process() is not None
    return is_child and "LOCAL_RANK" not in os.environ


_hook = _Hook()


def attach(module: Any) -> None:
    module.register_optimizer_step_post_hook(_hook.after_step)


def stop_counting() -> None:
    """A framework reports from now on. What a script optimizes beside it is not the training."""
    _hook.is_on = False
