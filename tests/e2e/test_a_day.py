"""The sweep of docs/how-to/run-a-sweep.md, with real programs that fail in three ways."""

import json

import pytest
import yaml

from tests.support.examples import TIMEOUT
from tests.support.jobs import pytorch, with_gpus
from tests.support.real_pods import runs

PROGRAM = """import os, sys, time
lr, size = float(sys.argv[1]), int(os.environ["BS"])
print("saving to", sys.argv[2], flush=True)
for step in range(1, 9):
    time.sleep(0.5)
    print(f"step {step}/8 loss {1 / (1 + step * lr * size):.4f}", flush=True)
if size == 64 and lr < 0.05:
    {}["label_ids"]
if size == 8 and lr < 0.005:
    import flash_attn
if size == 8 and lr == 1:
    raise FloatingPointError("loss is NaN at step 40")
"""
SWEEP = ("-l", "trainwarden.io/sweep=train")


def script(text):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "code"},
        "data": {"train.py": text},
    }


def template():
    container = {
        "image": "example.test/pytorch:2.13",
        "command": ["python", "/code/train.py", "$(LR)", "/out/$(TRAINWARDEN_JOB_NAME)"],
        "volumeMounts": [{"name": "code", "mountPath": "/code"}],
        **with_gpus(),
    }
    volumes = [{"name": "code", "configMap": {"name": "code"}}]
    roles = {"Master": runs("", container=container, volumes=volumes)}
    return pytorch("train", roles)


@pytest.mark.timeout(2 * TIMEOUT)
def test_a_sweep_from_its_submission_to_what_it_lost(api, cluster, controller, cli, tmp_path):
    gpus = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "10"}}})
    cluster.kubectl("patch", "node", "local", "--subresource=status", "-p", gpus)
    file = tmp_path / "sweep.yaml"
    file.write_text(yaml.safe_dump_all([script(PROGRAM), template()]))

    grid = ("--set=LR=1e-4,1e-3,0.01,0.1,1", "--set=BS=8,16,32,64")
    assert cli("submit", file, *grid).stdout.count(" created with ") == 20
    waited = cli("wait", *SWEEP)
    assert (waited.returncode, waited.stderr.splitlines()[-1]) == (1, "14 Succeeded, 6 Failed")

    groups = json.loads(cli("jobs", *SWEEP, "--by-cause", "-ojson").stdout)["causes"]
    assert [(each["cause"], each["location"], each["jobs"]) for each in groups] == [
        ("Exception", "train.py:8", [f"train-lr-{lr}-bs-64" for lr in ("0-01", "1e-3", "1e-4")]),
        ("ImportError", "train.py:10", ["train-lr-1e-3-bs-8", "train-lr-1e-4-bs-8"]),
        ("NotFinite", "train.py:12", ["train-lr-1-bs-8"]),
    ]
    failed = "train-lr-0-01-bs-64"
    assert f"trainwarden resubmit {failed}" in cli("explain", failed).stdout
    own_folder = "[train-lr-1-bs-16/master-0] saving to /out/train-lr-1-bs-16"
    assert own_folder in cli("logs", *SWEEP).stdout.splitlines()

    api.patch(script(""), script(PROGRAM.replace("lr < 0.05", "lr < 0.005")))
    again = cli("resubmit", failed, "-f")
    assert again.returncode == 0
    assert f"[master-0] saving to /out/{failed}-r2" in again.stdout
    last_lines = ["[master-0] step 8/8 loss 0.1634", f"{failed}-r2: Succeeded"]
    assert again.stdout.splitlines()[-2:] == last_lines
    assert "KeyError: 'label_ids'" in cli("logs", failed).stdout

    usage = json.loads(cli("usage", *SWEEP, "-ojson").stdout)
    assert (len(usage["jobs"]), usage["gpus"]) == (21, 0)
    assert usage["gpuHours"]["total"] >= 21 * 4 / 3600
    assert "Starting" in usage["gpuHours"]["lost"]
    assert set(usage["inFailedJobs"]) <= {"Exception", "ImportError", "NotFinite"}
    assert usage["inFailedJobs"]
    assert [(node["node"], node["failures"]) for node in usage["nodes"]] == [("local", 6)]
    assert controller.metric("trainwarden_job_failed", cause="ImportError") == 2
