"""`run.sh` as the /bin/sh of each kind of image, among the files that a pod is given."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path

import pytest

from controller.agent.injection import add_agent, config_map
from localcluster import conda, debian
from localcluster.cache import no_progress
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import parsed
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

# Outside a virtual environment, as the Python of most images is.
PYTHON = os.path.realpath(sys.executable)
# It tells its attempt, and then exits with the number of the first signal that it gets.
WAITS = """
import os, signal, sys, time
for number in (signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda received, _: sys.exit(received * int(sys.argv[1])))
print(os.environ["TRAINWARDEN_ATTEMPT"], flush=True)
time.sleep(600)
"""


# It counts each SIGTERM, and takes a while to save, for which it needs its helper and its output.
SAVES = """
import os, signal, sys, time
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
if not (helper := os.fork()):
    while not signals: time.sleep(0.02)
    os._exit(0)
print("ready", flush=True)
while not signals: time.sleep(0.02)
time.sleep(0.4)
print("saving", flush=True)
has_helper = os.waitpid(helper, os.WNOHANG) == (0, 0)
open("saved", "w").write(f"{len(signals)} signal, helper {has_helper}")
"""
# It starts a rank in a session of its own, and does with SIGTERM what its argument says.
LAUNCHES = """
import signal, subprocess, sys
rank = subprocess.Popen([sys.executable, "rank.py"], start_new_session=True)
handlers = {"forwards": lambda *_: rank.terminate(), "keeps": lambda *_: None}
signal.signal(signal.SIGTERM, handlers.get(sys.argv[1], signal.SIG_DFL))
rank.wait()
"""
SHOWS_ITSELF = """
import json, os, site, sys, sysconfig
print(json.dumps({
    "probed": "trainwarden_probe" in sys.modules,
    "path": sys.path,
    "user": [site.USER_BASE, site.USER_SITE, sysconfig.get_config_var("userbase")],
    "customized": getattr(sys, "customized", 0),
}))
"""
WRITES_RECORDS = """
import os
for name in ("OUT", "LOG"):
    with open(os.environ["TRAINWARDEN_" + name], "a") as log: log.write(name)
"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """The agent's volume, as the kubelet fills it."""
    document = recovering(pytorch(roles={"Master": role(command="train")}), agent="true")
    job = parsed(document, handling=parsed(document).recovery.handling)
    pod = job.kind.pod(job, job.roles["Master"], 0)
    add_agent(job, job.roles["Master"], pod)
    folder, data = tmp_path_factory.mktemp("agent"), config_map(job)["data"]
    for item in pod["spec"]["volumes"][0]["configMap"]["items"]:
        (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
        (folder / item["path"]).write_text(data[item["key"]])
    return folder


def as_in_a_container():
    """Under nohup, or in a script's background, the tests inherit that these are ignored."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


class Container:
    def __init__(self, shell, agent, folder):
        self._shell, self._agent, self._folder, self.processes = shell, agent, folder, []
        (folder / "gate").mkdir()
        self.tell(attempt=1, run=0, stop="")

    def tell(self, **files):
        for name, value in files.items():
            (self._folder / "new").write_text(str(value))
            (self._folder / "new").replace(self._folder / name)

    def start(self, *command, gated=True, **variables):
        return self.start_with(variables, command, gated)

    def start_with(self, variables, command, gated):
        env = {"PATH": os.defpath, "TRAINWARDEN_CONTROL": str(self._folder)}
        env |= {"TRAINWARDEN_GRACE_SECONDS": "30", **variables}
        env |= {"TRAINWARDEN_GATE": str(self._folder / "gate")} if gated else {}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        arguments = [self._shell, self._agent / "run.sh", *command]
        options = {"env": env, "cwd": self._folder, "text": True, "start_new_session": True}
        self.processes.append(
            subprocess.Popen(arguments, preexec_fn=as_in_a_container, **options, **pipes)
        )
        return self.processes[-1]

    def run(self, *command, gated=False, **variables):
        process = self.start(*command, gated=gated, **variables)
        return (*process.communicate(timeout=60), process.returncode)

    def has_started(self, run):
        path = self._folder / "gate" / "run"
        return path.exists() and path.read_text().strip() == str(run)


def find_shell(name):
    if name == "busybox":
        with needed_by("nodes"):
            return debian.install(no_progress).busybox
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


one_shell = pytest.mark.parametrize("container", ["dash"], indirect=True)


@pytest.fixture(params=["dash", "bash", "busybox"])
def container(request, agent, tmp_path):
    # A shell behaves differently under the name sh.
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to(find_shell(request.param))
    yield (container := Container(tmp_path / "bin/sh", agent, tmp_path))
    for process in container.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.mark.parametrize("gated", [False, True])
def test_arguments_input_path_and_exit_code_pass_through(container, agent, gated):
    program = 'read -r line; echo "$line|$1|$2|$PYTHONPATH"; exit 42'
    command = ("sh", "-c", program, "-", "a  b", "$HOME *")
    process = container.start(*command, gated=gated, PYTHONPATH="/own")

    assert process.communicate("typed\n") == (f"typed|a  b|$HOME *|{agent}:/own\n", "")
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
    program = "trap '' TERM; setsid sleep 600 & echo ready; exec sleep 600"
    process = container.start("sh", "-c", program, TRAINWARDEN_GRACE_SECONDS="1")
    assert process.stdout.readline() == "ready\n"

    container.tell(stop=1)

    assert process.wait(60) == 137
    assert process.communicate(timeout=60) == ("", ""), "nothing holds the log open"


def start_saving(container, folder, script):
    (folder / "rank.py").write_text(SAVES)
    (folder / "launcher.py").write_text(LAUNCHES)
    process = container.start("bash", "-c", script.replace("python", PYTHON))
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("stop", ["restart", "deletion"])
def test_a_rank_under_a_script_and_a_launcher_saves(container, tmp_path, stop):
    process = start_saving(container, tmp_path, "python launcher.py forwards | tee log; echo next")

    if stop == "restart":
        container.tell(stop=1)
    else:
        process.terminate()

    assert process.wait(25) == 143
    assert (tmp_path / "saved").read_text() == "1 signal, helper True"
    assert process.communicate(timeout=60) == ("saving\n", "")


@one_shell
@pytest.mark.parametrize(
    "script",
    [
        "exec python rank.py",
        "exec python launcher.py keeps",
        "python launcher.py dies; true",
        "(python rank.py &); sleep 600",
        "trap 'kill $rank; wait' TERM; python rank.py & rank=$!; wait",
        "trap 'echo later' TERM; python rank.py",
        'exec > >(while read -r line; do echo "$line"; done); python rank.py; true',
    ],
)
def test_a_rank_gets_one_signal_and_keeps_what_its_save_needs(container, tmp_path, script):
    process = start_saving(container, tmp_path, script)

    container.tell(stop=1)

    assert process.wait(25) == 143
    assert (tmp_path / "saved").read_text() == "1 signal, helper True"


@one_shell
def test_what_a_trap_starts_is_left_to_finish(container):
    script = "trap 'sleep 0.5 && echo uploaded; exit 3' TERM; sh -c 'echo ready; exec sleep 600'"
    process = container.start("sh", "-c", script)
    assert process.stdout.readline() == "ready\n"

    container.tell(stop=1)

    assert (process.wait(25), process.stdout.read()) == (3, "uploaded\n")


def test_the_program_ignores_no_signal(container):
    output, _, _ = container.run("grep", "SigIgn", "/proc/self/status", gated=True)

    assert int(output.split()[1], 16) & 0x7FFFFFFF == 0


def hostile_variables(agent):
    """Every word of our scripts as a name, and all that shells drop or change."""
    words = re.findall(r"\b[a-z_]+\b", "".join(each.read_text() for each in agent.glob("*.sh")))
    own = "PWD OLDPWD IFS PS1 PS2 PS4 PPID LINENO RANDOM SECONDS UID BASH BASH_VERSION GROUPS"
    return dict.fromkeys((*words, *own.split(), "a.b", "a-b", "1st", "-u", "a b"), "mine") | {
        "SHLVL": "7",
        "OPTIND": "5",
        "SHELLOPTS": "errexit:nounset:allexport",
        "LC_ALL": "C.UTF-8",
        "BASH_FUNC_module%%": "() { echo loaded\n}",
        "odd.value": " 'é' \"$HOME\" ${x} \\c * #\n\x01\x7f日本\n",
        "empty.value": "",
    }


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("is_hostile", [False, True])
def test_the_environment_is_the_containers_own(container, agent, gated, is_hostile):
    given = {"PATH": os.defpath, **(hostile_variables(agent) if is_hostile else {})}

    process = container.start_with(given, ["cat", "/proc/self/environ"], gated)
    output, errors = process.communicate(timeout=60)

    found = dict(entry.split("=", 1) for entry in output.split("\0")[:-1])
    theirs = {name: value for name, value in found.items() if not name.startswith("TRAINWARDEN_")}
    assert theirs == given | dict.fromkeys(("PYTHONPATH", "PYTHONUSERBASE"), str(agent))
    assert errors == ""


@pytest.mark.parametrize("name", ["FOO=1", "-i", "-", "exit", "missing", "./missing", "/etc"])
def test_a_program_that_cannot_start_ends_with_the_runtimes_exit_code(container, name):
    why = "Permission denied" if name == "/etc" else "command not found"

    assert container.run(name, "true") == ("", f"{name}: {why}\n", 128)


@pytest.mark.parametrize("name", ["lr=0.1", "-train"])
def test_a_program_with_an_odd_name_runs(container, tmp_path, name):
    (tmp_path / name).symlink_to(shutil.which("printenv"))

    assert container.run(name, "a.b", PATH=f"{tmp_path}:/usr/bin", **{"a.b": "c"}) == ("c\n", "", 0)


@one_shell
@pytest.mark.parametrize(
    ("script", "gated", "logged"),
    [
        ("exec >file 2>&1; exec python write.py", False, ("OUT", "LOG")),
        ("exec > >(cat >file) 2>&1; python write.py", False, ("OUT", "LOG")),
        ("exec 7>file 8>file; python write.py >file 2>&1 & wait", False, ("OUT", "LOG")),
        ("exec >file 2>&1 7>file 8>file; python write.py", False, ("", "")),
        ("exec >file 2>&1 7>file 8>file; python write.py", True, ("OUT", "LOG")),
    ],
)
def test_records_reach_the_log_and_never_a_users_file(container, tmp_path, script, gated, logged):
    (tmp_path / "write.py").write_text(WRITES_RECORDS)

    result = container.run("bash", "-c", script.replace("python", PYTHON), gated=gated)

    assert result == (*logged, 0)
    assert (tmp_path / "file").read_text() == ""


def shown(container, folder, python, script):
    """What Python finds with the agent, and without, for a user who has packages of their own."""
    (folder / "show.py").write_text(SHOWS_ITSELF)
    command, home = ("sh", "-c", script.replace("python", str(python))), str(folder / "home")

    def plain(*arguments):
        env = {"HOME": home, "PATH": os.defpath}
        return subprocess.check_output(arguments, env=env, cwd=folder, text=True, timeout=60)

    packages = Path(plain(python, "-c", "import site; print(site.getusersitepackages())").strip())
    packages.mkdir(parents=True)
    (packages / "editable.pth").write_text(home)
    count = "import sys; sys.customized = getattr(sys, 'customized', 0) + 1"
    (packages / "usercustomize.py").write_text(count)
    output, errors, code = container.run(*command, HOME=home)
    assert (errors, code) == ("", 0)
    return json.loads(output), json.loads(plain(*command))


@one_shell
@pytest.mark.parametrize(
    "script",
    [
        "python show.py",
        "PYTHONPATH=. python show.py",
        "export PYTHONPATH=/src; python show.py",
        "env -u PYTHONPATH python show.py",
        "PYTHONPATH=$PYTHONPATH:/src python show.py",
        "PYTHONPATH=/src:$PYTHONPATH python show.py",
        "PYTHONPATH=${PYTHONPATH:-/src} python show.py",
        "PYTHONUSERBASE=/own python show.py",
        "python -E show.py",
        "python -s show.py",
        "PYTHONPATH=/src python -c 'import os; os.system(\"python show.py\")'",
        "touch sitecustomize.py; PYTHONPATH=.:$PYTHONPATH python show.py",
    ],
)
def test_the_probe_starts_and_python_has_the_same_paths(container, tmp_path, script):
    ours, plain = shown(container, tmp_path, PYTHON, script)

    assert ours == plain | {"probed": True}


def test_a_default_for_pythonpath_in_a_script_file_still_applies(container, tmp_path):
    (tmp_path / "train.sh").write_text('echo "${PYTHONPATH:-/src}"')
    assert container.run("sh", "train.sh") == ("/src\n", "", 0)


@one_shell
@pytest.mark.parametrize("script", ["python show.py", "PYTHONPATH=/src python show.py"])
@pytest.mark.parametrize("version", ["2.7", "3.8"])
def test_an_old_python_has_the_same_paths(container, tmp_path, version, script):
    with needed_by("integration"):
        environment = conda.Environment(f"python-{version}", (f"python={version}",))
        python = conda.install(environment, no_progress) / "bin/python"

    ours, plain = shown(container, tmp_path, python, script)

    assert ours == plain | {"probed": version == "3.8"}


@one_shell
@pytest.mark.parametrize("prefix", ["", "PYTHONPATH=/src"])
def test_a_virtual_environment_needs_the_agent_on_pythonpath(container, tmp_path, prefix):
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    (tmp_path / "show.py").write_text(SHOWS_ITSELF)

    output, _, _ = container.run("sh", "-c", f"{prefix} {python} show.py")

    assert json.loads(output)["probed"] == (not prefix)


@pytest.mark.parametrize("has_own_path", [False, True])
def test_sshd_gives_its_sessions_the_agent_and_hides_no_pythonpath(
    container, agent, tmp_path, has_own_path
):
    (tmp_path / "sshd").write_text('#!/bin/sh\n[ "$1" = -o ] && echo "$2"\nexit 0')
    (tmp_path / "sshd").chmod(0o755)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/environment").write_text("PYTHONPATH=/src" * has_own_path)

    settings = {"TRAINWARDEN_JOB_UID": "uid-1", "TRAINWARDEN_POD_FOLDERS": "/:/dev"}

    output, _, _ = container.run(tmp_path / "sshd", HOME=str(tmp_path), **settings)

    given = dict(each.split("=") for each in output.removeprefix("SetEnv=").split())
    assert given.get("PYTHONPATH") == (None if has_own_path else str(agent))
    assert given["PYTHONUSERBASE"] == str(agent)
    assert settings.items() <= given.items()
    assert "TRAINWARDEN_RESUME" not in given
    assert given["TRAINWARDEN_OUT"] == f"/proc/{container.processes[0].pid}/fd/1"
