"""The demo's unhappy endings. test_wheel.py has the happy one, and the e2e tier the real one."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.cli import COMMAND, environment, trainwarden
from tests.support.leftovers import processes_of

# The fixture skips these tests on a machine that cannot run a cluster.
pytestmark = [pytest.mark.usefixtures("kubectl_path"), pytest.mark.alone]

_WRONG_HOPES_AND_NO_ROOT = """
import os
from trainwarden import cli
from trainwarden.demo import acts

os.geteuid = lambda: 1000
acts.ACTS = (
    acts.Act("broken-volume", "This one should succeed", "Succeeded"),
    acts.Act("broken-selector", "This one should be blocked", "Blocked"),
)
cli.main()
"""


def test_it_says_why_nodes_are_simulated_and_fails_for_a_job_that_surprises():
    result = trainwarden("demo", command=(sys.executable, "-c", _WRONG_HOPES_AND_NO_ROOT))

    assert "No real node: a real node needs " in result.stdout
    assert "nothing is executed" in result.stdout
    assert "Expected Succeeded, but the job is Failed." in result.stdout
    assert result.stderr == "Error: these jobs did not do as expected: broken-volume\n"
    assert result.returncode == 1


@pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=lambda it: it.name)
def test_an_interrupted_demo_leaves_nothing(tmp_path_factory, ending):
    temporary = tmp_path_factory.mktemp("demo")
    with subprocess.Popen(
        [*COMMAND, "demo", "--simulated"],
        env=environment(TMPDIR=temporary),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as demo:
        try:
            assert any(line.startswith("$ kubectl apply") for line in demo.stdout)
            [folder] = temporary.iterdir()
            assert "kube-apiserver" in processes_of(folder)
            os.killpg(demo.pid, ending)  # The whole group, as a terminal does.
            _, errors = demo.communicate(timeout=120)
        finally:
            demo.kill()

    assert (demo.returncode, errors) == (128 + ending, "")
    assert not processes_of(folder)
    assert not list(temporary.iterdir())
