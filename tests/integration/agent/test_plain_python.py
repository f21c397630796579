"""The probe without PyTorch, and the ways in which it must leave a program alone."""

import signal
import subprocess
import sys

import pytest

from localcluster import conda
from localcluster.cache import no_progress
from tests.support.ranks import Processes, install_agent
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

ODD_ONE_OUT = """
import os, time
def load(): time.sleep(1e6)
def reduce(): time.sleep(1e6)
load() if os.environ["PMI_RANK"] == "1" else reduce()
"""
ONE_WORKS = """
import os, time
if os.environ["PMI_RANK"] == "0": time.sleep(1e6)
while True:
    time.sleep(0.1)
    time.sleep(0.1)
"""
PROGRAM = """
import sys, sitecustomize
print("%s %s" % (getattr(sitecustomize, "OWNER", "none"), "trainwarden_probe" in sys.modules))
sys.exit(7)
"""


def python_of(version):
    with needed_by("integration"):
        environment = conda.Environment(f"python-{version}", (f"python={version}",))
        return conda.install(environment, no_progress) / "bin/python"


def run(python, *folders, program=PROGRAM):
    environment = {"PYTHONPATH": ":".join(map(str, folders))}
    result = subprocess.run(
        [python, "-c", program], env=environment, capture_output=True, text=True, timeout=30
    )
    return result.returncode, result.stdout.strip(), result.stderr


@pytest.fixture
def agent(tmp_path):
    return install_agent(tmp_path / "agent")


@pytest.fixture
def image(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'image'")
    return tmp_path


def test_the_odd_stack_is_named_on_the_oldest_python(tmp_path):
    python = python_of("3.8")
    with Processes(tmp_path, "worker-0", "worker-1", "worker-2") as job:
        for rank, name in enumerate(job.pods):
            job.start(name, python, "-c", ODD_ONE_OUT, PMI_RANK=rank, PMI_SIZE=3)
        tracker = job.tracker(1, hang_timeout=2)
        stall = job.follow(tracker, lambda f: f.stall and f.stall.is_past_timeout)[-1].stall
    assert stall.message == (
        "worker-1 (rank 1) is in load (<string>:3), unlike 2 ranks in reduce (<string>:4)"
    )


def test_one_of_two_ranks_is_named_once_it_is_frozen(tmp_path):
    with Processes(tmp_path, "worker-0", "worker-1") as job:
        for rank, name in enumerate(job.pods):
            job.start(name, sys.executable, "-c", ONE_WORKS, PMI_RANK=rank, PMI_SIZE=2)
        tracker = job.tracker(1, hang_timeout=2)
        job.follow(tracker, lambda _: job.reports("worker-1"))
        job.processes["worker-1"].send_signal(signal.SIGSTOP)
        try:
            stall = job.follow(tracker, lambda f: f.stall and f.stall.is_past_timeout)[-1].stall
        finally:
            job.processes["worker-1"].send_signal(signal.SIGCONT)
    assert stall.message.startswith("worker-1 (rank 1) does not answer")
    assert stall.message.endswith("1 rank waits in <module> (<string>:3)")


def test_a_rank_that_waits_for_a_child_goes_on_answering(tmp_path):
    program = "import subprocess, time; time.sleep(3); subprocess.run(['sleep', '1000'])"
    with Processes(tmp_path, "worker-0") as job:
        job.start("worker-0", sys.executable, "-c", program, PMI_RANK=0)
        eventually(lambda: [r.event for r in job.reports("worker-0")[-4:]] == ["heartbeat"] * 4)


@pytest.mark.parametrize(
    "loop",
    [
        "def step(): time.sleep(0.2)\nwhile 1: step()",
        "while 1: sum(range(10**6)); time.sleep(0.2)",
        "for n in range(10**6): print('uploaded', n); time.sleep(0.3)",
    ],
    ids=["calls", "computes", "prints"],
)
def test_a_healthy_loop_that_is_always_on_one_line_is_no_stall(tmp_path, loop):
    with Processes(tmp_path, "worker-0") as job:
        job.start("worker-0", sys.executable, "-c", f"import time\n{loop}")
        tracker = job.tracker(1, report_after=1, hang_timeout=1)
        seen = job.follow(tracker, lambda _: len(job.reports("worker-0")) > 2)
    assert not any(each.stall and each.stall.is_past_timeout for each in seen)


def test_a_loop_that_only_sleeps_is_hung_whatever_its_arguments(tmp_path):
    (tmp_path / "train.py").write_text("import time\nwhile 1: time.sleep(0.5)")
    with Processes(tmp_path, "worker-0") as job:
        job.start("worker-0", sys.executable, "train.py", "--strategy", "deepspeed")
        tracker = job.tracker(1, hang_timeout=2)
        stall = job.follow(tracker, lambda f: f.stall and f.stall.is_past_timeout)[-1].stall
    assert stall.message == "worker-0 is in <module> (train.py:2); no rank waits for another"


def test_a_script_is_covered_under_a_python_wrapper(tmp_path):
    (tmp_path / "train.py").write_text("import time\ntime.sleep(1e6)")
    wrapper = "import subprocess, sys; subprocess.run([sys.executable, 'train.py'])"
    with Processes(tmp_path, "worker-0") as job:
        job.start("worker-0", sys.executable, "-c", wrapper, RANK=0)
        tracker = job.tracker(1, hang_timeout=2)
        stall = job.follow(tracker, lambda f: f.stall and f.stall.is_past_timeout)[-1].stall
    assert stall.message.startswith("worker-0 (rank 0) is in <module> (train.py:2)")


def test_a_deep_stack_fits_in_one_atomic_write(tmp_path):
    name = "é" * 100
    program = f"import time\ndef {name}(n): {name}(n - 1) if n else time.sleep(1e6)\n{name}(500)"
    with Processes(tmp_path, "worker-0") as job:
        job.start("worker-0", sys.executable, "-c", program)
        stalled = eventually(lambda: [each for each in job.reports("worker-0") if each.stack])
        assert stalled[0].stack[0].startswith(name)
    assert max(len(text.encode()) for _, text in job.lines["worker-0"]) < 4096


@pytest.mark.parametrize(("version", "is_probed"), [("2.7", False), ("3.7", False), ("3.8", True)])
def test_the_images_own_sitecustomize_still_runs(agent, image, version, is_probed):
    python = python_of(version)
    assert run(python, agent, image) == (7, f"image {is_probed}", "")
    assert run(python, agent, agent) == (7, f"none {is_probed}", "")


def test_an_error_in_the_images_own_is_shown_as_without_us(agent, image):
    (image / "sitecustomize.py").write_text("import missing_module")
    assert "missing_module" in run(sys.executable, image, program="")[2]
    assert run(sys.executable, agent, image, program="") == run(sys.executable, image, program="")


@pytest.mark.parametrize("text", ["def (", "raise SystemExit(3)", "def start(): 1 / 0", ""])
def test_a_broken_probe_changes_nothing(agent, image, text):
    (agent / "trainwarden_probe.py").write_text(text)
    code, output, errors = run(sys.executable, agent, image)
    assert (code, output.split()[0], errors) == (7, "image", "")


def test_forked_children_exit_as_usual(agent):
    program = """
import os, sys, time, warnings
warnings.simplefilter("ignore")
for _ in range(40):
    if not os.fork(): sys.exit(5)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 5
"""
    assert run(sys.executable, agent, program=program) == (0, "", "")
