"""Runs the example in a checkout's page on the libraries."""

import re
import subprocess
import sys

from tests.support.admission import named
from tests.support.cli import environment
from tests.support.waiting import eventually


def example_in(checkout):
    [page] = checkout.glob("docs/**/libraries.md")
    [example] = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return example


def assert_sees_a_config_map(example, cluster, api, folder):
    api.create(named("ConfigMap", "seen"))
    with (
        (folder / "output").open("w") as output,
        subprocess.Popen(
            [sys.executable, "-u", "-c", example],
            env=environment(KUBECONFIG=cluster.kubeconfig),
            stdin=subprocess.PIPE,
            stdout=output,
        ) as process,
    ):
        eventually(lambda: f"{api.namespace}/seen" in (folder / "output").read_text())
        process.communicate(b"\n", timeout=60)
    assert process.returncode == 0
