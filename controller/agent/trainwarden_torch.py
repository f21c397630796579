"""Reads where a process stands in torch.distributed, without importing or changing PyTorch.

It is a part of the probe, and follows the rules at the top of `trainwarden_probe.py`.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from controller.agent.trainwarden_activity import Stack

    # By recorder and process group, the last operation that was queued, started and completed.
    Counters = dict[tuple[str, str], tuple[int, int, int]]

_CPU_RECORDER, _GPU_RECORDER = "_dump_fr_trace_json", "_dump_nccl_trace_json"
# PyTorch 2.8 renamed the variable, and warns of the old name.
_OLD_BUFFER_SIZE, _BUFFER_SIZE = "TORCH_NCCL_TRACE_BUFFER_SIZE", "TORCH_FR_BUFFER_SIZE"


class RecorderSwitch:
    """Turns the flight recorder on in the releases before 2.11, which leave it off.

    It is an import finder that finds nothing. PyTorch imports its version first, and reads the
    variable only when it creates a process group.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name != "torch.distributed.distributed_c10d":
            return
        try:
            version = tuple(map(int, sys.modules["torch.version"].__version__.split(".")[:2]))
            if version < (2, 11) and not {_BUFFER_SIZE, _OLD_BUFFER_SIZE} & os.environ.keys():
                os.environ[_OLD_BUFFER_SIZE if version < (2, 8) else _BUFFER_SIZE] = "2000"
        except Exception:
            pass


def collective_in(stack: Stack) -> str:
    """The function of torch.distributed that the program is in, or ""."""
    names = (name for path, _, name in stack[::-1] if path.endswith("/distributed_c10d.py"))
    return next(names, "")


def is_in_backward(stack: Stack) -> bool:
    return any("/torch/autograd/" in path for path, _, _ in stack[:1])


def is_in_rendezvous(stack: Stack) -> bool:
    """True if torchrun waits for the other nodes, and so has no ranks."""
    return any(name == "_rendezvous" and "/elastic/agent/" in path for path, _, name in stack)


def waits_for_loader(stack: Stack) -> bool:
    return any(name == "_get_data" and path.endswith("/dataloader.py") for path, _, name in stack)


def in_dataset(stack: Stack) -> Stack:
    """The frames of a data loader's worker that are inside its dataset, if it is fetching."""
    depths = (n for n, frame in enumerate(stack) if frame[0].endswith("/data/_utils/fetch.py"))
    return stack[: next(depths, 0)]


def joined_group() -> tuple[int, int] | None:
    """The rank and the world's size, if the program has initialised torch.distributed."""
    try:
        c10d = vars(sys.modules["torch.distributed.distributed_c10d"])
        return int(c10d["get_rank"]()), int(c10d["get_world_size"]())
    except Exception:
        return None


def _dump(recorder: str, *, entries: bool) -> Any:
    module = sys.modules["torch._C"]._distributed_c10d
    return sys.modules["json"].loads(getattr(module, recorder)(entries, False))


def counters() -> Counters:
    """Empty if PyTorch's private flight recorder is absent, off or changed."""
    found: Counters = {}
    for recorder in (_CPU_RECORDER, _GPU_RECORDER):
        try:
            for group, status in _dump(recorder, entries=False)["pg_status"].items():
                queued, started, completed = (
                    int(status.get(f"last_{stage}_collective", -1))
                    for stage in ("enqueued", "started", "completed")
                )
                if queued > 0:
                    found[recorder, group] = queued, started, completed
        except Exception:
            pass
    return found


def issued_collectives() -> int:
    """A total that rises with each collective, and needs no recorder. It shows no waiting."""
    try:
        groups = vars(sys.modules["torch.distributed.distributed_c10d"])["_pg_map"]
        return sum(int(each._get_sequence_number_for_group()) for each in list(groups))
    except Exception:
        return 0


def _unfinished(counters: Counters, recorder: str) -> list[tuple[int, int, int]]:
    """Transfers have a sequence of their own in the same fields, so any difference counts."""
    return [each for (name, _), each in counters.items() if name == recorder and each[0] != each[2]]


def is_gpu_behind(counters: Counters) -> bool:
    """True if the GPU has started none of the collectives that are queued for it.

    PyTorch counts starts only under TORCH_NCCL_ENABLE_TIMING.
    """
    unfinished = _unfinished(counters, _GPU_RECORDER)
    return bool(unfinished) and all(0 < started == done for _, started, done in unfinished)


def is_waiting(stack: Stack, counters: Counters) -> bool:
    """True if the rank waits for other ranks."""
    if is_gpu_behind(counters):
        return False
    # Gloo completes DDP's buckets in any order, so its counts can differ with nothing under way.
    on_cpu = is_in_backward(stack) and _unfinished(counters, _CPU_RECORDER)
    return bool(on_cpu or _unfinished(counters, _GPU_RECORDER) or collective_in(stack))


def position(counters: Counters) -> dict[str, object]:
    """How far the rank is in each group, and the collective that it has not completed.

    Only the recorder's entries tell collectives from transfers, and have the names of groups that
    ranks share. They take some 50 ms to read, so this is done once per stall. NCCL's are never
    read, because that queries a GPU which may be hung. Its ranks are therefore not numbered.
    """
    found: dict[str, object] = {}
    try:
        entries = [e for e in _dump(_CPU_RECORDER, entries=True)["entries"] if not e["is_p2p"]]
        groups = {str(e["process_group"][0]): int(e["collective_seq_id"]) for e in entries}
        found["groups"] = dict(list(groups.items())[:12])
        # Collectives are asynchronous, and the oldest holds up the rest.
        for oldest in [each for each in entries if not each["retired"]][:1]:
            found.update(
                waits=True,
                group=str(oldest["process_group"][0]),
                number=int(oldest["collective_seq_id"]),
                op=str(oldest["profiling_name"]).rpartition(":")[2],
            )
    except Exception:
        found = {}
    if is_gpu_behind(counters):
        found["gpu_behind"] = True
    return found
