"""The agent in real frameworks, as local processes. No cluster is started."""

import json
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from localcluster import conda
from localcluster.cache import no_progress
from localcluster.images import WORKLOADS
from tests.support.ranks import install_agent
from tests.support.saving import LocalJob
from tests.support.tiers import needed_by

SCRIPTS = Path(__file__).parent / "scripts"


class Forked:
    """One of the server's processes, with as much of Popen as a pod uses."""

    def __init__(self, server, pod, script, cwd):
        self._code = pod.folder / "code"
        order = {"script": script, "cwd": cwd, "log": pod.log, "code": self._code}
        print(json.dumps(order | {"variables": pod.variables}, default=str), file=server.stdin)
        self.pid = int(server.stdout.readline())

    def poll(self):
        text = self._code.read_text() if self._code.exists() else ""
        return int(text) if text else None


class TrainingJob(LocalJob):
    def __init__(self, folder, server, script):
        super().__init__(folder)
        self.script = SCRIPTS / script
        self.options, self.ranks = {}, 1
        self._server, self._requests = server, 0

    def start(self, variables=None, folders=(), **options):
        """`folders` are the pods' working directories, if they do not share one."""
        text = json.dumps(self.options | options)
        pods = self.pods(self.ranks, OPTIONS=text, **variables or {})
        if options.get("last_rank_has_no_agent"):
            del pods[-1].variables["TRAINWARDEN_JOB_UID"]
        for rank, pod in enumerate(pods):
            cwd = folders[rank] if folders else self.volume
            pod.process = Forked(self._server, pod, self.script, cwd)
        return pods

    def paused_at(self, step, **options):
        pods = self.start(pause_at=step, **options)
        for pod in pods:
            pod.until_printed("paused;")
        return pods

    def go(self, pods):
        for pod in pods:
            (pod.folder / "control/go").touch()

    def save(self, pods, hold=600):
        """Asks paused pods, and lets them go on. Returns the first one's last answer."""
        self._requests += 1
        for pod in pods:
            pod.ask(self._requests, hold)
        for pod in pods:
            assert pod.answer(self._requests, is_last=False).result == "accepted", pod.text
        self.go(pods)
        answers = [pod.answer(self._requests) for pod in pods]
        assert len({each.result for each in answers}) == 1
        return answers[0]

    def stop_at(self, step, **options):
        """Runs the job until it has saved that step, and stops it. Returns its first pod."""
        pods = self.paused_at(step, **options)
        answer = self.save(pods)
        assert (answer.result, answer.why) == ("saved", "")
        assert answer.checkpoint.step == step
        for pod in pods:
            os.kill(pod.process.pid, signal.SIGTERM)
        assert [pod.wait() for pod in pods] == [143] * len(pods)
        assert f"step {step + 1} of stage {options.get('stage', 0)};" not in pods[0].text
        for pod in pods:
            # A data loader's workers would take some seconds to notice.
            with suppress(ProcessLookupError):
                os.killpg(pod.process.pid, signal.SIGKILL)
        return pods[0]

    def end(self, pods=None, code=0, **options):
        """Waits for those pods, or for new ones, to exit. Returns the first."""
        pods = pods or self.start(**options)
        assert pods[0].wait() == code, pods[0].text[-6000:]
        assert code or [pod.wait() for pod in pods] == [0] * len(pods), pods[-1].text[-6000:]
        pods[0].weights = re.findall(r"weights (\w+);", pods[0].text)
        return pods[0]

    def unbroken(self, **options):
        """The weights of a run elsewhere, in which the agent neither saves nor resumes."""
        (folder := self.folder / "unbroken").mkdir()
        off = {"TRAINWARDEN_JOB_UID": None, "TRAINWARDEN_RESUME": None}
        weights = self.end(variables=off, folders=[folder] * self.ranks, **options).weights
        assert weights
        return weights


@pytest.fixture(scope="session")
def python():
    with needed_by("frameworks"):
        return conda.install(WORKLOADS["transformers"].environment, no_progress) / "bin/python"


@pytest.fixture(scope="session")
def server(python, tmp_path_factory):
    variables = {
        "PYTHONPATH": str(install_agent(tmp_path_factory.mktemp("agent"))),
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "TRAINWARDEN_LOG": "/proc/self/fd/2",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([python, SCRIPTS / "server.py"], env=variables, **pipes) as process:
        yield process


@pytest.fixture
def transformers(server, tmp_path):
    with TrainingJob(tmp_path, server, "with_transformers.py") as job:
        yield job


@pytest.fixture
def lightning(server, tmp_path):
    with TrainingJob(tmp_path, server, "with_lightning.py") as job:
        yield job


@pytest.fixture(params=["transformers", "lightning"])
def job(request):
    return request.getfixturevalue(request.param)
