"""How real nodes are named and addressed, and which counts are refused."""

from itertools import combinations

import pytest

from localcluster import Cluster, Nodes, network


def test_a_single_node_has_the_whole_pod_range() -> None:
    [node] = network.plan(1)
    assert (node.name, node.address) == ("local", network.NODE_ADDRESS)
    assert str(node.addresses) == network.POD_RANGE


def test_nodes_share_no_address_and_dns_stays_on_the_first() -> None:
    nodes = network.plan(network.MAX_NODES)
    assert nodes[0].address == network.NODE_ADDRESS
    assert not any(a.addresses.overlaps(b.addresses) for a, b in combinations(nodes, 2))


@pytest.mark.parametrize(
    ("nodes", "count"),
    [(Nodes.REAL, 0), (Nodes.REAL, network.MAX_NODES + 1), (Nodes.SIMULATED, 2)],
)
def test_an_impossible_count_is_refused(nodes: Nodes, count: int) -> None:
    with pytest.raises(ValueError, match=r"real.nodes"):
        Cluster(nodes, real_nodes=count)
