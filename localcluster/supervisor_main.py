"""The supervisor process, and its relay to the API server. `supervisor` has its guarantees."""

import contextlib
import os
import shutil
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from localcluster import isolation, network
from localcluster.errors import ClusterError
from localcluster.program import Processes

_CHUNK_BYTES = 256 * 1024
_MYSELF = (sys.executable, "-m", "localcluster.supervisor_main")


def _start_relay(listener: socket.socket, target: tuple[str, int]) -> None:
    """Relay every connection to `target`, in the background, for the life of this process.

    A socket stays in the network namespace in which it was made. So a listener from the host's
    loopback leads into a node's namespace, with no interface or route on the host.
    """
    threading.Thread(target=_accept, args=(listener, target), daemon=True).start()


def _accept(listener: socket.socket, target: tuple[str, int]) -> None:
    while True:
        with contextlib.suppress(ConnectionAbortedError):
            client, _ = listener.accept()
            threading.Thread(target=_relay, args=(client, target), daemon=True).start()


def _relay(client: socket.socket, target: tuple[str, int]) -> None:
    with client, contextlib.suppress(OSError), socket.create_connection(target) as server:
        requests = threading.Thread(target=_copy, args=(client, server), daemon=True)
        requests.start()
        _copy(server, client)
        requests.join()


def _copy(source: socket.socket, destination: socket.socket) -> None:
    with contextlib.suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(_CHUNK_BYTES):
            destination.sendall(chunk)
    with contextlib.suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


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
        _start_relay(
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
