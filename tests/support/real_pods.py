"""Roles for the real node, and what its kubelet says of their containers."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from tests.support.jobs import role

FOREVER = "echo started; sleep 3600"


def runs(command, restart="Never", replicas=1, **options):
    """A role that runs a shell line. As PID 1 the shell ignores SIGTERM, so its grace is short."""
    options.setdefault("terminationGracePeriodSeconds", 1)
    return role(replicas, restart, command=command, **options)


def container_status(pod, name):
    """Empty until the kubelet has reported it."""
    status = pod["status"]
    statuses = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    return next((each for each in statuses if each["name"] == name), {})


def last_exit(pod, name):
    """How that container last ended, or None."""
    status = container_status(pod, name)
    states = (status.get(key, {}).get("terminated") for key in ("state", "lastState"))
    return next(filter(None, states), None)


def agent_timeout(seconds):
    """A hang timeout that only the agent can trip, since silence counts from a first match."""
    return {"hang-timeout": f"{seconds}s", "progress-pattern": "^no such line$"}


def kill_processes(pod):
    """Sends SIGKILL to all that runs in the pod's containers. Returns how many there were."""
    uid, name, killed = pod["metadata"]["uid"], pod["metadata"]["name"], 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # The pod's pause process has its cgroup too, but none of its environment.
            is_container = f"HOSTNAME={name}\0".encode() in (process / "environ").read_bytes()
            if is_container and uid in (process / "cgroup").read_text().replace("_", "-"):
                os.kill(int(process.name), signal.SIGKILL)
                killed += 1
    return killed
