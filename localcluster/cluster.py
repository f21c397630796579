"""A whole cluster: what is started, in which order, and what callers can do with it."""

import enum
import json
import socket
import subprocess
import uuid
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import NAMESPACES, SERVICE_ACCOUNTS, Resource
from localcluster import conda, control_plane, network
from localcluster.cache import Progress, no_progress
from localcluster.control_plane import ADMINS, AuditReader, ControlPlane
from localcluster.errors import ClusterError
from localcluster.images import Image
from localcluster.pki import Authority
from localcluster.real_node import RealNodes
from localcluster.script import ChooseScript
from localcluster.supervisor import supervised

if TYPE_CHECKING:
    from localcluster.simulated_nodes import SimulatedNodes

# With a Service for each pod they make a third of all writes, for addresses that nobody can dial.
_ALL_BUT_ENDPOINTS = ("*", "-endpoint", "-endpointslice", "-endpointslicemirroring")


class Nodes(enum.Enum):
    """What becomes of pods."""

    REAL = "real"
    """A kubelet runs them in containers."""
    SIMULATED = "simulated"
    """They are scheduled and their states are reported, but nothing is executed."""
    NONE = "none"
    """They stay Pending: there is no node and no scheduler."""


class Cluster:
    """A Kubernetes cluster that exists for the length of a `with` block.

    Any number can run side by side. Nothing of one outlives the process that started it, however
    that process ends.

    Args:
        nodes: What becomes of pods.
        real_nodes: How many real nodes there are. They share one folder, /var/lib/checkpoints.
        images: Workload images for a real node, beside the small ones that it always has. Each is
            a name in `images.WORKLOADS`, or an Image.
        later_images: More of those. They install while the cluster is in use, so call
            `wait_for_images` before a pod needs one.
        stock_kubelet: Whether kubelets keep their stock sync frequency and crash-loop back-off,
            for benchmarks. By default both are shortened, for tests.
        script: What simulated nodes do with a pod that has no script of its own (see `script`),
            or a function from the pod's labels to that.
        controllers: The built-in controllers to run, as for kube-controller-manager's
            `--controllers`. If empty, there is no controller manager. By default all run, though
            those that keep endpoints only beside a real node.
        audit: Whether to record every request in `audit_log`.
        progress: Told about the installs that a first use needs.
    """

    folder: Path
    """Holds the cluster's state, and each program's output under logs/."""
    server: str
    """The API server's URL, on loopback."""
    kubeconfig: Path
    """An administrator's credentials."""
    kubectl_path: Path

    def __init__(
        self,
        nodes: Nodes = Nodes.SIMULATED,
        *,
        real_nodes: int = 1,
        images: Iterable[str | Image] = (),
        later_images: Iterable[str | Image] = (),
        stock_kubelet: bool = False,
        script: str | ChooseScript = "run",
        controllers: Sequence[str] | None = None,
        audit: bool = False,
        progress: Progress = no_progress,
    ) -> None:
        if controllers is None:
            controllers = ("*",) if nodes is Nodes.REAL else _ALL_BUT_ENDPOINTS
        if nodes is Nodes.REAL and not controllers:
            raise ValueError("a real node needs the controller manager, for its pods' tokens")
        if nodes is not Nodes.REAL and real_nodes != 1:
            raise ValueError("real_nodes needs Nodes.REAL")
        self.node_kind = nodes
        self._real_nodes = RealNodes(real_nodes, images, later_images, self.get)
        self._stock_kubelet = stock_kubelet
        self._choose_script = script if callable(script) else lambda _: script
        self._controllers = controllers
        self._audit = audit
        self._audit_reader = AuditReader()
        self._progress = progress
        self.authority = Authority()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            self._start(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def nodes(self) -> "SimulatedNodes":
        """The simulated nodes, which can be told what happens to a pod."""
        if self.node_kind is not Nodes.SIMULATED:
            raise ClusterError("this cluster's nodes are not simulated")
        return self._simulated_nodes

    @property
    def node_names(self) -> tuple[str, ...]:
        """The names of the nodes. The first real node also runs the control plane and DNS."""
        if self.node_kind is Nodes.REAL:
            return tuple(node.name for node in self._real_nodes.networks)
        return self.nodes.names if self.node_kind is Nodes.SIMULATED else ()

    def cut_off(self, name: str) -> AbstractContextManager[None]:
        """Partition a further real node from all the others. Its pods keep running.

        The block starts at once, before the control plane has noticed. Leaving it restores the
        network and, unless the block raised, waits until the node takes pods again.
        """
        return self._real_nodes.cut_off(name)

    def wait_for_images(self, timeout: float | None = None) -> bool:
        """True once `later_images` can be used. Raises Unavailable if one cannot be installed."""
        return self._real_nodes.wait_for_images(timeout)

    def kubectl(
        self, *arguments: str, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl as the administrator. With `check`, a failure raises ClusterError."""
        result = subprocess.run(
            [self.kubectl_path, *arguments],
            env={"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)},
            input=stdin or "",
            capture_output=True,
            text=True,
        )
        if check and result.returncode:
            raise ClusterError(f"kubectl {' '.join(arguments)}: {result.stderr.strip()}")
        return result

    def get(self, *arguments: str) -> Any:
        """Return what `kubectl get` finds, parsed."""
        return json.loads(self.kubectl("get", "--output=json", *arguments).stdout)

    def install_crds(self, manifests: str) -> None:
        """Apply CustomResourceDefinitions, and wait until their kinds are served."""
        names = self.kubectl("apply", "--server-side", "-o=name", "-f=-", stdin=manifests).stdout

        def established() -> bool:
            return self._succeeds("wait", "--for=condition=Established", *names.split())

        # kubectl gives up at once on a definition that has no conditions yet.
        self._supervisor.wait_for("kube-apiserver", established)

    def create_namespace(self, name: str) -> None:
        """Create a namespace in which pods can be created at once."""
        self._create(NAMESPACES, None, name)
        self._ensure_service_account(name)

    def kubeconfig_for(self, user: str, groups: Iterable[str] = ()) -> Path:
        """Credentials for a new identity, which has no rights until a role is bound to it."""
        path = self.folder / f"user-{uuid.uuid4().hex[:8]}.kubeconfig"
        return self.authority.write_kubeconfig(path, self.server, user, groups)

    @property
    def audit_log(self) -> Path:
        """One JSON line per answered request; a watch has one as it starts and one as it ends."""
        if self._control_plane.audit_log is None:
            raise ClusterError("this cluster keeps no audit log: pass audit=True")
        return self._control_plane.audit_log

    def audit_events(self, user: str) -> list[dict[str, Any]]:
        """The audit log's entries for one user, oldest first."""
        return self._audit_reader.events_of(user, self.audit_log)

    def stop_api_server(self) -> None:
        """Stop the API server. Its port and its data are kept."""
        self._supervisor.stop(self._control_plane.api_server().name)

    def start_api_server(self) -> None:
        """Start the API server, and wait until it is ready."""
        api_server = self._control_plane.api_server()
        self._supervisor.start(api_server)
        self._supervisor.wait_for(api_server.name, lambda: self._succeeds("get", "--raw=/readyz"))

    def compact_etcd(self) -> None:
        """Drop etcd's history, so that no list or watch can go on from an earlier version."""
        namespaces = json.loads(self.kubectl("get", "--raw=/api/v1/namespaces?limit=1").stdout)
        revision = namespaces["metadata"]["resourceVersion"]
        self._supervisor.run(self._control_plane.etcd_compaction(revision))

    def check(self) -> None:
        """Raise ClusterError if one of the cluster's programs has died."""
        self._supervisor.check()

    def _start(self, cleanup: ExitStack) -> None:
        # Imported here, so that a supervisor process does not load the API client too.
        from controller.kube.client import Client
        from controller.kube.credentials import load_credentials
        from localcluster.simulated_nodes import SimulatedNodes

        is_real = self.node_kind is Nodes.REAL
        if is_real:
            self._real_nodes.install(self._progress)
        binaries = conda.install(control_plane.PACKAGES, self._progress) / "bin"
        self.kubectl_path = binaries / "kubectl"

        reservation = cleanup.enter_context(network.reserve_port())
        address, port = reservation.getsockname()
        self.server = f"https://{address}:{port}"
        if is_real:
            # The API server goes where pods look for it, and the host's port leads there.
            reservation.listen(socket.SOMAXCONN)
            address, port = network.API_SERVICE_ADDRESS, network.API_SERVICE_PORT
        self._supervisor = cleanup.enter_context(supervised(reservation if is_real else None))
        self.folder = self._supervisor.folder
        self.kubeconfig = self.authority.write_kubeconfig(
            self.folder / "kubeconfig", self.server, "admin", ADMINS
        )
        self._client = cleanup.enter_context(Client(load_credentials(str(self.kubeconfig))))
        audit_log = self.folder / "audit.jsonl" if self._audit else None
        self._control_plane = ControlPlane(
            binaries, self.folder, self.authority, address, port, audit_log
        )
        if is_real:
            self._real_nodes.create(self._supervisor, cleanup)
        self._start_control_plane()
        if is_real:
            self._real_nodes.start(self._control_plane, cleanup, stock_kubelet=self._stock_kubelet)
        elif self.node_kind is Nodes.SIMULATED:
            kubeconfig = self.kubeconfig_for("simulated-nodes", ADMINS)
            self._simulated_nodes = cleanup.enter_context(
                SimulatedNodes(kubeconfig, self._choose_script)
            )

    def _start_control_plane(self) -> None:
        self._control_plane.write_files()
        self._supervisor.start(self._control_plane.etcd())
        self.start_api_server()
        if self._controllers:
            manager = self._control_plane.controller_manager(
                self._controllers, quick_node_loss=len(self._real_nodes.networks) > 1
            )
            self._supervisor.start(manager)
        if self.node_kind is not Nodes.NONE:
            self._supervisor.start(self._control_plane.scheduler())
        self._supervisor.wait_for(
            "kube-apiserver", lambda: self._succeeds("get", "namespace", "default")
        )
        self._ensure_service_account("default")

    def _ensure_service_account(self, namespace: str) -> None:
        # The controller manager makes it too, but a moment later, and only if it runs.
        self._create(SERVICE_ACCOUNTS, namespace, "default", unless_present=True)

    def _create(
        self, resource: Resource, namespace: str | None, name: str, *, unless_present: bool = False
    ) -> None:
        """It does not use kubectl, whose start costs a test more than the request does."""
        try:
            self._client.create(resource, namespace, {"metadata": {"name": name}})
        except KubeError as error:
            if not (unless_present and isinstance(error, ApiError) and error.code == 409):
                raise ClusterError(f"cannot create {resource.kind} {name}: {error}") from error

    def _succeeds(self, *arguments: str) -> bool:
        return self.kubectl("--request-timeout=5s", *arguments, check=False).returncode == 0
