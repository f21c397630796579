"""The real node runs pods as any other would, and the host cannot tell."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from localcluster import Cluster, why_no_real_node
from localcluster.isolation import KUBELET_SYSCTLS, SHARED_FOLDER
from tests.support.leftovers import cgroups_of, processes_of, sandbox
from tests.support.tiers import cannot_run
from tests.support.waiting import eventually

WHO_AM_I = """
import json, os, ssl, urllib.request
account = "/var/run/secrets/kubernetes.io/serviceaccount"
request = urllib.request.Request(
    f"https://{os.environ['KUBERNETES_SERVICE_HOST']}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    b"{}",
    {"Authorization": "Bearer " + open(f"{account}/token").read(),
     "Content-Type": "application/json"},
)
trust = ssl.create_default_context(cafile=f"{account}/ca.crt")
print(json.load(urllib.request.urlopen(request, context=trust))["status"]["userInfo"]["username"])
"""


def container_status(cluster: Cluster, namespace: str, pod: str) -> dict:
    status = cluster.get("pod", pod, "-n", namespace)["status"]
    assert "containerStatuses" in status
    return status["containerStatuses"][0]


def test_a_pod_reaches_the_api_with_its_token(cluster: Cluster, namespace: str) -> None:
    run = ("run", "me", "-n", namespace, "--image=example.test/openmpi:5", "--restart=Never")
    cluster.kubectl(*run, "--", "python", "-c", WHO_AM_I)
    eventually(lambda: "terminated" in container_status(cluster, namespace, "me")["state"])
    logs = cluster.kubectl("logs", "me", "-n", namespace).stdout
    assert logs == f"system:serviceaccount:{namespace}:default\n"


def test_dns_follows_the_cluster_and_knows_nothing_else(cluster: Cluster, namespace: str) -> None:
    as_nobody = json.dumps({"spec": {"securityContext": {"runAsUser": 65534}}})
    run = ("run", "peer", "-n", namespace, "--image=busybox:1.37", f"--overrides={as_nobody}")
    cluster.kubectl(*run, "--", "sleep", "600")
    cluster.kubectl("wait", "--for=condition=Ready", "pod/peer", "-n", namespace, "--timeout=60s")

    def look_up(name: str) -> str:
        lookup = ("exec", "peer", "-n", namespace, "--", "nslookup", name)
        return cluster.kubectl(*lookup, check=False).stdout

    name = f"peer.{namespace}.svc.cluster.local"
    assert "NXDOMAIN" in look_up(name)
    assert "NXDOMAIN" in look_up("outside.example.test")
    cluster.kubectl("expose", "pod", "peer", "-n", namespace, "--cluster-ip=None")
    address = cluster.get("pod", "peer", "-n", namespace)["status"]["podIP"]
    eventually(lambda: f"Address: {address}\n" in look_up(name))


def test_failures_are_the_kubelets_own(cluster: Cluster, namespace: str) -> None:
    cluster.kubectl("run", "absent", "-n", namespace, "--image=example.test/absent:1")
    cluster.kubectl("run", "crash", "-n", namespace, "--image=alpine:3.10", "--", "false")

    def status(pod: str) -> dict:
        return container_status(cluster, namespace, pod)

    pull_failures = ("ErrImagePull", "ImagePullBackOff")
    eventually(lambda: status("absent")["state"]["waiting"]["reason"] in pull_failures)
    eventually(lambda: status("crash")["restartCount"] >= 1)


def host_state() -> dict[str, object]:
    node_folders = (
        "/var/lib/kubelet",
        "/var/lib/cni",
        "/var/log/pods",
        "/run/containerd",
        str(SHARED_FOLDER),
    )
    return {
        "sysctls": {name: Path("/proc/sys", name).read_text() for name in KUBELET_SYSCTLS},
        "forwarding": Path("/proc/sys/net/ipv4/ip_forward").read_text(),
        "mounts": Path("/proc/self/mounts").read_text(),
        "interfaces": socket.if_nameindex(),
        "hostname": socket.gethostname(),
        "folders": [folder for folder in node_folders if Path(folder).exists()],
    }


@pytest.mark.alone
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_the_host_is_unchanged_and_nothing_is_left(
    kubectl_path: Path, ending: signal.Signals
) -> None:
    if reason := why_no_real_node():
        cannot_run("e2e", reason)
    before = host_state()
    with sandbox("--image=openmpi") as (process, folder):
        kubectl = [kubectl_path, f"--kubeconfig={folder}/kubeconfig"]
        run = ["run", "busy", "--image=alpine:3.10", "--", "tail", "-f", "/dev/null"]
        subprocess.run([*kubectl, *run], env={"HOME": str(folder)}, check=True)
        eventually(lambda: {"kubelet", "tail"} <= processes_of(folder))
        assert cgroups_of(folder)
        assert host_state() == before

        process.send_signal(ending)
        if ending is signal.SIGKILL:
            eventually(lambda: not processes_of(folder) and not folder.exists())
        else:
            assert process.wait() == 0
    assert (processes_of(folder), cgroups_of(folder), folder.exists()) == (set(), [], False)
    assert host_state() == before
