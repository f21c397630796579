"""What the agent and the detector make of ranks whose work is on a GPU."""

import re
import time
from pathlib import Path

import pytest

from tests.support.containers import REPLICA, STALL_SECONDS, Container
from tests.support.stock_scripts import HANG
from tests.support.waiting import eventually

SCRIPTS = Path(__file__).with_name("scripts")
# For importing a CUDA build from a cold disk, and starting NCCL.
START_SECONDS = 120
# PyTorch's default before 2.11. The agent leaves a user's own setting alone.
NO_COUNTERS = {"TORCH_FR_BUFFER_SIZE": 0, "TORCH_NCCL_TRACE_BUFFER_SIZE": 0}


def past_timeout(findings):
    return findings.stall and findings.stall.is_past_timeout


def messages(seen):
    return {each.stall.message for each in seen if each.stall}


def wait_for_output(container, words):
    """A detector that starts after this cannot take a slow start for the stall under test."""
    eventually(lambda: words in container.output or container.has_exited, START_SECONDS)
    assert words in container.output, container.output


def wait_for_heartbeats(container, ranks=1):
    def beat(rank):
        return container.reports_of(rank)[-1].event == "heartbeat"

    eventually(lambda: container.has_exited or all(map(beat, range(ranks))), START_SECONDS)
    assert not container.has_exited, container.output


class TestAHealthyLoop:
    @pytest.mark.parametrize(
        "variables",
        [{}, NO_COUNTERS, {"TORCH_NCCL_BLOCKING_WAIT": 1}],
        ids=("default", "no-counters", "blocking-wait"),
    )
    def test_it_is_no_stall(self, container, variables):
        container.torchrun(SCRIPTS / "healthy.py", "600", **variables)
        wait_for_heartbeats(container)

        enough = len(container.reports_of(0)) + 6
        seen = container.follow(container.watch(), lambda _: len(container.reports_of(0)) > enough)

        assert not messages(seen)
        assert variables or container.reports_of(0)[-1].counted

    def test_the_agent_does_not_slow_its_steps(self, python, device, tmp_path_factory):
        def median_step(agent):
            with Container(tmp_path_factory.mktemp("steps"), python, DEVICE=device) as container:
                container.torchrun(SCRIPTS / "healthy.py", "8", agent=agent)
                assert container.wait() == 0, container.output
                assert bool(container.reports(REPLICA)) == agent
                return float(re.search(r"median (\S+)", container.output)[1])

        without, with_agent = median_step(False), median_step(True)

        print(f"A step takes {without:.6f} s without the agent, and {with_agent:.6f} s with it")
        assert with_agent < 1.1 * without


class TestAKernelThatNeverEnds:
    @pytest.fixture
    def get_stuck(self, container, device):
        """A stuck CPU enters no collective, so there rank 0 waits for a second rank."""

        def start(place="item", timeout=600, **variables):
            script, ranks = SCRIPTS / "endless_kernel.py", 1 if device == "cuda" else 2
            container.torchrun(script, place, str(timeout), ranks=ranks, **variables)
            wait_for_output(container, "stuck at")
            return container.follow(container.watch(), past_timeout)[-1].stall

        return start

    def test_the_probe_keeps_saying_that_the_rank_waits(self, container, get_stuck):
        stall = get_stuck()

        assert "not started" not in stall.message, "only timing tells what a GPU has started"
        heard = len(container.reports_of(0))
        eventually(lambda: len(container.reports_of(0)) >= heard + 2)
        assert {(r.event, r.waits) for r in container.reports_of(0)[heard:]} == {("stalled", True)}

    def test_with_timing_the_rank_whose_gpu_is_behind_is_named(self, needs_gpu, get_stuck):
        stall = get_stuck(TORCH_NCCL_ENABLE_TIMING=1)

        assert stall.message.startswith(f"{REPLICA} (rank 0)")
        assert "not started" in stall.message

    @pytest.mark.parametrize("place", ["item", "backward"])
    def test_without_counters_it_is_still_a_hang(self, container, get_stuck, place):
        stall = get_stuck(place, **NO_COUNTERS)

        assert "endless_kernel.py" in stall.stacks
        eventually(lambda: container.reports_of(0)[-1].still > 3 * STALL_SECONDS)

    def test_it_is_found_before_the_groups_timeout_ends_it(self, container, get_stuck):
        get_stuck(timeout=20)
        stuck_at = float(re.search(r"stuck at ([\d.]+)", container.output)[1])
        assert time.time() - stuck_at < 20

        error = container.error(timeout=200)

        print(f"With a timeout of 20 s, the job ended after {time.time() - stuck_at:.0f} s")
        assert error.error_class == "CollectiveTimeout"


def test_a_cuda_graph_is_no_hang_while_its_steps_are_printed(container):
    container.torchrun(SCRIPTS / "graphs.py")
    wait_for_output(container, "step 1 ")  # So the probe has not broken the capture.
    tracker = container.watch()

    seen = container.follow(tracker, lambda _: "step 80 " in container.output)

    assert not messages(seen)
    (container.folder / "hang").touch()
    assert "graphs.py" in container.follow(tracker, past_timeout)[-1].stall.stacks


class TestTwoRanksOverGloo:
    """Gloo blocks the host, so these show nothing about NCCL."""

    SCRIPT = SCRIPTS / "shared_gpu.py"

    def test_the_rank_that_sleeps_is_named_with_its_line(self, container):
        container.torchrun(self.SCRIPT, "asleep", ranks=2)
        eventually(lambda: container.reports_of(0) and container.reports_of(1), START_SECONDS)

        stall = container.follow(container.watch(), past_timeout)[-1].stall

        line = self.SCRIPT.read_text().partition(HANG)[0].count("\n") + 1
        assert stall.message.startswith(f"{REPLICA} (rank 1) is in <module> (shared_gpu.py:{line})")

    def test_a_slow_gpu_is_named_if_its_host_waits_for_it(self, container):
        container.torchrun(self.SCRIPT, "slow-and-awaited", ranks=2)
        wait_for_heartbeats(container, ranks=2)

        seen = container.follow(container.watch(), lambda findings: findings.slow)

        assert seen[-1].slow.message.startswith(f"{REPLICA} (rank 1) is slow")
        assert not messages(seen)

    def test_a_slow_gpu_never_gets_its_peer_blamed(self, container):
        container.torchrun(self.SCRIPT, "slow", ranks=2)
        wait_for_heartbeats(container, ranks=2)

        enough = len(container.reports_of(0)) + 6
        seen = container.follow(container.watch(), lambda _: len(container.reports_of(0)) > enough)

        print(
            "The ranks' shares of waiting:", [container.reports_of(r)[-1].waiting for r in (0, 1)]
        )
        assert not messages(seen)
        assert not [each for each in seen if each.slow and "(rank 0) is slow" in each.slow.message]
