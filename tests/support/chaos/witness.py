"""A view of the jobs and their pods that does not go through the gateway."""

from collections import defaultdict

import msgspec

from controller.api import labels
from controller.kube.resources import PODS
from controller.kube.source import ApiSource
from informers import Handler, InformerFactory
from tests.support.api import resource_of
from tests.support.kinds import one_of_each
from tests.support.lifecycle import LABEL

KINDS = [resource_of(document) for document in one_of_each()]


class _Metadata(msgspec.Struct, rename="camel"):
    namespace: str
    name: str
    uid: str
    resource_version: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    deletion_timestamp: str | None = None


class _Job(msgspec.Struct):
    metadata: _Metadata
    status: dict = {}


class _PodStatus(msgspec.Struct, rename="camel"):
    phase: str = ""
    container_statuses: list[dict] = []


class Pod(msgspec.Struct):
    metadata: _Metadata
    status: _PodStatus

    @property
    def role(self):
        """In lower case."""
        labels = self.metadata.labels
        return labels.get(f"{LABEL}replica-type") or labels[f"{LABEL}job-role"]

    @property
    def runs(self):
        return self.status.phase == "Running" and not self.metadata.deletion_timestamp

    @property
    def attempt(self):
        """The last one that it was given."""
        return int(self.metadata.annotations.get(labels.ATTEMPT, 0))

    @property
    def runs_its_attempt(self):
        """False while its container waits at the gate, and true until a deleted pod has stopped."""
        run = int(self.metadata.annotations.get(labels.ATTEMPT_RUN, 0))
        return any(
            "running" in each["state"] and each["restartCount"] == run
            for each in self.status.container_statuses
        )

    @property
    def is_told_to_stop(self):
        return int(self.metadata.annotations.get(labels.STOP_ATTEMPT, 0)) >= self.attempt


class Witness:
    """Notes every ending that a job shows, and every time that it shows none after one."""

    def __init__(self, api):
        self.endings = defaultdict(set)
        # By job, its latest annotations, and every version of its pods that restart in place.
        self.annotations = {}
        self.gated_pods = defaultdict(list)
        self._statuses = {}
        # By job, and then by UID. The inner maps are replaced whole, for readers on other threads.
        self._pods = {}
        self._informers = InformerFactory(backoff=(0.1, 1))
        for resource in KINDS:
            self._watch(api, resource, _Job, self._see_job, lambda _: None)
        self._watch(api, PODS, Pod, self._see_pod, self._forget_pod)

    def __enter__(self):
        self._informers.start()
        return self

    def __exit__(self, *_):
        self._informers.stop()

    def status(self, job_name):
        return self._statuses.get(job_name, {})

    def pods(self, job_name):
        return sorted(self._pods.get(job_name, {}).values(), key=lambda pod: pod.metadata.name)

    def _watch(self, api, resource, type_, see, forget):
        source = ApiSource(api.client, resource, type_, namespace=api.namespace)
        handler = Handler(
            on_add=lambda new, _: see(new), on_update=lambda _, new: see(new), on_delete=forget
        )
        self._informers.informer(str(resource), source).add_handler(handler)

    def _see_job(self, job):
        name, status = job.metadata.name, job.status
        reasons = tuple(
            each["reason"]
            for each in status.get("conditions", ())
            if each["type"] in ("Succeeded", "Failed") and each["status"] == "True"
        )
        self._statuses[name] = status
        self.annotations[name] = job.metadata.annotations
        if reasons or name in self.endings:
            self.endings[name].add((reasons, status.get("completionTime")))

    def _see_pod(self, pod):
        job_name = pod.metadata.labels[f"{LABEL}job-name"]
        self._pods[job_name] = {**self._pods.get(job_name, {}), pod.metadata.uid: pod}
        if labels.ATTEMPT_RUN in pod.metadata.annotations:
            self.gated_pods[job_name].append(pod)

    def _forget_pod(self, pod):
        job_name = pod.metadata.labels[f"{LABEL}job-name"]
        known = self._pods.get(job_name, {})
        self._pods[job_name] = {uid: each for uid, each in known.items() if uid != pod.metadata.uid}
