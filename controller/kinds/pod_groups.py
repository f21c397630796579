"""A job's PodGroup and the marks on its pods, as each of Kubeflow's two operators writes them."""

from typing import Protocol

from controller.api import labels
from controller.api.children import Attachment
from controller.api.job import Job
from controller.api.roles import Role
from controller.api.schema import Json
from controller.kube.resources import VOLCANO_POD_GROUPS, Resource

VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"


class Style(Protocol):
    def pod_group(self, job: Job, resource: Resource, size: Json) -> Attachment: ...

    def join(self, job: Job, role: Role, pod: Json) -> None: ...


class TrainingOperatorStyle:
    def pod_group(self, job: Job, resource: Resource, size: Json) -> Attachment:
        policy, spec = job.policy.scheduling, dict(size)
        initial: Json = {}
        if resource == VOLCANO_POD_GROUPS:
            spec["priorityClassName"] = policy.get("priorityClass") or None
            # Volcano's webhook may move the group to its namespace's queue, and that stands.
            initial = {"spec": {"queue": policy.get("queue") or "default"}}
        else:
            spec["scheduleTimeoutSeconds"] = policy.get("scheduleTimeoutSeconds")
        annotations = job.metadata.annotations
        inherited = {k: v for k, v in annotations.items() if k not in labels.OUR_RECORDS}
        return Attachment(resource, job.name, {"spec": spec}, initial, annotations=inherited)

    def join(self, job: Job, role: Role, pod: Json) -> None:
        spec = pod["spec"]
        spec["schedulerName"] = spec.get("schedulerName") or job.kind.settings.gang_scheduler
        name_group(job, pod, {"volcano.sh/task-spec": role.name.lower()})


class MPIOperatorStyle:
    def pod_group(self, job: Job, resource: Resource, size: Json) -> Attachment:
        policy, spec = job.policy.scheduling, dict(size)
        if resource == VOLCANO_POD_GROUPS:
            of_pods = (r.template["spec"].get("priorityClassName") for r in job.roles.values())
            classes = (policy.get("priorityClass"), *of_pods)
            spec["priorityClassName"] = next(filter(None, classes), None)
            if queue := policy.get("queue") or job.metadata.annotations.get(VOLCANO_QUEUE):
                spec["queue"] = queue
        else:
            spec["scheduleTimeoutSeconds"] = policy.get("scheduleTimeoutSeconds", 0)
        return Attachment(resource, job.name, {"spec": spec})

    def join(self, job: Job, role: Role, pod: Json) -> None:
        pod["spec"]["schedulerName"] = job.kind.settings.gang_scheduler
        name_group(job, pod, {})


def name_group(job: Job, pod: Json, volcano_annotations: Json) -> None:
    metadata = pod["metadata"]
    if job.pod_group_resource == VOLCANO_POD_GROUPS:
        annotations = metadata.setdefault("annotations", {})
        annotations |= {"scheduling.k8s.io/group-name": job.name, **volcano_annotations}
    else:
        metadata["labels"]["scheduling.x-k8s.io/pod-group"] = job.name
