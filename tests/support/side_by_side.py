"""Jobs that run for minutes and mostly sleep, so that the tests of a file run theirs together.

A test names its jobs with `@runs(...)`. Each job gets a namespace and a thread, and the test gets
the finished `Run`. tests/frameworks/training/conftest.py has the fixtures.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.api import condition, state
from tests.support.cli import COMMAND, trainwarden
from tests.support.examples import log_so_far, submit
from tests.support.lifecycle import name_of, restarts_of


@dataclass(frozen=True)
class Scenario:
    name: str
    # Given a folder of the host's that the job may mount, returns its documents. The job is last.
    documents: Callable[[Path], list[dict]]
    # Follows the job until there is enough to judge. The job is deleted afterwards.
    play: Callable[["Run"], object]


def runs(*scenarios):
    """Gives the test each of them as `run`. Tests of one file that name the same one share it."""
    ids = [each.name for each in scenarios]
    return pytest.mark.parametrize("run", scenarios, ids=ids, indirect=True)


class Run:
    """What one job did. Times are the host's, which is also the clock of the node and of files."""

    def __init__(self, scenario, api, kubeconfig, folder):
        self.scenario, self.api, self.folder = scenario, api, folder
        self._kubeconfig = kubeconfig
        # Every version of the job, with the time at which it was first seen.
        self.versions = []
        self.events = []
        # As they were at the end: each pod's log, and the output of `trainwarden logs`.
        self.logs = {}
        self.shown = ""
        # What `scenario.play` returned.
        self.result = None
        self._story = []

    def carry_out(self):
        self._add(submit(self.api, self.scenario.documents(self.folder)))
        try:
            self.result = self.scenario.play(self)
        finally:
            self._keep_logs()
            self.shown = self.cli("logs", name_of(self.job)).stdout
            self.events = self.api.events(self.job)
            self.api.delete(self.job)

    def follow(self, until, timeout):
        """Returns whether `until()` came true. If not, the test's assertions say what is amiss."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            for version in self.api.history(self.job, may_skip=True):
                self._add(version)
            if until():
                return True
            time.sleep(0.5)
        self._note(f"the test gave up after {timeout} s")
        return False

    def follow_to_end(self, timeout, restarts=0):
        """Stops early if the job restarts more often than expected, since it may never end."""
        self.follow(lambda: self.has_ended or self.restart_count > restarts, timeout)

    def cli(self, *arguments):
        # A new interpreter, because multiprocessing cannot wait for forks in several threads.
        namespace = f"--namespace={self.api.namespace}"
        return trainwarden(*arguments, namespace, command=COMMAND, KUBECONFIG=self._kubeconfig)

    def log(self, replica):
        return log_so_far(self.api, f"{name_of(self.job)}-{replica}")

    @property
    def job(self):
        return self.versions[-1][1]

    @property
    def state(self):
        return state(self.job)

    @property
    def message(self):
        return _message_of(self.job)

    @property
    def has_ended(self):
        return self.state in ("Succeeded", "Failed")

    @property
    def restart_count(self):
        return restarts_of(self.job)[0]

    @property
    def restart_causes(self):
        """The last five."""
        return [each["cause"] for each in restarts_of(self.job)[1]]

    @property
    def stalls(self):
        """The time and the message of each version that was Blocked as NoProgress."""
        return [
            (at, _message_of(job))
            for at, job in self.versions
            if state(job) == "Blocked" and condition(job, "Blocked")["reason"] == "NoProgress"
        ]

    def time_of(self, wanted):
        """When the job was first in that state."""
        return next(at for at, job in self.versions if state(job) == wanted)

    def story(self):
        """The job's conditions in order, the ends of its logs at each turn, and its events."""
        events = (f"event {e['reason']} x{e['count']}: {e['message']}" for e in self.events)
        causes = (f"restart: {cause}" for cause in self.restart_causes)
        return "\n".join((*self._story, *events, *causes))

    def _add(self, version):
        before = _summary_of(self.job) if self.versions else ""
        self.versions.append((time.time(), version))
        if _summary_of(version) != before:
            self._note(_summary_of(version))
            # The next attempt replaces the pods, and their logs go with them.
            if self.state == "Restarting" and not before.startswith("Restarting"):
                self._keep_logs(shown=1500)

    def _keep_logs(self, shown=4000):
        self.logs = {name: log_so_far(self.api, name) for name in self.api.children(self.job)}
        for name, log in self.logs.items():
            self._note(f"--- {name}\n" + log[-shown:].replace("\r", "\\r"))

    def _note(self, text):
        self._story.append(f"[{time.time() - self.versions[0][0]:4.0f} s] {text}")


def _message_of(job):
    return condition(job, state(job))["message"] if state(job) else ""


def _summary_of(job):
    reason = state(job) and condition(job, state(job))["reason"]
    return f"{state(job)}/{reason}: {_message_of(job)}"
