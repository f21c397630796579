"""`trainwarden logs -l`."""

import pytest

from tests.support.cli import in_background
from tests.support.jobs import labelled, pytorch, role
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone  # `logs` changes every node.


def test_the_logs_of_a_sweep_are_merged_and_followed_until_all_jobs_end(
    api, cli, cluster, controller, logs, nodes
):
    def create(name, sweep="s", **spec):
        return api.create(
            labelled(pytorch(name, {"Master": role(1, "Never")}, **spec), sweep=sweep)
        )

    waiting = create("c", policy={"suspend": True})
    for job in (first := create("a"), create("b"), create("other", "t")):
        wait_until_running(api, job, 1)
    for name, text in (("b", "one"), ("a", "two"), ("other", "no"), ("b", "three")):
        logs.write(f"{name}-master-0", text)
    nodes.exit("a-master-0", 0)
    api.wait_for(first, "Succeeded")
    expected = ["[b/master-0] one", "[a/master-0] two", "[b/master-0] three"]

    result = cli("logs", "-l", "sweep=s")

    assert (result.returncode, result.stdout.splitlines()) == (0, expected)
    assert "c has no pods. It is Suspended" in result.stderr
    assert cli("logs", "-l", "sweep=s", "--tail=1").stdout.splitlines() == expected[1:]
    assert cli("logs", "-l", "sweep=s", "--replica=worker").returncode == 3
    assert cli("logs", "b").stdout == "[master-0] one\n[master-0] three\n"

    with in_background(cluster, api.namespace, "logs", "-f", "-lsweep=s") as (process, output):
        eventually(lambda: "--- a: Succeeded" in output())
        logs.write("b-master-0", "four")
        eventually(lambda: "four" in output())
        nodes.exit("b-master-0", 3)
        eventually(lambda: "--- b: Failed" in output())
        assert process.poll() is None
        api.delete(waiting)
        assert process.wait(30) == 0
        lines = [line for line in output().splitlines() if line.startswith("[")]
    assert lines == [*expected, "[b/master-0] four"]
