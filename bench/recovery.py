"""How long a real DDP job takes to restart, on three real nodes with stock kubelets."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from bench.ddp import ddp_job
from bench.scenarios import Figures
from controller.install.manifests import render
from localcluster import Cluster, Nodes

GANG = {"restart-scope": "job", "hang-timeout": "20s"}
EVERYTHING = GANG | dict.fromkeys(("agent", "restart-in-place", "avoid-bad-nodes"), "true")

_THREE_CRASHES = "crash@5 crash@6 crash@7"
_PATIENCE_SECONDS = 300


def restart(annotations: Mapping[str, str]) -> Figures:
    """Seconds from a rank's crash until every process of the next attempt has begun."""
    with real_cluster("pytorch") as cluster:
        job = partial(ddp_job, annotations=annotations, STEPS=8, SHOW_TIMES=1)
        first, second, third = _restart_seconds(cluster, job("exit", FAULTS=_THREE_CRASHES))
        [hang] = _restart_seconds(cluster, job("hang", FAULTS="crash@5", PEERS_HANG=1))
    return {"exit": first, "second": second, "third": third, "hang": hang}


def _restart_seconds(cluster: Cluster, job: dict[str, Any]) -> list[float]:
    """The job times itself, since polling its logs would take CPU from what is being timed."""
    name = job["metadata"]["name"]
    cluster.kubectl("create", "-f=-", stdin=json.dumps(job))
    has_succeeded = "--for=condition=Succeeded", f"--timeout={_PATIENCE_SECONDS}s"
    cluster.kubectl("wait", f"pytorchjob/{name}", *has_succeeded)
    times = _log(cluster, f"{name}-master-0").partition("all times:")[2]

    def of(words: str) -> list[float]:
        return list(map(float, re.findall(rf"{words} at (\S+)", times)))

    cluster.kubectl("delete", "pytorchjob", name)
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    return [max(of(f"attempt {n} begins")) - at for n, at in enumerate(of("crash"), 2)]


def _log(cluster: Cluster, pod: str) -> str:
    return cluster.kubectl("logs", pod, "--container=pytorch", check=False).stdout


def until(probe: Callable[[], Any], seconds: float) -> Any:
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the job did not get there in {seconds} s")
        time.sleep(0.2)
    return value


@contextmanager
def real_cluster(image: str) -> Iterator[Cluster]:
    with Cluster(Nodes.REAL, real_nodes=3, stock_kubelet=True, images=[image]) as cluster:
        cluster.install_crds(render(crds_only=True, trainjob=True))
        ports = (f"--{each}-bind-address=0" for each in ("health-probe", "metrics"))
        command = [sys.executable, "-mtrainwarden", "run", f"--kubeconfig={cluster.kubeconfig}"]
        with subprocess.Popen(
            [*command, "--trainjob", *ports], stderr=subprocess.DEVNULL
        ) as controller:
            try:
                yield cluster
            finally:
                controller.kill()
