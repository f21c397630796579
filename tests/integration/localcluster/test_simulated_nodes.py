"""Simulated nodes, against the API server's own checks of a pod's status."""

import json
from typing import Any

import pytest

from localcluster import SCRIPT_ANNOTATION, Cluster, ClusterError
from tests.support.waiting import eventually


class Pods:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        self._namespace = namespace

    def create(self, name: str, script: str = "", finalizers: Any = (), **spec: Any) -> None:
        annotations = {SCRIPT_ANNOTATION: script} if script else {}
        gpu = {"limits": {"nvidia.com/gpu": 8}}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "annotations": annotations, "finalizers": finalizers},
            "spec": {
                "restartPolicy": "Never",
                "containers": [{"name": "main", "image": "any", "resources": gpu}],
                **spec,
            },
        }
        self.kubectl("create", "-f", "-", stdin=json.dumps(pod))

    def kubectl(self, *arguments: str, stdin: str | None = None) -> str:
        return self._cluster.kubectl("-n", self._namespace, *arguments, stdin=stdin).stdout

    def status(self, name: str) -> Any:
        return self._cluster.get("pod", name, "-n", self._namespace)["status"]

    def reach(self, name: str, phase: str) -> Any:
        return eventually(lambda: (status := self.status(name))["phase"] == phase and status)


@pytest.fixture
def pods(cluster: Cluster, namespace: str) -> Pods:
    return Pods(cluster, namespace)


def test_a_pod_is_scheduled_becomes_ready_and_can_be_deleted(pods: Pods) -> None:
    pods.create("plain")
    pods.kubectl("wait", "--for=condition=Ready", "pod/plain")
    assert pods.status("plain")["podIP"]
    pods.kubectl("delete", "pod", "plain", "--timeout=60s")


def test_a_deleted_pod_ends_before_it_goes(pods: Pods) -> None:
    pods.create("held", finalizers=["example.test/hold"])
    pods.reach("held", "Running")
    pods.kubectl("delete", "pod", "held", "--wait=false")
    assert pods.reach("held", "Failed")["containerStatuses"][0]["state"]["terminated"]
    pods.kubectl("patch", "pod", "held", "--type=merge", '-p={"metadata":{"finalizers":null}}')


def test_scripts_and_deadlines_run_unaided(pods: Pods) -> None:
    pods.create("succeeds", "exit 0 after 1")
    pods.create("loops", "exit 3 after 0", restartPolicy="OnFailure")
    pods.create("overruns", activeDeadlineSeconds=1)
    pods.create("misspelt", "exit soon")

    pods.reach("succeeds", "Succeeded")
    assert pods.reach("overruns", "Failed")["reason"] == "DeadlineExceeded"
    eventually(lambda: pods.reach("loops", "Running")["containerStatuses"][0]["restartCount"] > 1)
    waiting = eventually(lambda: pods.status("misspelt").get("containerStatuses"))[0]["state"]
    assert "exit C after N" in waiting["waiting"]["message"]


def test_a_test_can_walk_a_pod_through_its_life(
    cluster: Cluster, namespace: str, pods: Pods
) -> None:
    init = [{"name": "init", "image": "any"}]
    pods.create("walked", "pending", restartPolicy="OnFailure", initContainers=init)

    cluster.nodes.exit(namespace, "walked", 1, container="init")
    assert pods.status("walked")["initContainerStatuses"][0]["restartCount"] == 1
    cluster.nodes.wait(namespace, "walked", "ImagePullBackOff", "no such image")
    assert "ImagePullBackOff" in pods.kubectl("get", "pods")
    cluster.nodes.start(namespace, "walked")
    cluster.nodes.exit(namespace, "walked", 137, reason="OOMKilled")
    last = pods.status("walked")["containerStatuses"][0]["lastState"]
    assert last["terminated"]["reason"] == "OOMKilled"
    cluster.nodes.evict(namespace, "walked")
    assert pods.status("walked")["reason"] == "Evicted"
    with pytest.raises(ClusterError, match="already Failed"):
        cluster.nodes.start(namespace, "walked")


def test_manual_pods_and_other_nodes_pods_are_left_alone(
    cluster: Cluster, namespace: str, pods: Pods
) -> None:
    pods.create("manual", "manual", nodeName=cluster.nodes.names[0])
    pods.create("elsewhere", nodeName="another-node")
    pods.kubectl("delete", "pod", "manual", "--wait=false")
    # Once a later pod has come and gone, the nodes have had their chance at the earlier ones.
    pods.create("later", "exit 0 after 0")
    pods.reach("later", "Succeeded")

    assert "containerStatuses" not in pods.status("manual")
    assert "containerStatuses" not in pods.status("elsewhere")
    pods.kubectl("delete", "pod", "manual", "elsewhere", "--force")
