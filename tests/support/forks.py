"""Starts `trainwarden` as a fork of a process that has already imported it.

A new interpreter spends about a second of CPU on imports, which is more than most tests need for
their work. A fork is a real process too, with its own environment, output, signals and exit code.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import trainwarden
from trainwarden.cli import main


def _modules_of_the_commands():
    """Each is imported only when its command runs. A local cluster's are heavy, and seldom run."""
    package = Path(trainwarden.__file__).parent
    paths = (path.relative_to(package.parent).with_suffix("") for path in package.rglob("[!_]*.py"))
    return sorted(".".join(p.parts) for p in paths if {"demo", "sandbox"}.isdisjoint(p.parts))


_context = multiprocessing.get_context("forkserver")
# multiprocessing runs the parent's main script again in each child, and that script imports pytest.
_context.set_forkserver_preload(["pytest", __name__, *_modules_of_the_commands()])


def _run(arguments, environment, cwd, stdout, stderr):
    """This is the child's side."""
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(cwd)
    for descriptor, (path, mode) in enumerate([(os.devnull, "r"), (stdout, "a"), (stderr, "a")]):
        with Path(path).open(mode) as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv = [str(Path(trainwarden.__file__).with_name("__main__.py")), *arguments]
    main(prog_name="trainwarden")


class Fork:
    """It has the methods of `subprocess.Popen` that tests use. Its output is appended to files."""

    def __init__(self, arguments, *, env, cwd=None, stdout=os.devnull, stderr=os.devnull):
        self.args = [str(each) for each in arguments]
        self._process = _context.Process(
            target=_run, args=(self.args, env, cwd or Path.cwd(), stdout, stderr), daemon=True
        )
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
