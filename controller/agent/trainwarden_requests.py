"""Takes requests for a save, from the controller and from the pod's preStop hook, and answers them.

The probe's thread polls the inbox, so an answer never waits for a training step. Every start of
Python loads this file, so it follows the rules at the top of `trainwarden_probe.py`.

`pre-stop.sh` describes the files through which the hook and the ranks talk.
"""

# ruff: noqa: PTH105, PTH110, PTH123, PTH208

from __future__ import annotations

import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from controller.agent import trainwarden_output as output
    from controller.agent.trainwarden_activity import read

    class Progress(Protocol):
        is_first_in_pod: bool

        def report_if_due(self, now: float) -> None: ...
        def is_stuck(self, now: float, *, is_stalled: bool) -> bool: ...
        def end(self, *, is_over: bool) -> None: ...

    class Saver(Protocol):
        has_lost_peers: bool

        def tell_peers(self) -> None: ...

else:
    import trainwarden_output as output
    from trainwarden_activity import read

NOT_TRAINING = "the script is not training yet"
_NO_SAVES = "its pods were started without the agent's saves"
# The ranks of a pod that is being deleted hold until its grace period must be over.
_PAST_THE_HOOK = 60
# Its peers hold this long, which gives the controller time to ask for more. They cannot complete
# a step without it anyway, and an elastic job should soon go on without it.
_PEERS_HOLD = 15
_LOCAL_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID")


def is_first_in_pod() -> bool:
    return next(filter(None, map(os.environ.get, _LOCAL_RANKS)), "0") == "0"


class Inbox:
    """One for each process. Only `poll` runs on the probe's thread."""

    def __init__(self) -> None:
        # What the process is training. The saver is set only while it can save.
        self.progress: Progress | None = None
        self.saver: Saver | None = None
        # Why there is no saver.
        self.obstacle = NOT_TRAINING if "TRAINWARDEN_JOB_UID" in os.environ else _NO_SAVES
        # Until then the agent itself keeps the rank from moving, so the probe reports no stall.
        self.paused_until = 0.0
        self.hold_until = 0.0

        self._signal = os.environ.get("TRAINWARDEN_SAVE_SIGNAL", "")
        self._scratch = os.environ.get("TRAINWARDEN_SCRATCH", "")
        self._file = os.environ.get("TRAINWARDEN_CONTROL", "/trainwarden/control") + "/save"
        # What was there before the process started was meant for an earlier one.
        self._texts = self._read()
        self._lock = _thread.allocate_lock()
        # The latest request that has had its first answer, and the one that waits for its second.
        self._latest = self._accepted = 0
        self._hold = 0.0
        # The answer that holds good while no step is taken.
        self._standing_answer: dict[str, object] = {}
        # The preStop hook waits for at most these seconds. 0 if it does not wait for us.
        self._hook_seconds = 0.0
        self._signalled_at, self._signal_again_at = 0.0, 0.0
        self._state = ""

    def poll(self, now: float, *, is_rank: bool, is_stalled: bool) -> None:
        progress = self.progress
        if progress:
            progress.report_if_due(now)
        is_rank = is_rank or progress is not None
        is_stuck = now >= self.paused_until and (
            progress.is_stuck(now, is_stalled=is_stalled) if progress else is_stalled
        )
        before, self._texts = self._texts, self._read()
        request, leaving = (new if new != old else "" for old, new in zip(before, self._texts))  # noqa: B905
        with self._lock:
            if is_rank and request:
                number, hold = request.split()
                self._take_request(int(number), float(hold), now)
            if is_rank and leaving:
                self._take_leaving(float(leaving.split()[0]), now, is_stuck=is_stuck)
            self._show(self._state_at(now, is_stuck=is_stuck) if is_rank else "")

    @property
    def is_waiting(self) -> bool:
        return bool(self._accepted or self._hook_seconds) and not self._signal

    def wanted(self) -> dict[str, float]:
        """What this rank has been asked for. The ranks act on the highest of each number."""
        with self._lock:
            if not self.is_waiting:
                return {"request": 0, "hold": 0}
            hold = max(self._hold, _PEERS_HOLD if self._hook_seconds else 0)
            return {"request": self._accepted, "hold": hold}

    def conclude(self, wanted: dict[str, float], answer: dict[str, object]) -> None:
        """Gives the last answer to what the ranks agreed on, and begins its hold."""
        with self._lock:
            now, number = time.monotonic(), int(wanted["request"])
            if wanted["hold"]:
                # A request that came too late for the agreement gets the same answer.
                own = self._hook_seconds and self._hook_seconds + _PAST_THE_HOOK
                self.hold_until = now + max(wanted["hold"], self._hold, own)
                self._standing_answer, self._hook_seconds = answer, 0
                number = max(number, self._accepted)
            if number:
                self._answer(number, answer)
            if number >= self._accepted:
                self._accepted, self._hold = 0, 0
            if wanted["hold"]:
                self._show("idle")

    def is_holding(self) -> bool:
        """Once it has returned False, no request can extend the hold."""
        with self._lock:
            if time.monotonic() >= self.hold_until:
                self._standing_answer = {}
            return bool(self._standing_answer)

    def stop_saving(self, why: str) -> None:
        with self._lock:
            self.saver, self.obstacle = None, why
            if self.is_waiting:
                if self._accepted:
                    self._answer(self._accepted, {"result": "failed", "why": why})
                self._accepted, self._hold, self._hook_seconds = 0, 0, 0

    def _read(self) -> tuple[str, str]:
        leaving = read(f"{self._scratch}/leaving") if self._scratch else ""
        return read(self._file).strip(), leaving.strip()

    def _take_request(self, number: int, hold: float, now: float) -> None:
        if number <= self._latest:
            return
        if self._signal and self._send_signal(now, hold):
            self._answer(number, {"result": "signalled"})
        elif self._signal:
            self._decline(number, f"the script has no handler for SIG{self._signal}")
        elif self._standing_answer:
            self.hold_until = max(self.hold_until, now + hold)
            self._answer(number, self._standing_answer)
        elif self.saver:
            self._accepted, self._hold = number, max(self._hold, hold)
            self._answer(number, {"result": "accepted"})
            self.saver.tell_peers()
        else:
            self._decline(number, self.obstacle)

    def _take_leaving(self, seconds: float, now: float, *, is_stuck: bool) -> None:
        if self._signal:
            if self._send_signal(now, seconds + _PAST_THE_HOOK) and not is_stuck:
                self._hook_seconds = seconds
        elif self._standing_answer:
            self.hold_until = max(self.hold_until, now + seconds + _PAST_THE_HOOK)
        elif self.saver:
            self._hook_seconds = seconds
            self.saver.tell_peers()

    def _send_signal(self, now: float, hold: float) -> bool:
        """Once for each stop, since a second signal could spoil the save that the first began."""
        if now >= self._signal_again_at:
            if not self._has_handler():
                return False
            os.kill(os.getpid(), getattr(sys.modules["_signal"], "SIG" + self._signal))
            self._signalled_at, self._signal_again_at = now, now + hold
        return True

    def _has_handler(self) -> bool:
        signals = sys.modules["_signal"]
        number = getattr(signals, "SIG" + self._signal)
        # The kernel also knows of the handlers that a C library has installed.
        caught = int(read("/proc/self/status").partition("SigCgt:")[2].split()[0], 16)
        only_interrupts = signals.getsignal(number) is signals.default_int_handler
        return bool(caught >> (number - 1) & 1) and not only_interrupts

    def _state_at(self, now: float, *, is_stuck: bool) -> str:
        if not self._signal:
            if not self.saver:
                return ""
            if self._standing_answer or is_stuck or self.saver.has_lost_peers:
                return "idle"
            return "saving" if self._hook_seconds else "ready"
        if now >= self._signal_again_at:
            self._hook_seconds = 0
            return "ready" if self._has_handler() else ""
        if not self._hook_seconds:
            return "idle" if self._texts[1] else "ready"
        # If the controller has sent the signal and waited, the hook does not wait as long again.
        return "saving" if now < self._signalled_at + self._hook_seconds else "idle"

    def _show(self, state: str) -> None:
        if state == self._state or not self._scratch:
            return
        self._state, name = state, f"rank-{os.getpid()}"
        try:
            with open(f"{self._scratch}/new-{name}", "w") as file:
                file.write(state + "\n")
            os.replace(f"{self._scratch}/new-{name}", f"{self._scratch}/{name}")
        except OSError:
            pass

    def _decline(self, number: int, why: str) -> None:
        """A process that is no rank, such as TensorBoard, must not speak for the ranks."""
        for name in os.listdir(self._scratch) if self._scratch else ():
            is_other = name.startswith("rank-") and name[5:] != str(os.getpid())
            is_able = is_other and read(f"{self._scratch}/{name}").strip()
            if is_able and os.path.exists(f"/proc/{name[5:]}"):
                return
        self._answer(number, {"result": "declined", "why": why})

    def _answer(self, number: int, answer: dict[str, object]) -> None:
        self._latest = max(self._latest, number)
        # Only some ranks may have a handler, so each that was signalled says so.
        is_first = self.progress.is_first_in_pod if self.progress else is_first_in_pod()
        if is_first or answer["result"] == "signalled":
            output.say({"event": "save", "request": number, **answer})


inbox = Inbox()


def forget_parent() -> None:
    """A forked process trains nothing yet, and the inbox's lock may have been held."""
    vars(inbox).update(vars(Inbox()))
