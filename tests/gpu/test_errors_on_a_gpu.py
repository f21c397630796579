"""The errors of a real CUDA and NCCL, as their logs are read."""

from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("scripts") / "errors.py"


def test_nccls_last_error_is_quoted_when_two_ranks_share_a_gpu(needs_gpu, container):
    container.torchrun(SCRIPT, "none", ranks=2)

    error = container.error()

    assert "Duplicate GPU detected" in error.line
    assert error.error_class != "Exception"


def test_a_rank_that_waits_for_a_late_rank_0_has_failed_its_rendezvous(container, device):
    container.torchrun(SCRIPT, "late-rank-0", ranks=2)

    assert container.error().error_class == "RendezvousFailed"
    assert device == "cpu" or "ncclUniqueId" in container.output


def test_running_out_of_memory(container, device):
    container.torchrun(SCRIPT, "memory")

    error = container.error()

    assert error.error_class == ("GpuOutOfMemory" if device == "cuda" else "OutOfMemory")
    assert error.location.startswith("errors.py:")


@pytest.mark.parametrize("fault", ["index", "index-then-collective"])
def test_a_flood_of_assertions_does_not_displace_the_error(container, device, fault):
    container.torchrun(SCRIPT, fault)

    error = container.error()

    if device == "cuda":
        assert container.output.count("Assertion") > 10
        assert error.error_class == "GpuAssertion"
    else:
        assert error.line.startswith("IndexError")
