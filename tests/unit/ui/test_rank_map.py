"""Which of a job's ranks stand out."""

import pytest

from controller.logs.ranks.reports import Report
from controller.views.ranks import Heard, rank_map
from tests.support.jobs import pytorch, role
from tests.support.observations import NOW, container, exited, parsed, pod, status_of

PODS = [pod(f"j-worker-{n}", spec={"nodeName": f"node-{n // 2}"}) for n in range(4)]


def job(processes="2"):
    roles = {"Worker": role(4, command="torchrun train.py")}
    return parsed(pytorch(roles=roles, nprocPerNode=processes), status=status_of("Running"))


def stalled(rank, *stack):
    return Heard(f"worker-{rank // 2}", Report("stalled", rank=rank, stack=stack))


def odd(found):
    return [(cell.name, cell.status) for cell in found.odd]


def test_without_agents_the_spec_places_the_ranks():
    found = rank_map(job(), PODS, (), NOW)

    ranks = {node: [cell.rank for cell in cells] for node, cells in found.by_node.items()}
    assert ranks == {"node-0": [0, 1, 2, 3], "node-1": [4, 5, 6, 7]}
    assert (found.counts, found.odd, found.stacks) == ({"running": 8}, [], [])


def test_a_rank_that_is_elsewhere_than_most_stands_out_and_its_stack_comes_first():
    heard = [stalled(rank, "load" if rank == 5 else "all_reduce", "main") for rank in range(8)]

    found = rank_map(job(), PODS, heard, NOW)

    assert odd(found) == [("worker-2 (rank 5)", "different")]
    assert [(group.who, group.frames) for group in found.stacks] == [
        ("worker-2 (rank 5)", (("load", True), ("main", False))),
        ("ranks 0-4,6-7", (("all_reduce", False), ("main", False))),
    ]


def test_without_a_majority_no_rank_is_called_different():
    heard = [stalled(rank, f"place {rank % 2}") for rank in range(8)]

    assert rank_map(job(), PODS, heard, NOW).odd == []


@pytest.mark.parametrize(("failed", "expected"), [(1, 2), (3, 0)])
def test_a_failure_stands_out_only_as_the_exception(failed, expected):
    ended = [pod(each.name, "Failed", container(exited(1))) for each in PODS[:failed]]
    heard = [stalled(0, "from before its end")]

    found = rank_map(job(), [*ended, *PODS[failed:]], heard, NOW)

    assert (len(found.odd), found.counts["failed"], found.stacks) == (expected, 2 * failed, [])


def test_a_missing_pod_shows_and_an_absurd_number_of_ranks_is_one_mark():
    found = rank_map(job("999999999"), PODS[1:], (), NOW)

    assert (odd(found), sum(found.counts.values())) == ([("worker-0", "not-running")], 4)
