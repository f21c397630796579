"""A job whose pods are local processes with the agent, and the controller's side of its saves."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from controller.logs.progress.records import NoticeRecord, ProgressRecord, SaveRecord
from controller.logs.records import split_record
from tests.support.ranks import install_agent, rendezvous
from tests.support.waiting import eventually

_RECORDS = {"progress": ProgressRecord, "notice": NoticeRecord, "save": SaveRecord}
HOLD = 600


class LocalPod:
    """Its control and scratch volumes are folders, and its log is a file."""

    def __init__(self, folder, agent, variables):
        self.folder, self._agent = folder, agent
        self.process = None
        for name in ("control", "scratch"):
            (folder / name).mkdir(parents=True)
        self.log = folder / "log"
        self.log.touch()
        own = {
            "PATH": os.defpath,
            "OMP_NUM_THREADS": 1,
            "PYTHONUNBUFFERED": 1,
            "HF_HUB_OFFLINE": 1,
            "TRAINWARDEN_CONTROL": folder / "control",
            "TRAINWARDEN_SCRATCH": folder / "scratch",
            "TRAINWARDEN_STALL_SECONDS": 2,
            **variables,
        }
        self.variables = {name: str(value) for name, value in own.items() if value is not None}

    def run(self, *command, cwd):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                ["sh", self._agent / "run.sh", *command],
                env=self.variables,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def text(self):
        return self.log.read_text(errors="replace")

    def records(self, event):
        """Those that the controller has a type for are read as it reads them."""
        texts = (split_record(line)[1] for line in self.text.split("\n")[:-1])
        found = [text for text in texts if text and json.loads(text).get("event") == event]
        return [msgspec.json.decode(text, type=_RECORDS.get(event, dict)) for text in found]

    @property
    def notices(self):
        return {each.reason: each.detail for each in self.records("notice")}

    @property
    def progress(self):
        return self.records("progress")[-1]

    def until(self, condition, timeout=60):
        try:
            return eventually(condition, timeout=timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.text[-6000:]}") from None

    def until_printed(self, text):
        self.until(lambda: self.process.poll() is not None or text in self.text)
        assert text in self.text, self.text[-6000:]

    def ask(self, number, hold=HOLD):
        (self.folder / "control/new").write_text(f"{number} {hold}")
        (self.folder / "control/new").replace(self.folder / "control/save")

    def answers(self, number):
        return [each for each in self.records("save") if each.request == number]

    def answer(self, number, *, is_last=True):
        def found():
            return [e for e in self.answers(number) if not is_last or e.result != "accepted"]

        return self.until(found, timeout=30)[0]

    def pre_stop(self, seconds=25, *own_hook, shell="sh"):
        command = [shell, self._agent / "pre-stop.sh", str(seconds), *own_hook]
        return subprocess.Popen(command, env=self.variables)

    def wait(self, timeout=60):
        self.until(lambda: self.process.poll() is not None, timeout)
        return self.process.poll()

    def kill(self, number=signal.SIGKILL):
        if self.process and self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, number)


class LocalJob:
    """All its starts have one working directory, which stands for a shared volume."""

    def __init__(self, folder, **variables):
        self.folder, self.volume = folder, folder / "volume"
        self.volume.mkdir(parents=True)
        self.agent = install_agent(folder / "agent")
        self.variables = {"TRAINWARDEN_JOB_UID": "uid-1", "TRAINWARDEN_RESUME": "true", **variables}
        self._pods = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self._pods:
            # torchrun's ranks have sessions of their own, and it ends them on SIGTERM.
            if pod.process and pod.process.poll() is None:
                pod.kill(signal.SIGTERM)
                with suppress(AssertionError):
                    pod.wait(3)
                pod.kill()
                pod.wait()

    def pod(self, **variables):
        folder = self.folder / f"pod-{len(self._pods)}"
        self._pods.append(LocalPod(folder, self.agent, self.variables | variables))
        return self._pods[-1]

    def pods(self, count, **variables):
        """One rank in each."""
        if count == 1:
            return [self.pod(**variables)]
        shared = {"WORLD_SIZE": count, "LOCAL_RANK": 0, **rendezvous(), **variables}
        return [self.pod(RANK=rank, GROUP_RANK=rank, **shared) for rank in range(count)]

    def run(self, program, python=sys.executable, **variables):
        pod = self.pod(**variables)
        pod.run(python, "-c", program, cwd=self.volume)
        return pod

    def our_saves(self):
        """Their steps."""
        folders = (each for each in Path(self.volume).rglob("step-*") if each.is_dir())
        return sorted(int(each.name.split("-")[1]) for each in folders)
