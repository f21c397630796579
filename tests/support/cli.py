"""The `trainwarden` command as a process."""

import os
import subprocess
import sys

COMMAND = (sys.executable, "-m", "trainwarden")
NO_LISTENERS = ("--health-probe-bind-address=0", "--metrics-bind-address=0")


def environment(**variables):
    """Ours, without what could lead to another cluster or dress a pipe up as a terminal."""
    foreign = ("KUBE", "FORCE_COLOR", "TTY_", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return {**kept, **{name: str(value) for name, value in variables.items()}}


def trainwarden(*arguments, command=COMMAND, cwd=None, **variables):
    """Runs it to its end."""
    return subprocess.run(
        [*command, *arguments],
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
