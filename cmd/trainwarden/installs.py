"""The installs of trainwarden in a cluster, read from their Deployments, and why one is unready."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import click
import msgspec

from controller.api.objects import ObservedCondition, OpenMetadata, Slim, find_condition
from controller.api.pod import Pod
from controller.api.schema import Json
from controller.api.text import shorten
from controller.api.times import LONG_AGO
from controller.cluster.other_operators import Sighting
from controller.diagnosis.pods import IMAGE_REASONS
from controller.diagnosis.wording import describe_exit, describe_pod
from controller.install.options import PRODUCT
from controller.kube.resources import DEPLOYMENTS, LEASES, PODS
from controller.reconcile.logs.pool import fetch_log
from trainwarden.run.command import run, settings_of
from trainwarden.session import Session

_TAIL, _TIMEOUT_SECONDS = {"tailLines": 500}, 10
_MAX_WORDS = 600


class _Status(Slim, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    conditions: tuple[ObservedCondition, ...] = ()


class _Deployment(Slim, frozen=True):
    metadata: OpenMetadata
    spec: Json
    status: _Status = _Status()


class _LogEntry(msgspec.Struct):
    level: str
    msg: str
    error: str = ""
    detail: str = ""


class Installed:
    def __init__(self, deployment: _Deployment) -> None:
        metadata, spec, status = deployment.metadata, deployment.spec, deployment.status
        self.namespace = metadata.namespace
        self.name = metadata.name
        # Empty unless Helm installed it.
        self.helm_release = metadata.annotations.get("meta.helm.sh/release-name", "")
        self.pod_selector = ",".join(map("=".join, spec["selector"].get("matchLabels", {}).items()))
        self.replicas: int = spec["replicas"]
        self.ready_replicas = status.ready_replicas
        # Why its pods cannot be created, if they cannot.
        self.refusal = find_condition(status.conditions, "ReplicaFailure").message
        counts = {self.replicas, status.replicas, status.updated_replicas, status.ready_replicas}
        # True if all its pods are ready and have the present template.
        self.is_rolled_out = status.observed_generation >= metadata.generation and len(counts) == 1

        pod = spec["template"]["spec"]
        # A sidecar that was added later may come first.
        main = next((c for c in pod["containers"] if c["name"] == PRODUCT), pod["containers"][0])
        flags = _flags_of(main)
        self.account: str = pod.get("serviceAccountName", "default")
        self.image: str = main.get("image", "")
        self.arguments: list[str] = main.get("args", [])
        self.requests: dict[str, str] = main.get("resources", {}).get("requests", {})
        self.settings = settings_of(flags)
        self.has_webhook = bool(flags["webhook_bind_address"])


def find_installs(session: Session, namespace: str | None) -> list[Installed]:
    selector = f"app.kubernetes.io/name={PRODUCT}"
    found = session.each(DEPLOYMENTS, _Deployment, namespace, labelSelector=selector)
    return list(map(Installed, found))


def leader_of(session: Session, install: Installed) -> str:
    """Empty if nobody holds its Lease."""
    namespace, name = install.settings.lease(install.namespace) or ("", "")
    found = session.each(LEASES, Sighting, namespace, fieldSelector=f"metadata.name={name}")
    return next(filter(None, (each.holder(datetime.now(UTC)) for each in found)), "")


def _flags_of(container: Json) -> dict[str, Any]:
    """As `run` parses them in that container. A flag with an invalid value is None."""
    words = [*container.get("command", ()), *container.get("args", ())]
    arguments = words[words.index("run") + 1 :] if "run" in words else []
    context = run.make_context("run", arguments, resilient_parsing=True)
    if context.get_parameter_source("namespace") is click.core.ParameterSource.COMMANDLINE:
        return context.params
    variables = {each["name"]: each.get("value") for each in container.get("env", ())}
    return context.params | {"namespace": variables.get("KUBEFLOW_NAMESPACE")}


def why_unready(session: Session, install: Installed) -> tuple[str, str]:
    """Why one of its replicas is not ready, and the fix."""
    where = f"-n {install.namespace} deployment/{install.name}"
    read_log = f"fix that; the whole log is in: kubectl logs {where}"
    if install.replicas == 0:
        return "it is scaled to 0", f"kubectl scale {where} --replicas=1"
    if install.refusal:
        return f"its pod is refused: {install.refusal}", "change the Deployment, or that policy"
    pods = session.each(PODS, Pod, install.namespace, labelSelector=install.pod_selector)
    current = [pod for pod in pods if not pod.terminating]
    unready = (pod for pod in current if not pod.ready)
    pod = max(unready, key=lambda p: p.metadata.creation_timestamp or LONG_AGO, default=None)
    if pod is None and current:
        return "its rollout is not complete", f"if this lasts: kubectl describe {where}"
    if pod is None:
        return "it has no pod", "check kube-controller-manager, which creates it"
    if not pod.spec.node_name:
        words = pod.condition("PodScheduled").message or "no scheduler has looked at it"
        fix = "add a node that fits, or change its requests, nodeSelector or tolerations"
        return f"pod {pod.name} has no node: {words}", fix
    status, subject = pod.main_status(None), describe_pod(pod)
    waiting = status.state.waiting
    if waiting and waiting.reason in IMAGE_REASONS:
        fix = "set an image that the nodes can pull: `install --image`, or the chart's `image`"
        return f"{subject} cannot get the image {status.image} ({waiting.reason})", fix
    if not status.state.running and (exit_ := status.last_exit):
        fix = "raise its memory limit" if exit_.reason == "OOMKilled" else f"{read_log} --previous"
        return f"{subject}: {describe_exit(status.name, exit_)}", fix
    if not status.state.running:
        words = ": ".join(filter(None, (waiting.reason, waiting.message))) if waiting else "Pending"
        fix = f"if this lasts: kubectl describe pod -n {install.namespace} {pod.name}"
        if "runAsNonRoot" in words:  # The kubelet gives this no reason of its own.
            fix = "build the image with a numeric USER that is not root, or set the pod's runAsUser"
        return f"{subject} has not started: {shorten(words, _MAX_WORDS)}", fix
    words = _latest_trouble(session, pod)
    return f"{subject} runs, but is not ready" + f". It logged: {words}" * bool(words), read_log


def _latest_trouble(session: Session, pod: Pod) -> str:
    """Its latest error, or else its latest warning."""
    log = fetch_log(session.client, pod.metadata.namespace, pod.name, _TAIL, _TIMEOUT_SECONDS)
    latest = {}
    for line in log.splitlines() if isinstance(log, bytes) else ():
        with suppress(msgspec.DecodeError):
            entry = msgspec.json.decode(line, type=_LogEntry)
            words = filter(None, (entry.msg, entry.error, entry.detail))
            latest[entry.level.lower()] = ": ".join(words)
    return shorten(latest.get("error") or latest.get("warning", ""), _MAX_WORDS)
