"""Logs as a kubelet serves them, and real processes with the probe that write to them."""

import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from controller.agent.injection import agent_files
from controller.api.logs import RankWatch
from controller.api.objects import Metadata
from controller.api.pod import Pod
from controller.api.times import parse_time
from controller.logs.lines import RawLine
from controller.logs.ranks.detector import RankDetector
from controller.logs.ranks.reports import reports_of
from controller.logs.reader import LogReader


class Logs:
    """The logs of one job's pods, by replica."""

    def __init__(self, *replicas):
        self.pods = {name: Pod(metadata=Metadata(name=f"job-{name}")) for name in replicas}
        self.lines = {name: [] for name in replicas}
        self.unreadable = set()
        self.reads = 0
        self.clock = time.monotonic

    def tracker(self, stall_seconds, report_after=None, hang_timeout=None, ended=()):
        """A new detector, which `self.reader` feeds from now on."""
        limits = stall_seconds, report_after, hang_timeout
        detector = RankDetector(RankWatch(self.pods, None, 0, *limits, ended))
        self.reader = LogReader([detector], self.read, self.clock)
        return detector

    def read(self, pod, query):
        self.reads += 1
        name, since = pod.removeprefix("job-"), parse_time(query.get("sinceTime"))
        if name in self.unreadable:
            return None
        tail = self.lines[name][-query["tailLines"] :]
        lines = (f"{at.isoformat()} {text}\n" for at, text in tail if not since or at >= since)
        return "".join(lines).encode()[: query["limitBytes"]]

    def text(self, name):
        return "\n".join(text for _, text in self.lines[name])

    def reports(self, name):
        return reports_of(RawLine(*line) for line in self.lines[name][:])


def install_agent(folder):
    """As the ConfigMap has it: the agent's own files, and not the package around them."""
    folder.mkdir(exist_ok=True)
    for name, text in agent_files().items():
        (folder / name).write_text(text)
    return folder


def rendezvous():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}


class Processes(Logs):
    """Each replica is a real process, with a stall limit of one second."""

    def __init__(self, folder, *replicas):
        super().__init__(*replicas)
        self.folder = folder
        self.processes = {}
        self._agent = install_agent(folder / "agent")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # torchrun's ranks have sessions of their own, and it ends them on SIGTERM.
        for process in self.processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        for process in self.processes.values():
            process.wait()

    def start(self, name, *command, **variables):
        environment = {
            "PATH": os.defpath,
            "PYTHONPATH": self._agent,
            "PYTHONUNBUFFERED": 1,
            "OMP_NUM_THREADS": 1,
            "TRAINWARDEN_STALL_SECONDS": 1,
            "TRAINWARDEN_CONTROL": self.folder,
            **variables,
        }
        self.processes[name] = process = subprocess.Popen(
            ["sh", "-c", 'export TRAINWARDEN_LOG="${LOG-/proc/$$/fd/2}"; exec "$@"', "-", *command],
            env={key: str(value) for key, value in environment.items()},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

        def copy():
            with process.stdout:
                for line in process.stdout:
                    self.lines[name].append((datetime.now(UTC), line.rstrip("\n")))

        threading.Thread(target=copy, daemon=True).start()

    def follow(self, tracker, until, timeout=40):
        """Polls at the tracker's own pace until a condition holds. Returns all its findings."""
        seen, deadline = [], time.monotonic() + timeout
        while time.monotonic() < deadline:
            pause = self.reader.poll(datetime.now(UTC))
            seen.append(tracker.findings)
            if until(tracker.findings):
                return seen
            time.sleep(pause)
        tails = "\n".join(self.text(name)[-1500:] for name in self.lines)
        raise AssertionError(f"the findings are still {tracker.findings}\n{tails}")
