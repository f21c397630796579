"""Reads a job as its user would with kubectl: its state, its pods and their output."""

import json
from dataclasses import dataclass
from typing import Any

from controller.api import labels
from controller.api.logs import MARK
from controller.kinds import KINDS
from controller.kube.client import Client
from controller.kube.errors import ApiError
from controller.kube.resources import PODS


@dataclass(frozen=True)
class State:
    """A job's last condition."""

    name: str = "Submitted"
    reason: str = ""
    message: str = ""

    @property
    def is_final(self) -> bool:
        return self.name in ("Succeeded", "Failed")


@dataclass(frozen=True)
class Pod:
    name: str
    labels: dict[str, str]
    # A word for how far it has come.
    progress: str
    restarts: int = 0


class JobReader:
    def __init__(self, client: Client, namespace: str, job: dict[str, Any]) -> None:
        self._client = client
        self._namespace = namespace
        self._name = job["metadata"]["name"]
        self._resource = next(
            kind.resource
            for kind in KINDS
            if (kind.resource.api_version, kind.resource.kind) == (job["apiVersion"], job["kind"])
        )
        self._lines_read: dict[tuple[str, int], int] = {}

    def state(self) -> State:
        job = json.loads(self._client.get(self._resource, self._namespace, self._name))
        if conditions := job.get("status", {}).get("conditions"):
            last = conditions[-1]
            return State(last["type"], last.get("reason", ""), last.get("message", ""))
        return State()

    def pods(self) -> list[Pod]:
        selector = f"{labels.JOB_NAME}={self._name}"
        reply = self._client.list(PODS, self._namespace, label_selector=selector)
        return [
            Pod(
                pod["metadata"]["name"],
                pod["metadata"]["labels"],
                _progress_of(pod),
                _restarts(pod),
            )
            for pod in json.loads(reply)["items"]
        ]

    def new_output(self, pod: Pod) -> list[str]:
        """The whole lines that a pod has printed since the last call."""
        try:
            log = self._client.request("GET", PODS.path(self._namespace, pod.name, "log"))
        except ApiError:
            return []  # It has not started, or has just gone.
        *lines, _ = log.decode(errors="replace").split("\n")
        run = pod.name, pod.restarts
        fresh = lines[self._lines_read.get(run, 0) :]
        self._lines_read[run] = self._lines_read.get(run, 0) + len(fresh)
        return [line for line in fresh if MARK not in line]


def _restarts(pod: dict[str, Any]) -> int:
    return sum(each["restartCount"] for each in pod["status"].get("containerStatuses", ()))


def _progress_of(pod: dict[str, Any]) -> str:
    status = pod["status"]
    if "deletionTimestamp" in pod["metadata"]:
        return "Terminating"
    if any("running" in each["state"] for each in status.get("initContainerStatuses", ())):
        return "Initializing"
    return str(status["phase"])
