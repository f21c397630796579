"""What failures cost a real DDP job, on three real nodes whose kubelets have stock delays."""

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
_WINDOW_SECONDS = 240
_FAULTS = "crash@305 hang@705"
_PATIENCE_SECONDS = 300


def restart(annotations: Mapping[str, str]) -> Figures:
    """Seconds from a rank's crash until every process of the next attempt has begun."""
    with _cluster() as cluster:
        return {
            "exit": _restart_seconds(cluster, ddp_job("exit", annotations, FAULTS="crash@5")),
            "hang": _restart_seconds(
                cluster, ddp_job("hang", annotations, FAULTS="crash@5", PEERS_HANG=1)
            ),
        }


def useful_share(annotations: Mapping[str, str]) -> Figures:
    """The steps that a job has saved in a fixed time, as a percentage of those without faults."""
    with _cluster() as cluster:
        job = ddp_job("j", annotations, FAULTS=_FAULTS, PEERS_HANG=1)
        cluster.kubectl("create", "-f=-", stdin=json.dumps(job))
        saves: dict[int, float] = {}

        def is_over() -> bool:
            found = re.findall(r"saved step (\d+) at (\S+)", _log(cluster, "j-master-0"))
            saves.update((int(step), float(at)) for step, at in found)
            return bool(saves) and time.time() > min(saves.values()) + _WINDOW_SECONDS

        _until(is_over, _PATIENCE_SECONDS + _WINDOW_SECONDS)
    # The steps before the first fault show the job's own pace.
    first, undisturbed = min(saves), 300
    pace = (saves[undisturbed] - saves[first]) / (undisturbed - first)
    last = max(step for step, at in saves.items() if at <= saves[first] + _WINDOW_SECONDS)
    return {"share": 100 * (last - first) * pace / _WINDOW_SECONDS}


def _restart_seconds(cluster: Cluster, job: dict[str, Any]) -> float:
    name = job["metadata"]["name"]
    cluster.kubectl("create", "-f=-", stdin=json.dumps(job))

    def time_of(replica: str, words: str) -> float:
        def found() -> list[str]:
            pod = f"{name}-{replica}"
            log = _log(cluster, pod) + _log(cluster, pod, "--previous")
            return re.findall(rf"{words} at (\S+)", log)

        return float(_until(found, _PATIENCE_SECONDS)[0])

    crashed = time_of(_REPLICAS[-1], "crash")
    seconds = max(time_of(replica, "attempt 2 begins") for replica in _REPLICAS) - crashed
    cluster.kubectl("delete", "pytorchjob", name)
    cluster.kubectl("delete", "pods", "--all", "--grace-period=1")
    return seconds


def _log(cluster: Cluster, pod: str, *flags: str) -> str:
    return cluster.kubectl("logs", pod, "--container=pytorch", *flags, check=False).stdout


def _until(probe: Callable[[], Any], seconds: float) -> Any:
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"the job did not get there in {seconds} s")
        time.sleep(0.5)
    return value


@contextmanager
def _cluster() -> Iterator[Cluster]:
    with Cluster(Nodes.REAL, real_nodes=3, stock_kubelet=True, images=["pytorch"]) as cluster:
        cluster.install_crds(render(crds_only=True))
        ports = (f"--{each}-bind-address=0" for each in ("health-probe", "metrics"))
        command = [sys.executable, "-mtrainwarden", "run", f"--kubeconfig={cluster.kubeconfig}"]
        with subprocess.Popen([*command, *ports], stderr=subprocess.DEVNULL) as controller:
            try:
                yield cluster
            finally:
                controller.kill()
