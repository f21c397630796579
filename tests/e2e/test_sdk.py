"""Kubeflow's own Python SDK, unmodified, against our CRDs and controller."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from localcluster.cache import cached
from localcluster.conda import install_wheels
from tests.support.examples import TIMEOUT
from tests.support.jobs import pytorch, role
from tests.support.tiers import needed_by

# It cannot share our environment: it needs an older Kubernetes client.
PACKAGES = ("kubeflow-training==1.9.4", "kubernetes<36")


@pytest.fixture(scope="module")
def sdk_python():
    def build(folder):
        venv.create(folder, symlinks=True, with_pip=True)
        install_wheels(folder, PACKAGES)

    with needed_by("e2e"):
        return cached("kubeflow-sdk", (PACKAGES, sys.base_prefix), build) / "bin/python"


def test_it_creates_awaits_lists_reads_and_deletes_a_job(api, cluster, controller, sdk_python):
    # The SDK cannot list a job that is stored without a runPolicy, as most manifests are written.
    api.create(pytorch("by-hand", {"Master": role()}))
    script = Path(__file__).with_name("sdk_user.py")

    user = subprocess.run(
        [sdk_python, "-I", script, cluster.kubeconfig, api.namespace, str(TIMEOUT)],
        stdout=subprocess.PIPE,
        check=True,
    )

    seen = json.loads(user.stdout.splitlines()[-1])
    assert seen["last condition"] == "Succeeded"
    assert seen["is"] == ["created", "succeeded"]
    assert seen["listed"] == ["by-hand", "sdk"]
    assert seen["pods"] == ["sdk-master-0", "sdk-worker-0"]
    assert list(seen["logs"]) == ["sdk-master-0"]
    assert "rank 0 of 2: sum 11" in seen["logs"]["sdk-master-0"]
    assert list(seen["worker logs"]) == ["sdk-worker-0"]
    assert "rank 1 of 2: sum 11" in seen["worker logs"]["sdk-worker-0"]
    assert any("sdk-worker-0" in event for event in seen["events"]["pytorchjob/sdk"])
    assert seen["listed after deleting"] == ["by-hand"]
    api.wait_for_pods({"metadata": {"name": "sdk"}}, 0)
