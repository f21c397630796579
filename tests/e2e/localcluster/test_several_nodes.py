"""Three real nodes act as one cluster, survive a partition, and leave nothing behind."""

import json
import signal
from collections.abc import Iterator
from itertools import permutations

import pytest

from localcluster import Cluster, Nodes, why_no_real_node
from tests.e2e.localcluster.test_real_node import host_state
from tests.support.leftovers import cgroups_of, processes_of, sandbox
from tests.support.tiers import cannot_run, needed_by
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

NODES = ("local", "local-2", "local-3")
SERVE = "echo on $HOSTNAME; hostname >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"


def server_on(node: str) -> dict:
    """A pod that has its node's name, and answers with it."""
    folders = {"shared": "/var/lib/checkpoints/run", "private": "/var/lib/scratch"}
    container = {
        "name": "server",
        "image": "busybox:1.37",
        "command": ["sh", "-c", SERVE],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in folders],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": node, "labels": {"app": "servers"}},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "hostname": node,
            "subdomain": "servers",
            "containers": [container],
            "volumes": [
                {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}
                for name, path in folders.items()
            ],
        },
    }


def shell(cluster: Cluster, pod: str, script: str) -> str:
    return cluster.kubectl("exec", pod, "--", "sh", "-c", script, check=False).stdout.strip()


def fetch(cluster: Cluster, pod: str, host: str) -> str:
    return shell(cluster, pod, f"timeout 2 wget -qO- http://{host}:8080 || echo failed")


def readiness(cluster: Cluster, kind: str, name: str) -> str:
    conditions = cluster.get(kind, name)["status"]["conditions"]
    return next(each["status"] for each in conditions if each["type"] == "Ready")


class TestThreeNodes:
    """A class, so that its cluster has ended before the test below starts another."""

    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls) -> Iterator[Cluster]:
        with needed_by("e2e"), Cluster(Nodes.REAL, real_nodes=3) as cluster:
            for node in NODES:
                cluster.kubectl("create", "-f=-", stdin=json.dumps(server_on(node)))
            cluster.kubectl("create", "service", "clusterip", "servers", "--clusterip=None")
            cluster.kubectl("wait", "--for=condition=Ready", "pod", "--all", "--timeout=90s")
            yield cluster
        assert (processes_of(cluster.folder), cgroups_of(cluster.folder)) == (set(), [])
        assert not cluster.folder.exists()

    def test_each_node_runs_its_pod_and_serves_its_logs(self, cluster: Cluster) -> None:
        assert cluster.node_names == NODES
        for node in NODES:
            assert cluster.get("pod", node)["spec"]["nodeName"] == node
            assert cluster.kubectl("logs", node).stdout == f"on {node}\n"

    @pytest.mark.parametrize(("client", "server"), list(permutations(NODES, 2)))
    def test_pods_reach_each_other_by_name(
        self, cluster: Cluster, client: str, server: str
    ) -> None:
        name = f"{server}.servers.default.svc.cluster.local"
        eventually(lambda: fetch(cluster, client, name) == server)

    def test_a_pod_on_a_further_node_reaches_the_api_server(self, cluster: Cluster) -> None:
        reply = shell(cluster, "local-3", "wget -O- http://$KUBERNETES_SERVICE_HOST:443 2>&1")
        assert "400 Bad Request" in reply  # Its answer to plain HTTP.

    def test_only_the_checkpoints_folder_is_shared(self, cluster: Cluster) -> None:
        for node in NODES:
            shell(cluster, node, f"touch /shared/{node} /private/{node}")
        for node in NODES:
            assert tuple(shell(cluster, node, "ls /shared").split()) == NODES
            assert shell(cluster, node, "ls /private") == node

    def test_a_node_is_cut_off_and_returns(self, cluster: Cluster) -> None:
        address = {node: cluster.get("pod", node)["status"]["podIP"] for node in NODES}
        with cluster.cut_off("local-3"):
            # The stock grace period of 50 s would miss this deadline.
            eventually(lambda: readiness(cluster, "node", "local-3") == "Unknown", timeout=25)
            eventually(lambda: readiness(cluster, "pod", "local-3") == "False")
            assert fetch(cluster, "local", address["local-3"]) == "failed"
            assert fetch(cluster, "local-2", address["local-3"]) == "failed"
            assert fetch(cluster, "local", address["local-2"]) == "local-2"
            assert readiness(cluster, "node", "local-2") == "True"

        assert readiness(cluster, "node", "local-3") == "True"
        eventually(lambda: fetch(cluster, "local-3", address["local-2"]) == "local-2")
        eventually(lambda: readiness(cluster, "pod", "local-3") == "True")
        assert cluster.get("pod", "local-3")["status"]["containerStatuses"][0]["restartCount"] == 0

    @pytest.mark.parametrize("name", ["local", "local-4"])
    def test_only_a_further_node_can_be_cut_off(self, cluster: Cluster, name: str) -> None:
        with pytest.raises(ValueError, match="local-2, local-3"), cluster.cut_off(name):
            pass


def test_the_host_is_unchanged_and_nothing_is_left_after_sigkill() -> None:
    if reason := why_no_real_node():
        cannot_run("e2e", reason)
    before = host_state()
    with sandbox("--nodes=3", "--image=openmpi") as (process, folder):
        assert (folder / "nodes/local-3/logs/kubelet.log").exists()
        assert "kubelet" in processes_of(folder)
        assert host_state() == before
        process.send_signal(signal.SIGKILL)
        eventually(lambda: not processes_of(folder) and not folder.exists())
    assert cgroups_of(folder) == []
    assert host_state() == before
