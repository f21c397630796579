"""Whether this machine can run a real node, and how its kubelet, runtime and network are set up.

Every program here runs inside a node's namespaces, where /run, /var/lib and /var/log are its
own, and the network has no way out."""

import json
import multiprocessing
import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path
from typing import Any

from localcluster import conda, debian, isolation, network
from localcluster.cache import Progress, no_progress
from localcluster.control_plane import KUBERNETES_VERSION, NODE_GRACE_SECONDS, ControlPlane
from localcluster.control_plane import PACKAGES as CONTROL_PLANE
from localcluster.errors import Unavailable
from localcluster.images import GLIBC, SANDBOX, Image, build_archive, environments_of, select_images
from localcluster.network import NodeNetwork
from localcluster.supervisor import SYSTEM_PATH, Program, Supervisor, flags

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
_NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_KUBELET_FILES = {"config": "kubelet.json", "kubeconfig": "kubelet.kubeconfig"}
# Succeeds once cluster DNS knows the cluster's Services.
_DNS_PROBE = (
    "nslookup",
    "-type=a",
    f"kubernetes.default.svc.{network.DOMAIN}",
    network.NODE_ADDRESS,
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
    command = [*isolation.UNSHARE, "--net", "--cgroup", "true"]
    trial = subprocess.run(command, capture_output=True, text=True)
    if trial.returncode:
        return f"a real node needs namespaces of its own: {trial.stderr.strip()}"
    try:
        isolation.find_hierarchies()
        debian.check_obtainable()
    except Unavailable as error:
        return str(error)
    return None


class RealNodes:
    """A cluster's real nodes. Call `install`, `create` and, once there is an API server, `start`.

    `get` is `Cluster.get`.
    """

    def __init__(
        self,
        count: int,
        images: Iterable[str | Image],
        later_images: Iterable[str | Image],
        get: Callable[..., Any],
    ) -> None:
        self.networks = network.plan(count)
        self._images = select_images(images)
        self._later_images = [e for e in select_images(later_images) if e not in self._images]
        self._get = get
        self._supervisors: dict[NodeNetwork, Supervisor] = {}
        self._cut_off: set[str] = set()
        self._later_install: AsyncResult[list[Path]] | None = None

    def install(self, progress: Progress) -> None:
        """Fetch what the cluster needs, all at once. The later images only get a place.

        Raises Unavailable if a real node cannot run here.
        """
        if reason := why_no_real_node():
            raise Unavailable(reason)
        images = [*self._images, *self._later_images]
        # The folders that every container sees, by mount point.
        self._mounts = {
            each.mount_point: conda.folder_of(each)
            for each in environments_of(images)
            if each.mount_point
        }
        wanted = [CONTROL_PLANE, PACKAGES, *environments_of(self._images)]
        wanted += [GLIBC] if self._mounts else []
        # Unlike an executor's, these threads do not hold up an exit after Ctrl-C.
        with ThreadPool(_PARALLEL_INSTALLS) as pool:
            fetching = pool.apply_async(debian.install, (progress,))
            pool.map(partial(conda.install, progress=progress), wanted, chunksize=1)
            self._tools = fetching.get()
        self._prefix = conda.folder_of(PACKAGES)
        glibc = conda.folder_of(GLIBC) if self._mounts else None
        self._image_archive = build_archive(images, self._tools.busybox, glibc)

    def create(self, first: Supervisor, cleanup: ExitStack) -> None:
        """Make each node's namespaces and network, before any pod has mounts to be copied."""
        self._first = self._supervisors[self.networks[0]] = first
        self._ip(first, self.networks[0].create_bridge())
        further = {n: cleanup.enter_context(first.further_node(n.name)) for n in self.networks[1:]}
        for node, (supervisor, pid) in further.items():
            self._supervisors[node] = supervisor
            # This comes first, because its reply shows that the node's namespaces exist.
            self._ip(supervisor, node.create_bridge())
            self._ip(first, node.create_link(pid))
            self._ip(supervisor, node.attach_link())

    def start(
        self, control_plane: ControlPlane, cleanup: ExitStack, *, stock_kubelet: bool
    ) -> None:
        """Begin each slow step on every node before waiting for any, so that they overlap."""
        first, runtime, programs = self._first, self._tools.containerd_folder, self._prefix / "bin"
        config = {
            **_KUBELET_CONFIG,
            **({} if stock_kubelet else _SHORT_DELAYS),
            **(_QUICK_HEARTBEATS if len(self.networks) > 1 else {}),
        }
        path = {"PATH": f"{programs}:{runtime}:{SYSTEM_PATH}"}
        for node, supervisor in self._supervisors.items():
            self._write_files(supervisor.folder, node, control_plane, config)
            supervisor.start(Program(runtime / "containerd", ["--config=containerd.toml"], path))
        first.start(Program(programs / "coredns", ["-conf=Corefile"]))
        for node, supervisor in self._supervisors.items():
            serves = partial(supervisor.succeeds, self._ctr("version"))
            first.wait_for("containerd", serves, supervisor)
            supervisor.run(self._ctr("images", "import", "images.tar"))
            options = {**_KUBELET_FILES, "node-ip": node.address}
            supervisor.start(Program(programs / "kubelet", flags(options)))
        for node, supervisor in self._supervisors.items():
            first.wait_for("kubelet", partial(self._takes_pods, node.name), supervisor)
        first.wait_for("coredns", partial(first.succeeds, Program(self._tools.busybox, _DNS_PROBE)))
        self._later_install = cleanup.enter_context(ThreadPool(1)).map_async(
            partial(conda.install, progress=no_progress), environments_of(self._later_images)
        )

    def wait_for_images(self, timeout: float | None) -> bool:
        try:
            if self._later_install:
                self._later_install.get(timeout)
        except multiprocessing.TimeoutError:
            return False
        return True

    @contextmanager
    def cut_off(self, name: str) -> Iterator[None]:
        further = {node.name: node for node in self._supervisors if node.index}
        if name not in further:
            choices = ", ".join(further) or "this cluster has none"
            raise ValueError(f"only a further real node can be cut off ({choices}), not {name!r}")
        if name in self._cut_off:
            raise ValueError(f"{name} is already cut off")
        node = further[name]
        self._ip(self._first, [node.set_link(up=False)])
        self._cut_off.add(name)
        try:
            yield
        finally:
            self._cut_off.remove(name)
            self._ip(self._first, [node.set_link(up=True)])
        # The Node may still look Ready from before, so a new heartbeat is the proof.
        last = self._last_heartbeat(name)
        self._first.wait_for(
            "kubelet",
            lambda: self._last_heartbeat(name) != last and self._takes_pods(name),
            self._supervisors[node],
        )

    def _takes_pods(self, name: str) -> bool:
        """True if the node is Ready and has lost the taints of a new or an unreachable node."""
        return any(
            not any(taint["key"] in _NOT_READY_TAINTS for taint in node["spec"].get("taints", ()))
            and any(
                (condition["type"], condition["status"]) == ("Ready", "True")
                for condition in node["status"]["conditions"]
            )
            for node in self._get("nodes", f"--field-selector=metadata.name={name}")["items"]
        )

    def _last_heartbeat(self, name: str) -> list[str]:
        selector = f"--field-selector=metadata.name={name}"
        leases = self._get("leases", "--namespace=kube-node-lease", selector)["items"]
        return [lease["spec"]["renewTime"] for lease in leases]

    def _ip(self, supervisor: Supervisor, commands: Iterable[str]) -> None:
        for command in commands:
            supervisor.run(Program(self._tools.busybox, ["ip", *command.split()]))

    def _write_files(
        self, folder: Path, node: NodeNetwork, control_plane: ControlPlane, kubelet_config: object
    ) -> None:
        """Write the keys, settings and images that one node's programs read."""
        (folder / "ca.crt").write_bytes(control_plane.authority.certificate)
        control_plane.kubeconfig("kubelet", folder)
        control_plane.authority.issue("kubelet", addresses=[node.address]).write(folder, "kubelet")
        (folder / "images.tar").write_bytes(self._image_archive)
        (folder / "cni").mkdir()
        texts = {
            "kubelet.json": json.dumps(kubelet_config),
            "cni/pods.conflist": json.dumps(node.cni_config()),
            "container-spec.json": json.dumps(self._container_spec()),
            "containerd.toml": _CONTAINERD_CONFIG.format(
                sandbox_image=SANDBOX.name,
                cni_plugins=next(self._prefix.glob("**/host-local")).parent,
                folder=folder,
            ),
        }
        if not node.index:
            kubeconfig = control_plane.kubeconfig("coredns")
            texts["Corefile"] = _COREFILE.format(domain=network.DOMAIN, kubeconfig=kubeconfig)
        for name, text in texts.items():
            (folder / name).write_text(text)

    def _ctr(self, *arguments: str) -> Program:
        return Program(self._tools.containerd_folder / "ctr", ["--namespace=k8s.io", *arguments])

    def _container_spec(self) -> object:
        """What every container starts from: containerd's default, and the environments."""
        default = self._ctr("oci", "spec")
        spec = json.loads(subprocess.check_output([default.executable, *default.arguments]))
        # Kubernetes sets neither unless a pod asks.
        spec["process"].pop("rlimits", None)
        spec["process"].pop("noNewPrivileges", None)
        spec["mounts"] += [
            {"type": "bind", "source": str(folder), "destination": at, "options": ["bind", "ro"]}
            for at, folder in self._mounts.items()
        ]
        return spec
