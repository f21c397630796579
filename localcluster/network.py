"""The cluster's addresses. All but loopback exist only in the real nodes' own namespaces."""

import socket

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
