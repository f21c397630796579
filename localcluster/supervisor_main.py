"""The supervisor process, and its relay to the API server. `supervisor` has its guarantees."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from localcluster import isolation, network
from localcluster.errors import ClusterError
from localcluster.supervisor import NODE_SUPERVISOR, SUPERVISOR, SYSTEM_PATH, Program

_CHUNK_BYTES = 256 * 1024
_STOP_GRACE_SECONDS = 10


class Processes:
    """Programs by name, each writing to logs/<name>.log. A request names one of these methods."""

    def __init__(self, requests: str) -> None:
        self._connection = Connection(int(requests))
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def serve(self) -> None:
        """Answer requests until the caller hangs up."""
        with contextlib.closing(self), contextlib.suppress(EOFError, OSError):
            while True:
                method, arguments = self._connection.recv()
                try:
                    reply = getattr(self, method)(*arguments)
                except (OSError, ClusterError) as error:
                    reply = ClusterError(str(error))
                self._connection.send(reply)

    def start(self, program: Program) -> None:
        """Start a program, unless it runs already."""
        if program.name in self._running:
            return
        with Path("logs", f"{program.name}.log").open("ab") as log:
            self._running[program.name] = subprocess.Popen(
                [program.executable, *program.arguments],
                env=_environment_of(program),
                stdout=log,
                stderr=log,
            )

    def add_node(self, name: str) -> int:
        """Start a further node's supervisor, for the socket that follows. Return its process id."""
        with (
            Connection(recv_handle(self._connection)) as requests,
            Path("logs", f"{name}.log").open("ab") as log,
        ):
            isolation.SHARED_FOLDER.mkdir(exist_ok=True)
            isolation.SHARED_FOLDER.chmod(0o1777)  # Pods may run as any user.
            self._running[name] = subprocess.Popen(
                [*NODE_SUPERVISOR, str(requests.fileno())],
                cwd=Path("nodes", name),
                stdout=log,
                stderr=log,
                pass_fds=[requests.fileno()],
            )
        return self._running[name].pid

    def run(self, program: Program) -> None:
        """Run a program to its end."""
        result = subprocess.run(
            [program.executable, *program.arguments],
            env=_environment_of(program),
            capture_output=True,
            text=True,
        )
        if result.returncode:
            command = " ".join([program.name, *program.arguments])
            raise ClusterError(f"{command} failed: {result.stderr.strip()}")

    def stop(self, name: str) -> None:
        """End a program, gracefully if it will."""
        if process := self._running.get(name):
            process.terminate()
            try:
                process.wait(_STOP_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            del self._running[name]

    def ended(self) -> dict[str, int]:
        """The exit status of each program that has ended without being stopped."""
        codes = {name: process.poll() for name, process in self._running.items()}
        return {name: code for name, code in codes.items() if code is not None}

    def close(self) -> None:
        """Kill every program: their state is about to be deleted, so grace would buy nothing."""
        for process in self._running.values():
            process.kill()
        for process in self._running.values():
            process.wait()


def _environment_of(program: Program) -> dict[str, str]:
    return {"PATH": SYSTEM_PATH, "GOGC": os.environ.get("GOGC", "100"), **program.environment}


def _accept(listener: socket.socket) -> None:
    """Relay every connection to the API server.

    A socket stays in the network namespace in which it was made. So a listener from the host's
    loopback leads into a node's namespace, with no interface or route on the host.
    """
    target = network.API_SERVICE_ADDRESS, network.API_SERVICE_PORT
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


def _serve_inside(trees: str, requests: str, listener: str | None = None) -> None:
    """Only the first node has a listener."""
    if listener:
        isolation.furnish(trees, network.NODE_NAME)
        threading.Thread(
            target=_accept, args=[socket.socket(fileno=int(listener))], daemon=True
        ).start()
    else:
        isolation.furnish(trees, Path.cwd().name, shared=[isolation.SHARED_FOLDER])
    Processes(requests).serve()


def main(role: str, *arguments: str) -> None:
    """Play one of three roles.

    `serve` runs programs on the host. `isolate` makes a node's namespaces and cgroups, and stays
    outside them, to clean up after a copy of itself that runs the programs `inside`.
    """
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if role == "inside":
        _serve_inside(*arguments)
        return
    folder = Path.cwd()
    try:
        if role == "isolate":
            isolation.run_isolated([*SUPERVISOR, "inside"], folder.name, arguments)
        else:
            Processes(*arguments).serve()
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
