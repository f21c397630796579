"""Spreads the run policy over the TrainJob, its JobSet template and the runtime's gang policy."""

from controller.api.schema import Json
from controller.kinds.fields import MULTIKUEUE, SCHEDULING_POLICY
from controller.kinds.gang_warnings import FLAG
from controller.kinds.pod_groups import VOLCANO_QUEUE
from trainwarden.convert.layout import ReplicatedJob
from trainwarden.convert.source import Source


def of_trainjob(source: Source) -> Json:
    """Fields of the TrainJob's spec."""
    spec: Json = {}
    if source.take("spec.runPolicy.suspend"):
        spec["suspend"] = True
    paths = source.policy_paths("activeDeadlineSeconds")
    if (deadline := source.take(*paths)) is not None:
        spec["activeDeadlineSeconds"] = max(deadline, 1)
        if not deadline:
            source.warn(paths[0], "becomes 1, the least that a TrainJob takes")
    if source.take(path := "spec.runPolicy.managedBy") == MULTIKUEUE:
        spec["managedBy"] = MULTIKUEUE
        source.warn(path, "is MultiKueue, so apply the runtime in each worker cluster too")
    return spec


def of_jobset(source: Source) -> Json:
    """Fields of the JobSet template's spec."""
    paths = source.policy_paths("cleanPodPolicy")
    if (cleanup := source.take(*paths)) not in (None, "Running"):
        why = "a TrainJob always stops its running pods at the end, and keeps the others"
        source.warn(paths[0], f"{cleanup} is left out: {why}")
    paths = source.policy_paths("ttlSecondsAfterFinished")
    if (ttl := source.take(*paths)) is None:
        return {}
    source.warn(paths[0], "now deletes the pods and the Service, and never the TrainJob")
    return {"ttlSecondsAfterFinished": ttl}


def join_gang(source: Source, replicated_jobs: list[ReplicatedJob], runtime_spec: Json) -> None:
    """A TrainJob gets a PodGroup only if its runtime asks, and its pods must name the scheduler."""
    job, scheduler = source.job, source.job.kind.settings.gang_scheduler
    # Where a job has the policy in both places, they are equal.
    paths = {n: source.policy_paths(f"schedulingPolicy.{n}") for n in SCHEDULING_POLICY.fields}
    if not scheduler:
        for path in source.policy_paths("schedulingPolicy"):
            if source.take(path):
                source.drop(path, f"if the controller has {FLAG}, give convert that flag too")
        return

    is_v2beta1 = bool(job.launcher_role)
    for each in replicated_jobs:
        pod = each.template["spec"]
        # An MPIJob v2beta1 overrides the template's scheduler, and the other kinds keep it.
        if is_v2beta1 and pod.get("schedulerName") not in (None, "", scheduler):
            path = f"{each.roles[0].path}.template.spec.schedulerName"
            source.drop(path, f"the gang's scheduler is {scheduler}")
        if is_v2beta1 or not pod.get("schedulerName"):
            pod["schedulerName"] = scheduler
    if job.policy.scheduling.get("minAvailable") in (None, job.total_replicas):
        source.take(*paths["minAvailable"])
    if scheduler != "volcano":
        timeout = source.take(*paths["scheduleTimeoutSeconds"])
        group = {"scheduleTimeoutSeconds": timeout} if timeout else {}
        runtime_spec["podGroupPolicy"] = {"coscheduling": group}
        return
    runtime_spec["podGroupPolicy"] = {"volcano": {}}
    for key in job.metadata.annotations if not is_v2beta1 else ():
        if "volcano.sh/" in key:
            source.warn(f"metadata.annotations[{key}]", "is no longer copied to the PodGroup")
    annotated = job.metadata.annotations.get(VOLCANO_QUEUE) if is_v2beta1 else None
    if queue := source.take(*paths["queue"]) or annotated:
        runtime_spec["template"]["metadata"] = {"annotations": {VOLCANO_QUEUE: queue}}
    # The PodGroup now takes its priority from the pods.
    classes = {each.template["spec"].get("priorityClassName") for each in replicated_jobs}
    if classes == {job.policy.scheduling.get("priorityClass")}:
        source.take(*paths["priorityClass"])
