"""`run.sh` under the shells that images have. The nodes tier runs it under busybox."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support.jobs import ROOT
from tests.support.waiting import eventually

AGENT = ROOT / "controller" / "agent"
# It tells its attempt, and then exits with the number of the first signal that it gets.
WAITS = """
import os, signal, sys, time
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda received, _: sys.exit(received * int(sys.argv[1])))
print(os.environ["TRAINWARDEN_ATTEMPT"], flush=True)
time.sleep(600)
"""


class Container:
    def __init__(self, shell, folder):
        self._shell, self._folder, self.processes = shell, folder, []
        (folder / "gate").mkdir()
        self.tell(attempt=1, run=0, stop="")

    def tell(self, **files):
        for name, value in files.items():
            (self._folder / "new").write_text(str(value))
            (self._folder / "new").replace(self._folder / name)

    def start(self, *command, gated=True, **variables):
        env = {"PATH": os.environ["PATH"], "TRAINWARDEN_CONTROL": str(self._folder), **variables}
        env |= {"TRAINWARDEN_GRACE_SECONDS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        env |= {"TRAINWARDEN_GATE": str(self._folder / "gate")} if gated else {}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        arguments = [self._shell, AGENT / "run.sh", *command]
        self.processes += [
            subprocess.Popen(arguments, env=env, text=True, process_group=0, **pipes)
        ]
        return self.processes[-1]

    def has_started(self, run):
        path = self._folder / "gate" / "run"
        return path.exists() and path.read_text().strip() == str(run)


@pytest.fixture(params=["dash", "bash"])
def container(request, tmp_path):
    if (shell := shutil.which(request.param)) is None:
        pytest.skip(f"{request.param} is not installed")
    yield (container := Container(shell, tmp_path))
    for process in container.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.mark.parametrize("gated", [False, True])
def test_arguments_input_path_and_exit_code_pass_through(container, gated):
    program = 'read -r line; echo "$line|$1|$2|$PYTHONPATH"; exit 42'
    command = ("sh", "-c", program, "-", "a  b", "$HOME *")
    process = container.start(*command, gated=gated, PYTHONPATH="/own")

    assert process.communicate("typed\n") == (f"typed|a  b|$HOME *|{AGENT}:/own\n", "")
    assert process.returncode == 42


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_program_and_its_answer_is_the_exit_code(container, number):
    process = container.start(sys.executable, "-c", WAITS, "1")
    assert process.stdout.readline() == "1\n"

    process.send_signal(number)

    assert process.wait(60) == number


def test_a_stop_is_never_a_success_and_the_next_container_waits_for_its_attempt(container):
    first = container.start(sys.executable, "-c", WAITS, "0")
    assert first.stdout.readline() == "1\n"
    container.tell(stop=1)
    assert first.wait(60) == 143

    second = container.start(sys.executable, "-c", WAITS, "0")
    eventually(lambda: container.has_started(1))
    container.tell(attempt=2, run=1)

    assert second.stdout.readline() == "2\n"


def test_an_attempt_that_was_given_to_an_earlier_container_is_not_taken_up(container):
    assert container.start("false").wait(60) == 1
    killed = container.start("true")
    eventually(lambda: container.has_started(1))
    killed.kill()
    container.tell(attempt=2, run=1)

    third = container.start(sys.executable, "-c", WAITS, "0")
    eventually(lambda: container.has_started(2))
    container.tell(attempt=3, run=2)

    assert third.stdout.readline() == "3\n"


def test_a_program_that_ignores_the_stop_is_killed(container):
    process = container.start("sh", "-c", "trap '' TERM; echo ready; exec sleep 600")
    assert process.stdout.readline() == "ready\n"

    container.tell(stop=1)

    assert process.wait(60) == 137
