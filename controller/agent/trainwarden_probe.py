"""Runs inside a training process, and says in marked log lines whether its rank is moving.

It is for Python 3.8 and later. It imports no module that Python has not already loaded, since even
pathlib would cost every start more than the whole probe does. Its thread imports nothing at all,
because a fork during an import would leave the child with a lock that nobody releases. It reads no
variables of the program. If anything here fails, the thread ends and training goes on.

Its thread also polls for requests to save. `trainwarden_imports.py` loads the rest of the agent.

`controller.logs.ranks.reports` reads the lines and describes their fields.
"""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from controller.agent import trainwarden_activity as activities
    from controller.agent import trainwarden_imports as imports
    from controller.agent import trainwarden_output as output
    from controller.agent import trainwarden_requests as requests
    from controller.agent import trainwarden_torch as pytorch
    from controller.agent.trainwarden_activity import Stack
else:
    import trainwarden_activity as activities
    import trainwarden_imports as imports
    import trainwarden_output as output
    import trainwarden_requests as requests
    import trainwarden_torch as pytorch

_MAX_FRAMES, _MAX_TEXT = 40, 160
# A rank that keeps a pace has stalled after this many of its steps, but not within these seconds.
_STALL_STEPS, _SHORTEST_STALL = 5, 10
# The pace is the third longest of the latest gaps between moves, so an evaluation does not set it.
_GAPS_KEPT, _GAPS_NEEDED = 20, 6

_RANKS = (
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "JAX_PROCESS_ID",
    "PROCESS_ID",
    "HOROVOD_RANK",
    "PADDLE_TRAINER_ID",
)
_SIZES = (
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "JAX_NUM_PROCESSES",
    "NUM_PROCESSES",
    "HOROVOD_SIZE",
    "PADDLE_TRAINERS_NUM",
)
# Holds the rank variables of the nearest Python ancestor. A child with the same is its helper.
_ANCESTOR = "TRAINWARDEN_PROBED"
_LAUNCHERS = {"torchrun", "torch.distributed.run", "torch.distributed.launch", "deepspeed"}
_LAUNCHERS |= {"accelerate", "accelerate-launch", "accelerate.commands.launch", "horovodrun"}
_LAUNCHERS |= {"deepspeed.launcher.launch", "paddle.distributed.launch"}
# A script with these in its stack has become a launcher.
_LAUNCHER_FILES = ("/torch/distributed/launcher/", "/torch/multiprocessing/spawn.py")


def start() -> None:
    """Called once, on the main thread, before the program runs."""
    is_launcher = _program(activities.read("/proc/self/cmdline").split("\0")[1:]) in _LAUNCHERS
    identity = ",".join(os.environ.get(name, "") for name in (*_RANKS, "LOCAL_RANK"))
    is_helper = os.environ.pop(_ANCESTOR, None) == identity and not is_launcher
    if not is_launcher:
        os.environ[_ANCESTOR] = identity
    sys.meta_path[:0] = pytorch.RecorderSwitch, imports.Finder()
    os.register_at_fork(after_in_child=_start_after_fork)
    _Probe(is_helper=is_helper, is_launcher=is_launcher).start()
    if token_file := os.environ.get("TRAINWARDEN_STATUS_TOKEN"):
        __import__("trainwarden_status").start(token_file)


def _program(arguments: list[str]) -> str:
    """The module or the script's name in Python's arguments. The script's own do not count."""
    words = iter(arguments)
    for word in words:
        if word in ("-W", "-X"):
            next(words, "")
        elif not word.startswith("-"):
            return word.rpartition("/")[2]
        elif word.startswith("-m") and word != "-m":
            return word[2:]
    return ""


def _starts_ranks(stack: Stack) -> bool:
    return any(part in path for path, _, _ in stack for part in _LAUNCHER_FILES)


def _start_after_fork() -> None:
    """Covers data loaders' workers and forked ranks. Other forks, as before an exec, are left."""
    try:
        if "/multiprocessing/" in sys._getframe(1).f_code.co_filename:
            requests.forget_parent()
            _Probe(is_helper=True, parent=pytorch.joined_group()).start()
    except Exception:
        pass


def _from_environment(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


class _Probe:
    def __init__(
        self, *, is_helper: bool, is_launcher: bool = False, parent: tuple[int, int] | None = None
    ) -> None:
        """`parent` is the rank and world's size that a forked process has only inherited."""
        self._is_helper, self._is_launcher, self._parent = is_helper, is_launcher, parent
        self._pid = os.getpid()
        self._limit = max(float(os.environ.get("TRAINWARDEN_STALL_SECONDS") or 30), 0.2)
        self._requests = os.environ.get("TRAINWARDEN_CONTROL", "/trainwarden/control") + "/stacks"
        self._request = activities.read(self._requests).strip()
        # Held during a sample, so that Python does not shut down while we are inside PyTorch.
        self._sampling = _thread.allocate_lock()
        self._is_stopped = False
        self._lines = 0
        self._joined: tuple[int, int] | None = None
        self._counters: pytorch.Counters = {}
        self._issued = 0
        # True while it only starts ranks or waits for its children, and so is no rank itself.
        self._launches = False
        now = time.monotonic()
        self._activity = activities.Activity(now, self._limit)
        self._moved_at = self._checked_at = self._said_at = now
        self._gaps: list[float] = []
        # Both are set while the process is stalled.
        self._position: dict[str, object] | None = None
        self._repeat_at = 0.0
        self._begin_window(now)

    def start(self) -> None:
        atexit.register(self._stop)
        _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        try:
            # A signal that landed on this thread would not interrupt the main one's sleep.
            signals = sys.modules["_signal"]
            signals.pthread_sigmask(signals.SIG_BLOCK, signals.valid_signals())
            pause, sleep = min(max(self._limit / 40, 0.04), 0.25), time.sleep
            while not self._is_stopped:
                # Uneven pauses keep the samples out of step with the training loop.
                is_idle = self._is_helper and requests.inbox.progress is None
                sleep(pause * (3 if is_idle else 1) * (0.5 + time.time_ns() % 997 / 997))
                with self._sampling:
                    if not self._is_stopped:
                        self._sample(time.monotonic())
                        self._poll_inbox(time.monotonic())
        except BaseException:
            pass

    def _poll_inbox(self, now: float) -> None:
        is_rank = not (self._is_helper or self._is_launcher or self._launches)
        # A shorter pause may only be the start of an epoch.
        is_stalled = self._position is not None and now - self._moved_at >= self._limit
        try:  # noqa: SIM105
            requests.inbox.poll(now, is_rank=is_rank, is_stalled=is_stalled)
        except Exception:
            pass

    def _stop(self) -> None:
        self._is_stopped = True
        try:
            is_ours = os.getpid() == self._pid and self._sampling.acquire(timeout=1)
            if is_ours and self._lines and not self._is_helper:
                self._say("exited", {}, may_block=False)
        except Exception:
            pass

    def _begin_window(self, now: float) -> None:
        self._window_at, self._samples, self._waits = now, 0, 0
        self._places: dict[str, int] = {}

    def _sample(self, now: float) -> None:
        is_first = not self._activity.stack
        stack = self._activity.sample(now)
        # A fork may have copied PyTorch's locks while they were held, so its groups are not read.
        joined = None if self._parent else pytorch.joined_group()
        is_joining = not self._parent and pytorch.collective_in(stack) == "init_process_group"
        if joined or is_joining:
            self._is_helper = self._is_launcher = False
        elif is_first and not self._parent and activities.is_awaited_script(stack):
            self._is_helper = False  # Later, its parent may be waiting for another child.
        may_launch = not (joined or is_joining or self._joined)
        if self._is_helper:
            self._sample_helper(now)
        elif self._is_launcher or (may_launch and _starts_ranks(stack)):
            self._sample_launcher(stack, now)
        else:
            self._sample_rank(stack, joined, now)

    def _sample_helper(self, now: float) -> None:
        """Only a data loader's worker speaks, and only while it is stuck in its dataset."""
        activity = self._activity
        is_stuck = now - activity.stack_at >= min(self._limit, _SHORTEST_STALL) / 2
        if not is_stuck:
            self._moved_at, self._repeat_at = now, 0.0
        elif now >= self._repeat_at and (stack := pytorch.in_dataset(activity.stack)):
            self._repeat_at = now + self._limit
            self._say("loading", {}, stack)

    def _sample_launcher(self, stack: Stack, now: float) -> None:
        """It speaks only while it waits for other nodes, and to take back what it said before."""
        if not pytorch.is_in_rendezvous(stack):
            has_news = self._position is not None or (self._lines and not self._launches)
            self._moved_at, self._position, self._launches = now, None, True
            if has_news:
                self._say("moving", {})
        elif now - self._moved_at >= self._limit and now >= self._repeat_at:
            self._position, self._launches, self._repeat_at = {}, True, now + self._limit / 2
            seconds = round(now - self._moved_at, 1)
            self._say("stalled", {"waits": True, "stalled": seconds, "still": seconds}, stack)

    def _sample_rank(self, stack: Stack, joined: tuple[int, int] | None, now: float) -> None:
        activity, before = self._activity, (bool(self._joined), self._counters)
        self._joined = joined or self._joined
        self._counters = pytorch.counters() if joined else {}
        has_moved = self._counters != before[1]
        if not self._counters:
            issued, self._issued = self._issued, pytorch.issued_collectives() if joined else 0
            has_moved |= activity.stack_at == now or issued != self._issued
        if has_moved:
            self._gaps = [*self._gaps[1 - _GAPS_KEPT :], now - self._moved_at]
        # The agent's own save or hold is no stall, and no part of the rank's pace.
        has_moved |= now < requests.inbox.paused_until
        if has_moved:
            self._moved_at = now
        if now - self._checked_at >= min(self._limit / 4, 1):
            is_needed, self._checked_at = self._moved_at <= self._checked_at, now
            loads = pytorch.waits_for_loader(activity.stack)
            activity.measure(now, is_needed=is_needed, feeds_on_workers=loads)
            self._launches = not (self._joined or loads) and activities.waits_for_child(stack)
            self._answer(stack)
        self._count_sample(stack)

        # A rank that gains or loses its counters says so, or its silence would be misread.
        has_changed = (bool(self._joined), bool(self._counters)) != (before[0], bool(before[1]))
        if has_changed:
            self._gaps = []
        if has_changed or (has_moved and self._position is not None):
            self._moved_at, self._position, self._repeat_at = now, None, 0.0
            self._begin_window(now)
            self._say("moving", {"works": True})
        patience = max(_STALL_STEPS * self._pace(), _SHORTEST_STALL) if self._pace() else 1e9
        if self._launches or now - self._moved_at < min(self._limit, patience):
            self._beat(now)
        elif now >= self._repeat_at:
            self._report_stall(now)

    def _pace(self) -> float:
        """The usual seconds between its moves, or 0 if it has made too few."""
        return sorted(self._gaps)[-3] if len(self._gaps) >= _GAPS_NEEDED else 0

    def _count_sample(self, stack: Stack) -> None:
        self._samples += 1
        if pytorch.is_waiting(stack, self._counters):
            self._waits += 1
        elif len(self._places) < 1000:
            place = activities.own_frame(stack)
            self._places[place] = self._places.get(place, 0) + 1

    def _worked_at(self, *, waits: bool) -> float:
        """When the process last did something that a hung one would not."""
        activity = self._activity
        moments = [self._moved_at, activity.worked_at]
        if not self._launches:
            moments.append(activity.subprocess_at)
        if not waits:
            # Without counters, a loop that keeps a GPU busy is not told from an endless one.
            moments.append(activity.ran_and_rested_at if self._counters else activity.ran_at)
        # NCCL's threads spin while the rank waits, and without counters it is not known if it does.
        if not (waits or (self._joined and not self._counters)):
            moments.append(activity.threads_at)
        return max(moments)

    def _beat(self, now: float) -> None:
        """A process keeps speaking, because its silence means that it is frozen."""
        if now - self._window_at >= self._limit:
            fields: dict[str, object] = {
                "works": self._worked_at(waits=False) > self._said_at,
                "waiting": round(self._waits / self._samples, 2) if self._counters else None,
                "where": max(self._places, key=self._places.__getitem__, default=""),
            }
            self._say("heartbeat", fields)
            self._begin_window(now)

    def _report_stall(self, now: float) -> None:
        stack, stalled = self._activity.stack, now - self._moved_at
        if self._position is None:
            self._position = pytorch.position(self._counters) if self._counters else {}
        waits = pytorch.is_waiting(stack, self._counters) or "waits" in self._position
        # Without counters, a backward pass that has stopped is the only sign of DDP's all-reduce.
        waits |= bool(self._joined and not self._counters and pytorch.is_in_backward(stack))
        worked_at = active_at = self._worked_at(waits=waits)
        if not (waits or self._counters):
            active_at = max(worked_at, self._activity.threads_at)
        pause = min(max(stalled / 4, min(stalled, self._limit / 2)), self._limit)
        self._repeat_at = now + pause
        fields = {
            "waits": waits,
            "op": pytorch.collective_in(stack),
            **self._position,
            "loads": pytorch.waits_for_loader(stack),
            "works": now - worked_at < min(self._limit, stalled) / 2,
            "pace": round(self._pace(), 2),
            "stalled": round(stalled, 1),
            "still": round(now - active_at, 1),
            "stood": round(now - worked_at, 1),
            "again": round(pause, 1),
        }
        self._say("stalled", fields, stack)

    def _answer(self, stack: Stack) -> None:
        request = activities.read(self._requests).strip()
        if request and request != self._request:
            self._request = request
            self._say("stacks", {"request": request}, stack)

    def _say(
        self, event: str, fields: dict[str, object], stack: Stack = (), *, may_block: bool = True
    ) -> None:
        self._lines += 1
        if event != "stacks":
            self._said_at = time.monotonic()
        inherited = self._parent or (_from_environment(_RANKS), _from_environment(_SIZES))
        rank, world = self._joined or inherited
        frames = [activities.shown(frame) for frame in stack[:_MAX_FRAMES]]
        record = {
            "event": event,
            "host": os.uname().nodename,
            "rank": rank,
            "world": world,
            "pid": self._pid,
            "serial": self._lines,
            "joined": bool(self._joined),
            "counted": bool(self._counters),
            "launches": self._launches,
            "again": min(self._limit, 60),
            **fields,
            **({"where": activities.own_frame(stack), "stack": frames} if stack else {}),
        }
        while not (line := output.line_of(record, _MAX_TEXT)):
            if not frames:
                return
            frames.pop()
        # A line of stdout is ended only when that matters, because a program may be half-way
        # through a line of data: if a bar is known to be there, or one could disprove a hang.
        if output.has_bar_on_stdout() or (
            event == "stalled" and not (fields["waits"] or fields["works"])
        ):
            output.end_line_of_stdout()
        output.write(line, may_block=may_block)
