"""How the commands log in: an exec plugin on a real terminal, and a kubeconfig inside a pod."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.cli import COMMAND, NO_LISTENERS, environment, trainwarden
from tests.support.kubeconfigs import PLUGIN, SERVER, config, prints, write, write_plugin
from tests.support.waiting import eventually

# What a command says once it has credentials, since nothing listens there.
LOGGED_IN = f"cannot connect to {SERVER}"
ASKS = f"""
echo "$KUBERNETES_EXEC_INFO" > request
printf 'Password: ' >&2
read answer
echo "$answer" > answer
{prints(token="t")}
"""


@pytest.fixture
def kubeconfig(tmp_path):
    def kubeconfig(mode, script=ASKS):
        write_plugin(tmp_path, script)
        user = {"exec": PLUGIN["exec"] | {"interactiveMode": mode}}
        return write(tmp_path / "config", config(user))

    return kubeconfig


@contextlib.contextmanager
def on_a_terminal(*command, **variables):
    """Yields the process, the terminal's keyboard, and a function that returns its screen."""
    ours, theirs = pty.openpty()
    shown = []

    def take_terminal():
        os.login_tty(theirs)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def read():
        with contextlib.suppress(OSError):  # The other end has closed.
            while chunk := os.read(ours, 4096):
                shown.append(chunk)

    process = subprocess.Popen(command, env=environment(**variables), preexec_fn=take_terminal)
    os.close(theirs)
    (reader := threading.Thread(target=read)).start()
    with process, os.fdopen(ours, "wb", buffering=0) as keyboard:
        try:
            yield process, keyboard, lambda: b"".join(shown).decode()
        finally:
            process.kill()
            reader.join()


def was_interactive(folder):
    return json.loads((folder / "request").read_text())["spec"]["interactive"]


@pytest.mark.parametrize(
    ("mode", "arguments", "script"),
    [
        ("Always", ["jobs"], ASKS),
        ("IfAvailable", ["run", *NO_LISTENERS], ASKS),
        # Only a program in the terminal's own session can open this.
        (None, ["jobs"], ASKS.replace("read answer", "read answer < /dev/tty")),
    ],
    ids=["always", "run", "dev-tty"],
)
def test_a_plugin_prompts_on_a_terminal(tmp_path, kubeconfig, mode, arguments, script):
    path = kubeconfig(mode, script)
    with on_a_terminal(*COMMAND, *arguments, KUBECONFIG=path) as (_, keyboard, screen):
        eventually(lambda: "Password: " in screen(), 20)
        keyboard.write(b"sesame\n")
        eventually(lambda: LOGGED_IN in screen(), 20)
    assert was_interactive(tmp_path)
    assert (tmp_path / "answer").read_text() == "sesame\n"


def test_a_plugin_that_never_prompts_is_still_heard(tmp_path, kubeconfig):
    with on_a_terminal(*COMMAND, "jobs", KUBECONFIG=kubeconfig("Never")) as (_, _, screen):
        eventually(lambda: LOGGED_IN in screen(), 20)
        assert "Password: " in screen()
    assert not was_interactive(tmp_path)


def test_ctrl_c_at_the_prompt_ends_the_command(kubeconfig):
    path = kubeconfig("Always")
    with on_a_terminal(*COMMAND, "jobs", KUBECONFIG=path) as (process, keyboard, screen):
        eventually(lambda: "Password: " in screen(), 20)
        keyboard.write(b"\x03")
        assert process.wait(20) == 1
        eventually(lambda: "Aborted" in screen(), 20)


def test_completion_never_prompts(tmp_path, kubeconfig):
    complete = Path(COMMAND[0]).with_name("kubectl_complete-trainwarden")
    path = kubeconfig("IfAvailable")
    with on_a_terminal(complete, "explain", "", KUBECONFIG=path) as (_, _, screen):
        eventually(lambda: ":4" in screen(), 20)
        assert "Password" not in screen()
    assert not was_interactive(tmp_path)


def test_without_a_terminal_a_plugin_runs_unless_it_needs_one(tmp_path, kubeconfig):
    assert "needs a terminal" in trainwarden("jobs", KUBECONFIG=kubeconfig("Always")).stderr
    assert not (tmp_path / "request").exists()
    assert LOGGED_IN in trainwarden("jobs", KUBECONFIG=kubeconfig("IfAvailable")).stderr
    assert not was_interactive(tmp_path)


def test_in_a_pod_a_users_command_takes_the_kubeconfig_at_home(tmp_path):
    write(tmp_path / ".kube/config", config())
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "2"}
    assert LOGGED_IN in trainwarden("jobs", HOME=tmp_path, **pod).stderr
