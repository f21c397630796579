"""Kubeflow's SDKs. They cannot share our environment, since they need other Kubernetes clients."""

import json
import subprocess
import sys
import venv

from localcluster.cache import cached
from localcluster.conda import install_wheels
from tests.support.tiers import needed_by

V1 = ("kubeflow-sdk", "kubeflow-training==1.9.4", "kubernetes<36")
TRAINER = ("trainer-sdk", "kubeflow==0.5.0")


def python_of(sdk):
    name, packages = sdk[0], sdk[1:]

    def build(folder):
        venv.create(folder, symlinks=True, with_pip=True)
        install_wheels(folder, packages)

    with needed_by("e2e"):
        return cached(name, (packages, sys.base_prefix), build) / "bin/python"


def run_with(sdk, script, *arguments):
    """Runs the script with that SDK's Python. Returns the JSON that it printed last."""
    command = [python_of(sdk), "-I", script, *map(str, arguments)]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1]
    )
