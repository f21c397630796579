"""The caller's handle on the process that owns a cluster's programs and folder.

The supervisor lives in a session of its own and serves requests from a socket. When that socket
closes, because the caller is done or is dead, it ends every program and removes the folder. So
cleaning up depends on no signal handler and no `finally` in the caller.
"""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from localcluster.cache import cache_dir
from localcluster.errors import ClusterError
from localcluster.program import Program

_LOG_TAIL_LINES = 15


class ProgramRunner(ABC):
    """Starts and stops programs in one supervisor. Safe to share between threads."""

    def __init__(self, folder: Path, connection: Connection) -> None:
        self.folder = folder
        self._connection = connection
        self._lock = threading.Lock()

    def start(self, program: Program) -> None:
        """Start a program that is meant to run until it is stopped."""
        self._request("start", program)

    def stop(self, name: str) -> None:
        """Send SIGTERM to a program, if it runs, and wait for it to end."""
        self._request("stop", name)

    def run(self, program: Program) -> None:
        """Run a program to its end. Raises ClusterError, with its output, if it fails."""
        self._request("run", program)

    def check(self) -> None:
        """Raise ClusterError, with the end of its log, if a program has ended unasked."""
        for name, code in self._request("ended").items():
            raise ClusterError(
                f"{self.describe(name)} exited with status {code}:\n{self.log_tail(name)}"
            )

    def describe(self, program: str) -> str:
        """What to call one of this supervisor's programs in a message."""
        return program

    def log_tail(self, name: str) -> str:
        """A program's last words."""
        return _tail((self.folder / "logs" / f"{name}.log").read_text(errors="replace"))

    def _request(self, method: str, *arguments: object, descriptor: int | None = None) -> Any:
        with self._lock:
            try:
                self._connection.send((method, arguments))
                if descriptor is not None:
                    send_handle(self._connection, descriptor, None)
                reply = self._connection.recv()
            except (EOFError, OSError) as error:
                raise ClusterError(f"the cluster has ended{self._last_words()}") from error
        if isinstance(reply, ClusterError):
            raise reply
        return reply

    @abstractmethod
    def _last_words(self) -> str:
        """The end of the supervisor's own output, to append to a message."""


class NodeSupervisor(ProgramRunner):
    """Runs a further node's programs. The cluster's supervisor cleans up after it."""

    def __init__(self, folder: Path, connection: Connection, pid: int, output: Path) -> None:
        super().__init__(folder, connection)
        self.pid = pid
        """A process in this node's network namespace, as the first node numbers it."""
        self._output = output

    def describe(self, program: str) -> str:
        """Every node has the same programs, so the message names the node."""
        return f"{program} on {self.folder.name}"

    def close(self) -> None:
        """Tell the node to end, without waiting for it."""
        self._connection.close()

    def _last_words(self) -> str:
        try:
            return f":\n{_tail(self._output.read_text(errors='replace'))}"
        except FileNotFoundError:
            return ""


class Supervisor(ProgramRunner):
    """Owns a cluster's folder, and runs its control plane and its first real node.

    Given a `listener`, the programs run in namespaces and cgroups of their own, and connections
    to the listener are relayed to the API server in there.
    """

    def __init__(self, listener: socket.socket | None = None) -> None:
        ours, theirs = Pipe()
        super().__init__(Path(tempfile.mkdtemp(prefix="trainwarden-")).resolve(), ours)
        (self.folder / "logs").mkdir()
        descriptors = [theirs.fileno(), *([listener.fileno()] if listener else [])]
        role = "isolate" if listener else "serve"
        # Not in the folder, which is gone by the time a failure is noticed.
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "localcluster.supervisor_main", role]
                + [str(descriptor) for descriptor in descriptors],
                cwd=self.folder,
                env=os.environ | _environment(),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=descriptors,
                start_new_session=True,
            )

    def add_node(self, name: str) -> "NodeSupervisor":
        """Start a further node's supervisor inside this one's namespaces. Needs a `listener`."""
        folder = self.folder / "nodes" / name
        (folder / "logs").mkdir(parents=True)
        ours, theirs = Pipe()
        with theirs:
            pid = self._request("add_node", name, descriptor=theirs.fileno())
        return NodeSupervisor(folder, ours, pid, self.folder / "logs" / f"{name}.log")

    def close(self) -> None:
        """End every program, and wait until nothing is left."""
        self._connection.close()
        if self._process.wait() < 0:  # Killed before it could end its programs.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            shutil.rmtree(self.folder, ignore_errors=True)
        self._output.close()

    def _last_words(self) -> str:
        if self._output.closed:
            return ""
        self._output.seek(0)
        return f":\n{_tail(self._output.read())}"


def _environment() -> dict[str, str]:
    # Spelt out, since the supervisor starts in another folder and these may be relative.
    return {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        "TRAINWARDEN_CACHE_DIR": str(cache_dir()),
    }


def _tail(output: str) -> str:
    return "\n".join(output.splitlines()[-_LOG_TAIL_LINES:])
