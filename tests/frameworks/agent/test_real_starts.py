"""The agent as a container starts it, under real launchers, and with Kubeflow's real SDK."""

import json
import os
import re
import signal
import socket
from pathlib import Path

from tests.support.saving import LocalJob
from tests.support.sdks import TRAINER, python_of

SCRIPTS = Path(__file__).parent / "scripts"
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def save_in_hook(pod):
    """Returns the ranks' process IDs, as they know them."""
    pod.until(lambda: pod.text.count("paused;") == 2)
    pod.until(lambda: len(list((pod.folder / "scratch").glob("rank-*"))) == 2)
    files = list((pod.folder / "scratch").glob("rank-*"))
    hook = pod.pre_stop()
    pod.until(lambda: {each.read_text() for each in files} == {"saving\n"})
    (pod.folder / "control/go").touch()
    assert hook.wait(20) == 0
    return [int(each.name.partition("-")[2]) for each in files]


def test_ranks_that_torchrun_restarts_resume_and_only_one_speaks(python, tmp_path):
    with LocalJob(tmp_path) as job:
        options = json.dumps({"pause_at": 3})
        pod = job.pod(OPTIONS=options, TRAINWARDEN_STATUS_TOKEN=job.agent / "token", **ON_LOOPBACK)
        # Otherwise gloo may find the first start's addresses in torchrun's store, and hang.
        pod.variables["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        (job.agent / "token").write_text("any")
        flags = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"
        script = SCRIPTS / "with_transformers.py"
        pod.run(python, "-m", "torch.distributed.run", *flags, script, cwd=job.volume)
        ranks = save_in_hook(pod)
        pod.ask(1)
        assert pod.answer(1).checkpoint.step == 3

        os.kill(ranks[-1], signal.SIGKILL)

        assert pod.wait() == 0, pod.text
    assert len(pod.answers(1)) == 1
    assert (pod.progress.first_step, pod.progress.is_over, pod.notices) == (3, True, {})
    assert {each.source for each in pod.records("progress")} == {"transformers"}
    assert len(set(re.findall(r"weights (\w+);", pod.text))) == 1


def test_lightning_as_pid_1_holds_and_then_exits_with_a_failure(python, tmp_path):
    with LocalJob(tmp_path) as job:
        pod = job.pod(OPTIONS=json.dumps({"pause_at": 3, "starts_ranks": True}), **ON_LOOPBACK)
        script = SCRIPTS / "with_lightning.py"
        pod.run(
            "unshare",
            "--map-root-user",
            "--pid",
            "--kill-child",
            "--mount-proc",
            python,
            script,
            cwd=job.volume,
        )
        pod.until(lambda: pod.text.count("paused;") == 2)
        pod.ask(1)
        pod.answer(1, is_last=False)
        (pod.folder / "control/go").touch()
        assert pod.answer(1).result == "saved"
        unshare = pod.process.pid

        os.kill(int(Path(f"/proc/{unshare}/task/{unshare}/children").read_text()), signal.SIGTERM)

        assert pod.wait(5) == 143
    assert {each.pid for each in pod.records("progress") if each.step < 3} == {1}
    assert not re.search(r"weights \w+;", pod.text)


def test_the_sdks_update_becomes_a_record_even_behind_a_proxy(tmp_path):
    program = (
        "from kubeflow.trainer import update_trainjob_status\n"
        "assert update_trainjob_status(45, 120, {'loss': 0.25, 'épreuve': 3})"
    )
    with LocalJob(tmp_path) as job, socket.socket() as proxy:
        # It is bound and does not listen, so it refuses every connection.
        proxy.bind(("127.0.0.1", 0))
        (token := tmp_path / "token").write_text("any")
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        pod = job.run(
            program, python_of(TRAINER), TRAINWARDEN_STATUS_TOKEN=token, http_proxy=address
        )

        assert pod.wait() == 0, pod.text
    update = pod.progress
    assert (update.source, update.percent, update.remaining) == ("sdk", 45, 120)
    assert update.metrics == {"loss": "0.25", "épreuve": "3"}
