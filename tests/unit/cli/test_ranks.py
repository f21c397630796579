"""Which replica a rank's number means."""

import pytest

from tests.support import trainjobs
from tests.support.jobs import mpi, pytorch, role, with_gpus
from tests.support.observations import parsed
from trainwarden.jobs.ranks import replica_of_rank
from trainwarden.terminal import NoAnswerError


def running(command, **spec):
    roles = {"Master": 1, "Worker": 2}.items()
    roles = {name: role(n, command=command, container=with_gpus(4)) for name, n in roles}
    return parsed(pytorch(roles=roles, **spec))


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (running("python train.py", nprocPerNode="8"), "worker-1"),
        (running("torchrun --nproc-per-node=2 train.py"), "worker-0"),
        (running("torchrun train.py", nprocPerNode="gpu"), "master-0"),
        (parsed(mpi(slotsPerWorker=2)), "worker-1"),
        (parsed(mpi(mpiImplementation="MPICH", runLauncherAsWorker=True)), "worker-1"),
        (trainjobs.merged(trainjobs.runtime(), trainer={"numNodes": 4}), "node-0-2"),
    ],
)
def test_rank_two(job, expected):
    assert replica_of_rank(job, 2) == expected


def test_a_rank_that_the_spec_does_not_place_is_refused():
    elastic = pytorch(elasticPolicy={"minReplicas": 1, "maxReplicas": 3})
    for document, rank, words in ((pytorch(), 3, "ranks 0 to 2"), (elastic, 0, "no fixed ranks")):
        with pytest.raises(NoAnswerError, match=words):
            replica_of_rank(parsed(document), rank)
