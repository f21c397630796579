"""Finds out why a Deployment of trainwarden has a replica that is not ready."""

from contextlib import suppress

import msgspec

from controller.api.pod import Pod
from controller.api.text import shorten
from controller.api.times import LONG_AGO
from controller.diagnosis.wording import describe_exit, describe_pod
from controller.kube.errors import KubeError
from controller.kube.resources import PODS
from trainwarden.installs import Installed
from trainwarden.session import Session

_TIMEOUT_SECONDS = 10
_MAX_WORDS = 600
_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class _Entry(msgspec.Struct):
    level: str
    msg: str
    error: str = ""
    detail: str = ""


def why_unready(session: Session, install: Installed) -> tuple[str, str]:
    """The cause, and the fix."""
    where = f"-n {install.namespace} deployment/{install.name}"
    read_log = f"fix that; the whole log is in: kubectl logs {where}"
    if install.replicas == 0:
        return "it is scaled to 0", f"kubectl scale {where} --replicas=1"
    if install.refusal:
        return f"its pod is refused: {install.refusal}", "change the Deployment, or that policy"
    pods = session.each(PODS, Pod, install.namespace, labelSelector=install.pod_selector)
    current = [pod for pod in pods if not pod.terminating]
    unready = (pod for pod in current if pod.condition("Ready").status != "True")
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
    if waiting and waiting.reason in _IMAGE_REASONS:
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
    path, log = PODS.path(pod.metadata.namespace, pod.name, "log"), b""
    with suppress(KubeError):
        log = session.client.request(
            "GET", path, query={"tailLines": 500}, timeout=_TIMEOUT_SECONDS
        )
    latest = {}
    for line in log.splitlines():
        with suppress(msgspec.DecodeError):
            entry = msgspec.json.decode(line, type=_Entry)
            latest[entry.level.lower()] = ": ".join(
                filter(None, (entry.msg, entry.error, entry.detail))
            )
    return shorten(latest.get("error") or latest.get("warning", ""), _MAX_WORDS)
