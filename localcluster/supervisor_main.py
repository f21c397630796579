"""The supervisor process. See `supervisor` for its promises."""

import contextlib
import os
import shutil
import signal
import socket
import sys
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from localcluster import isolation, network, relay
from localcluster.errors import ClusterError
from localcluster.processes import Processes

_MYSELF = (sys.executable, "-m", "localcluster.supervisor_main")


def serve(connection: Connection) -> None:
    """Answer requests until the caller hangs up."""
    with contextlib.closing(Processes()) as processes, contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            reply: object
            try:
                if method == "add_node":
                    reply = _add_node(processes, recv_handle(connection), *arguments)
                else:
                    reply = getattr(processes, method)(*arguments)
            except (OSError, ClusterError) as error:
                reply = ClusterError(str(error))
            connection.send(reply)


def _add_node(processes: Processes, requests: int, name: str) -> int:
    """Start a further node's supervisor, which serves the socket `requests`."""
    try:
        isolation.SHARED_FOLDER.mkdir(exist_ok=True)
        isolation.SHARED_FOLDER.chmod(0o1777)  # Pods may run as any user.
        # The network is unshared first, so that the process id that we return is inside it.
        command = [*isolation.UNSHARE_NETWORK, *_MYSELF, "isolate-further", str(requests)]
        return processes.start_supervisor(name, command, requests)
    finally:
        os.close(requests)


def main(role: str, *arguments: str) -> None:
    """Play one of five roles.

    `serve` runs programs on the host. `isolate` stays on the host, to clean up after a copy of
    itself that runs them `inside` the first node's namespaces. From in there, `isolate-further`
    and `inside-further` do the same for each further node.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if role == "inside":
        requests, listener, trees = arguments
        isolation.furnish(trees, network.NODE_NAME)
        relay.start(
            socket.socket(fileno=int(listener)),
            (network.API_SERVICE_ADDRESS, network.API_SERVICE_PORT),
        )
        serve(Connection(int(requests)))
        return

    folder = Path.cwd()
    if role == "inside-further":
        requests, trees = arguments
        isolation.furnish(trees, folder.name, shared=[isolation.SHARED_FOLDER])
        serve(Connection(int(requests)))
        return

    descriptors = [int(argument) for argument in arguments]
    if role == "isolate-further":
        inside = [*_MYSELF, "inside-further", *arguments]
        isolation.run_isolated(inside, folder.name, descriptors, keep_network=True)
        return

    try:
        if role == "isolate":
            inside = [*_MYSELF, "inside", *arguments]
            isolation.run_isolated(inside, folder.name, descriptors)
        else:
            serve(Connection(descriptors[0]))
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
