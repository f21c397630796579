"""What one pod's state means under each restart policy."""

import pytest
from msgspec.structs import replace

from controller.api.pod import Timeline
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.replicas import Blame, match_replicas
from tests.support.jobs import mpi, pytorch, role
from tests.support.observations import (
    WAIT,
    at,
    condition,
    container,
    ended,
    exited,
    pod,
    snapshot,
    stamp,
)

W = "j-worker-0"
POLICIES = ("Never", "OnFailure", "Always", "ExitCode")
FAILED, RETRY, FREE = ReplicaState.FAILED, ReplicaState.RETRY, ReplicaState.RETRY_FREE
PREEMPTED = [condition("DisruptionTarget", when=-20, reason="PreemptionByScheduler")]
SHUT_DOWN = [condition("DisruptionTarget", when=-5, reason="TerminationByKubelet")]

# One state for all the policies, or one for each.
TASKS = {
    "pending": (pod(W, "Pending"), ReplicaState.PENDING),
    "running": (pod(W), ReplicaState.RUNNING),
    "being deleted": (pod(W, deleted=-5), ReplicaState.TERMINATING),
    "exit 0": (ended(W, 0), ReplicaState.SUCCEEDED),
    "exit 1": (ended(W, 1), (FAILED, RETRY, RETRY, FAILED)),
    "exit 127": (ended(W, 127), (FAILED, RETRY, RETRY, FAILED)),
    "exit 128": (ended(W, 128), (FAILED, RETRY, RETRY, RETRY)),
    "failed with no exit": (pod(W, "Failed"), (FAILED, RETRY, RETRY, RETRY)),
    "exit 0 after its deletion began": (ended(W, 0, -10, deleted=-20), ReplicaState.TERMINATING),
    "exit 143 after its deletion began": (
        ended(W, 143, -10, deleted=-20),
        ReplicaState.TERMINATING,
    ),
    "exit 0 as its deletion began": (ended(W, 0, -10, deleted=-10), ReplicaState.TERMINATING),
    "exit 0 before its deletion": (ended(W, 0, -10, deleted=-9), ReplicaState.SUCCEEDED),
    "exit 0 after preemption": (ended(W, 0, -10, conditions=PREEMPTED), FREE),
    "exit 1 after preemption": (ended(W, 1, -10, conditions=PREEMPTED), FREE),
    "evicted by the kubelet": (ended(W, 137, reason="Evicted"), (FAILED, FREE, FREE, FREE)),
    "exit 0 at a node's shutdown": (ended(W, 0, conditions=SHUT_DOWN), FREE),
    "killed at a node's shutdown": (ended(W, 143, conditions=SHUT_DOWN, reason="Terminated"), FREE),
    "turned away by a node that shuts down": (pod(W, "Failed", reason="NodeShutdown"), FREE),
    **{
        f"evicted for its own {what}": (
            ended(W, 0, reason="Evicted", message=words),
            (FAILED, RETRY, RETRY, RETRY),
        )
        for what, words in {
            "container": 'Container pytorch exceeded its local ephemeral storage limit "1Mi". ',
            "pod": "Pod ephemeral local storage usage exceeds the total limit of containers 1Mi. ",
            "emptyDir": 'Usage of EmptyDir volume "scratch" exceeds the limit "1Mi". ',
        }.items()
    },
    "gave up on the master": (pod(W, "Failed", init=[container(exited(1), WAIT)]), FREE),
    "killed in the wait": (pod(W, "Failed", init=[container(exited(137), WAIT)]), FREE),
}


def state(job, worker):
    return match_replicas(snapshot(job, worker), Blame()).all[-1].state


@pytest.mark.parametrize(("worker", "expected"), TASKS.values(), ids=TASKS)
def test_the_state_of_a_training_pod(worker, expected):
    jobs = (pytorch(roles={"Master": role(), "Worker": role(1, policy)}) for policy in POLICIES)

    states = tuple(state(job, worker) for job in jobs)

    assert states == (expected if isinstance(expected, tuple) else (expected,) * len(POLICIES))


@pytest.mark.parametrize(
    ("worker", "never", "on_failure"),
    [
        (ended(W, 0), ReplicaState.ABANDONED, FREE),
        (ended(W, 1), ReplicaState.ABANDONED, FREE),
        (ended(W, 137, reason="Evicted"), FAILED, FREE),
        (ended(W, 143, conditions=PREEMPTED), FREE, FREE),
    ],
)
def test_an_mpi_worker_has_no_result_and_only_an_eviction_ends_its_job(worker, never, on_failure):
    for policy, expected in (("Never", never), ("OnFailure", on_failure)):
        assert state(mpi(roles={"Launcher": role(), "Worker": role(1, policy)}), worker) is expected


def watched(*versions):
    """The cached pod after a watch has shown each of these versions, a second apart."""
    cached = None
    for second, version in enumerate(versions):
        cached = replace(version, timeline=Timeline()).following(cached, at(second))
    return cached


def without_grace(version, **fields):
    """As after the kubelet's final delete, or a delete that came after the pod's end."""
    metadata = replace(version.metadata, deletion_grace_period_seconds=0, **fields)
    return replace(version, metadata=metadata)


LONE = pytorch(roles={"Worker": role(1, "Never")})


@pytest.mark.parametrize("skew", [-3600, -3, 0, 3, 3600])
def test_the_order_of_an_exit_and_a_deletion_is_the_order_in_which_we_saw_them(skew):
    both = without_grace(ended(W, 0, skew, deleted=0))

    assert state(LONE, watched(pod(W), ended(W, 0, skew), both)) is ReplicaState.SUCCEEDED
    assert state(LONE, watched(pod(W), pod(W, deleted=0), both)) is ReplicaState.TERMINATING


@pytest.mark.parametrize(
    ("observed", "expected"),
    [(0, ReplicaState.TERMINATING), (1, ReplicaState.SUCCEEDED), (2, ReplicaState.TERMINATING)],
)
def test_seen_together_an_exit_came_first_only_if_its_kubelet_knew_of_no_deletion(
    observed, expected
):
    both = without_grace(ended(W, 0, deleted=0, observedGeneration=observed), generation=2)

    assert state(LONE, watched(both)) is expected


def test_a_node_that_is_an_hour_slow_cannot_pass_a_deleted_pod_off_as_long_finished():
    bound = [condition("PodScheduled", when=-60)]
    slow = ended(W, 0, -3600, deleted=0, conditions=bound, startTime=stamp(-3660))

    assert state(LONE, watched(without_grace(slow))) is ReplicaState.TERMINATING


@pytest.mark.parametrize("later", [ended(W, 137), ended(W, 0, conditions=PREEMPTED), pod(W)])
def test_the_first_end_that_we_saw_is_final(later):
    assert state(LONE, watched(pod(W), ended(W, 0), later)) is ReplicaState.SUCCEEDED
