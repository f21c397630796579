"""The GPU tier: real ranks with the agent on one GPU, and no cluster.

GPU_PYTHON names the Python that runs the scripts. With GPU_DEVICE=cpu they run over gloo, with
stand-ins for the GPU's work, which checks these tests but says nothing about a GPU.
"""

import os
import subprocess

import pytest

from localcluster import conda
from localcluster.cache import no_progress
from localcluster.images import WORKLOADS
from tests.support.containers import Container
from tests.support.tiers import SKIP_PREFIX

_FIND_GPU = """
import sys, torch
if not torch.version.cuda:
    sys.exit(f"its PyTorch {torch.__version__} is not a CUDA build")
if not torch.cuda.is_available():
    sys.exit("its PyTorch finds no GPU")
"""


@pytest.fixture(scope="session")
def device():
    name = os.environ.get("GPU_DEVICE", "cuda")
    if name not in ("cuda", "cpu"):
        pytest.exit(f"GPU_DEVICE must be cuda or cpu, not {name!r}", pytest.ExitCode.USAGE_ERROR)
    return name


@pytest.fixture(scope="session")
def python(device):
    """Skips even in CI, which is not expected to have a GPU."""
    chosen = os.environ.get("GPU_PYTHON")
    if device == "cpu":
        environment = WORKLOADS["transformers"].environment
        return chosen or conda.install(environment, no_progress) / "bin/python"
    chosen = chosen or "python3"
    if problem := _why_no_gpu(chosen):
        pytest.skip(
            f"{SKIP_PREFIX}gpu: {chosen} cannot use a GPU ({problem}). On a machine that has one, "
            "run `make test-gpu GPU_PYTHON=PATH` with a Python that has a CUDA build of PyTorch"
        )
    return chosen


def _why_no_gpu(python):
    try:
        result = subprocess.run([python, "-c", _FIND_GPU], capture_output=True, text=True)
    except OSError as error:
        return error.strerror
    last_line = result.stderr.strip().rpartition("\n")[2]
    return (last_line or f"it exited with code {result.returncode}") if result.returncode else None


@pytest.fixture
def needs_gpu(device):
    if device == "cpu":
        pytest.skip("the CPU has no stand-in for this")


@pytest.fixture
def container(python, device, tmp_path):
    with Container(tmp_path, python, DEVICE=device) as container:
        yield container
