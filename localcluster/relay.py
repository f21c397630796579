"""Carries connections from the host into the real node's network namespace.

A socket stays in the namespace it was made in. So a listener made on the host's loopback and
handed to a process inside is a door between the two, with no interface or route on the host.
"""

import contextlib
import socket
import threading

_CHUNK_BYTES = 256 * 1024


def start(listener: socket.socket, target: tuple[str, int]) -> None:
    """Relay every connection to `target`, in the background, for the life of this process."""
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
