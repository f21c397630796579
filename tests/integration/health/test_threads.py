"""`trainwarden run` fails /livez when any of its threads dies, whichever part started it."""

import pytest

from tests.support.cli import COMMAND
from tests.support.controller import Controller
from tests.support.health import assert_alive, wait_until_failing
from tests.support.waiting import eventually

# Python imports this at start. It crashes the nth thread whose name has the prefix.
SITECUSTOMIZE = """
import itertools, threading

start, started = threading.Thread.start, itertools.count(1)

def start_or_crash(thread):
    if thread.name.startswith({prefix!r}) and next(started) == {nth}:
        thread.run = lambda: {crash}
    start(thread)

threading.Thread.start = start_or_crash
"""
# The metrics get an address, and so a server, of their own. The probes' server starts first.
FLAGS = (
    "--metrics-bind-address=localhost:0",
    "--webhook-bind-address=127.0.0.1:0",
    "--leader-elect",
)


@pytest.fixture
def controller(cluster, namespace):
    scope = (f"--namespace={namespace}", f"--leader-election-namespace={namespace}")
    return Controller(cluster, *scope, *FLAGS, command=COMMAND)


@pytest.mark.parametrize(
    ("prefix", "nth", "crash"),
    [
        pytest.param("certificate", 1, "1 / 0", id="certificate"),
        pytest.param("certificate", 1, "__import__('sys').exit()", id="certificate-exits"),
        pytest.param("http:", 2, "1 / 0", id="metrics-server"),
        pytest.param("http:", 3, "1 / 0", id="webhook-server"),
        pytest.param("take-over", 1, "1 / 0", id="take-over"),
    ],
)
def test_a_dead_thread_fails_livez(controller, tmp_path, monkeypatch, prefix, nth, crash):
    script = SITECUSTOMIZE.format(prefix=prefix, nth=nth, crash=crash)
    (tmp_path / "sitecustomize.py").write_text(script)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    controller.launch()
    try:
        wait_until_failing(controller, "threads", rf"^died: {prefix}\d* \(\w+\)$", probe="livez")
        if crash == "1 / 0":
            eventually(lambda: "ZeroDivisionError" in controller.log)
    finally:
        controller.kill()


def test_threads_that_finish_or_retry_do_not_fail_livez(controller):
    with controller:
        # The take-over thread ends after the first line. The webhook has no configuration here.
        for line in ("Started workers", "Cannot keep the webhook registered"):
            eventually(lambda line=line: line in controller.log)
        assert_alive(controller)
