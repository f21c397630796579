"""Requests, the preStop hook, signals and the status listener, in processes without PyTorch."""

import os
import signal
import subprocess
import sys

import pytest

from localcluster import conda
from localcluster.cache import no_progress
from tests.support.saving import LocalJob
from tests.support.tiers import needed_by

SLEEPS = "import time\nprint('ready', flush=True)\nwhile True: time.sleep(0.01); time.sleep(0.01)"
# It has a helper with the same handler, as a data loader's worker would.
HANDLES = f"""
import multiprocessing, os, signal, sys, time
def save(*_):
    print("signal in", multiprocessing.current_process().name, flush=True)
    while os.path.exists("slow"): time.sleep(0.01)
    if os.path.exists("exits"): sys.exit(0)
signal.signal(getattr(signal, "SIG" + os.environ["TRAINWARDEN_SAVE_SIGNAL"]), save)
multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,), daemon=True).start()
{SLEEPS}
"""
# A framework of a few lines, which the agent saves as it does the real ones.
TRAINS = """
import pathlib, time, trainwarden_lightning, trainwarden_transformers
from trainwarden_resume import Choice
from trainwarden_saver import Writer
from trainwarden_training import Training

class Toy(Training):
    source, loaders = "transformers", ()

def write(folder):
    (folder / "step").write_text(str(step))
    return folder / "step"

training = Toy()
with training.following():
    start = training.join(pathlib.Path("out"), "key", 0, 1, Choice())
    step = int(pathlib.Path(start).read_text()) if start else 0
    training.begin(training.new_progress(0, 0, step, 0, start), Writer(write, 0, True))
    while True:
        time.sleep(0.01)
        step += 1
        training.progress.end_step(step)
        training.between_steps(step)
"""
POSTS = """
import os, sys, urllib.error, urllib.request
url = os.environ["KUBEFLOW_TRAINER_SERVER_URL"]
def post(url, body):
    try: return urllib.request.urlopen(url, body.encode()).status
    except urllib.error.HTTPError as error: return error.code
good = '{"trainerStatus": {"progressPercentage": 7}}'
print("codes", post(url + "x", good), post(url, "{"), post(url, "[]"), post(url, good))
"""


@pytest.fixture
def job(tmp_path):
    with LocalJob(tmp_path) as job:
        yield job


def ready(pod):
    pod.until_printed("ready")
    return pod


def state_of(pod):
    file = pod.folder / f"scratch/rank-{pod.process.pid}"
    return file.exists() and file.read_text().strip()


def test_the_oldest_python_saves_in_the_hook_and_resumes(job):
    with needed_by("integration"):
        python = conda.install(conda.Environment("python-3.8", ("python=3.8",)), no_progress)
    first = job.run(TRAINS, python / "bin/python")
    first.until(lambda: state_of(first) == "ready")

    assert first.pre_stop().wait(10) == 0
    first.kill(signal.SIGTERM)

    assert first.wait() == 143
    assert first.progress.step == first.progress.checkpoint.step
    second = job.run(TRAINS, python / "bin/python")
    assert second.until(lambda: second.progress.resumed) == first.progress.checkpoint


def test_a_request_from_before_the_start_is_ignored_and_a_new_one_declined(job):
    pod = job.pod()
    pod.ask(1)
    pod.run(sys.executable, "-c", SLEEPS, cwd=job.volume)
    ready(pod).ask(2)

    assert pod.answer(2).why == "the script is not training yet"
    assert [each.request for each in pod.records("save")] == [2]


def test_a_process_beside_the_rank_does_not_decline_for_it(job):
    pod = job.pod(SLEEPS=SLEEPS, TRAINS=TRAINS)
    both = f'{sys.executable} -c "$SLEEPS" & exec {sys.executable} -c "$TRAINS"'
    pod.run("sh", "-c", both, cwd=job.volume)
    ready(pod).until(lambda: state_of(pod) == "ready")

    for number in (1, 2):
        pod.ask(number, hold=0)
        pod.answer(number)

    assert [each.result for each in pod.records("save")] == ["accepted", "saved"] * 2


def test_a_start_loads_nothing_that_only_training_needs(job):
    pod = job.run("import sys; print(sorted(sys.modules))", os.path.realpath(sys.executable))

    assert pod.wait() == 0
    assert "'trainwarden_requests'" in pod.text
    assert not any(f"'{name}'" in pod.text for name in ("trainwarden_progress", "json", "_socket"))


def test_an_unknown_version_is_left_alone_and_named(job):
    (package := job.volume / "transformers").mkdir()
    (package / "__init__.py").write_text("__version__ = '9.0.0'")
    (package / "trainer.py").write_text("class Trainer:\n  def train(self): print('trained')")
    program = (
        "import transformers.trainer as t, trainwarden_optimizer as o; t.Trainer().train()\n"
        "o._hook.after_step(t.Trainer(), (), {})"
    )

    pod = job.run(program)

    assert (pod.wait(), pod.text.split()[0]) == (0, "trained")
    assert pod.notices == {"NotCovered": "transformers: the agent does not know version 9.0.0"}


def test_a_signal_goes_once_to_the_rank_alone(job):
    pod = ready(job.run(HANDLES, TRAINWARDEN_SAVE_SIGNAL="USR1"))
    pod.ask(1)
    assert pod.answer(1).result == "signalled"

    assert pod.pre_stop(1).wait(5) == 0
    pod.ask(2)

    assert pod.answer(2).result == "signalled"
    assert [line for line in pod.text.splitlines() if "signal in" in line] == [
        "signal in MainProcess"
    ]


def test_the_hook_waits_until_a_signalled_script_has_exited(job):
    for name in ("slow", "exits"):
        (job.volume / name).touch()
    pod = ready(job.run(HANDLES.replace("sys.exit", "os._exit"), TRAINWARDEN_SAVE_SIGNAL="TERM"))
    pod.until(lambda: state_of(pod) == "ready")

    hook = pod.pre_stop()

    pod.until(lambda: state_of(pod) == "saving" and "signal in" in pod.text)
    assert hook.poll() is None
    (job.volume / "slow").unlink()
    assert hook.wait(5) == 0
    os.killpg(pod.process.pid, signal.SIGKILL)


@pytest.mark.parametrize("name", ["USR1", "INT"])
def test_a_script_without_a_handler_is_not_signalled(job, name):
    pod = ready(job.run(SLEEPS, TRAINWARDEN_SAVE_SIGNAL=name))
    assert pod.pre_stop().wait(1) == 0
    pod.ask(1)

    assert pod.answer(1).why == f"the script has no handler for SIG{name}"
    assert pod.process.poll() is None


@pytest.mark.parametrize("shell", ["dash", "bash"])
@pytest.mark.parametrize(
    ("state", "is_alive", "seconds"),
    [("idle", True, 600), ("saving", False, 600), ("saving", True, 1)],
    ids=["has saved", "has died", "takes too long"],
)
def test_the_hook_returns_and_runs_the_users_own(job, shell, state, is_alive, seconds):
    pod = job.pod()
    (gone := subprocess.Popen(["true"])).wait()
    (pod.folder / f"scratch/rank-{os.getpid() if is_alive else gone.pid}").write_text(f"{state}\n")

    hook = pod.pre_stop(seconds, "sh", "-c", 'exit "$#"', "-", "a b", "", shell=shell)

    assert hook.wait(3) == 2


def test_a_launchers_hook_runs_a_workers(job):
    (job.folder / "hostfile").write_text("worker-0.job:4\nworker-1.job:4\n")
    (ssh := job.folder / "ssh").write_text(f'#!/bin/sh\necho "$@" >{job.folder}/called')
    ssh.chmod(0o755)
    pod = job.pod(TRAINWARDEN_HOSTFILE=job.folder / "hostfile", PATH=job.folder)

    assert pod.pre_stop(25, shell="/bin/sh").wait(5) == 0

    called = (job.folder / "called").read_text()
    assert called.endswith(f" -- worker-0.job /bin/sh {job.agent}/pre-stop.sh 25\n")


def test_the_listener_takes_only_a_status_at_its_own_path(job):
    pod = job.run(POSTS, TRAINWARDEN_STATUS_TOKEN="token")

    assert pod.wait() == 0, pod.text
    assert "codes 404 400 400 200" in pod.text
    assert [(each.source, each.percent) for each in pod.records("progress")] == [("sdk", 7)]


def test_a_status_server_that_is_already_named_stays(job):
    url = "https://trainer.invalid/namespaces/trainwarden/trainjobs/a/status"
    program = "import os; print([v for k, v in os.environ.items() if k.startswith('KUBEFLOW')])"

    pod = job.run(program, TRAINWARDEN_STATUS_TOKEN="token", KUBEFLOW_TRAINER_SERVER_URL=url)

    assert (pod.wait(), pod.text.strip()) == (0, str([url]))
