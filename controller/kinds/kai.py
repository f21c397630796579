"""Gangs under KAI Scheduler.

KAI makes PodGroups by itself for most kinds. For a TrainJob it relies on a JobSet, which we do not
create, so we make the PodGroup, from the labels and annotations that KAI would have read.
"""

from collections.abc import Iterator, Mapping

from controller.api import labels
from controller.api.job import Job
from controller.api.roles import Attachment, Role
from controller.api.schema import Json, SpecWarning
from controller.kube.resources import KAI_POD_GROUPS

SCHEDULER = "kai-scheduler"

_PREFIX = "kai.scheduler/"
_QUEUE, _NODE_POOL = f"{_PREFIX}queue", f"{_PREFIX}node-pool"
_DEFAULT_QUEUE, _DEFAULT_PRIORITY_CLASS = "default-queue", "train"
_PREEMPTIBILITIES = ("preemptible", "non-preemptible")
# By the field of the PodGroup's topologyConstraint.
_TOPOLOGY_ANNOTATIONS = {
    "topology": f"{_PREFIX}topology",
    "requiredTopologyLevel": f"{_PREFIX}topology-required-placement",
    "preferredTopologyLevel": f"{_PREFIX}topology-preferred-placement",
}
# KAI's pod grouper has no rule for these.
_UNGROUPED_KINDS = ("PaddleJob", "MXJob")


def schedules(role: Role) -> bool:
    return bool(role.pod_spec.get("schedulerName") == SCHEDULER)


def needs_group(role: Role) -> bool:
    """False also if the user has put the role's pods into a PodGroup of their own."""
    annotations = role.template["metadata"].get("annotations", {})
    return schedules(role) and labels.KAI_POD_GROUP not in annotations


def pod_group(job: Job, role: Role, size: int, between: Mapping[str, Json]) -> Attachment:
    """`role` is the first member, and `between` the metadata of what would have owned its pods."""

    def merged(part: str, of_job: Mapping[str, str]) -> Json:
        """An owner's value counts before its pod's."""
        return {**role.template["metadata"].get(part, {}), **between.get(part, {}), **of_job}

    marks = merged("labels", job.metadata.labels)
    annotations = merged("annotations", job.metadata.annotations)
    topology = {field: annotations.get(key) for field, key in _TOPOLOGY_ANNOTATIONS.items()}
    priority_class = marks.get("priorityClassName") or role.pod_spec.get("priorityClassName")
    preemptibility = marks.get(f"{_PREFIX}preemptibility")
    spec = {
        "minMember": size,
        "queue": marks.get(_QUEUE) or _queue_of_project(marks) or _DEFAULT_QUEUE,
        "priorityClassName": priority_class or _DEFAULT_PRIORITY_CLASS,
        # KAI ignores any other value, and its CRD would refuse it.
        "preemptibility": preemptibility if preemptibility in _PREEMPTIBILITIES else None,
        "topologyConstraint": {key: value for key, value in topology.items() if value} or None,
    }
    node_pool = {_NODE_POOL: marks[_NODE_POOL]} if _NODE_POOL in marks else {}
    return Attachment(KAI_POD_GROUPS, job.name, {"spec": spec}, labels=node_pool)


def _queue_of_project(marks: Mapping[str, str]) -> str:
    project, node_pool = marks.get("project", ""), marks.get(_NODE_POOL)
    return f"{project}-{node_pool}" if project and node_pool else project


def join(job: Job, pod: Json) -> None:
    annotations = pod["metadata"].setdefault("annotations", {})
    annotations |= {labels.KAI_POD_GROUP: job.name, f"{_PREFIX}skip-podgrouper": "true"}


def without_gang(job: Job) -> Iterator[SpecWarning]:
    """For a kubeflow.org job, whose PodGroup is left to KAI."""
    role = next(filter(needs_group, job.roles.values()), None)
    if role and job.kind.name in _UNGROUPED_KINDS and job.total_replicas > 1:
        yield SpecWarning(
            f"{role.path}.template.spec.schedulerName",
            f"does not make a gang, since KAI schedules each pod of a {job.kind.name} alone; "
            "create a PodGroup of your own, as in KAI's guide to external PodGroups",
        )
