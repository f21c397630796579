"""What the probe makes of NCCL's counters, which no test without a GPU can produce."""

import os
import sys
from types import SimpleNamespace

import pytest

from controller.agent import trainwarden_torch as pytorch

SYNCHRONISES = (("train.py", 9, "step"),)


def nccl(*groups):
    return {("_dump_nccl_trace_json", str(n)): each for n, each in enumerate(groups)}


@pytest.mark.parametrize(
    ("groups", "waits", "is_gpu_behind"),
    [
        ([(200, -1, 200)], False, False),
        ([(201, -1, 200)], True, False),
        # A collective that follows many transfers.
        ([(11, -1, 200)], True, False),
        ([(201, 201, 200)], True, False),
        ([(201, 200, 200)], False, True),
        ([(201, 200, 200), (8, 8, 7)], True, False),
    ],
)
def test_a_rank_waits_if_its_gpu_is_in_an_unfinished_operation(groups, waits, is_gpu_behind):
    assert pytorch.is_waiting(SYNCHRONISES, nccl(*groups)) is waits
    # No numbers are given out, since transfers may have raised them.
    assert pytorch.position(nccl(*groups)) == ({"gpu_behind": True} if is_gpu_behind else {})


@pytest.mark.parametrize(
    ("version", "own", "added"),
    [
        ("2.4.1+cu121", {}, {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"}),
        ("2.10.0a0+git", {}, {"TORCH_FR_BUFFER_SIZE": "2000"}),
        ("2.10.0", {"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}, {}),
        ("2.7.1", {"TORCH_FR_BUFFER_SIZE": "5"}, {}),
        ("2.11.0", {}, {}),
        ("unknown", {}, {}),
    ],
)
def test_the_recorder_is_turned_on_only_where_nobody_has_chosen(monkeypatch, version, own, added):
    monkeypatch.setattr(os, "environ", dict(own))
    monkeypatch.setitem(sys.modules, "torch.version", SimpleNamespace(__version__=version))
    assert pytorch.RecorderSwitch.find_spec("torch.distributed.distributed_c10d") is None
    assert os.environ == own | added
