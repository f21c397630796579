"""Stock scripts under `recovery: auto` lose no step to a planned stop, and never end early."""

import re
from itertools import pairwise

from bench.stock import LIGHTNING, TRAINER, StockJob
from tests.support.examples import TIMEOUT
from tests.support.side_by_side import Scenario, runs


def stopped(name, script):
    def documents(folder):
        job = StockJob(name, folder, script)
        return job.documents({"recovery": "auto"}, STEP_SECONDS=0.3)

    def play(run):
        starts = StockJob(name, run.folder).starts

        def wait_for_start(number):
            assert run.follow(lambda: len(starts()) >= number, TIMEOUT)

        wait_for_start(1)
        on_request = run.cli("checkpoint", name)
        run.api.delete(next(iter(run.api.children(run.job).values())))
        wait_for_start(2)
        run.cli("suspend", name)
        run.cli("resume", name)
        wait_for_start(3)
        cancelled = run.cli("cancel", name)
        run.follow_to_end(TIMEOUT, restarts=1)
        return on_request, cancelled

    return Scenario(name, documents, play)


@runs(stopped("trainer", TRAINER), stopped("lightning", LIGHTNING))
def test_each_stop_saves_the_last_step(run):
    job, (on_request, cancelled) = StockJob("", run.folder), run.result
    starts = job.starts()

    assert on_request.returncode == 0, on_request.stderr
    assert int(re.search(r"Saved step (\d+)", on_request.stdout)[1]) in starts[0]
    assert [min(after) - max(before) for before, after in pairwise(starts)] == [1, 1]
    assert f"cancelled. Saved step {max(starts[-1])} " in cancelled.stdout
    assert (run.state, job.published()) == ("Failed", [])
