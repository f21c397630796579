"""Whether this machine can run a real node, and how its kubelet, runtime and network are set up.

Every program here runs inside a node's namespaces, where /run, /var/lib and /var/log are its
own, and the network has no way out."""

import json
import os
import platform
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from localcluster import cgroups, conda, debian, isolation, network
from localcluster.cache import Progress
from localcluster.control_plane import KUBERNETES_VERSION, NODE_GRACE_SECONDS, ControlPlane
from localcluster.control_plane import PACKAGES as CONTROL_PLANE
from localcluster.errors import Unavailable
from localcluster.image_archive import GLIBC, build_archive
from localcluster.images import SANDBOX, Image, environments_of
from localcluster.program import SYSTEM_PATH, Program, flags
from localcluster.topology import NodeNetwork

PACKAGES = conda.Environment(
    "node",
    (
        f"kubernetes-node=={KUBERNETES_VERSION}",
        "coredns==1.8.4",
        "runc==1.4.1",
        "cni-plugins==1.3.0",
    ),
)
_PARALLEL_INSTALLS = 5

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
}

# Keeps tests short: a back-off that does not grow, and quick updates of mounted ConfigMaps.
_SHORT_DELAYS = {
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
    "crashLoopBackOff": {"maxContainerRestartPeriod": "3s"},
    "syncFrequency": "3s",
}

# A kubelet renews its lease four times per duration, so it may miss three before it counts as lost.
_QUICK_HEARTBEATS = {
    "nodeLeaseDurationSeconds": NODE_GRACE_SECONDS,
    "nodeStatusUpdateFrequency": "2s",
    "nodeStatusReportFrequency": "5m",  # The default, which would otherwise follow the line above.
}


def why_no_real_node() -> str | None:
    """Say in one line why a real node cannot run here, or return None if it can."""
    if platform.system() != "Linux":
        return f"a real node needs Linux, and this is {platform.system()}"
    if platform.machine() != "x86_64":
        return f"a real node needs x86_64, and this is {platform.machine()}"
    if os.geteuid() != 0:
        return "a real node needs root"
    for program in ("unshare", "mount", "umount"):
        if not shutil.which(program):
            return f"a real node needs {program}, from util-linux"
    trial = subprocess.run([*isolation.UNSHARE, "--cgroup", "true"], capture_output=True, text=True)
    if trial.returncode:
        return f"a real node needs namespaces of its own: {trial.stderr.strip()}"
    try:
        cgroups.find_hierarchies()
        debian.check_obtainable()
    except Unavailable as error:
        return str(error)
    return None


@dataclass(frozen=True)
class RealNode:
    """The programs that each node runs, once they are installed."""

    prefix: Path
    tools: debian.Tools
    image_archive: bytes
    environments: Mapping[str, Path]
    """The folders that every container sees, by mount point."""

    def ip(self, commands: Iterable[str]) -> list[Program]:
        """The programs for commands from `topology`."""
        return [Program(self.tools.busybox, ["ip", *command.split()]) for command in commands]

    def write_files(
        self, folder: Path, node: NodeNetwork, control_plane: ControlPlane, kubelet_config: object
    ) -> None:
        """Write the keys, settings and images that one node's programs read."""
        (folder / "ca.crt").write_bytes(control_plane.authority.certificate)
        control_plane.kubeconfig("kubelet", folder)
        control_plane.authority.issue("kubelet", addresses=[node.address]).write(folder, "kubelet")
        (folder / "images.tar").write_bytes(self.image_archive)
        (folder / "cni").mkdir()
        texts = {
            "kubelet.json": json.dumps(kubelet_config),
            "cni/pods.conflist": json.dumps(node.cni_config()),
            "container-spec.json": json.dumps(self._container_spec()),
            "containerd.toml": _CONTAINERD_CONFIG.format(
                sandbox_image=SANDBOX.name,
                cni_plugins=next(self.prefix.glob("**/host-local")).parent,
                folder=folder,
            ),
        }
        if not node.index:
            kubeconfig = control_plane.kubeconfig("coredns")
            texts["Corefile"] = _COREFILE.format(domain=network.DOMAIN, kubeconfig=kubeconfig)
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

    def kubelet(self, node: NodeNetwork) -> Program:
        """The kubelet."""
        options = {
            "config": "kubelet.json",
            "kubeconfig": "kubelet.kubeconfig",
            "node-ip": node.address,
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


def kubelet_config(*, stock_delays: bool, quick_heartbeats: bool) -> object:
    """The settings that all the kubelets of a cluster share."""
    return {
        **_KUBELET_CONFIG,
        **({} if stock_delays else _SHORT_DELAYS),
        **(_QUICK_HEARTBEATS if quick_heartbeats else {}),
    }


def install(images: Sequence[Image], later: Sequence[Image], progress: Progress) -> RealNode:
    """Fetch what the cluster and `images` need, all at once. Those for `later` only get a place.

    Raises Unavailable if a real node cannot run here.
    """
    if reason := why_no_real_node():
        raise Unavailable(reason)
    every = [*images, *later]
    environments = {
        each.mount_point: conda.folder_of(each)
        for each in environments_of(every)
        if each.mount_point
    }
    wanted = [CONTROL_PLANE, PACKAGES, *environments_of(images)]
    wanted += [GLIBC] if environments else []
    # Unlike an executor's, these threads do not hold up an exit after Ctrl-C.
    with ThreadPool(_PARALLEL_INSTALLS) as pool:
        fetching = pool.apply_async(debian.install, (progress,))
        pool.map(partial(conda.install, progress=progress), wanted, chunksize=1)
        tools = fetching.get()
    glibc = conda.folder_of(GLIBC) if environments else None
    archive = build_archive(every, tools.busybox, glibc)
    return RealNode(conda.folder_of(PACKAGES), tools, archive, environments)
