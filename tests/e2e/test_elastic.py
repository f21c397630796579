"""An elastic PyTorchJob trains on while its workers come and go."""

import re
from itertools import groupby

import pytest

from tests.support.examples import TIMEOUT, log_so_far, submit, succeeds
from tests.support.jobs import example
from tests.support.lifecycle import states, uid_of
from tests.support.waiting import eventually

WORKER = "pytorch-elastic-worker-{}".format


def steps(api, index):
    """The world size, number and slope of each step that a worker has made."""
    lines = re.findall(
        r"rank \d+ of (\d+): step (\d+) slope (\S+)\n", log_so_far(api, WORKER(index))
    )
    return [(int(size), int(step), float(slope)) for size, step, slope in lines]


def wait_until_training(api, workers):
    def all_in_one_world():
        for index in range(workers):
            sizes = [size for size, _, _ in steps(api, index)]
            assert sizes[-3:] == [workers] * 3, log_so_far(api, WORKER(index))
        return True

    eventually(all_in_one_world, TIMEOUT, interval=0.5)


@pytest.mark.timeout(4 * TIMEOUT)
def test_training_survives_a_scale_up_and_a_scale_down(api, controller):
    scripts, job = example("pytorch-elastic.yaml")
    scripts["data"]["steps"] = str(10**9)  # It ends when we say so.
    job["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = 1
    job = submit(api, [scripts, job])
    wait_until_training(api, 1)
    first = api.children(job)[WORKER(0)]

    for workers in (2, 1):
        api.patch(job, {"spec": {"replicas": workers}}, subresource="scale")
        wait_until_training(api, workers)
        api.wait_for_pods(job, workers, "Running")
    api.patch(scripts, {"data": {"steps": "100"}})
    succeeds(api, job)

    sizes, numbers, slopes = zip(*steps(api, 0), strict=True)
    assert [size for size, _ in groupby(sizes)] == [1, 2, 1]
    assert list(numbers) == sorted(numbers), "it started over"
    assert slopes[-1] == pytest.approx(3, abs=0.01)
    last = api.refresh(first)
    assert uid_of(last) == uid_of(first)
    assert last["status"]["containerStatuses"][0]["restartCount"] == 0
    assert "Restarting" not in states(api, job)
