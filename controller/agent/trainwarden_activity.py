"""Tells whether a process is at work: from its main thread's stack, its threads and its children.

It is a part of the probe, and follows the rules at the top of `trainwarden_probe.py`.
"""

# ruff: noqa: PTH123, PTH208

from __future__ import annotations

import _thread
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    # File, line and function. A stack has the innermost first.
    Frame = tuple[str, int, str]
    Stack = tuple[Frame, ...]

_STDLIB = os.__file__.rpartition("/")[0] + "/"
_AGENT = __file__.rpartition("/")[0] + "/trainwarden_"
_MAX_DEPTH = 200
# Less is taken for logging.
_BUSY_BYTES_PER_SECOND = 32 * 1024
_BUSY_CPU_SHARE = 0.05
# A loop that only checks, prints and sleeps uses less CPU than this between two measurements.
_AWAKE_CPU_SECONDS = 0.004
# A thread that runs, or waits for a core, for more than this share of the time never rests.
_SPINNING_SHARE = 0.9
# Threads and children must keep a rate up for this long, since monitors work in short bursts.
_SUSTAINED_SECONDS = 10
# A retry loop is now and then caught printing. It takes two odd samples in this many to move.
_ODD_SAMPLE_SPAN = 20
# These poll while they wait, so a new call of theirs shows nothing.
_POLLING = ("/torch/utils/data/", "/torch/distributed/", "/accelerate/data_loader.py", _AGENT)
_POOLS = ("/multiprocess", "/concurrent/futures/process.py", "/joblib/")
_SUBPROCESS, _FUTURES = _STDLIB + "subprocess.py", _STDLIB + "concurrent/futures/"


def read(path: str, size: int = 4096) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""


def _numbers(path: str, *names: str) -> int:
    """The sum of the named fields of a file in /proc."""
    fields = (line.partition(":") for line in read(path).splitlines())
    return sum(int(value) for name, _, value in fields if name in names)


def _is_python_itself(path: str) -> bool:
    return path.startswith("<frozen") or (path.startswith(_STDLIB) and "-packages/" not in path)


def shown(frame: Frame) -> str:
    path, line, function = frame
    _, is_installed, inside = path.rpartition("-packages/")
    return f"{function} ({inside if is_installed else path.rpartition('/')[2]}:{line})"


def own_frame(stack: Stack) -> str:
    """The innermost frame of the user's code, which may itself be an installed package."""
    frames = [e for e in stack if not (_is_python_itself(e[0]) or e[0].startswith(_AGENT))]
    installed = [each for each in frames if "-packages/" in each[0] and "/torch/" not in each[0]]
    own = [each for each in frames if "-packages/" not in each[0]]
    return next(map(shown, own or installed or stack), "")


def waits_in(stack: Stack, *parts: str) -> bool:
    """True if one of these files is among the innermost frames that only wait."""
    for path, _, _ in stack:
        if any(part in path for part in parts):
            return True
        if not _is_python_itself(path):
            break
    return False


def waits_for_child(stack: Stack) -> bool:
    """`os.system` and `os.waitpid` leave no frame, but the kernel shows that wait."""
    return waits_in(stack, _SUBPROCESS, *_POOLS) or read("/proc/self/wchan") == "do_wait"


def is_awaited_script(stack: Stack) -> bool:
    """True if the parent only waits for this process, as a wrapper such as `conda run` does."""
    is_worker = any("/multiprocess" in path for path, _, _ in stack)
    return not is_worker and read(f"/proc/{os.getppid()}/wchan") == "do_wait"


class _Rate:
    """Follows a total, and tells when it is rising fast and has been for a while."""

    def __init__(self, per_second: float, seconds: float) -> None:
        self._per_second, self._seconds = per_second, seconds
        self._totals: list[tuple[float, float]] = []

    def is_high(self, total: float, now: float) -> bool:
        earlier = [each for each in self._totals[:-1] if now - each[0] <= self._seconds]
        earlier += self._totals[-1:]
        self._totals = [*earlier, (now, total)]
        if not earlier or total - earlier[-1][1] <= self._per_second * (now - earlier[-1][0]):
            return False
        return total - earlier[0][1] > self._per_second * self._seconds


class _Children:
    """Measures all descendants, however they were started, except those that are other ranks."""

    def __init__(self, seconds: float) -> None:
        self._cpu = _Rate(_BUSY_CPU_SHARE * os.sysconf("SC_CLK_TCK"), seconds)
        self._bytes = _Rate(_BUSY_BYTES_PER_SECOND, seconds)
        self._wakes: int | None = None
        self._are_ranks: dict[str, bool] = {}

    def are_working(self, now: float, *, are_awaited: bool) -> bool:
        """A child that is waited for may work lightly, so it only has to wake now and then."""
        ticks, pids = self._descendants()
        moved = sum(_numbers(f"/proc/{pid}/io", "rchar", "wchar") for pid in pids)
        before, self._wakes = self._wakes, None
        if are_awaited:
            self._wakes = sum(_wakes_of(pid) for pid in pids)
        have_woken = None not in (before, self._wakes) and before != self._wakes
        return self._cpu.is_high(ticks, now) | self._bytes.is_high(moved, now) | have_woken

    def _descendants(self) -> tuple[int, list[str]]:
        """Their CPU time, with that of those that have ended, and their process IDs."""
        own = str(os.getpid())
        children: dict[str, list[str]] = {}
        ticks: dict[str, int] = {}
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            if fields := read(f"/proc/{pid}/stat").rpartition(")")[2].split():
                children.setdefault(fields[1], []).append(pid)
                # Its own user and system time, and then those of the children that it has reaped.
                ticks[pid] = sum(map(int, fields[13 if pid == own else 11 : 15]))
        known, self._are_ranks, tree = self._are_ranks, {}, [own]
        for parent in tree:
            for pid in children.pop(parent, ()):
                self._are_ranks[pid] = known[pid] if pid in known else _is_another_rank(pid)
                if not self._are_ranks[pid]:
                    tree.append(pid)
        return sum(ticks.get(pid, 0) for pid in tree), tree[1:]


def _is_another_rank(pid: str) -> bool:
    """Lightning's first rank starts the others, and they may spin while they wait for it."""
    variables = read(f"/proc/{pid}/environ", 1 << 20).split("\0")
    ours = "LOCAL_RANK=" + os.environ.get("LOCAL_RANK", "")
    return any(each.startswith("LOCAL_RANK=") and each != ours for each in variables)


def _wakes_of(pid: str) -> int:
    """How often the main thread of a process has gone to sleep."""
    return _numbers(f"/proc/{pid}/status", "voluntary_ctxt_switches")


class Activity:
    """When the process last showed that it is doing something. Create it on the main thread."""

    def __init__(self, now: float, stall_seconds: float) -> None:
        # Where the main thread usually is, and when it last got somewhere new.
        self.stack: Stack = ()
        self.stack_at = now
        self._worked_at = self._measured_at = now
        # When the other threads last worked, when the main one last ran Python, and when it did
        # so with rests in between.
        self.threads_at = self.ran_at = self.ran_and_rested_at = now
        # When it last waited for a subprocess, whose work can be invisible from here.
        self.subprocess_at = now
        self._since_odd = _ODD_SAMPLE_SPAN
        self._main = _thread.get_ident()
        self._main_clock = time.pthread_getcpuclockid(self._main)
        # The mark that `sample` leaves would keep a debugger from stepping through a function.
        self._may_mark = not os.isatty(0)
        self._sustained = min(_SUSTAINED_SECONDS, stall_seconds)
        self._begin_measuring()

    @property
    def worked_at(self) -> float:
        """When its stack last moved, it read or wrote much, or its children worked."""
        return max(self.stack_at, self._worked_at)

    def sample(self, now: float) -> Stack:
        stack, has_new_call = self._main_stack()
        self._since_odd += 1
        if stack != self.stack:
            if self._since_odd < _ODD_SAMPLE_SPAN or not self.stack:
                self.stack, self.stack_at = stack, now
            self._since_odd = 0
        elif has_new_call:
            self.stack_at = now
        if waits_in(stack, _SUBPROCESS):
            self.subprocess_at = now
        return stack

    def _main_stack(self) -> tuple[Stack, bool]:
        """Also tells whether one of the program's functions was called since it was last seen.

        A loop can be on the same line at every sample, but each call has a new frame. Holding on
        to a frame would keep its tensors alive, so it is marked instead, with a flag that means
        nothing while no tracer is set.
        """
        frames: list[Frame] = []
        frame, has_new_call = sys._current_frames().get(self._main), False
        while frame is not None and len(frames) < _MAX_DEPTH:
            path = frame.f_code.co_filename
            frames.append((path, frame.f_lineno or 0, frame.f_code.co_name))
            if self._may_mark and frame.f_trace_lines and frame.f_trace is None:
                frame.f_trace_lines = False
                has_new_call |= not (_is_python_itself(path) or any(p in path for p in _POLLING))
            frame = frame.f_back
        return tuple(frames), has_new_call

    def _begin_measuring(self) -> None:
        self._totals: tuple[int, int, float, float] | None = None
        self._threads = _Rate(_BUSY_CPU_SHARE, self._sustained)
        self._children = _Children(self._sustained)

    def measure(self, now: float, *, is_needed: bool, feeds_on_workers: bool) -> None:
        """It reads much of /proc, so it is needed only while nothing else shows progress.

        `feeds_on_workers` is true in a data loader, whose workers wake even when they are idle.
        """
        seconds, self._measured_at = now - self._measured_at, now
        if not is_needed:
            self._begin_measuring()
            return
        moved, ours = (_numbers(f"/proc/{e}/io", "rchar", "wchar") for e in ("self", "thread-self"))
        cpu = time.clock_gettime(self._main_clock)
        queued = sum(map(int, read("/proc/self/schedstat").split()[1:2])) / 1e9
        before, self._totals = self._totals, (moved - ours, _wakes_of("self"), cpu, cpu + queued)
        if before and self._totals[0] - before[0] > _BUSY_BYTES_PER_SECOND * seconds:
            self._worked_at = now
        # CPU time alone says nothing, because CUDA and MPI spin while they wait.
        has_woken = before and self._totals[1] != before[1] and not feeds_on_workers
        if before and has_woken and cpu - before[2] > _AWAKE_CPU_SECONDS:
            self.ran_at = now
            if self._totals[3] - before[3] < _SPINNING_SHARE * seconds:
                self.ran_and_rested_at = now
        if self._threads.is_high(time.process_time() - cpu - time.thread_time(), now):
            self.threads_at = now
        are_awaited = waits_for_child(self.stack) or waits_in(self.stack, _FUTURES)
        if self._children.are_working(now, are_awaited=are_awaited and not feeds_on_workers):
            self._worked_at = now
