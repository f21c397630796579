"""`trainwarden demo` on the real node."""

import pytest

from localcluster import why_no_real_node
from tests.support.cli import COMMAND, trainwarden
from tests.support.tiers import cannot_run

pytestmark = pytest.mark.alone


@pytest.mark.timeout(900)  # It may be the first to need the images.
def test_the_demo_shows_what_the_jobs_print():
    if reason := why_no_real_node():
        cannot_run("e2e", reason)

    result = trainwarden("demo", command=COMMAND)

    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert "simulated" not in result.stdout
    for line in (
        "master-0 | rank 0 step 0 loss",
        "worker-1 | rank 2 step 200 loss",
        "master-0 | all 3 ranks hold the same weights",
        "| pi is about 3.14159265",
        "master-0 | attempt 2 has done step 3",
        "Saved step ",
        "Attempt 1 took steps 1 to ",
        " to 120.",
    ):
        assert result.stdout.count(line) == 1, result.stdout
    assert "Restarting in place after a hang" in result.stdout
    assert "worker-0 (rank 1) is in load_batch (train.py:11)" in result.stdout
