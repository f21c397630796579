"""A TrainJob's PodGroup. It holds the pods that train together, and never an initializer's."""

from collections import Counter

from controller.api.job import Job
from controller.api.quantities import format_quantity
from controller.api.roles import Attachment, Dependency, ReplicaIndexes, Role
from controller.api.schema import Json
from controller.kinds.pod_groups import VOLCANO_QUEUE
from controller.kinds.trainjob.jobset import JobSet
from controller.kube.resources import PLUGINS_POD_GROUPS, VOLCANO_POD_GROUPS, Resource
from controller.quota import usage

_RESOURCE_BY_POLICY = {"volcano": VOLCANO_POD_GROUPS, "coscheduling": PLUGINS_POD_GROUPS}
_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def resource_of(jobset: JobSet) -> Resource | None:
    return next(map(_RESOURCE_BY_POLICY.get, jobset.pod_group_policy), None)


def members(job: Job) -> list[Role]:
    return [role for role in job.roles.values() if not role.rule.auxiliary]


def pod_group(job: Job, jobset: JobSet, indexes: ReplicaIndexes) -> Attachment | None:
    """None until a member may start, since Volcano keeps room for a group that exists."""
    resource, roles = job.pod_group_resource, members(job)
    # Only these count, or the gang would wait for pods that wait for the gang.
    due = [role for role in roles if all(_is_met(job, each, indexes) for each in role.after)]
    if resource is None or not any(role.replicas for role in due):
        return None
    lacking = (
        role.replicas - sum(job.pod_name(role.name, i) not in indexes.pods for i in done)
        for role in due
        for done in [indexes.succeeded.get(role.name, ())]
    )
    spec: Json = {"minMember": max(sum(lacking), 1), "minResources": _requests(roles) or None}
    initial: Json = {}
    if resource == VOLCANO_POD_GROUPS:
        classes = [role.template["spec"].get("priorityClassName") for role in roles]
        spec["priorityClassName"] = next(filter(None, reversed(classes)), None)
        initial = dict(jobset.pod_group_policy["volcano"])
        if queue := jobset.metadata.get("annotations", {}).get(VOLCANO_QUEUE):
            initial["queue"] = queue
    else:
        spec |= jobset.pod_group_policy["coscheduling"]
    return Attachment(resource, job.name, {"spec": spec}, {"spec": initial})


def _is_met(job: Job, dependency: Dependency, indexes: ReplicaIndexes) -> bool:
    name = dependency.role
    running = () if dependency.on_success else indexes.running.get(name, ())
    return len({*running, *indexes.succeeded.get(name, ())}) >= job.replicas(name)


def _requests(roles: list[Role]) -> dict[str, str]:
    totals: Counter[str] = Counter()
    for role in roles:
        for name, amount in usage.of_pod(role.template).amounts.items():
            if name.startswith("requests."):
                totals[name.removeprefix("requests.")] += role.replicas * amount
    return {
        name: format_quantity(total, binary=name.startswith(_IN_BYTES))
        for name, total in totals.items()
        if total
    }
