"""The control plane is the real thing, with its guards on."""

import socket
from urllib.parse import urlsplit

import pytest

from localcluster import Cluster, ClusterError, Nodes
from tests.support.waiting import eventually


def test_a_new_identity_has_only_the_rights_it_is_given(cluster: Cluster, namespace: str) -> None:
    kubeconfig = cluster.kubeconfig_for(namespace, groups=["readers"])
    list_pods = (f"--kubeconfig={kubeconfig}", "get", "pods", "-n", namespace)
    with pytest.raises(ClusterError, match=f'User "{namespace}" cannot list'):
        cluster.kubectl(*list_pods)

    cluster.kubectl("create", "role", "read", "--verb=list", "--resource=pods", "-n", namespace)
    cluster.kubectl("create", "rolebinding", "r", "--role=read", "--group=readers", "-n", namespace)
    eventually(lambda: cluster.kubectl(*list_pods, check=False).returncode == 0)

    def audited() -> list[int]:
        events = cluster.audit_events(namespace)
        return [event["responseStatus"]["code"] for event in events if event["verb"] == "list"]

    eventually(lambda: audited()[-1] == 200)
    assert audited()[0] == 403


def test_pod_security_is_enforced(cluster: Cluster, namespace: str) -> None:
    cluster.kubectl("label", "ns", namespace, "pod-security.kubernetes.io/enforce=restricted")
    with pytest.raises(ClusterError, match="violates PodSecurity"):
        cluster.kubectl("run", "lax", "--image=busybox:1.37", "-n", namespace)


def test_the_controller_manager_runs(cluster: Cluster, namespace: str) -> None:
    cluster.kubectl("create", "job", "once", "--image=busybox:1.37", "-n", namespace)
    eventually(lambda: cluster.get("pods", "-n", namespace)["items"])


@pytest.mark.alone
@pytest.mark.two_clusters
def test_a_second_cluster_keeps_its_port_and_data_over_a_restart(cluster: Cluster) -> None:
    with Cluster(Nodes.NONE, controllers=()) as second:
        second.create_namespace("kept")
        second.stop_api_server()
        server = urlsplit(second.server)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection((server.hostname, server.port))
        assert "kept" not in cluster.kubectl("get", "namespaces").stdout

        second.start_api_server()
        assert second.get("serviceaccount", "default", "-n", "kept")
    assert not second.folder.exists()
