"""The sweep of docs/how-to/run-a-sweep.md, with real programs that fail in three ways."""

import json

import pytest
import yaml

from tests.support.examples import TIMEOUT
from tests.support.jobs import labelled, pytorch, with_gpus
from tests.support.real_pods import runs

PROGRAM = """import sys, time
trial = int(sys.argv[1])
print("trial", trial, "starts", flush=True)
time.sleep(4)
if trial in (3, 13, 17):
    {}["label_ids"]
if trial in (8, 9):
    import flash_attn
if trial == 20:
    raise FloatingPointError("loss is NaN at step 40")
print("trial", trial, "is done")
"""


def script(text):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "code"},
        "data": {"train.py": text},
    }


def trial(number):
    container = {
        "image": "example.test/pytorch:2.13",
        "command": ["python", "/code/train.py", str(number)],
        "volumeMounts": [{"name": "code", "mountPath": "/code"}],
        **with_gpus(),
    }
    volumes = [{"name": "code", "configMap": {"name": "code"}}]
    roles = {"Master": runs("", container=container, volumes=volumes)}
    return labelled(pytorch(f"sweep-{number}", roles), sweep="lr")


@pytest.mark.timeout(2 * TIMEOUT)
def test_a_sweep_from_its_submission_to_what_it_lost(api, cluster, controller, cli, tmp_path):
    gpus = json.dumps({"status": {"capacity": {"nvidia.com/gpu": "10"}}})
    cluster.kubectl("patch", "node", "local", "--subresource=status", "-p", gpus)
    file = tmp_path / "sweep.yaml"
    file.write_text(yaml.safe_dump_all([script(PROGRAM), *map(trial, range(1, 21))]))

    assert cli("submit", file).stdout.count(" created\n") == 20
    waited = cli("wait", "-l", "sweep=lr")
    assert (waited.returncode, waited.stderr.splitlines()[-1]) == (1, "14 Succeeded, 6 Failed")

    groups = json.loads(cli("jobs", "-l", "sweep=lr", "--by-cause", "-ojson").stdout)["causes"]
    assert [(each["cause"], each["location"], each["jobs"]) for each in groups] == [
        ("Exception", "train.py:6", ["sweep-3", "sweep-13", "sweep-17"]),
        ("ImportError", "train.py:8", ["sweep-8", "sweep-9"]),
        ("NotFinite", "train.py:10", ["sweep-20"]),
    ]
    assert "trainwarden resubmit sweep-3" in cli("explain", "sweep-3").stdout

    api.patch(script(""), script(PROGRAM.replace("3, 13, 17", "13, 17")))
    again = cli("resubmit", "sweep-3", "-f")
    assert again.returncode == 0
    assert again.stdout.splitlines()[-2:] == ["[master-0] trial 3 is done", "sweep-3-r2: Succeeded"]
    assert "KeyError: 'label_ids'" in cli("logs", "sweep-3").stdout

    usage = json.loads(cli("usage", "-l", "sweep=lr", "-ojson").stdout)
    assert (len(usage["jobs"]), usage["gpus"]) == (21, 0)
    assert usage["gpuHours"]["total"] >= 21 * 4 / 3600
    assert "Starting" in usage["gpuHours"]["lost"]
    assert set(usage["inFailedJobs"]) <= {"Exception", "ImportError", "NotFinite"}
    assert usage["inFailedJobs"]
    assert [(node["node"], node["failures"]) for node in usage["nodes"]] == [("local", 6)]
    assert controller.metric("trainwarden_job_failed", cause="ImportError") == 2
