"""Writes what Kubeflow's own operators write, for the tests of jobs that we do not run.

The operators themselves do not run here. Their pods are built by our own kinds, which the tests of
the recordings show to build the same. Their labels, events and messages follow the sources of
training-operator v1.9.4, mpi-operator v0.8.2, Trainer and JobSet. Batch Jobs are real.
"""

import uuid
from datetime import UTC, datetime

from controller.api import labels
from controller.api.times import format_time
from controller.kinds import enabled_kinds
from controller.kube.errors import ApiError
from controller.kube.resources import PODS
from controller.settings import JobSettings
from tests.support.admission import named
from tests.support.api import resource_of
from tests.support.cli import trainwarden
from tests.support.jobs import role
from tests.support.lifecycle import name_of, uid_of
from tests.support.mutations import cached
from tests.support.trainjobs import JOBSET
from tests.support.waiting import eventually

# The API server names a writer after its program, and that of a Kubebuilder project is this.
MANAGER = "manager"
READ_RIGHTS = ("pytorchjobs", "mpijobs", "trainjobs", "pods", "pods/log", "events")


def conditions_of(kind, *entries, at):
    """Each entry is a type, as in "Running" or "Running=False", or (type, reason, message)."""
    found = []
    for entry in entries:
        type_, reason, message = entry if isinstance(entry, tuple) else (entry, "", "")
        type_, _, status = type_.partition("=")
        words = {
            "reason": reason or f"{kind}{type_}",
            "message": message or f"{kind} j is {type_}.",
        }
        found.append({"type": type_, "status": status or "True", "lastTransitionTime": at, **words})
    return found


def jobs_status(**counts):
    """A TrainJob's, as in `node="ready"`."""
    zeros = dict.fromkeys(("ready", "active", "suspended", "succeeded", "failed"), 0)
    return [
        {"name": name.replace("_", "-"), **zeros, **({key: 1} if key else {})}
        for name, key in counts.items()
    ]


def jobset_labels(job_name, group, restarts=0, uid="uid-of-the-jobset"):
    marks = {"jobset-name": job_name, "replicatedjob-name": group, "job-index": "0"}
    marks |= {"restart-attempt": str(restarts), "jobset-uid": uid}
    return {JOBSET + key: value for key, value in marks.items()}


class OtherOperator:
    """It acts only when a test tells it to."""

    def __init__(self, api):
        self._api = api

    def run(self, document):
        """Creates a job of kubeflow.org and its children. A refusal ends that, with no status."""
        job = self._api.create(document)
        kinds = enabled_kinds((), JobSettings())
        parsed = next(k for k in kinds if k.resource == resource_of(job)).parse(cached(job))
        kind = parsed.kind
        try:
            for each in parsed.roles.values():
                for index in range(each.replicas):
                    pod = kind.pod(parsed, each, index)
                    is_launcher = each is parsed.launcher_role
                    self._api.create(_launcher_job(pod) if is_launcher else pod)
                    if kind.has_replica_services:
                        self._api.create(kind.replica_service(parsed, each, index))
        except ApiError as error:
            self.warn(job, "FailedCreatePod", f"Error creating: {error.message}")
            return job
        return self.report(job, "Created", "Running")

    def run_trainjob(self, document, script=None):
        """Plays Trainer and JobSet for one replicated job of two pods, named `node`."""
        job = self._api.create(document)
        template = role(script=script, container={"name": "node"}, restartPolicy="Never")[
            "template"
        ]
        template.setdefault("metadata", {})["labels"] = jobset_labels(name_of(job), "node")
        spec = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}
        spec |= {"backoffLimit": 0, "template": template}
        self._api.create(named("Job", f"{name_of(job)}-node-0", "batch/v1", spec=spec))
        return self._write_status(job, {"jobsStatus": jobs_status(node="active")})

    def report(self, job, *entries):
        """Replaces the job's conditions."""
        now = format_time(datetime.now(UTC))
        status = {"conditions": conditions_of(job["kind"], *entries, at=now)}
        if job["kind"] != "TrainJob":
            status["startTime"] = job["metadata"]["creationTimestamp"]
            if {each["type"] for each in status["conditions"]} & {"Succeeded", "Failed"}:
                status["completionTime"] = now
        return self._write_status(job, status)

    def fail(self, job, reason="", message=""):
        before = ("Created", "Running=False") * (job["kind"] != "TrainJob")
        return self.report(job, *before, ("Failed", reason, message))

    def warn(self, subject, reason, message):
        now = format_time(datetime.now(UTC))
        about = {key: subject[key] for key in ("apiVersion", "kind")}
        about |= {"name": name_of(subject), "uid": uid_of(subject)}
        event = named("Event", f"{name_of(subject)}.{uuid.uuid4().hex}", type="Warning")
        event |= {"reason": reason, "message": message, "firstTimestamp": now, "lastTimestamp": now}
        self._api.create(event | {"involvedObject": about | {"namespace": self._api.namespace}})

    def jobset_pods(self, job, phase, number=2):
        """Waits until that many are in the phase. Returns their names, in the order of index."""

        def listed():
            pods = self._api.list(PODS, label_selector=f"{labels.JOBSET_NAME}={name_of(job)}")
            names = sorted(name for name, pod in pods.items() if pod["status"]["phase"] == phase)
            assert len(names) == number, pods.keys()
            return names

        return eventually(listed)

    def _write_status(self, job, status):
        path = resource_of(job).path(self._api.namespace, name_of(job), "status")
        self._api.client.request(
            "PATCH",
            f"{path}?fieldManager={MANAGER}",
            body={"status": status},
            content_type="application/merge-patch+json",
        )
        return self._api.refresh(job)


def _launcher_job(pod):
    metadata = pod["metadata"]
    template = {"metadata": {"labels": metadata["labels"]}, "spec": pod["spec"]}
    job = named("Job", metadata["name"], "batch/v1", spec={"template": template})
    job["metadata"]["ownerReferences"] = metadata["ownerReferences"]
    return job


class Reader:
    """A user who may read some resources of one namespace. Call it to run a command."""

    def __init__(self, cluster, api, resources=READ_RIGHTS):
        name, group = f"reader-{uuid.uuid4().hex[:6]}", "rbac.authorization.k8s.io"
        self.user = name
        self.kubeconfig, self._namespace = cluster.kubeconfig_for(self.user), api.namespace
        groups = ["", "kubeflow.org", "trainer.kubeflow.org"]
        rule = {"apiGroups": groups, "resources": resources, "verbs": ["get", "list", "watch"]}
        api.create(named("Role", name, f"{group}/v1", rules=[rule]))
        binding = {
            "roleRef": {"apiGroup": group, "kind": "Role", "name": name},
            "subjects": [{"apiGroup": group, "kind": "User", "name": name}],
        }
        api.create(named("RoleBinding", name, f"{group}/v1", **binding))
        eventually(lambda: self("jobs", "-oname").returncode == 0)

    def __call__(self, *arguments):
        return trainwarden(*arguments, f"-n{self._namespace}", KUBECONFIG=self.kubeconfig)
