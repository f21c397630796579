"""Provokes failures on the real node, and saves the pods' logs as the log parser's corpus.

    .venv/bin/python -m hack.log_corpus.record BATCH [FAILURE...]

BATCH names a YAML file in this folder. A failure there has:

    framework  a key of FRAMEWORKS
    fault      what the last rank does at its step 3, in the framework's loop from loops.yaml
    script     a whole program, in place of that loop
    command    a shell line that runs /scripts/train.py; by default `python`, or `mpirun`
    pods       how many pods run ranks; by default 1
    memory     each such pod's memory limit
    keep       the replicas whose logs are saved; by default all that run the command
    until      text that a log must show before running pods are read; by default, any exit
    linger     how many seconds the other pods then get to end; by default 20
"""

import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml

from controller.api.schema import Json
from controller.kube.resources import PODS
from localcluster import Cluster, Nodes
from localcluster.images import WORKLOADS
from tests.support import jobs
from tests.support.api import Api
from tests.support.controller import Controller, install
from tests.support.waiting import eventually

HERE = Path(__file__).parent
CORPUS = jobs.ROOT / "tests/unit/controller/logs/corpus"
# By image: the job's kind, and its field of replica specs.
FRAMEWORKS = {
    "pytorch": ("PyTorchJob", "pytorchReplicaSpecs"),
    "tensorflow": ("TFJob", "tfReplicaSpecs"),
    "jax": ("JAXJob", "jaxReplicaSpecs"),
    "openmpi": ("MPIJob", "mpiReplicaSpecs"),
    "mpich": ("MPIJob", "mpiReplicaSpecs"),
}
_AT_ONCE = 3


def main(batch: str, *names: str) -> None:
    failures = yaml.safe_load((HERE / f"{batch}.yaml").read_text())
    failures = {name: failures[name] for name in names or failures}
    folder = CORPUS / batch
    folder.mkdir(exist_ok=True)
    images = sorted({failure["framework"] for failure in failures.values()})
    with Cluster(Nodes.REAL, images=images) as cluster:
        install(cluster)
        with (
            Controller(cluster),
            Api(cluster.kubeconfig, "default") as api,
            ThreadPoolExecutor(_AT_ONCE) as pool,
        ):
            for run in [pool.submit(_record, api, folder, *each) for each in failures.items()]:
                run.result()


def _record(api: Api, folder: Path, name: str, failure: Json) -> None:
    scripts = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    api.create({**scripts, "data": {"train.py": _script(failure)}})
    job = api.create(_job(name, failure))

    def replicas() -> dict[str, Json]:
        pods = api.children(job)
        if job["kind"] == "MPIJob":
            launchers = [pod for key, pod in pods.items() if "-launcher-" in key]
            return {"launcher": launchers[0]} if launchers else {}
        return {key.removeprefix(f"{name}-"): pod for key, pod in pods.items()}

    def has_failed() -> bool:
        started = [pod for pod in replicas().values() if pod["status"]["phase"] != "Pending"]
        if "until" in failure:
            return any(failure["until"].encode() in _log(api, pod) for pod in started)
        return any(_exit_code(pod) is not None for pod in started)

    eventually(has_failed, timeout=180)
    deadline = time.monotonic() + failure.get("linger", 20)
    while time.monotonic() < deadline and None in map(_exit_code, replicas().values()):
        time.sleep(1)
    for old in folder.glob(f"{name}.*.log"):
        old.unlink()
    for replica, pod in replicas().items():
        if replica in failure.get("keep", [replica]):
            code = _exit_code(pod)
            path = folder / f"{name}.{replica}.{'running' if code is None else code}.log"
            path.write_bytes(_log(api, pod))
            print(path.name, flush=True)
    api.delete(job)


def _script(failure: Json) -> str:
    if "script" in failure:
        return str(failure["script"])
    loop = yaml.safe_load((HERE / "loops.yaml").read_text())[failure["framework"]]
    fault = textwrap.indent(failure.get("fault", "pass").strip(), " " * 8)
    return str(loop.replace("        FAULT", fault))


def _job(name: str, failure: Json) -> Json:
    framework, pods = failure["framework"], failure.get("pods", 1)
    kind, field = FRAMEWORKS[framework]

    def role(replicas: int, **container: Any) -> Json:
        container |= {
            "image": WORKLOADS[framework].name,
            "env": [{"name": "OMP_NUM_THREADS", "value": "1"}],
            "volumeMounts": [{"name": "scripts", "mountPath": "/scripts"}],
        }
        volumes = [{"name": "scripts", "configMap": {"name": name}}]
        options = {"volumes": volumes, "terminationGracePeriodSeconds": 1}
        return jobs.role(replicas, "Never", container=container, **options)

    limits = {"limits": {"memory": failure["memory"]}} if "memory" in failure else {}
    policy: Json = {"cleanPodPolicy": "None"}
    if kind == "MPIJob":
        command = failure.get("command", "mpirun python -m mpi4py /scripts/train.py")
        as_root = "export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"
        launcher = role(1, args=["bash", "-c", f"{as_root}; {command}"])
        roles = {"Launcher": launcher, "Worker": role(pods, resources=limits)}
        implementation = "MPICH" if framework == "mpich" else "OpenMPI"
        policy["backoffLimit"] = 0
        return jobs.mpi(name, roles, policy=policy, mpiImplementation=implementation)
    # The `exit` keeps Python from being PID 1, which the kernel shields from its own signals.
    command = f"{failure.get('command', 'python /scripts/train.py')}; exit $?"
    counts = {"Master": 1, "Worker": pods - 1} if kind == "PyTorchJob" else {"Worker": pods}
    roles = {
        key: role(count, args=["bash", "-c", command], resources=limits)
        for key, count in counts.items()
        if count
    }
    return jobs.job(kind, field, framework, name, roles, policy=policy)


def _exit_code(pod: Json) -> int | None:
    statuses = pod["status"].get("containerStatuses") or [{"state": {}}]
    return statuses[0]["state"].get("terminated", {}).get("exitCode")


def _log(api: Api, pod: Json) -> bytes:
    path = PODS.path(api.namespace, pod["metadata"]["name"], "log")
    return api.client.request("GET", path, query={"timestamps": "true", "tailLines": "500"})


if __name__ == "__main__":
    main(*sys.argv[1:])
