"""A whole cluster: what is started, in which order, and what callers can do with it."""

import enum
import json
import multiprocessing
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import NAMESPACES, SERVICE_ACCOUNTS, Resource
from localcluster import conda, control_plane, network, real_node, topology
from localcluster.cache import Progress, no_progress
from localcluster.control_plane import ADMINS, AuditReader, ControlPlane
from localcluster.errors import ClusterError
from localcluster.images import Image, environments_of, select_images
from localcluster.pki import Authority
from localcluster.program import Program
from localcluster.script import ChooseScript
from localcluster.supervisor import ProgramRunner, Supervisor

if TYPE_CHECKING:
    from localcluster.simulated_nodes import SimulatedNodes

# Starting takes seconds; this allows for a machine that is very busy.
_START_TIMEOUT_SECONDS = 180
_POLL_SECONDS = 0.2
# With a Service for each pod they make a third of all writes, for addresses that nobody can dial.
_ALL_BUT_ENDPOINTS = ("*", "-endpoint", "-endpointslice", "-endpointslicemirroring")
_NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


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
        self._networks = topology.plan(real_nodes)
        self._further_nodes: dict[topology.NodeNetwork, ProgramRunner] = {}
        self._cut_off: set[str] = set()
        self._images = select_images(images)
        self._later_images = [e for e in select_images(later_images) if e not in self._images]
        self._later_install: AsyncResult[list[Path]] | None = None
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
            return tuple(node.name for node in self._networks)
        return self.nodes.names if self.node_kind is Nodes.SIMULATED else ()

    @contextmanager
    def cut_off(self, name: str) -> Iterator[None]:
        """Partition a further real node from all the others. Its pods keep running.

        The block starts at once, before the control plane has noticed. Leaving it restores the
        network and, unless the block raised, waits until the node takes pods again.
        """
        further = {node.name: node for node in self._further_nodes}
        if name not in further:
            choices = ", ".join(further) or "this cluster has none"
            raise ValueError(f"only a further real node can be cut off ({choices}), not {name!r}")
        if name in self._cut_off:
            raise ValueError(f"{name} is already cut off")
        node = further[name]
        self._run_ip(self._supervisor, [node.set_link(up=False)])
        self._cut_off.add(name)
        try:
            yield
        finally:
            self._cut_off.remove(name)
            self._run_ip(self._supervisor, [node.set_link(up=True)])
        # The Node may still look Ready from before, so a new heartbeat is the proof.
        last = self._last_heartbeat(name)
        self._wait_for(
            "kubelet",
            lambda: self._last_heartbeat(name) != last and self._takes_pods(name),
            self._further_nodes[node],
        )

    def wait_for_images(self, timeout: float | None = None) -> bool:
        """True once `later_images` can be used. Raises Unavailable if one cannot be installed."""
        try:
            if self._later_install:
                self._later_install.get(timeout)
        except multiprocessing.TimeoutError:
            return False
        return True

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
        self._wait_for("kube-apiserver", established)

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
        self._wait_for(api_server.name, lambda: self._succeeds("get", "--raw=/readyz"))

    def compact_etcd(self) -> None:
        """Drop etcd's history, so that no list or watch can go on from an earlier version."""
        namespaces = json.loads(self.kubectl("get", "--raw=/api/v1/namespaces?limit=1").stdout)
        revision = namespaces["metadata"]["resourceVersion"]
        self._supervisor.run(self._control_plane.etcd_compaction(revision))

    def check(self) -> None:
        """Raise ClusterError if one of the cluster's programs has died."""
        for runner in (self._supervisor, *self._further_nodes.values()):
            runner.check()

    def _start(self, cleanup: ExitStack) -> None:
        # Late, or every supervisor would load the API client too.
        from controller.kube.client import Client
        from controller.kube.credentials import load_credentials
        from localcluster.simulated_nodes import SimulatedNodes

        node = None
        if self.node_kind is Nodes.REAL:
            node = self._real_node = real_node.install(
                self._images, self._later_images, self._progress
            )
        binaries = conda.install(control_plane.PACKAGES, self._progress) / "bin"
        self.kubectl_path = binaries / "kubectl"

        reservation = cleanup.enter_context(network.reserve_port())
        address, port = reservation.getsockname()
        self.server = f"https://{address}:{port}"
        if node:
            # The API server goes where pods look for it, and the host's port leads there.
            reservation.listen(socket.SOMAXCONN)
            address, port = network.API_SERVICE_ADDRESS, network.API_SERVICE_PORT
        self._supervisor = cleanup.enter_context(closing(Supervisor(reservation if node else None)))
        self.folder = self._supervisor.folder
        self.kubeconfig = self.authority.write_kubeconfig(
            self.folder / "kubeconfig", self.server, "admin", ADMINS
        )
        self._client = cleanup.enter_context(Client(load_credentials(str(self.kubeconfig))))
        audit_log = self.folder / "audit.jsonl" if self._audit else None
        self._control_plane = ControlPlane(
            binaries, self.folder, self.authority, address, port, audit_log
        )
        if node:
            self._create_real_nodes(cleanup)
        self._start_control_plane()
        if node:
            self._start_real_nodes(node)
            self._later_install = cleanup.enter_context(ThreadPool(1)).map_async(
                partial(conda.install, progress=no_progress), environments_of(self._later_images)
            )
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
                self._controllers, quick_node_loss=bool(self._further_nodes)
            )
            self._supervisor.start(manager)
        if self.node_kind is not Nodes.NONE:
            self._supervisor.start(self._control_plane.scheduler())
        self._wait_for("kube-apiserver", lambda: self._succeeds("get", "namespace", "default"))
        self._ensure_service_account("default")

    def _create_real_nodes(self, cleanup: ExitStack) -> None:
        """Make each node's namespaces and network, before any pod has mounts to be copied."""
        first, *further = self._networks
        self._run_ip(self._supervisor, first.create_bridge())
        supervisors = {
            node: cleanup.enter_context(closing(self._supervisor.add_node(node.name)))
            for node in further
        }
        for node, supervisor in supervisors.items():
            # This comes first, because its reply shows that the node's namespaces exist.
            self._run_ip(supervisor, node.create_bridge())
            self._run_ip(self._supervisor, node.create_link(supervisor.pid))
            self._run_ip(supervisor, node.attach_link())
        self._further_nodes.update(supervisors)

    def _start_real_nodes(self, programs: real_node.RealNode) -> None:
        """Begin each slow step on every node before waiting for any, so that they overlap."""
        runners = {self._networks[0]: self._supervisor, **self._further_nodes}
        config = real_node.kubelet_config(
            stock_delays=self._stock_kubelet, quick_heartbeats=bool(self._further_nodes)
        )
        for node, runner in runners.items():
            programs.write_files(runner.folder, node, self._control_plane, config)
            runner.start(programs.containerd())
        self._supervisor.start(programs.coredns())
        for node, runner in runners.items():
            serves = partial(self._runs, runner, programs.containerd_probe())
            self._wait_for("containerd", serves, runner)
            runner.run(programs.import_images())
            runner.start(programs.kubelet(node))
        for node, runner in runners.items():
            self._wait_for("kubelet", partial(self._takes_pods, node.name), runner)
        self._wait_for("coredns", partial(self._runs, self._supervisor, programs.dns_probe()))

    def _takes_pods(self, name: str) -> bool:
        """True if the node is Ready and has lost the taints of a new or an unreachable node."""
        return any(
            not any(taint["key"] in _NOT_READY_TAINTS for taint in node["spec"].get("taints", ()))
            and any(
                (condition["type"], condition["status"]) == ("Ready", "True")
                for condition in node["status"]["conditions"]
            )
            for node in self.get("nodes", f"--field-selector=metadata.name={name}")["items"]
        )

    def _last_heartbeat(self, name: str) -> list[str]:
        selector = f"--field-selector=metadata.name={name}"
        leases = self.get("leases", "--namespace=kube-node-lease", selector)["items"]
        return [lease["spec"]["renewTime"] for lease in leases]

    def _run_ip(self, runner: ProgramRunner, commands: Iterable[str]) -> None:
        for program in self._real_node.ip(commands):
            runner.run(program)

    def _runs(self, runner: ProgramRunner, probe: Program) -> bool:
        try:
            runner.run(probe)
        except ClusterError:
            return False
        return True

    def _ensure_service_account(self, namespace: str) -> None:
        # The controller manager makes it too, but a moment later, and only if it runs.
        self._create(SERVICE_ACCOUNTS, namespace, "default", unless_present=True)

    def _create(
        self, resource: Resource, namespace: str | None, name: str, *, unless_present: bool = False
    ) -> None:
        """Without kubectl, whose start costs a test more than the request does."""
        try:
            self._client.create(resource, namespace, {"metadata": {"name": name}})
        except KubeError as error:
            if not (unless_present and isinstance(error, ApiError) and error.code == 409):
                raise ClusterError(f"cannot create {resource.kind} {name}: {error}") from error

    def _succeeds(self, *arguments: str) -> bool:
        return self.kubectl("--request-timeout=5s", *arguments, check=False).returncode == 0

    def _wait_for(
        self, program: str, is_ready: Callable[[], bool], runner: ProgramRunner | None = None
    ) -> None:
        runner = runner or self._supervisor
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not is_ready():
            self.check()
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"{runner.describe(program)} was not ready after {_START_TIMEOUT_SECONDS} s:\n"
                    + runner.log_tail(program)
                )
            time.sleep(_POLL_SECONDS)
