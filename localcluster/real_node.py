"""How the kubelet, containerd, CoreDNS and the pod network are configured.

Every program here runs inside the node's namespaces, where /run, /var/lib and /var/log are its
own, and the network has no way out.
"""

import json
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from localcluster import conda, debian, network
from localcluster.cache import Progress
from localcluster.control_plane import KUBERNETES_VERSION, ControlPlane
from localcluster.errors import Unavailable
from localcluster.host import why_no_real_node
from localcluster.image_archive import GLIBC, build_archive
from localcluster.images import SANDBOX, Image
from localcluster.processes import SYSTEM_PATH
from localcluster.program import Program, flags

PACKAGES = conda.Environment(
    "node",
    (
        f"kubernetes-node=={KUBERNETES_VERSION}",
        "coredns==1.8.4",
        "runc==1.4.1",
        "cni-plugins==1.3.0",
    ),
)

_CONTAINERD_CONFIG = """\
version = 2
# These would load kernel modules, or write outside the node's own folders.
disabled_plugins = [
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
  "io.containerd.nri.v1.nri",
]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox_image}"
restrict_oom_score_adj = true
disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{cni_plugins}"
conf_dir = "{folder}/cni"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{folder}/container-spec.json"
"""

# No cache, so a name resolves as soon as its pod is ready. No upstream, so any other is a miss.
_COREFILE = """\
{domain} in-addr.arpa {{
    errors
    kubernetes {domain} in-addr.arpa {{
        kubeconfig {kubeconfig} local
        pods insecure
        ttl 1
    }}
}}
. {{
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""

_CNI_CONFIG = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": network.BRIDGE,
            "isDefaultGateway": True,
            "ipam": {
                "type": "host-local",
                "ranges": [[{"subnet": network.POD_RANGE, "gateway": network.NODE_ADDRESS}]],
            },
        }
    ],
}

_KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"x509": {"clientCAFile": "ca.crt"}},
    "tlsCertFile": "kubelet.crt",
    "tlsPrivateKeyFile": "kubelet.key",
    "clusterDomain": network.DOMAIN,
    "clusterDNS": [network.NODE_ADDRESS],
    "resolvConf": "",
    "maxPods": 250,
    "kubeAPIQPS": 1000,
    "kubeAPIBurst": 1000,
    # Leave the host alone.
    "cgroupDriver": "cgroupfs",
    "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # Put up with the host. A collected image could not be pulled again.
    "failSwapOn": False,
    "evictionHard": {"nodefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    # Keep tests short: a back-off that does not grow, and quick updates of mounted ConfigMaps.
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "3s"},
    "syncFrequency": "3s",
}


@dataclass(frozen=True)
class RealNode:
    """The programs of the node, once they are installed."""

    prefix: Path
    tools: debian.Tools
    image_archive: bytes
    environments: Mapping[str, Path]
    """The folders that every container sees, by mount point."""

    def network_commands(self) -> list[Program]:
        """Make the bridge, which answers for the node and for the `kubernetes` Service."""
        bridge = network.BRIDGE
        prefix_length = network.POD_RANGE.partition("/")[2]
        commands = (
            "link set lo up",
            f"link add {bridge} type bridge",
            # Left to itself a bridge borrows a pod's MAC address, and changes it as pods go.
            f"link set {bridge} address 02:00:00:00:00:01",
            f"address add {network.NODE_ADDRESS}/{prefix_length} dev {bridge}",
            f"address add {network.API_SERVICE_ADDRESS}/32 dev {bridge}",
            f"link set {bridge} up",
        )
        return [Program(self.tools.busybox, ["ip", *command.split()]) for command in commands]

    def write_files(self, control_plane: ControlPlane) -> None:
        """Write the keys, settings and images that the programs read."""
        folder = control_plane.folder
        control_plane.kubeconfig("kubelet")
        serving = control_plane.authority.issue("kubelet", addresses=[network.NODE_ADDRESS])
        serving.write(folder, "kubelet")
        (folder / "images.tar").write_bytes(self.image_archive)
        (folder / "cni").mkdir()
        texts = {
            "kubelet.json": json.dumps(_KUBELET_CONFIG),
            "cni/pods.conflist": json.dumps(_CNI_CONFIG),
            "container-spec.json": json.dumps(self._container_spec()),
            "containerd.toml": _CONTAINERD_CONFIG.format(
                sandbox_image=SANDBOX.name,
                cni_plugins=next(self.prefix.glob("**/host-local")).parent,
                folder=folder,
            ),
            "Corefile": _COREFILE.format(
                domain=network.DOMAIN, kubeconfig=control_plane.kubeconfig("coredns")
            ),
        }
        for name, text in texts.items():
            (folder / name).write_text(text)

    def containerd(self) -> Program:
        """The container runtime."""
        folder = self.tools.containerd_folder
        path = f"{self.prefix / 'bin'}:{folder}:{SYSTEM_PATH}"
        return Program(folder / "containerd", ["--config=containerd.toml"], {"PATH": path})

    def containerd_probe(self) -> Program:
        """Succeeds once containerd serves."""
        return self._ctr("version")

    def import_images(self) -> Program:
        """Loads the images."""
        return self._ctr("images", "import", "images.tar")

    def kubelet(self) -> Program:
        """The kubelet."""
        options = {
            "config": "kubelet.json",
            "kubeconfig": "kubelet.kubeconfig",
            "node-ip": network.NODE_ADDRESS,
        }
        return Program(self.prefix / "bin/kubelet", flags(options))

    def coredns(self) -> Program:
        """Cluster DNS."""
        return Program(self.prefix / "bin/coredns", ["-conf=Corefile"])

    def dns_probe(self) -> Program:
        """Succeeds once cluster DNS knows the cluster's Services."""
        name = f"kubernetes.default.svc.{network.DOMAIN}"
        return Program(self.tools.busybox, ["nslookup", "-type=a", name, network.NODE_ADDRESS])

    def _ctr(self, *arguments: str) -> Program:
        return Program(self.tools.containerd_folder / "ctr", ["--namespace=k8s.io", *arguments])

    def _container_spec(self) -> object:
        """What every container starts from: containerd's default, and the environments."""
        default = self._ctr("oci", "spec")
        spec = json.loads(subprocess.check_output([default.executable, *default.arguments]))
        # Kubernetes sets neither unless a pod asks.
        spec["process"].pop("rlimits", None)
        spec["process"].pop("noNewPrivileges", None)
        spec["mounts"] += [
            {"type": "bind", "source": str(folder), "destination": at, "options": ["bind", "ro"]}
            for at, folder in self.environments.items()
        ]
        return spec


def install(images: Sequence[Image], progress: Progress) -> RealNode:
    """Fetch what the node and its images need. Raises Unavailable if it cannot run here."""
    if reason := why_no_real_node():
        raise Unavailable(reason)
    tools = debian.install(progress)
    prefix = conda.install(PACKAGES, progress)
    environments = {
        image.environment.mount_point: conda.install(image.environment, progress)
        for image in images
        if image.environment and image.environment.mount_point
    }
    glibc = conda.install(GLIBC, progress) if environments else None
    return RealNode(prefix, tools, build_archive(images, tools.busybox, glibc), environments)
