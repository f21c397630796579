"""Gang scheduling: the size of a kubeflow.org job's gang, and warnings about its settings."""

from collections import Counter
from collections.abc import Iterator, Mapping

from controller.api.job import ClusterObjects, Job
from controller.api.quantities import format_quantity, parse_quantity
from controller.api.roles import ReplicaIndexes, Role
from controller.api.schema import Json, SpecWarning
from controller.kinds import kai
from controller.kube.resources import KAI_POD_GROUPS, PRIORITY_CLASSES, VOLCANO_POD_GROUPS

VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"

# The controller's flag that turns gang scheduling on.
FLAG = "--gang-scheduler-name"

_QUEUE_PATH = f"metadata.annotations[{VOLCANO_QUEUE}]"
_VOLCANO = "volcano"


class NeedsFlag(SpecWarning):
    """A setting that takes effect only if the controller runs with `FLAG`."""


def size(job: Job, indexes: ReplicaIndexes, cluster: ClusterObjects) -> Json:
    """The fields of a PodGroup's spec that both schedulers have."""
    priorities = {each.metadata.name: each.value for each in cluster.get(PRIORITY_CLASSES, ())}
    gone = indexes.gone_after_success(indexes.succeeded, job.pod_name)
    return {"minMember": min_member(job, gone), "minResources": min_resources(job, priorities)}


def name_group(job: Job, pod: Json, volcano_annotations: Json) -> None:
    metadata = pod["metadata"]
    if job.pod_group_resource == VOLCANO_POD_GROUPS:
        annotations = metadata.setdefault("annotations", {})
        annotations |= {"scheduling.k8s.io/group-name": job.name, **volcano_annotations}
    elif job.pod_group_resource == KAI_POD_GROUPS:
        kai.join(job, pod)
    else:
        metadata["labels"]["scheduling.x-k8s.io/pod-group"] = job.name


def min_member(job: Job, gone: int = 0) -> int:
    """`gone` replicas have succeeded and lost their pods. A scheduler counts pods that exist."""
    wanted = _members(job)
    if wanted == job.total_replicas:
        # Roles that start after others wait for the gang, so the gang must not wait for them.
        wanted -= sum(role.replicas for role in job.roles.values() if role.after)
    return max(1, min(wanted, job.total_replicas - gone)) if gone else wanted


def needs_priorities(job: Job) -> bool:
    """Priorities matter only if the gang is smaller than the job, and its cost is not given."""
    computed = "minResources" not in job.policy.scheduling and _members(job) < job.total_replicas
    return computed and any(map(_priority_class, job.roles.values()))


def min_resources(job: Job, priorities: Mapping[str, int]) -> dict[str, str] | None:
    """As given, or else the cost of the gang's members, taken by priority."""
    if "minResources" in job.policy.scheduling:
        return dict(job.policy.scheduling["minResources"]) or None
    totals: Counter[str] = Counter()
    binary = set()
    remaining = _members(job)
    for role in sorted(job.roles.values(), key=lambda r: -priorities.get(_priority_class(r), 0)):
        pods = min(role.replicas, remaining)
        remaining -= pods
        for container in _long_running(role.template["spec"]) if pods else ():
            resources = container.get("resources", {})
            # A limit stands in for a missing request, resource by resource, as in a pod.
            cost = {**resources.get("limits", {}), **resources.get("requests", {})}
            for name, quantity in cost.items():
                totals[name] += pods * parse_quantity(quantity)
                if quantity.endswith("i"):
                    binary.add(name)
    return {n: format_quantity(total, binary=n in binary) for n, total in totals.items()} or None


def _long_running(pod_spec: Json) -> list[Json]:
    init = pod_spec.get("initContainers", ())
    return [*pod_spec["containers"], *(c for c in init if c.get("restartPolicy") == "Always")]


def _members(job: Job) -> int:
    return int(job.policy.scheduling.get("minAvailable", job.total_replicas))


def _priority_class(role: Role) -> str:
    return str(role.template.get("spec", {}).get("priorityClassName", ""))


def warnings(job: Job) -> Iterator[SpecWarning]:
    yield from _scheduler_names(job)
    yield from _scheduling_policy(job)
    yield from _template_queues(job)
    yield from kai.without_gang(job)


def unread_queue_annotation(job: Job) -> Iterator[SpecWarning]:
    """For training-operator's kinds, whose PodGroup takes its queue from the run policy alone."""
    queue = job.metadata.annotations.get(VOLCANO_QUEUE)
    if queue and queue != (job.policy.scheduling.get("queue") or "default"):
        problem = "does not choose this kind's queue; set spec.runPolicy.schedulingPolicy.queue"
        yield SpecWarning(_QUEUE_PATH, problem)


def fallback_queue_annotation(job: Job) -> Iterator[SpecWarning]:
    """For mpi-operator's kind, which reads the annotation if the run policy names no queue."""
    queue, path = job.metadata.annotations.get(VOLCANO_QUEUE), _QUEUE_PATH
    if not queue:
        return
    if queue != (job.policy.scheduling.get("queue") or queue):
        yield SpecWarning(path, "is overridden by spec.runPolicy.schedulingPolicy.queue")
    elif job.kind.settings.gang_scheduler != _VOLCANO:
        yield NeedsFlag(path, f"has no effect unless the controller runs with {FLAG}={_VOLCANO}")


def _scheduler_names(job: Job) -> Iterator[SpecWarning]:
    gang_scheduler = job.kind.settings.gang_scheduler
    for role in job.roles.values() if gang_scheduler else ():
        if role.template["spec"].get("schedulerName") not in (None, "", gang_scheduler):
            path = f"{role.path}.template.spec.schedulerName"
            problem = f"is not the gang's, {gang_scheduler}; remove it"
            yield SpecWarning(path, problem, "SetPodTemplateSchedulerName")


def _scheduling_policy(job: Job) -> Iterator[SpecWarning]:
    scheduler, policy = job.kind.settings.gang_scheduler, job.policy.scheduling
    place = "spec.runPolicy" if "schedulingPolicy" in job.spec["runPolicy"] else "spec"
    path = f"{place}.schedulingPolicy"
    given = [name for name, value in policy.items() if value]
    for_us = [name for name in given if not _is_read_by_others(job, name)]
    if not scheduler and for_us:
        # Worded as a condition, because `validate` cannot see the controller's flags.
        problem = f"has no effect unless the controller runs with {FLAG}"
        for each in [path] if for_us == given else (f"{path}.{name}" for name in for_us):
            yield NeedsFlag(each, problem)
    elif scheduler:
        foreign = (
            ("scheduleTimeoutSeconds",) if scheduler == _VOLCANO else ("queue", "priorityClass")
        )
        owner = "scheduler-plugins" if scheduler == _VOLCANO else "Volcano"
        for name in (name for name in for_us if name in foreign):
            problem = f"has no effect: it is for {owner}, and the gang scheduler is {scheduler}"
            yield SpecWarning(f"{path}.{name}", problem)
        if policy.get("minAvailable", 0) > job.total_replicas:
            problem = f"is more than the job's pods, {job.total_replicas}, so the gang cannot start"
            yield SpecWarning(f"{path}.minAvailable", problem)


def _is_read_by_others(job: Job, field: str) -> bool:
    if field == "priorityClass":
        return bool(job.queue)  # Kueue takes the workload's priority from it.
    # KAI makes its own PodGroups, and reads minAvailable from the job.
    return field == "minAvailable" and any(map(kai.schedules, job.roles.values()))


def _template_queues(job: Job) -> Iterator[SpecWarning]:
    """Volcano reads a pod's annotation only when it has to make the PodGroup itself."""
    if job.kind.settings.gang_scheduler != _VOLCANO:
        return
    of_job = job.policy.scheduling.get("queue") or job.metadata.annotations.get(VOLCANO_QUEUE)
    for role in job.roles.values():
        queue = role.template["metadata"].get("annotations", {}).get(VOLCANO_QUEUE)
        if queue and queue != (of_job or "default"):
            yield SpecWarning(
                f"{role.path}.template.metadata.annotations[{VOLCANO_QUEUE}]",
                "does not choose the gang's queue; set spec.runPolicy.schedulingPolicy.queue",
            )
