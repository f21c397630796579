"""The supervisor process. See `supervisor` for its promises."""

import contextlib
import shutil
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path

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


def main(role: str, requests: str) -> None:
    """Own the current folder, and everything started in it."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    folder = Path.cwd()
    try:
        serve(Connection(int(requests)))
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
