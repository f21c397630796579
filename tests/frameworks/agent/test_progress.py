"""Steps and losses, from frameworks and from plain loops."""

import re
import textwrap

import pytest


def test_a_framework_reports_its_steps_total_and_loss(job):
    pod = job.end(variables={"TRAINWARDEN_JOB_UID": None, "TRAINWARDEN_RESUME": None}, accumulate=2)

    first, *_, last = pod.records("progress")
    assert (first.step, first.is_over, first.total) == (0, False, last.total)
    assert (last.step, last.is_over) == (last.total, True)
    assert last.source in job.script.name
    assert 0 < float(last.loss) < 10
    assert last.rate > 0 < last.trained
    assert not list(job.volume.rglob("*.trainwarden"))


def test_the_loss_is_the_one_that_transformers_logs(transformers):
    pod = transformers.end(accumulate=2, arguments={"logging_steps": 10})

    logged = re.search(r"'loss': '?([\d.]+)", pod.text)[1]
    assert float(pod.progress.loss) == pytest.approx(float(logged), rel=1e-3)


def test_a_loss_that_is_not_a_number_is_reported_though_training_succeeds(job):
    assert job.end(nan_from=9).progress.loss == "nan"


def test_manual_optimization_counts_batches(lightning):
    last = lightning.end(manual=True).progress

    assert (last.step, last.total) == (12, 12)


LOOPS = {
    "two optimizers": ("for _ in range(7): adam.step(); sgd.step()", 0, 7),
    "resumed": (
        """
        adam.state[weight].update(
            step=torch.tensor(40.0), exp_avg=torch.ones(1), exp_avg_sq=torch.ones(1)
        )
        for _ in range(3): adam.step()
        """,
        40,
        43,
    ),
    "two stages": ("for each in [adam] * 5 + [sgd] * 30: each.step()", 0, 35),
    "compiled": (
        """
        torch.compile(adam.step, backend="eager")()
        for _ in range(2): sgd.step()
        """,
        0,
        2,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_plain_loop_is_counted_by_its_optimizer(transformers, name):
    job, (loop, first_step, step) = transformers, LOOPS[name]
    job.script = job.folder / "loop.py"
    job.script.write_text(
        "import atexit, torch\n"
        "weight = torch.nn.Parameter(torch.ones(1)); weight.grad = torch.ones(1)\n"
        "adam, sgd = torch.optim.Adam([weight]), torch.optim.SGD([weight], 0.1)\n"
        f"{textwrap.dedent(loop)}\n"
        # The server's forks would skip this.
        "atexit._run_exitfuncs()"
    )

    pod = job.end()

    last = pod.progress
    assert (last.source, last.first_step, last.step, last.total) == (
        "optimizer",
        first_step,
        step,
        None,
    )
    assert "Warning" not in pod.text
