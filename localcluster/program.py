"""The cluster's long-running programs: how one is described, and how a supervisor runs them."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from localcluster.errors import ClusterError

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_STOP_GRACE_SECONDS = 10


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


class Processes:
    """Programs by name, each writing to logs/<name>.log in the current folder."""

    def __init__(self) -> None:
        self._running: dict[str, subprocess.Popen[bytes]] = {}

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

    def start_supervisor(self, name: str, command: Sequence[str], descriptor: int) -> int:
        """Start another supervisor in nodes/`name`, with our environment. Return its process id."""
        with Path("logs", f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                command, cwd=Path("nodes", name), stdout=log, stderr=log, pass_fds=[descriptor]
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
