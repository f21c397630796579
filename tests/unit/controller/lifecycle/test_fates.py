"""What one pod's state means under each restart policy."""

import pytest

from controller.lifecycle.census import take_census
from controller.lifecycle.fates import Fate
from tests.support.jobs import mpi, pytorch, role
from tests.support.observations import (
    WAIT,
    condition,
    container,
    ended,
    exited,
    observe,
    pod,
)

W = "j-worker-0"
POLICIES = ("Never", "OnFailure", "Always", "ExitCode")
FAILED, RETRY, FREE = Fate.FAILED, Fate.RETRY, Fate.RETRY_FREE
PREEMPTED = [condition("DisruptionTarget", when=-20, reason="PreemptionByScheduler")]
SHUT_DOWN = [condition("DisruptionTarget", when=-5, reason="TerminationByKubelet")]

# One fate for all the policies, or one for each.
TASKS = {
    "pending": (pod(W, "Pending"), Fate.PENDING),
    "running": (pod(W), Fate.RUNNING),
    "being deleted": (pod(W, deleted=-5), Fate.TERMINATING),
    "exit 0": (ended(W, 0), Fate.SUCCEEDED),
    "exit 1": (ended(W, 1), (FAILED, RETRY, RETRY, FAILED)),
    "exit 127": (ended(W, 127), (FAILED, RETRY, RETRY, FAILED)),
    "exit 128": (ended(W, 128), (FAILED, RETRY, RETRY, RETRY)),
    "failed with no exit": (pod(W, "Failed"), (FAILED, RETRY, RETRY, RETRY)),
    "exit 0 after its deletion began": (ended(W, 0, -10, deleted=-20), Fate.TERMINATING),
    "exit 143 after its deletion began": (ended(W, 143, -10, deleted=-20), Fate.TERMINATING),
    "exit 0 as its deletion began": (ended(W, 0, -10, deleted=-10), Fate.TERMINATING),
    "exit 0 before its deletion": (ended(W, 0, -10, deleted=-9), Fate.SUCCEEDED),
    "exit 0 after preemption": (ended(W, 0, -10, conditions=PREEMPTED), FREE),
    "exit 1 after preemption": (ended(W, 1, -10, conditions=PREEMPTED), FREE),
    "exit 0 before preemption": (ended(W, 0, -21, conditions=PREEMPTED), Fate.SUCCEEDED),
    "evicted by the kubelet": (ended(W, 137, reason="Evicted"), (FAILED, FREE, FREE, FREE)),
    "exit 0 at a node's shutdown": (ended(W, 0, conditions=SHUT_DOWN), FREE),
    "gave up on the master": (pod(W, "Failed", init=[container(exited(1), WAIT)]), FREE),
    "killed in the wait": (pod(W, "Failed", init=[container(exited(137), WAIT)]), FREE),
}


def fate(job, worker):
    return take_census(observe(job, worker)).replicas[-1].fate


@pytest.mark.parametrize(("worker", "expected"), TASKS.values(), ids=TASKS)
def test_the_fate_of_a_training_pod(worker, expected):
    jobs = (pytorch(roles={"Master": role(), "Worker": role(1, policy)}) for policy in POLICIES)

    fates = tuple(fate(job, worker) for job in jobs)

    assert fates == (expected if isinstance(expected, tuple) else (expected,) * len(POLICIES))


@pytest.mark.parametrize(
    ("worker", "never", "on_failure"),
    [
        (ended(W, 0), Fate.ABANDONED, FREE),
        (ended(W, 1), Fate.ABANDONED, FREE),
        (ended(W, 137, reason="Evicted"), FAILED, FREE),
        (ended(W, 143, conditions=PREEMPTED), FREE, FREE),
    ],
)
def test_an_mpi_worker_has_no_result_and_only_an_eviction_ends_its_job(worker, never, on_failure):
    for policy, expected in (("Never", never), ("OnFailure", on_failure)):
        assert fate(mpi(roles={"Launcher": role(), "Worker": role(1, policy)}), worker) is expected
