"""Saves a checkpoint on all ranks at one step, on request or when one is due, and holds for a stop.

A save has three meetings. At the first the ranks make sure that all have come, since a framework's
save may be collective. At the second all have finished writing, and at the third the save is in
the ledger. Each meeting's outcome is the same on every rank, so they all take the same path.
"""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from controller.agent.trainwarden_folders import free_bytes
    from controller.agent.trainwarden_ledger import Entry, Ledger, files_of, flush
    from controller.agent.trainwarden_peers import GO_ON, INCOMPLETE, SAVE, Peers, wait_until
    from controller.agent.trainwarden_progress import Progress, notices
    from controller.agent.trainwarden_requests import inbox
    from controller.agent.trainwarden_resume import NOT_SHARED
    from controller.agent.trainwarden_schedule import Schedule
else:
    from trainwarden_folders import free_bytes
    from trainwarden_ledger import Entry, Ledger, files_of, flush
    from trainwarden_peers import GO_ON, INCOMPLETE, SAVE, wait_until
    from trainwarden_progress import notices
    from trainwarden_requests import inbox
    from trainwarden_resume import NOT_SHARED
    from trainwarden_schedule import Schedule

# How long ranks wait for one another: to reach the same step, and to finish writing.
_STEP_SECONDS, _WRITE_SECONDS = 60, 1800
# After this long, the probe judges a save of ours as it would the script's own.
_EXCUSED_SECONDS = 600
# A rank's CPU may be a few steps ahead before the last rank has joined.
_CHECKS_TO_JOIN = 3
_EXIT_CODE = 128 + signal.SIGTERM


class NotCovered(Exception):
    """No save is possible for the rest of this training. Its text says why."""


class RanksOutOfStep(RuntimeError):
    """A collective save failed on this rank alone, so training cannot go on."""


class Writer(NamedTuple):
    """How a framework saves."""

    # Writes this rank's part under that folder, and returns the checkpoint's path.
    write: Callable[[Path], Path]
    # A guess at a checkpoint's bytes.
    size: int
    # True for rank 0, and for the first rank of each node if each node has a whole copy.
    keeps_ledger: bool
    has_copy_on_each_node: bool = False


class Saver:
    """Runs on the thread that trains, but for `tell_peers`."""

    def __init__(
        self, peers: Peers, ledger: Ledger, writer: Writer, progress: Progress, *, periodic: bool
    ) -> None:
        self.ledger = ledger
        self.has_lost_peers = False
        self._peers, self._writer, self.progress = peers, writer, progress
        self._is_open = self._is_due = False
        self._script_saves = 0
        # A save of the script's that this rank has finished, and others may still be writing.
        self.unconfirmed: tuple[str, Entry] | None = None
        self._schedule = None
        if periodic and peers.rank == 0:
            cost = ledger.entries[-1].seconds if ledger.entries else None
            self._schedule = Schedule(time.monotonic(), cost=cost, size=writer.size)

    def tell_peers(self) -> None:
        """From the probe's thread, which must not wait for a store that may have gone."""

        def wish() -> None:
            try:
                self._peers.wish()
            except Exception:
                self.has_lost_peers = True

        _thread.start_new_thread(wish, ())

    def between_steps(self, step: int) -> None:
        """Call it on every rank after each step, at a point from which the framework can resume."""
        now = time.monotonic()
        self._confirm()
        if self._schedule and not self._is_due and now >= self._schedule.due_at:
            # Weights that have diverged must not push out the last good ones.
            self._is_due = self.progress.is_loss_finite()
            self._schedule.postpone(now)
        if self._is_due or inbox.is_waiting:
            self._peers.wish()
        action = self._peers.check(now)
        if action == INCOMPLETE and self._peers.checks >= _CHECKS_TO_JOIN:
            raise NotCovered("not every rank has a working agent")
        if action in (GO_ON, SAVE):
            self._open()
        if action == SAVE:
            self._save_and_hold(step)

    def script_has_saved(self, step: int, path: Path, seconds: float, *, is_final: bool) -> None:
        """Call it on every rank, when that rank has written its part of a whole checkpoint."""
        self._script_saves += 1
        name = f"script/{self._script_saves}/{step}"
        entry = Entry(os.urandom(4).hex(), step, str(path), False, seconds, is_final)
        self.unconfirmed = name, entry
        self._peers.arrive(name)
        if self._writer.keeps_ledger and self._peers.are_complete():
            self._open()
            if wait_until(lambda: self._peers.have_arrived(name), _STEP_SECONDS):
                with suppress(OSError):
                    self.ledger.add(entry._replace(files=files_of(path)))
                    self.ledger.sweep()
        self._confirm()
        if self._schedule:
            self._is_due = False
            self._schedule.saved(time.monotonic(), seconds, is_periodic=False)

    def finish(self) -> None:
        if self._writer.keeps_ledger and self._is_open:
            with suppress(OSError):
                self.ledger.close()

    def _confirm(self) -> None:
        if self.unconfirmed and self._peers.have_arrived(self.unconfirmed[0]):
            self.progress.saved(self.unconfirmed[1].as_record())
            self.unconfirmed = None

    def _open(self) -> None:
        """All ranks have the agent. Rank 0's folder counts, should a script give each its own."""
        if self._is_open:
            return
        self._is_open = True
        if (folder := Path(self._peers.greeting())) != self.ledger.folder:
            self.ledger = Ledger(folder)
        if self._writer.keeps_ledger and not self.ledger.exists:
            # If this fails so will the first save, which says why.
            with suppress(OSError):
                self.ledger.write()

    def _save_and_hold(self, step: int) -> None:
        began = time.monotonic()
        inbox.paused_until = began + _EXCUSED_SECONDS
        is_due, self._is_due = self._is_due, False
        wanted = inbox.wanted()
        try:
            with ExitStack() as stack:
                plan = self._meet("come", self._proposal(step, is_due), _STEP_SECONDS)
                if plan is None or plan["step"] != -plan["minus_step"]:
                    plan = {**wanted, "is_due": is_due, "error": "not every rank came to save"}
                if not (plan["is_due"] or plan["request"] or plan["hold"]):
                    return
                if plan["hold"]:
                    stack.enter_context(_exit_on_sigterm(self.progress))
                try:
                    entry = None if plan["error"] else self._save(step, plan, began)
                except RanksOutOfStep:
                    raise
                except Exception as error:
                    # The store has gone. A rank that is being stopped must still take no step.
                    if not plan["hold"]:
                        raise
                    entry, plan["error"] = None, _text_of(error)
                # A stop may have been asked for during the save.
                if plan["hold"]:
                    stack.enter_context(_exit_on_sigterm(self.progress))
                self._conclude(plan, entry, began)
                while inbox.is_holding():
                    inbox.paused_until = time.monotonic() + _EXCUSED_SECONDS
                    time.sleep(0.05)
        finally:
            self.progress.spent_saving(time.monotonic() - began)
            inbox.paused_until = 0

    def _proposal(self, step: int, is_due: bool) -> dict[str, Any]:
        """The ranks take the highest of each value, so the two steps are opposites if all agree."""
        wanted, folder, error = inbox.wanted(), "", ""
        if self._peers.rank == 0:
            try:
                folder = str(self._new_folder(step, is_asked=any(wanted.values()) or not is_due))
            except OSError as problem:
                error = _text_of(problem)
        steps = {"step": step, "minus_step": -step}
        return {**steps, **wanted, "is_due": is_due, "folder": folder, "error": error}

    def _new_folder(self, step: int, *, is_asked: bool) -> Path:
        ledger = self.ledger
        ledger.folder.mkdir(parents=True, exist_ok=True)
        size = ledger.entries[-1].size if ledger.entries else 0
        # A periodic save leaves room for the script's next one.
        needed = size if is_asked else 2 * (size or self._writer.size)
        ledger.sweep()
        if free_bytes(ledger.folder) < needed:
            ledger.keep(1)
            ledger.sweep()
        if (free := free_bytes(ledger.folder)) < needed:
            raise OSError(f"the volume has {free / 1e6:.0f} MB free, and needs {needed / 1e6:.0f}")
        folder = ledger.folder / f"step-{step}-{os.urandom(3).hex()}"
        folder.mkdir()
        return folder

    def _save(self, step: int, plan: dict[str, Any], began: float) -> Entry | None:
        """Updates the plan with any error, and with the requests that came meanwhile."""
        folder, path, failure = Path(plan["folder"]), None, None
        is_unshared = not folder.is_dir() and not self._writer.has_copy_on_each_node
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path = self._writer.write(folder)
        except BaseException as error:
            # PyTorch's error for a shard that could not be written is no Exception.
            if isinstance(error, (KeyboardInterrupt, SystemExit)):
                raise
            failure = error
        mine = {"error": _text_of(failure) if failure else "", "is_unshared": is_unshared}
        written = self._meet("written", mine, _WRITE_SECONDS)
        if written is None and failure:
            raise RanksOutOfStep("the other ranks are still in a save that failed") from failure
        problem = written["error"] if written else "not every rank finished writing"
        if written and written["is_unshared"]:
            self._schedule = None
            notices.add("NotCovered", NOT_SHARED.format(self.ledger.folder.parents[1]))

        entry = Entry(folder.name, step, str(path), True, time.monotonic() - began)
        if self._writer.keeps_ledger and path and not problem:
            try:
                flush(path)
                entry = entry._replace(seconds=time.monotonic() - began, files=files_of(path))
                self.ledger.add(entry)
            except OSError as error:
                problem = _text_of(error)
        listed = self._meet("listed", {"error": problem, **inbox.wanted()}, _WRITE_SECONDS)
        for name, value in (listed or {"error": "not every rank finished the save"}).items():
            plan[name] = max(plan[name], value)
        return None if plan["error"] else entry

    def _conclude(self, plan: dict[str, Any], entry: Entry | None, began: float) -> None:
        is_asked = plan["request"] or plan["hold"]
        notices.withdraw("SaveFailed")
        if entry:
            self.progress.saved(entry.as_record())
            inbox.conclude(plan, {"result": "saved", "checkpoint": entry.as_record()})
        else:
            if not plan["request"]:
                notices.add("SaveFailed", plan["error"])
            inbox.conclude(plan, {"result": "failed", "why": plan["error"]})
        if self._writer.keeps_ledger:
            with suppress(OSError):
                self.ledger.sweep()
        if self._schedule:
            now = time.monotonic()
            self._schedule.saved(now, now - began, is_periodic=not is_asked)

    def _meet(self, name: str, values: dict[str, Any], seconds: float) -> dict[str, Any] | None:
        peers = self._peers
        merged: dict[str, Any] | None = peers.gather(
            f"save/{peers.saves}/{name}",
            values,
            _highest,
            seconds,
            lambda: not peers.are_complete(),
        )
        return merged


def _highest(values: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: max(each[name] for each in values) for name in values[0]}


def _text_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:300]


@contextmanager
def _exit_on_sigterm(progress: Progress) -> Iterator[None]:
    """Lightning's handler would exit with 0, and PID 1 would ignore the signal."""

    def leave(*_: object) -> None:
        try:
            progress.end(is_over=False)
            sys.stdout.flush()
        finally:
            os._exit(_EXIT_CODE)

    try:
        before = signal.signal(signal.SIGTERM, leave)
    except ValueError:  # Only the main thread may set a handler.
        before = None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
