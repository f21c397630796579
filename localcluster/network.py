"""The cluster's addresses, and the commands that wire its real nodes together.

All addresses but loopback exist only in the real nodes' own namespaces. Each node has a bridge in
its network namespace. A veth pair joins each further node's bridge to the first node's, so all
nodes and pods share one subnet and pods need no routes to each other.
"""

import socket
from dataclasses import dataclass
from ipaddress import IPv4Network

LOOPBACK = "127.0.0.1"
SERVICE_RANGE = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
API_SERVICE_PORT = 443
POD_RANGE = "10.244.0.0/16"
NODE_ADDRESS = "10.244.0.1"
"""The first node's bridge: its address, its pods' gateway and the cluster's DNS server."""
NODE_NAME = "local"
BRIDGE = "cluster0"
DOMAIN = "cluster.local"

_POD_NETWORK = IPv4Network(POD_RANGE)
_NODE_RANGES = tuple(_POD_NETWORK.subnets(new_prefix=20))
MAX_NODES = len(_NODE_RANGES)

# busybox cannot name the second end of a veth pair, so it gets the kernel's first free name.
_UPLINK = "veth0"


@dataclass(frozen=True)
class NodeNetwork:
    """One node's place in the network. Its commands are arguments for `ip`."""

    index: int
    """0 for the first node, which also runs the control plane and DNS."""
    addresses: IPv4Network
    """The first of these is the node's own, and the others are for its pods."""

    @property
    def name(self) -> str:
        """The name of the Node, and its hostname."""
        return f"{NODE_NAME}-{self.index + 1}" if self.index else NODE_NAME

    @property
    def address(self) -> str:
        """The address of the node's bridge, which is its pods' gateway."""
        return str(self.addresses[1])

    def cni_config(self) -> object:
        """Puts pods on the node's bridge, with addresses from the node's range."""
        pod_range = {
            "subnet": POD_RANGE,
            "rangeStart": str(self.addresses[2]),
            "rangeEnd": str(self.addresses[-2]),
            "gateway": self.address,
        }
        bridge = {
            "type": "bridge",
            "bridge": BRIDGE,
            "isDefaultGateway": True,
            "ipam": {"type": "host-local", "ranges": [[pod_range]]},
        }
        return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}

    def create_bridge(self) -> list[str]:
        """Run on this node. The first node's bridge also answers for the `kubernetes` Service."""
        api_service = f"{API_SERVICE_ADDRESS}/32"
        return [
            "link set lo up",
            f"link add {BRIDGE} type bridge",
            # Left to itself a bridge borrows a pod's MAC address, and changes it as pods go.
            f"link set {BRIDGE} address 02:00:00:00:00:{self.index + 1:02x}",
            f"address add {self.address}/{_POD_NETWORK.prefixlen} dev {BRIDGE}",
            f"link set {BRIDGE} up",
            f"route add {api_service} via {NODE_ADDRESS}"
            if self.index
            else f"address add {api_service} dev {BRIDGE}",
        ]

    def create_link(self, pid: int) -> list[str]:
        """Run on the first node. `pid` is a process in this node's network namespace."""
        return [
            f"link add {self.name} type veth",
            f"link set {_UPLINK} netns {pid}",
            f"link set {self.name} master {BRIDGE}",
            self.set_link(up=True),
        ]

    def attach_link(self) -> list[str]:
        """Run on this node, after `create_link`."""
        return [f"link set {_UPLINK} master {BRIDGE}", f"link set {_UPLINK} up"]

    def set_link(self, *, up: bool) -> str:
        """Run on the first node. While the link is down, no packet enters or leaves this node."""
        return f"link set {self.name} {'up' if up else 'down'}"


def plan(count: int) -> list[NodeNetwork]:
    """Divide the pod range between `count` nodes. A single node gets all of it."""
    if not 1 <= count <= MAX_NODES:
        raise ValueError(f"a cluster has 1 to {MAX_NODES} real nodes, not {count}")
    ranges = _NODE_RANGES[:count] if count > 1 else (_POD_NETWORK,)
    return [NodeNetwork(index, addresses) for index, addresses in enumerate(ranges)]


def reserve_port() -> socket.socket:
    """Hold a free loopback port, so that no other cluster or connection can take it.

    The API server binds the same port with SO_REUSEPORT. While it is down, connections are
    refused, since this socket does not listen.
    """
    reservation = socket.socket()
    reservation.bind((LOOPBACK, 0))
    # Only after the bind: set before it, the kernel may pick a port that is already shared.
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return reservation
