"""Nodes that execute nothing, and report pod states to the real API server as a kubelet would."""

import contextlib
import ipaddress
import itertools
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import Self

import msgspec

from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import NODES, PODS
from controller.kube.source import ApiSource
from informers import Handler, Informer, key_of
from localcluster import network
from localcluster.control_plane import KUBERNETES_VERSION
from localcluster.errors import ClusterError
from localcluster.pod_simulation import Pod, PodSimulation, Status
from localcluster.script import SCRIPT_ANNOTATION, ChooseScript, Mode, Script
from workqueue import ExponentialLimiter, RateLimitingQueue, Workers

log = logging.getLogger(__name__)

NAMES = ("simulated-0", "simulated-1", "simulated-2")

_CAPACITY = {
    "cpu": "100k",
    "memory": "1Pi",
    "ephemeral-storage": "1Pi",
    "nvidia.com/gpu": "100k",
    "pods": "100k",
}
_HEARTBEAT_SECONDS = 10  # The controller manager gives a silent node 50.
_BINDING_TIMEOUT_SECONDS = 60
_WORKERS = 8
_RETRY_SECONDS = (0.05, 1.0)  # Short, to be back as soon as a stopped API server is.
_STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_LOST_A_RACE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class SimulatedNodes:
    """Runs each pod bound to one of NAMES by its script, and lets a test intervene.

    The methods that take a pod first wait until it exists and is bound, and return once the API
    server has the new status. They work under every script.
    """

    names = NAMES

    def __init__(self, kubeconfig: Path, choose_script: ChooseScript) -> None:
        self._choose_script = choose_script
        self._client = Client(load_credentials(str(kubeconfig)), user_agent="simulated-nodes")
        self._pod_range = ipaddress.ip_network(network.POD_RANGE)
        self._pods_admitted = itertools.count()
        bound_pods = ApiSource(self._client, PODS, Pod, field_selector="spec.nodeName!=")
        self._pods = Informer("simulated-nodes", bound_pods, backoff=_RETRY_SECONDS)
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(self._client)
            heartbeats = _work(cleanup, "heartbeat", self._report_ready, workers=1)
            for name in NAMES:
                self._register(name)
                heartbeats.add_after(name, _HEARTBEAT_SECONDS)

            pods = _work(cleanup, "simulated-pod", self._sync, _WORKERS)
            self._pods.add_handler(
                Handler(
                    on_add=lambda pod, _: pods.add(key_of(pod)),
                    on_update=lambda _, pod: pods.add(key_of(pod)),
                )
            )
            self._pods.start()
            cleanup.callback(self._pods.stop)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def start(self, namespace: str, pod: str) -> None:
        """Let the pod's init containers succeed, and run every container that waits."""
        self._intervene(namespace, pod, PodSimulation.start)

    def exit(
        self,
        namespace: str,
        pod: str,
        code: int = 0,
        reason: str | None = None,
        message: str | None = None,
        container: str | None = None,
    ) -> None:
        """End a container, or else all the ordinary ones, and restart it if its policy says so."""
        self._intervene(namespace, pod, lambda it: it.exit(container, code, reason, message))

    def wait(
        self,
        namespace: str,
        pod: str,
        reason: str,
        message: str | None = None,
        container: str | None = None,
    ) -> None:
        """Make a container, or else all the ordinary ones, wait until `start` or `exit`."""
        self._intervene(namespace, pod, lambda it: it.wait(container, reason, message))

    def evict(
        self, namespace: str, pod: str, message: str = "The node was low on resource: memory."
    ) -> None:
        """Leave the pod Failed with reason Evicted, as a kubelet under pressure does."""
        self._intervene(namespace, pod, lambda it: it.evict(message))

    def _register(self, name: str) -> None:
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
        self._client.create(NODES, None, {"metadata": {"name": name, "labels": labels}})
        self._report_ready(name)
        # Admission taints a new node, and there may be no controller manager to undo that.
        self._client.merge_patch(NODES, None, name, {"spec": {"taints": None}})

    def _report_ready(self, name: str) -> float:
        ready = {
            "type": "Ready",
            "status": "True",
            "reason": "Simulated",
            "lastHeartbeatTime": datetime.now(UTC),
        }
        status = {
            "capacity": _CAPACITY,
            "allocatable": _CAPACITY,
            "conditions": [ready],
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}"},
        }
        # A strategic patch keeps the conditions that others report, as a kubelet does.
        path = NODES.path(None, name, "status")
        self._client.request("PATCH", path, body={"status": status}, content_type=_STRATEGIC_PATCH)
        return _HEARTBEAT_SECONDS

    def _sync(self, key: str) -> float | None:
        pod = self._pods.store.get(key)
        if pod is None or pod.spec.node_name not in NAMES:
            return None
        if _is_about_to_go(pod):
            # The API server would answer a patch by deleting whichever pod has that name by then.
            return None
        now = datetime.now(UTC)
        simulation, script = self._admit(pod, now)
        if (
            script.mode is Mode.MANUAL
            and 0 < pod.status.observed_generation < pod.metadata.generation
        ):
            self._write(pod, Status(observed_generation=pod.metadata.generation))
        if script.mode in (Mode.MANUAL, Mode.SILENT):
            return None
        due = simulation.follow(script)
        status = simulation.result()
        metadata = pod.metadata
        if status != pod.status:
            self._write(pod, status)  # The watch brings the pod back for whatever comes next.
        elif metadata.deletion_grace_period_seconds:
            self._client.delete(
                PODS, metadata.namespace, metadata.name, uid=metadata.uid, grace_seconds=0
            )
        elif due:
            return (due - now).total_seconds()
        return None

    def _admit(self, pod: Pod, now: datetime) -> tuple[PodSimulation, Script]:
        simulation = PodSimulation(pod, now)
        text = pod.metadata.annotations.get(SCRIPT_ANNOTATION)
        try:
            script = Script.parse(text or self._choose_script(pod.metadata.labels))
        except ValueError as error:
            script = Script(Mode.PENDING)
            simulation.admit(script.mode, self._allocate_ip)
            if not pod.status.container_statuses and not pod.has_ended:
                simulation.wait(None, "CreateContainerConfigError", str(error))
        else:
            simulation.admit(script.mode, self._allocate_ip)
        return simulation, script

    def _intervene(self, namespace: str, name: str, event: Callable[[PodSimulation], None]) -> None:
        deadline = time.monotonic() + _BINDING_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                pod = msgspec.json.decode(self._client.get(PODS, namespace, name), type=Pod)
                if pod.has_ended:
                    raise ClusterError(f"pod {namespace}/{name} has already {pod.status.phase}")
                if pod.spec.node_name:
                    simulation, _ = self._admit(pod, datetime.now(UTC))
                    event(simulation)
                    self._write(pod, simulation.result())
                    return
            except ApiError as error:
                if error.code not in _LOST_A_RACE:
                    raise
            time.sleep(_RETRY_SECONDS[0])
        raise ClusterError(f"pod {namespace}/{name} does not exist, or is not bound to a node")

    def _write(self, pod: Pod, status: Status) -> None:
        metadata = pod.metadata
        patch = {"metadata": {"resourceVersion": metadata.resource_version}, "status": status}
        self._client.merge_patch(
            PODS, metadata.namespace, metadata.name, patch, subresource="status"
        )

    def _allocate_ip(self) -> str:
        reserved = 2  # The network's own address, and the gateway's.
        usable = self._pod_range.num_addresses - reserved - 1
        return str(self._pod_range[reserved + next(self._pods_admitted) % usable])


def _is_about_to_go(pod: Pod) -> bool:
    metadata = pod.metadata
    is_held = metadata.deletion_grace_period_seconds or metadata.finalizers
    return metadata.deletion_timestamp is not None and not is_held


def _work(
    cleanup: contextlib.ExitStack, name: str, handle: Callable[[str], float | None], workers: int
) -> RateLimitingQueue[str]:
    queue = RateLimitingQueue[str](limiter=ExponentialLimiter(*_RETRY_SECONDS))
    pool = Workers(queue, handle, count=workers, name=name, on_error=_log_unless_routine)
    pool.start()
    cleanup.callback(pool.stop)
    return queue


def _log_unless_routine(key: str, error: Exception) -> None:
    # Lost races and an API server that a test has stopped are put right by the retry.
    refused = isinstance(error, ApiError) and error.code == HTTPStatus.UNPROCESSABLE_ENTITY
    if refused or not isinstance(error, KubeError):
        log.error("Simulated node failed", exc_info=error, extra={"key": key})
