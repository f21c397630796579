"""The supervisor process. See `supervisor` for its promises."""

import contextlib
import shutil
import signal
import socket
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from localcluster import isolation, network, relay
from localcluster.errors import ClusterError
from localcluster.processes import Processes


def serve(connection: Connection) -> None:
    """Answer requests until the caller hangs up."""
    with contextlib.closing(Processes()) as processes, contextlib.suppress(EOFError, OSError):
        while True:
            method, arguments = connection.recv()
            try:
                reply = getattr(processes, method)(*arguments)
            except (OSError, ClusterError) as error:
                reply = ClusterError(str(error))
            connection.send(reply)


def main(role: str, *arguments: str) -> None:
    """Play one of three roles.

    `serve` runs programs on the host. `isolate` stays on the host, to clean up after a copy of
    itself that runs them `inside` the node's namespaces.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if role == "inside":
        requests, listener, trees = arguments
        isolation.furnish(trees)
        relay.start(
            socket.socket(fileno=int(listener)),
            (network.API_SERVICE_ADDRESS, network.API_SERVICE_PORT),
        )
        serve(Connection(int(requests)))
        return

    folder = Path.cwd()
    descriptors = [int(argument) for argument in arguments]
    try:
        if role == "isolate":
            inside = [sys.executable, "-m", "localcluster.supervisor_main", "inside", *arguments]
            isolation.run_isolated(inside, folder.name, descriptors)
        else:
            serve(Connection(descriptors[0]))
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
