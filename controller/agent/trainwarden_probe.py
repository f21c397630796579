"""Runs inside a training process, and says in marked log lines whether its rank is moving.

It is one file for Python 3.8 and later. Its thread imports nothing, because a fork during an
import would leave the child with a lock that nobody releases. It reads no variables of the
program. If anything here fails, the thread ends and training goes on.

`controller.logs.ranks.reports` reads the lines and describes their fields.
"""

# pathlib and contextlib would cost every start more than all of this file does.
# ruff: noqa: PTH123

from __future__ import annotations

import _thread
import atexit
import os
import sys
import time
from _json import encode_basestring_ascii

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # File, line and function. A stack has the innermost first.
    Frame = tuple[str, int, str]
    Stack = tuple[Frame, ...]
    # The last collective entered and the last completed, by recorder and process group.
    Counters = dict[tuple[str, str], tuple[int, int]]

_MARK = "[trainwarden] "
# A pipe keeps a write whole up to 4096 bytes.
_MAX_LINE = 4000
_MAX_FRAMES = 40
# Less is taken for logging. This also keeps the probe's own few reads and lines from counting.
_BUSY_BYTES_PER_SECOND = 32 * 1024
_BUSY_CPU_SHARE = 0.05
# A retry loop is now and then caught printing. It takes two odd samples in this many to move.
_ODD_SAMPLE_SPAN = 20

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
_LAUNCHER_COMMANDS = {"torchrun", "torch.distributed.run", "torch.distributed.launch"}
_LAUNCHER_COMMANDS |= {"accelerate", "deepspeed", "horovodrun", "paddle.distributed.launch"}
_LAUNCHER_FILES = (
    "/torch/distributed/launcher/",
    "/torch/multiprocessing/spawn.py",
    "/deepspeed/launcher/",
)
_CPU_RECORDER = "_dump_fr_trace_json"
_RECORDERS = (_CPU_RECORDER, "_dump_nccl_trace_json")
_STDLIB = os.__file__.rpartition("/")[0] + "/"
_CHILD_WAITS = (_STDLIB + "subprocess.py", _STDLIB + "multiprocessing/")


def start() -> None:
    """Called once, on the main thread, before the program runs."""
    identity = ",".join(os.environ.get(name, "") for name in (*_RANKS, "LOCAL_RANK"))
    is_helper = os.environ.get(_ANCESTOR) == identity
    os.environ[_ANCESTOR] = identity
    words = _read("/proc/self/cmdline").split("\0")[1:4]
    if not any(word.rpartition("/")[2] in _LAUNCHER_COMMANDS for word in words):
        probe = _Probe(is_helper)
        atexit.register(probe.stop)
        _thread.start_new_thread(probe.run, ())


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096).decode(errors="replace")
    except OSError:
        return ""


def _numbers(path: str, *names: str) -> int:
    """The sum of the named fields of a file in /proc."""
    fields = (line.partition(":") for line in _read(path).splitlines())
    return sum(int(value) for name, _, value in fields if name in names)


def _from_environment(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def _json(value: object) -> str:
    """Importing `json` would add ten milliseconds to every start."""
    if isinstance(value, dict):
        pairs = (f"{_json(key)}:{_json(each)}" for key, each in value.items() if each is not None)
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_json, value)) + "]"
    return encode_basestring_ascii(value[:160]) if isinstance(value, str) else str(value).lower()


def _stack_of(thread: int) -> Stack:
    frames: list[Frame] = []
    frame = sys._current_frames().get(thread)
    while frame is not None and len(frames) < 200:
        frames.append((frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return tuple(frames)


def _shown(frame: Frame) -> str:
    path, line, function = frame
    _, is_installed, inside = path.rpartition("-packages/")
    return f"{function} ({inside if is_installed else path.rpartition('/')[2]}:{line})"


def _own_frame(stack: Stack) -> str:
    """The innermost frame of the user's code, which may itself be an installed package."""
    frames = [each for each in stack if not each[0].startswith("<frozen")]
    installed = [each for each in frames if "-packages/" in each[0] and "/torch/" not in each[0]]
    own = [each for each in frames if "-packages/" not in each[0] and _STDLIB not in each[0]]
    return next(map(_shown, own or installed or stack), "")


def _collective_in(stack: Stack) -> str:
    """The function of torch.distributed that the program is in, or ""."""
    names = (name for path, _, name in stack[::-1] if path.endswith("/distributed_c10d.py"))
    return next(names, "")


def _joined_group() -> tuple[int, int] | None:
    """The rank and the world's size, if the program has initialised torch.distributed."""
    try:
        c10d = vars(sys.modules["torch.distributed.distributed_c10d"])
        return int(c10d["get_rank"]()), int(c10d["get_world_size"]())
    except Exception:
        return None


def _dump(recorder: str, *, entries: bool) -> Any:
    module = sys.modules["torch._C"]._distributed_c10d
    return sys.modules["json"].loads(getattr(module, recorder)(entries, False))


def _counters() -> Counters:
    """Empty if PyTorch's private flight recorder is absent, off or changed."""
    counters: Counters = {}
    for recorder in _RECORDERS:
        try:
            for group, status in _dump(recorder, entries=False)["pg_status"].items():
                entered = int(status["last_enqueued_collective"])
                if entered > 0:
                    counters[recorder, group] = entered, int(status["last_completed_collective"])
        except Exception:
            pass
    return counters


def _is_waiting(stack: Stack, counters: Counters) -> bool:
    behind = {recorder for (recorder, _), (last, done) in counters.items() if done < last}
    # Gloo completes DDP's buckets in any order, so its counts can differ with nothing under way.
    if not any("/torch/autograd/" in path for path, _, _ in stack[:1]):
        behind.discard(_CPU_RECORDER)
    return bool(behind or _collective_in(stack))


def _position(counters: Counters) -> dict[str, object]:
    """How far the rank is in each group, and the collective that it has not completed.

    Each process numbers its own groups, so only the first has the same number everywhere. The
    recorder's entries have the names that ranks share. They take some 50 ms to read, so this is
    done once per stall. NCCL's are never read: that queries a GPU which may be hung.
    """
    entries: list[Any] = []
    try:
        entries = [e for e in _dump(_CPU_RECORDER, entries=True)["entries"] if not e["is_p2p"]]
        groups = {str(e["process_group"][0]): int(e["collective_seq_id"]) for e in entries}
        unfinished = [
            (str(e["process_group"][0]), int(e["collective_seq_id"]), str(e["profiling_name"]))
            for e in entries
            if not e["retired"]
        ]
    except Exception:
        entries, groups, unfinished = [], {}, []
    for (recorder, number), (entered, completed) in counters.items():
        if recorder != _CPU_RECORDER or not entries:
            name = recorder if number == "0" else ""
            if name:
                groups[name] = entered
            if completed < entered:
                unfinished.append((name, max(completed, 0) + 1, ""))
    position: dict[str, object] = {"groups": dict(list(groups.items())[:12])}
    if unfinished:
        # Collectives are asynchronous, and the oldest holds up the rest.
        group, sequence, operation = unfinished[0]
        position.update(waits=True, group=group, number=sequence)
        if operation:
            position["op"] = operation.rpartition(":")[2]
    return position


class _Activity:
    """When the process last showed that it is doing something."""

    def __init__(self, now: float) -> None:
        self.stack: Stack = ()
        self.stack_at = self.io_at = self.awake_at = self._measured_at = now
        self._since_odd = _ODD_SAMPLE_SPAN
        self._bytes = self._wakes = 0
        self._cpu = 0.0
        self._main_clock = time.pthread_getcpuclockid(_thread.get_ident())

    def sample(self, stack: Stack, now: float, *, is_strict: bool) -> None:
        self._since_odd += 1
        if stack != self.stack:
            if is_strict or self._since_odd < _ODD_SAMPLE_SPAN:
                self.stack, self.stack_at = stack, now
            self._since_odd = 0
        # A child may be uploading a checkpoint, and its I/O is not in our counts.
        if any(path == _CHILD_WAITS[0] for path, _, _ in stack[:3]):
            self.io_at = now

    def measure(self, now: float) -> None:
        seconds, self._measured_at = now - self._measured_at, now
        moved = _numbers("/proc/self/io", "rchar", "wchar")
        wakes = _numbers("/proc/self/status", "voluntary_ctxt_switches")
        # The main thread's own time says nothing, because MPI spins while it waits.
        cpu = time.process_time() - time.clock_gettime(self._main_clock) - time.thread_time()
        if moved - self._bytes > _BUSY_BYTES_PER_SECOND * seconds:
            self.io_at = now
        if wakes != self._wakes or cpu - self._cpu > _BUSY_CPU_SHARE * seconds:
            self.awake_at = now
        self._bytes, self._wakes, self._cpu = moved, wakes, cpu


class _Probe:
    def __init__(self, is_helper: bool) -> None:
        self._is_helper = is_helper
        self._pid, self._main = os.getpid(), _thread.get_ident()
        self._limit = max(float(os.environ.get("TRAINWARDEN_STALL_SECONDS") or 30), 0.2)
        self._log = os.environ.get("TRAINWARDEN_LOG", "")
        self._requests = os.environ.get("TRAINWARDEN_CONTROL", "/trainwarden/control") + "/stacks"
        self._request = _read(self._requests).strip()
        # Held during a sample, so that Python does not shut down while we are inside PyTorch.
        self._sampling = _thread.allocate_lock()
        self._is_stopped = False
        self._lines = 0
        self._joined: tuple[int, int] | None = None
        self._counters: Counters = {}
        now = time.monotonic()
        self._activity = _Activity(now)
        self._moved_at = self._checked_at = now
        # Both are set while the rank is stalled.
        self._position: dict[str, object] | None = None
        self._repeat_at = 0.0
        self._begin_window(now)

    def run(self) -> None:
        try:
            # A signal that landed on this thread would not interrupt the main one's sleep.
            signals = sys.modules["_signal"]
            signals.pthread_sigmask(signals.SIG_BLOCK, signals.valid_signals())
            pause, sleep = min(max(self._limit / 40, 0.04), 0.25), time.sleep
            while not self._is_stopped:
                # Uneven pauses keep the samples out of step with the training loop.
                sleep(pause * (0.5 + time.monotonic_ns() % 997 / 997))
                with self._sampling:
                    if not self._is_stopped:
                        self._sample(time.monotonic())
        except BaseException:
            pass

    def stop(self) -> None:
        self._is_stopped = True
        try:
            if os.getpid() == self._pid and self._sampling.acquire(timeout=0.1) and self._lines:
                self._say("exited", {}, may_block=False)
        except Exception:
            pass

    def _begin_window(self, now: float) -> None:
        self._window_at, self._samples, self._waits = now, 0, 0
        self._places: dict[str, int] = {}

    def _sample(self, now: float) -> None:
        joined = _joined_group()
        self._joined = joined or self._joined
        if self._is_helper and not self._joined:
            return
        stack, activity = _stack_of(self._main), self._activity
        if not self._joined and any(part in f[0] for f in stack for part in _LAUNCHER_FILES):
            self._beat(now, is_parent=True)
            return
        before, self._counters = self._counters, _counters() if joined else {}
        activity.sample(stack, now, is_strict=not self._counters)
        if now - self._checked_at >= min(self._limit / 4, 1):
            self._checked_at = now
            activity.measure(now)
            self._answer(stack)

        self._samples += 1
        if _is_waiting(stack, self._counters):
            self._waits += 1
        elif len(self._places) < 1000:
            place = _own_frame(stack)
            self._places[place] = self._places.get(place, 0) + 1

        # A process that only waits for its children leaves the talking to them.
        is_parent = not self._joined and any(f[0].startswith(_CHILD_WAITS) for f in stack[:3])
        if self._counters != before or (not self._counters and activity.stack_at == now):
            self._moved_at = now
            # A rank that loses its counters says so, or its silence would look like a freeze.
            if self._position is not None or bool(self._counters) != bool(before):
                self._position, self._repeat_at = None, 0.0
                self._begin_window(now)
                self._say("moving", {})
        if is_parent or now - self._moved_at < self._limit:
            self._beat(now, is_parent=is_parent)
        elif now >= self._repeat_at:
            self._report_stall(now)

    def _beat(self, now: float, *, is_parent: bool) -> None:
        """A process that has spoken keeps speaking, because its silence means that it is frozen."""
        if now - self._window_at < self._limit:
            return
        is_rank = not is_parent and (self._joined or _from_environment(_RANKS) is not None)
        if is_rank or self._lines:
            share = round(self._waits / self._samples, 2) if self._counters else None
            self._say("heartbeat", {"waiting": share, "where": self._most_sampled()})
        self._begin_window(now)

    def _most_sampled(self) -> str:
        return max(self._places, key=self._places.__getitem__, default="")

    def _report_stall(self, now: float) -> None:
        activity, stalled = self._activity, now - self._moved_at
        if self._position is None:
            self._position = _position(self._counters) if self._counters else {}
        active_at = max(activity.stack_at, activity.io_at)
        if not self._counters:
            # A healthy loop may be on one line at every sample, but its threads wake and work.
            active_at = max(active_at, activity.awake_at)
        pause = min(max(stalled / 4, self._limit / 2), 60)
        self._repeat_at = now + pause
        operation = _collective_in(activity.stack)
        fields = {
            "waits": bool(operation),
            "op": operation,
            **self._position,
            "stalled": round(stalled, 1),
            "still": round(now - active_at, 1),
            "again": round(pause, 1),
        }
        self._say("stalled", fields, activity.stack)

    def _answer(self, stack: Stack) -> None:
        request = _read(self._requests).strip()
        if request and request != self._request:
            self._request = request
            self._say("stacks", {"request": request}, stack)

    def _say(
        self, event: str, fields: dict[str, object], stack: Stack = (), *, may_block: bool = True
    ) -> None:
        self._lines += 1
        rank, world = self._joined or (_from_environment(_RANKS), _from_environment(_SIZES))
        frames = [_shown(frame) for frame in stack[:_MAX_FRAMES]]
        record = {
            "event": event,
            "host": os.uname().nodename,
            "rank": rank,
            "world": world,
            "pid": self._pid,
            "serial": self._lines,
            "joined": bool(self._joined),
            "counted": bool(self._counters),
            **fields,
            **({"where": _own_frame(stack), "stack": frames} if stack else {}),
        }
        while len(line := f"{_MARK}{_json(record)}\n") > _MAX_LINE:
            if not frames:
                return
            frames.pop()
        self._write(line.encode(), may_block)

    def _write(self, line: bytes, may_block: bool) -> None:
        """Opens the log each time, since the program may close or reuse any descriptor."""
        try:
            log = os.open(self._log, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
        except OSError:
            log = None
        try:
            if log is not None or may_block:
                os.write(2 if log is None else log, line)
        except OSError:
            pass
        finally:
            if log is not None:
                os.close(log)
