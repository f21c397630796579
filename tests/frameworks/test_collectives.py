"""Each framework finds its peers from the controller's variables alone, and they work together.

No rank could print these results by itself.
"""

import re

import pytest

from tests.support.examples import log_so_far, submit, succeeds
from tests.support.lifecycle import name_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("controller")


def reports(api, file_name, *pods):
    """Runs an example to success. Returns each pod's `rank R of N: text` as (R, N, text)."""
    job = submit(api, file_name)
    succeeds(api, job)

    def report(pod):  # The job may end a moment before a worker has printed.
        log = log_so_far(api, f"{name_of(job)}-{pod}")
        line = re.search(r"rank (\d+) of (\d+): (.+)\n", log)
        assert line, log
        return int(line[1]), int(line[2]), line[3]

    return [eventually(lambda pod=pod: report(pod)) for pod in pods]


def test_tensorflow_averages_the_workers_gradients(api):
    found = reports(api, "tensorflow-mirrored.yaml", "worker-0", "worker-1")

    assert found == [(0, 2, "slope 1.500"), (1, 2, "slope 1.500")]


def test_xgboost_learns_from_the_data_of_all_ranks(api):
    found = reports(api, "xgboost-train.yaml", "master-0", "worker-0", "worker-1")

    text = found[0][2]
    assert found == [(rank, 3, text) for rank in range(3)]
    squares = [float(word) for word in text.split()[1:]]
    assert squares == pytest.approx([0.5**2, 1.5**2, 2.5**2], abs=0.1)


def test_jax_sums_across_processes(api):
    found = reports(api, "jax-psum.yaml", "worker-0", "worker-1", "worker-2")

    assert found == [(rank, 3, "sum 111") for rank in range(3)]


@pytest.mark.parametrize("file_name", ["paddle-allreduce.yaml", "mxnet-kvstore.yaml"])
def test_workers_agree_on_their_ranks_and_sum(api, file_name):
    found = reports(api, file_name, "worker-0", "worker-1")

    # These two hand out ranks by themselves, whatever a pod's index.
    assert sorted(found) == [(0, 2, "sum 11"), (1, 2, "sum 11")]
