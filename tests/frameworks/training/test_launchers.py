"""A hung rank is named and restarted under other launchers, and on the oldest PyTorch."""

from pathlib import Path

from tests.support.examples import TIMEOUT
from tests.support.kinds import replica_specs
from tests.support.side_by_side import Scenario, runs
from tests.support.stock_scripts import blames, documents, hung_at, pod_of

OLDEST, NEWEST = "example.test/pytorch:2.4", "example.test/pytorch:2.13"
TRANSFORMERS = "example.test/transformers:5"


def hung(name, image, file_name, command, *, replica="master-0", rank=1, step=6):
    """The job has one pod, unless the rank that hangs is in a worker."""
    text = (Path(__file__).with_name("scripts") / file_name).read_text()

    def job(folder):
        scripts, job = documents(
            "transformers-trainer.yaml", folder, text, [(rank, step)], hang_timeout="20s"
        )
        words = command.format("/scripts/train.py").split()
        pod_of(job)["containers"][0].update(image=image, command=words)
        if replica == "master-0":
            del replica_specs(job)["Worker"]
        return [scripts, job]

    def play(run):
        run.follow_to_end(TIMEOUT, restarts=1)
        return step, lambda message: blames(message, replica, rank, text)

    return Scenario(name, job, play)


def assert_is_named_and_restarted(run):
    step, is_blamed = run.result
    began = hung_at(run.folder, step)
    # A lone rank that prints nothing is named only as the timeout acts.
    assert all(is_blamed(message) for at, message in run.stalls if at > began)
    assert (run.state, run.restart_count) == ("Succeeded", 1)
    [cause] = run.restart_causes
    assert "a hang" in cause
    assert is_blamed(cause)


@runs(
    # It first trains in silence for longer than the timeout, since 2.4 counts no gloo collectives.
    hung("oldest", OLDEST, "ddp.py", "torchrun {} 32 0", replica="worker-0", step=30),
    hung("newest", NEWEST, "ddp.py", "torchrun {} 10 0", replica="worker-0"),
    hung("spawn", NEWEST, "spawned.py", "python {}"),
    hung("accelerate-1", TRANSFORMERS, "accelerated.py", "accelerate launch {}", rank=0),
    # The flag chooses the launcher for several processes. The script keeps them on the CPU.
    hung(
        "accelerate-2",
        TRANSFORMERS,
        "accelerated.py",
        "accelerate launch --multi_gpu --num_processes=2 {}",
    ),
)
def test_a_hung_rank_is_named_and_restarted(run):
    assert_is_named_and_restarted(run)


@runs(hung("dataloader", NEWEST, "ddp.py", "torchrun {} 10 1", replica="worker-0"))
def test_a_stuck_dataloader_is_named_by_its_workers_own_line(run):
    assert_is_named_and_restarted(run)
    assert "__getitem__" in run.restart_causes[0]
