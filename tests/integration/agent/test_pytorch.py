"""Real gloo ranks with the real probe, whose logs go to the tracker."""

import re
import signal
from pathlib import Path

import pytest

from tests.support.ranks import Processes, rendezvous
from tests.support.waiting import eventually

SCRIPT = Path(__file__).with_name("train.py")
REPLICAS = ("master-0", "worker-0", "worker-1")
WAITED_FOR = r"and has not entered all_reduce \d+; 2 ranks wait for it"


def past_timeout(findings):
    return findings.stall and findings.stall.is_past_timeout


def messages(seen):
    return {each.stall.message for each in seen if each.stall}


@pytest.fixture(scope="module")
def ranks(torch_python, tmp_path_factory):
    """One job for all faults, because importing PyTorch takes longer than any of them."""
    with Processes(tmp_path_factory.mktemp("job"), *REPLICAS) as job:
        (job.folder / "fault").touch()
        meeting = rendezvous()
        for rank, name in enumerate(REPLICAS):
            job.start(name, torch_python, SCRIPT, RANK=rank, WORLD_SIZE=3, **meeting)
        yield job


@pytest.fixture
def job(ranks):
    """The job, training. Afterwards the fault is lifted."""
    eventually(lambda: all(ranks.reports(name)[-1].counted for name in REPLICAS))
    eventually(lambda: all(ranks.reports(name)[-1].event != "stalled" for name in REPLICAS))
    yield ranks
    lift(ranks)


def lift(job):
    (job.folder / "fault").write_text("")
    job.processes["worker-1"].send_signal(signal.SIGUSR1)


def test_a_quiet_healthy_job_has_heartbeats_from_its_ranks_alone(job):
    tracker = job.tracker(1, report_after=1, hang_timeout=1)
    seen = job.follow(tracker, lambda findings: findings.is_settled)
    assert not messages(seen)
    for rank, name in enumerate(REPLICAS):
        assert job.reports(name)[-1].event == "heartbeat"
        assert {(r.rank, r.pid) for r in job.reports(name)} == {(rank, job.processes[name].pid)}


@pytest.mark.parametrize("fault", ["hang", "chatter"])
def test_a_hang_is_named_with_its_line_until_it_ends(job, fault):
    (job.folder / "fault").write_text(fault)
    tracker = job.tracker(1, hang_timeout=2)
    seen = job.follow(tracker, past_timeout)
    (message,) = messages(seen)
    assert re.fullmatch(
        rf"worker-1 \(rank 2\) is in load_batch \(train.py:\d+\) {WAITED_FOR}", message
    )
    stall = seen[-1].stall
    assert stall.replica == "worker-1"
    assert "master-0 (rank 0), worker-0 (rank 1):\n  all_reduce (torch/" in stall.stacks
    assert "a local variable" not in job.text("worker-1")
    lift(job)
    job.follow(tracker, lambda findings: not findings.stall)


def test_a_stuck_data_loader_is_named_by_its_workers_own_line(job):
    (job.folder / "fault").write_text("loader")
    stall = job.follow(job.tracker(1, hang_timeout=2), past_timeout)[-1].stall
    place = r"its DataLoader's worker, at __getitem__ \(train.py:\d+\)"
    assert re.fullmatch(rf"worker-1 \(rank 2\) is in {place} {WAITED_FOR}", stall.message)
    assert stall.stacks.startswith("worker-1 (rank 2):\n  __getitem__ (train.py:")


@pytest.mark.parametrize("work", ["checkpoint", "pool", "shell", "child", "evaluate"])
def test_a_rank_at_work_is_busy_and_never_past_the_timeout(job, work):
    (job.folder / "fault").write_text(work)
    tracker = job.tracker(1, hang_timeout=1.5)
    seen = job.follow(tracker, lambda _: job.reports("worker-1")[-1].stalled > 3)
    (message,) = messages(seen)
    assert re.fullmatch(rf"worker-1 \(rank 2\) is busy in \w+ \(\S+\) {WAITED_FOR}", message)
    assert not any(map(past_timeout, seen))


def test_a_rank_that_holds_the_gil_is_the_suspect(job):
    (job.folder / "fault").write_text("gil")
    stall = job.follow(job.tracker(1, hang_timeout=2), past_timeout)[-1].stall
    assert stall.message.startswith("worker-1 (rank 2) does not answer")
    assert stall.stacks.startswith("worker-1 (rank 2):\n  no answer")


def test_a_slow_rank_is_named_and_is_no_stall(job):
    (job.folder / "fault").write_text("slow")
    seen = job.follow(job.tracker(1, hang_timeout=2), lambda findings: findings.slow)
    assert seen[-1].slow.message.startswith("worker-1 (rank 2) is slow, mostly in load_batch (")
    assert not messages(seen)


def test_each_rank_answers_a_request_for_stacks_once(job):
    for request in ("first", "second"):
        (job.folder / "stacks").write_text(request)
        eventually(lambda r=request: all(f'"{r}"' in job.text(name) for name in REPLICAS))
    for name in REPLICAS:
        answers = [each for each in job.reports(name) if each.event == "stacks"]
        assert [each.request for each in answers] == ["first", "second"]
        assert answers[0].stack[-1].startswith("<module> (train.py:")


def test_under_torchrun_only_the_ranks_speak(torch_python, tmp_path):
    (tmp_path / "fault").write_text("hang")
    with Processes(tmp_path, "node-0") as job:
        meeting = rendezvous()
        flags = ("--nproc-per-node=2", "--tee=3", f"--master-port={meeting['MASTER_PORT']}")
        command = (torch_python, "-m", "torch.distributed.run", *flags, SCRIPT)
        # Without a log to open, the lines go through torchrun, which gives them a prefix.
        job.start("node-0", *command, RANK=0, LOG="/nowhere", TMPDIR=tmp_path, **meeting)
        seen = job.follow(job.tracker(1), lambda f: f.stall and "all_reduce" in f.stall.message)
    assert re.fullmatch(
        r"node-0 \(rank 1\) is in load_batch \S+ and has not entered all_reduce \d; 1 rank waits.*",
        seen[-1].stall.message,
    )
    pids = {each.pid for each in job.reports("node-0") if each.joined}
    assert len(pids) == 2
    assert job.processes["node-0"].pid not in {each.pid for each in job.reports("node-0")}


def test_torchrun_says_that_it_is_stuck_in_its_rendezvous(torch_python, tmp_path):
    with Processes(tmp_path, "node-0") as job:
        flags = ("--nnodes=2", f"--master-port={rendezvous()['MASTER_PORT']}")
        job.start("node-0", torch_python, "-m", "torch.distributed.run", *flags, SCRIPT)
        stall = job.follow(job.tracker(1, hang_timeout=2), past_timeout)[-1].stall
        job.processes["node-0"].kill()  # It handles no signal while it waits.
    assert stall.message == "node-0 waits in torchrun's rendezvous"


def test_stacks_name_the_rank_if_the_private_api_has_changed(torch_python, tmp_path):
    (tmp_path / "fault").write_text("hang")
    change = "torch._C._distributed_c10d._dump_fr_trace_json = lambda *_: '{\"pg_status\": [1]}'"
    program = f"import runpy, torch; {change}; runpy.run_path({str(SCRIPT)!r})"
    with Processes(tmp_path, "master-0", "worker-0") as job:
        meeting = rendezvous()
        for rank, name in enumerate(job.pods):
            job.start(name, torch_python, "-c", program, RANK=rank, WORLD_SIZE=2, **meeting)
        seen = job.follow(job.tracker(1), lambda f: f.stall and "load_batch" in f.stall.message)
    assert seen[-1].stall.replica == "worker-0"
    assert seen[-1].stall.message.endswith("; 1 rank waits for it in all_reduce")
    assert not any(each.counted for each in job.reports("master-0"))
