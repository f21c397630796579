"""The `trainwarden` command as a process."""

import os
import pty
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.forks import Fork

# A new interpreter, for the tests of how the program starts, what it imports or what it weighs.
COMMAND = (sys.executable, "-m", "trainwarden")
NO_LISTENERS = ("--health-probe-bind-address=0", "--metrics-bind-address=0")


def environment(**variables):
    """Ours, without what could lead to another cluster or dress a pipe up as a terminal."""
    foreign = ("KUBE", "FORCE_COLOR", "TTY_", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return {**kept, **{name: str(value) for name, value in variables.items()}}


def trainwarden(*arguments, command=None, cwd=None, **variables):
    """Runs it to its end, as a fork unless `command` says which program to start."""
    if command is None:
        return _run_fork(arguments, environment(**variables), cwd)
    return subprocess.run(
        [*command, *arguments],
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def _run_fork(arguments, env, cwd):
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        process = Fork(arguments, env=env, cwd=cwd, stdout=stdout.name, stderr=stderr.name)
        try:
            code = process.wait()
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, code, stdout.read(), stderr.read())


def on_terminal(cluster, namespace, *arguments, columns=80, **variables):
    """What a terminal of that width gets."""
    ours, theirs = pty.openpty()
    env = environment(KUBECONFIG=cluster.kubeconfig, COLUMNS=columns, **variables)
    with subprocess.Popen([*COMMAND, *arguments, f"-n{namespace}"], env=env, stdout=theirs):
        os.close(theirs)
        screen = b""
        # Linux ends a terminal's output with an error.
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(65536):
                screen += chunk
    return screen.decode()


def as_user(cluster, namespace):
    """A function that runs a command against that namespace, as an administrator."""
    return lambda *arguments, **variables: trainwarden(
        *arguments, f"--namespace={namespace}", KUBECONFIG=cluster.kubeconfig, **variables
    )


@contextmanager
def in_background(cluster, namespace, *arguments):
    """Yields the process, and a function that returns all that it has printed so far."""
    with (
        tempfile.NamedTemporaryFile("a") as output,
        subprocess.Popen(
            [*COMMAND, *arguments, f"--namespace={namespace}"],
            env=environment(KUBECONFIG=cluster.kubeconfig),
            stdout=output,
            stderr=output,
            # As at a prompt. In a script's background it would inherit that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        try:
            yield process, Path(output.name).read_text
        finally:
            process.kill()
