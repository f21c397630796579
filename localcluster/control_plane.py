"""How etcd, the API server, the controller manager and the scheduler are configured and audited."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from localcluster import network
from localcluster.conda import Environment
from localcluster.pki import Authority
from localcluster.supervisor import Program, flags

KUBERNETES_VERSION = "1.34.3"
PACKAGES = Environment(
    "kubernetes",
    (
        "etcd==3.4.16",
        f"kubernetes-server=={KUBERNETES_VERSION}",
        f"kubernetes-client=={KUBERNETES_VERSION}",
    ),
)
ADMINS = ("system:masters",)
NODE_GRACE_SECONDS = 8
"""How long one of several real nodes may be silent before it counts as lost. Stock is 50 s."""

# Unix sockets in the cluster's folder, so etcd needs no port. It insists on names with a colon.
_ETCD_CLIENT_URL = "unix://etcd:2379"
_ETCD_PEER_URL = "unix://etcd:2380"

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}],
}


@dataclass(frozen=True)
class ControlPlane:
    """The programs of one control plane, whose API server listens on `address` and `port`."""

    binaries: Path
    folder: Path
    authority: Authority
    address: str
    port: int
    audit_log: Path | None

    def write_files(self) -> None:
        """Write the keys and settings that the programs read."""
        (self.folder / "ca.crt").write_bytes(self.authority.certificate)
        service = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"]
        self.authority.issue(
            "kube-apiserver",
            ADMINS,  # The same certificate gets it into the kubelet, for logs and exec.
            hosts=["localhost", *service, f"{service[-1]}.{network.DOMAIN}"],
            addresses=[network.LOOPBACK, network.API_SERVICE_ADDRESS],
        ).write(self.folder, "apiserver")
        self.authority.issue("service-accounts").write(self.folder, "service-accounts")
        (self.folder / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))

    def kubeconfig(self, user: str, folder: Path | None = None) -> Path:
        """Write credentials with every right, for a program on the API server's network."""
        path = (folder or self.folder) / f"{user.replace(':', '-')}.kubeconfig"
        server = f"https://{self.address}:{self.port}"
        return self.authority.write_kubeconfig(path, server, user, ADMINS)

    def etcd(self) -> Program:
        """The store, tuned for data that nobody will miss."""
        options = {
            "data-dir": "etcd",
            "listen-client-urls": _ETCD_CLIENT_URL,
            "advertise-client-urls": _ETCD_CLIENT_URL,
            "listen-peer-urls": _ETCD_PEER_URL,
            "initial-advertise-peer-urls": _ETCD_PEER_URL,
            "initial-cluster": f"default={_ETCD_PEER_URL}",
            "unsafe-no-fsync": True,
            # A lone member still waits for an election before it serves.
            "heartbeat-interval": 20,
            "election-timeout": 200,
            # Without it, a list at a fresh resourceVersion of a quiet resource times out.
            "experimental-watch-progress-notify-interval": "1s",
        }
        return Program(self.binaries / "etcd", flags(options), {"ETCD_UNSUPPORTED_ARCH": "arm64"})

    def etcd_compaction(self, revision: str) -> Program:
        """Makes the store forget all that came before `revision`."""
        arguments = [f"--endpoints={_ETCD_CLIENT_URL}", "compact", revision]
        return Program(self.binaries / "etcdctl", arguments)

    def api_server(self) -> Program:
        """The API server, with RBAC, ServiceAccount tokens and the default admission plugins."""
        options: dict[str, object] = {
            "etcd-servers": _ETCD_CLIENT_URL,
            "bind-address": self.address,
            "advertise-address": self.address,
            "secure-port": self.port,
            "permit-port-sharing": True,  # With the reservation: see network.reserve_port.
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": network.SERVICE_RANGE,
            "authorization-mode": "RBAC",
            "allow-privileged": True,
            "enable-aggregator-routing": True,  # Reaches a webhook's pods without kube-proxy.
            "client-ca-file": "ca.crt",
            "tls-cert-file": "apiserver.crt",
            "tls-private-key-file": "apiserver.key",
            "kubelet-certificate-authority": "ca.crt",
            "kubelet-client-certificate": "apiserver.crt",
            "kubelet-client-key": "apiserver.key",
            "kubelet-preferred-address-types": "InternalIP",
            "service-account-issuer": f"https://kubernetes.default.svc.{network.DOMAIN}",
            "service-account-key-file": "service-accounts.crt",
            "service-account-signing-key-file": "service-accounts.key",
            # As from Kubernetes 1.36 on, a pod's status can then say that a device is unhealthy.
            "feature-gates": "ResourceHealthStatus=true",
            # Otherwise an open watch holds up a shutdown for a minute.
            "shutdown-watch-termination-grace-period": "1s",
        }
        if self.audit_log:
            options |= {
                "audit-policy-file": "audit-policy.json",
                "audit-log-path": self.audit_log,
                "audit-log-mode": "blocking",
                "audit-log-maxsize": 1_000_000,  # In MB: readers count on one file.
            }
        return Program(self.binaries / "kube-apiserver", flags(options))

    def controller_manager(self, controllers: Sequence[str], *, quick_node_loss: bool) -> Program:
        """The built-in controllers, chosen as for `--controllers`."""
        options: dict[str, object] = {
            "controllers": ",".join(controllers),
            "root-ca-file": "ca.crt",
            "service-account-private-key-file": "service-accounts.key",
            "flex-volume-plugin-dir": "volume-plugins",  # It creates this folder.
            "terminated-pod-gc-threshold": 0,
        }
        if quick_node_loss:
            options |= {
                "node-monitor-grace-period": f"{NODE_GRACE_SECONDS}s",
                "node-monitor-period": "1s",
                "node-eviction-rate": 10,  # By default one node in 10 s gets its NoExecute taint.
            }
        return self._client("kube-controller-manager", options)

    def scheduler(self) -> Program:
        """The default scheduler."""
        return self._client("kube-scheduler", {})

    def _client(self, name: str, options: dict[str, object]) -> Program:
        common = {
            "kubeconfig": self.kubeconfig(f"system:{name}"),
            "leader-elect": False,
            "secure-port": 0,
            "kube-api-qps": 10_000,
            "kube-api-burst": 10_000,
        }
        return Program(self.binaries / name, flags(common | options))


class AuditReader:
    """Reads the audit log while it is being written. For one thread.

    It goes on where it stopped, since tests poll a log of many megabytes.
    """

    def __init__(self) -> None:
        self._offsets: dict[str, int] = defaultdict(int)
        self._events: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def events_of(self, user: str, log: Path) -> list[dict[str, Any]]:
        quoted = json.dumps(user).encode()
        with log.open("rb") as lines:
            lines.seek(self._offsets[user])
            for line in lines:
                if not line.endswith(b"\n"):
                    break  # It is half written.
                self._offsets[user] += len(line)
                if quoted in line and (event := json.loads(line))["user"].get("username") == user:
                    self._events[user].append(event)
        return list(self._events[user])
