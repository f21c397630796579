"""What a job's commands show: a pipe that hides a crash, and ranks that meet only once."""

import pytest

from controller.api import commands
from tests.support.jobs import pytorch, role
from tests.support.kinds import parsed, warnings_of


@pytest.mark.parametrize(
    ("script", "hides"),
    [
        ("torchrun train.py 2>&1 | tee log", True),
        ("cd /app && python3 -u train.py |& tee -a log", True),
        ("# start\npython train.py \\\n  --lr 1 | grep -v Warning\n", True),
        ("./run | tee log", True),
        ("set -o pipefail; torchrun train.py | tee log", False),
        ("set -euo pipefail\npython train.py | tee log", False),
        ("python train.py | tee log; exit ${PIPESTATUS[0]}", False),
        ("python train.py || exit 3", False),
        ("mkdir out || true; python train.py | tee out/log", True),
        ("python train.py --pattern 'a|b'", False),
        ("GPUS=$(python count.py | tail -1); python train.py", False),
        ("env | sort; python train.py", False),
        ("nvidia-smi | tee gpus.txt; python train.py", False),
    ],
)
def test_a_pipe_that_decides_the_exit_code_is_warned_of(script, hides):
    warnings = warnings_of(pytorch(roles={"Master": role(command=script)}))

    assert any(each.reason == "UncheckedPipe" for each in warnings) == hides


def test_pipefail_among_the_shells_own_options_counts():
    argv = ["bash", "-o", "pipefail", "-c", "python train.py | tee log"]

    assert not commands.has_unchecked_pipe({"command": argv})
    assert commands.has_unchecked_pipe({"command": ["/bin/bash", "-lc"], "args": argv[-1:]})


@pytest.mark.parametrize(
    ("script", "meet_once"),
    [
        ("torchrun train.py", True),
        ("python -m torch.distributed.run train.py", True),
        ("accelerate launch train.py", True),
        ("deepspeed --hostfile hosts train.py", True),
        ("python train.py --deepspeed config.json", False),
        ("torchrun --standalone train.py", False),
        ("torchrun --nnodes=1 train.py", False),
        ("torchrun --nnodes=16 train.py", True),
        ("torchrun --nnodes=1:4 train.py", False),
        ("torchrun --max-restarts 3 train.py", False),
        ("torchrun --max-restarts 0 train.py", True),
        ("python shard.py", False),
    ],
)
def test_a_launcher_shows_that_the_ranks_need_each_other(script, meet_once):
    job = parsed(pytorch(roles={name: role(command=script) for name in ("Master", "Worker")}))

    assert commands.ranks_meet_once(job) == meet_once
