"""Stops and resumes leave the same weights, bit for bit, as a run that was never stopped."""

import pytest

# An epoch has four steps, so these are its first, a middle and its last, and one after a resume.
STOPS = (1, 3, 4, 5)
BY_EPOCH = {"eval_strategy": "epoch"}
BY_STEPS = {"eval_strategy": "steps", "eval_steps": 3, "save_strategy": "steps", "save_steps": 2}


def check(job, ranks, options):
    job.ranks, job.options = ranks, options
    starts = [job.stop_at(step) for step in STOPS] + [job.end()]

    assert [pod.progress.first_step for pod in starts] == [0, *STOPS]
    assert [pod.progress.resumed.step for pod in starts[1:]] == list(STOPS)
    assert [pod.notices for pod in starts] == [{}] * len(starts)
    assert starts[-1].weights == job.unbroken()


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (2, {"arguments": BY_EPOCH, "accumulate": 2}),
        (1, {"arguments": BY_STEPS, "resume": "last"}),
    ],
)
def test_transformers(transformers, ranks, options):
    check(transformers, ranks, options)


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (2, {"accumulate": 2, "checkpoints": {}}),
        (1, {"package": "pytorch_lightning", "arguments": {"val_check_interval": 3}}),
        (1, {"loader": "augmented", "arguments": {"max_steps": 11}}),
        (
            1,
            {
                "loader": "generator",
                "resume": "last",
                "checkpoints": {"dirpath": "out", "save_last": True},
            },
        ),
        (1, {"loader": "workers"}),
        (1, {"loader": "persistent"}),
        (1, {"loader": "stream"}),
        (1, {"manual": True}),
    ],
    ids=["ddp", "old-name", "augmented", "generator", "workers", "persistent", "stream", "manual"],
)
def test_lightning(lightning, ranks, options):
    check(lightning, ranks, options)
