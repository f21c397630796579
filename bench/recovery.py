"""How long a real DDP job takes to restart, on three real nodes whose kubelets have stock delays."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from bench.ddp import ddp_job
from bench.scenarios import Figures
from controller.install.manifests import render
from localcluster import Cluster, Nodes

GANG = {"restart-scope": "job", "hang-timeout": "20s"}
EVERYTHING = GANG | dict.fromkeys(("agent", "restart-in-place", "avoid-bad-nodes"), "true")

_REPLICAS = ("master-0", "worker-0", "worker-1")
_PATIENCE_SECONDS = 300


def restart(annotations: Mapping[str, str]) -> Figures:
    """Seconds from a rank's crash until every process of the next attempt has begun."""
    with real_cluster("pytorch") as cluster:
        return {
            "exit": _restart_seconds(cluster, ddp_job("exit", annotations, FAULTS="crash@5")),
            "hang": _restart_seconds(
                cluster, ddp_job("hang", annotations, FAULTS="crash@5", PEERS_HANG=1)
            ),
        }


def _restart_seconds(cluster: Cluster, job: dict[str, Any]) -> float:
    name = job["metadata"]["name"]
    cluster.kubectl("create", "-f=-", stdin=json.dumps(job))

    def time_of(replica: str, words: str) -> float:
        def found() -> list[str]:
            pod = f"{name}-{replica}"
            log = _log(cluster, pod) + _log(cluster, pod, "--previous")
            return re.findall(rf"{words} at (\S+)", log)

        return float(until(found, _PATIENCE_SECONDS)[0])

    crashed = time_of(_REPLICAS[-1], "crash")
    seconds = max(time_of(replica, "attempt 2 begins") for replica in _REPLICAS) - crashed
    cluster.kubectl("delete", "pytorchjob", name)
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    return seconds


def _log(cluster: Cluster, pod: str, *flags: str) -> str:
    return cluster.kubectl("logs", pod, "--container=pytorch", *flags, check=False).stdout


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
