"""The stock scripts on a GPU, whose bars reach the log only as a container runtime lets them."""

import subprocess

import pytest

from tests.support.stock_scripts import FAULTS, Schedule, lightning, trainer
from tests.support.waiting import eventually

# The bar fills more than one record, and the evaluation outlasts the hang timeout.
SCHEDULE = Schedule(rounds=1, steps=300, evaluation_batches=60, seconds=0.1, ranks=1)
_FIND = "import sys; from importlib.util import find_spec; sys.exit(not find_spec(sys.argv[1]))"


@pytest.mark.parametrize(
    ("script", "package", "launcher"),
    [
        (trainer(SCHEDULE), "transformers", "torchrun"),
        (lightning(SCHEDULE, tqdm=True), "lightning", "torchrun"),
        (trainer(SCHEDULE), "transformers", "accelerate"),
    ],
    ids=("transformers", "lightning", "accelerate-launch"),
)
def test_its_rank_speaks_and_is_never_taken_for_hung(container, python, script, package, launcher):
    if subprocess.run([python, "-c", _FIND, package]).returncode:
        pytest.skip(f"{python} lacks {package}: install transformers, accelerate and lightning")
    (container.folder / "train.py").write_text(script.text)
    (container.folder / "faults.py").write_text(FAULTS)

    # The variables are those that the controller would set.
    if launcher == "torchrun":
        container.torchrun("train.py", PET_NNODES=1)
    else:
        container.run("-m", "accelerate.commands.launch", "--num_processes=1", "train.py", RANK=0)
    eventually(lambda: (container.folder / "starts").exists() or container.has_exited, 120)
    seen = container.follow(container.watch(), lambda _: container.has_exited, timeout=120)

    assert container.wait() == 0, container.output
    assert not [each.stall.message for each in seen if each.stall and each.stall.is_past_timeout]
    assert {each.rank for each in container.reports("master-0") if each.event == "heartbeat"} == {0}
    assert script.full_bar in container.output
