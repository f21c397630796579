"""The caller's handle on the process that owns a cluster's programs and folder.

The supervisor lives in a session of its own and serves requests from a socket. When that socket
closes, because the caller is done or is dead, it ends every program and removes the folder. So
cleaning up depends on no signal handler and no `finally` in the caller.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import IO, Any

from localcluster.cache import cache_dir
from localcluster.errors import ClusterError

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
SUPERVISOR = (sys.executable, "-m", "localcluster.supervisor_main")
# The network is unshared before the supervisor starts, so its process id names that namespace.
NODE_SUPERVISOR = ("unshare", "--net", *SUPERVISOR, "isolate")

_LOG_TAIL_LINES = 15
# Starting takes seconds; this allows for a machine that is very busy.
_START_TIMEOUT_SECONDS = 180
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Program:
    """It runs in the cluster's folder, and of the caller's variables gets only GOGC."""

    executable: Path
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """What the program and its log are called."""
        return self.executable.name


def flags(values: Mapping[str, object]) -> list[str]:
    """Spell options the way Go programs take them."""
    return [f"--{name}={value}" for name, value in values.items()]


class Supervisor:
    """Starts and stops programs in one supervisor process. Safe to share between threads."""

    def __init__(
        self, folder: Path, connection: Connection, output: IO[str], place: str = ""
    ) -> None:
        self.folder = folder
        self._connection = connection
        self._output = output
        # Follows a program's name in messages, since every node has the same programs.
        self._place = place
        self._lock = threading.Lock()
        self._further: list[Supervisor] = []

    def start(self, program: Program) -> None:
        """Start a program that is meant to run until it is stopped."""
        self._request("start", program)

    def stop(self, name: str) -> None:
        """Send SIGTERM to a program, if it runs, and wait for it to end."""
        self._request("stop", name)

    def run(self, program: Program) -> None:
        """Run a program to its end. Raises ClusterError, with its output, if it fails."""
        self._request("run", program)

    def succeeds(self, probe: Program) -> bool:
        """Run a program to its end, and say whether it succeeded."""
        try:
            self.run(probe)
        except ClusterError:
            return False
        return True

    def check(self) -> None:
        """Raise ClusterError if a program has ended unasked, here or on a further node."""
        for name, code in self._request("ended").items():
            raise self._failure(name, f"exited with status {code}")
        for node in self._further:
            node.check()

    def wait_for(
        self, program: str, is_ready: Callable[[], bool], node: "Supervisor | None" = None
    ) -> None:
        """Wait for a program of this supervisor, or of `node`. Gives up if any program ends."""
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                problem = f"was not ready after {_START_TIMEOUT_SECONDS} s"
                raise (node or self)._failure(program, problem)
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def further_node(self, name: str) -> Iterator[tuple["Supervisor", int]]:
        """Start a node's supervisor inside this one's namespaces. Yields it and its process id."""
        folder = self.folder / "nodes" / name
        (folder / "logs").mkdir(parents=True)
        ours, theirs = Pipe()
        with ours, self._log(name).open("w+", errors="replace") as output:
            with theirs:
                pid = self._request("add_node", name, descriptor=theirs.fileno())
            self._further.append(Supervisor(folder, ours, output, f" on {name}"))
            yield self._further[-1], pid

    def _log(self, program: str) -> Path:
        return self.folder / "logs" / f"{program}.log"

    def _failure(self, program: str, problem: str) -> ClusterError:
        log = self._log(program).read_text(errors="replace")
        return ClusterError(f"{program}{self._place} {problem}:\n{_tail(log)}")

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

    def _last_words(self) -> str:
        if self._output.closed:
            return ""
        self._output.seek(0)
        return f":\n{_tail(self._output.read())}"


@contextmanager
def supervised(listener: socket.socket | None) -> Iterator[Supervisor]:
    """Start a supervisor in a new folder. Leaving the block waits until nothing is left of it.

    Given a `listener`, the programs run in namespaces and cgroups of their own, and connections
    to the listener are relayed to the API server in there.
    """
    folder = Path(tempfile.mkdtemp(prefix="trainwarden-")).resolve()
    (folder / "logs").mkdir()
    ours, theirs = Pipe()
    descriptors = [theirs.fileno(), *([listener.fileno()] if listener else [])]
    command = NODE_SUPERVISOR if listener else (*SUPERVISOR, "serve")
    # These are spelt out, since the supervisor starts in another folder and they may be relative.
    paths = {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        "TRAINWARDEN_CACHE_DIR": str(cache_dir()),
    }
    # Its output is not kept in the folder, which is gone by the time a failure is noticed.
    with tempfile.TemporaryFile("w+") as output:
        with theirs:
            process = subprocess.Popen(
                [*command, *map(str, descriptors)],
                cwd=folder,
                env=os.environ | paths,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                start_new_session=True,
            )
        try:
            yield Supervisor(folder, ours, output)
        finally:
            ours.close()
            if process.wait() < 0:  # It was killed before it could end its programs.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                shutil.rmtree(folder, ignore_errors=True)


def _tail(output: str) -> str:
    return "\n".join(output.splitlines()[-_LOG_TAIL_LINES:])
