"""Builds the TrainJob and its TrainingRuntime for one job, and spreads its run policy over them."""

from controller.api import labels
from controller.api.job import LAST_APPLIED
from controller.api.schema import MAX_NAME_LENGTH, Json
from controller.kinds import kai
from controller.kinds.fields import MULTIKUEUE, SCHEDULING_POLICY
from controller.kinds.pod_groups import FLAG, VOLCANO_QUEUE
from controller.kinds.trainjob.names import ANCESTOR, GROUP, LAUNCHER, RUNTIMES, TRAIN_JOBS, TRAINER
from trainwarden.convert import mpi, restarts, training
from trainwarden.convert.pods import main_container
from trainwarden.convert.source import Layout, ReplicatedJob, Source

CONVERTERS = {
    "PyTorchJob": training.layout,
    "JAXJob": training.layout,
    "XGBoostJob": training.layout,
    "MPIJob": mpi.layout,
}

# The most items in `trainer.command` or `trainer.args`. A runtime's container has no limit.
_MAX_WORDS = 128
_RECORDS = (*labels.OUR_RECORDS, LAST_APPLIED)


def to_trainjob(source: Source) -> tuple[Json, Json]:
    """The runtime and the job. They are of no use if `source` then has errors."""
    layout = CONVERTERS[source.job.kind.name](source)
    _check_name(source, layout)
    metadata = _metadata(source, layout)
    name = metadata.get("name") or metadata["generateName"].rstrip("-")
    main = main_container(layout.lead.template)
    words = {k: main.pop(k) for k in ("command", "args") if 0 < len(main.get(k, ())) <= _MAX_WORDS}
    runtime = {
        "apiVersion": RUNTIMES.api_version,
        "kind": RUNTIMES.kind,
        "metadata": {
            "name": name,
            **({"namespace": metadata["namespace"]} if "namespace" in metadata else {}),
            "labels": {f"{GROUP}/framework": layout.framework},
        },
        "spec": _runtime_spec(source, layout),
    }
    spec = {
        "runtimeRef": {"apiGroup": GROUP, "kind": RUNTIMES.kind, "name": name},
        **_policy_of_trainjob(source),
        "trainer": {**layout.trainer, **words},
    }
    kind = {"apiVersion": TRAIN_JOBS.api_version, "kind": TRAIN_JOBS.kind}
    return runtime, {**kind, "metadata": metadata, "spec": spec}


def _runtime_spec(source: Source, layout: Layout) -> Json:
    spec: Json = {"mlPolicy": layout.ml_policy, "template": {}}
    _join_gang(source, layout.replicated_jobs, spec)
    jobset = _policy_of_jobset(source)
    if layout.lead.name == LAUNCHER:
        jobset["successPolicy"] = {"operator": "All", "targetReplicatedJobs": [LAUNCHER]}
    entries = []
    job_specs = restarts.job_specs(source, layout.replicated_jobs)
    for each, job_spec in zip(layout.replicated_jobs, job_specs, strict=True):
        entry: Json = {"name": each.name}
        if each.waits_for:
            entry["dependsOn"] = [{"name": each.waits_for, "status": "Ready"}]
        ancestor = {"metadata": {"labels": {ANCESTOR: TRAINER}}}
        entry["template"] = {**(ancestor if each is layout.lead else {}), "spec": job_spec}
        entries.append(entry)
    spec["template"]["spec"] = {**jobset, "replicatedJobs": entries}
    return spec


def _metadata(source: Source, layout: Layout) -> Json:
    keys = ("name", "generateName", "namespace", "labels", "annotations")
    metadata = {key: source.take(f"metadata.{key}") for key in keys}
    annotations = metadata["annotations"] = dict(source.job.metadata.annotations)
    for key in _RECORDS:
        if annotations.pop(key, None) is not None:
            source.warn(f"metadata.annotations[{key}]", "is left out: it records the old job")
    if labels.FAILURE_POLICY in annotations:
        annotations[labels.FAILURE_POLICY] = restarts.failure_policy(source, layout.replicated_jobs)
    return {key: value for key, value in metadata.items() if value}


def _check_name(source: Source, layout: Layout) -> None:
    """By JobSet's rule, which leaves room for a pod's random suffix."""
    name = source.job.name
    path = "metadata.name" if source.peek("metadata.name") else "metadata.generateName"
    suffixes = (f"-{each.name}-0-{each.pods - 1}-xxxxx" for each in layout.replicated_jobs)
    if len(name) > (room := MAX_NAME_LENGTH - max(map(len, suffixes))):
        problem = f"gives a name of {len(name)} characters, and this TrainJob's may have {room}"
        source.refuse(path, f"{problem}; shorten it")
    if name[0].isdigit():
        source.refuse(path, "must start with a letter, because a TrainJob's Service has its name")


def _policy_of_trainjob(source: Source) -> Json:
    """The part of the run policy that becomes fields of the TrainJob's spec."""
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


def _policy_of_jobset(source: Source) -> Json:
    """The part of the run policy that becomes fields of the JobSet template's spec."""
    paths = source.policy_paths("cleanPodPolicy")
    if (cleanup := source.take(*paths)) not in (None, "Running"):
        why = "a TrainJob always stops its running pods at the end, and keeps the others"
        source.warn(paths[0], f"{cleanup} is left out: {why}")
    paths = source.policy_paths("ttlSecondsAfterFinished")
    if (ttl := source.take(*paths)) is None:
        return {}
    source.warn(paths[0], "now deletes the pods and the Service, and never the TrainJob")
    return {"ttlSecondsAfterFinished": ttl}


def _join_gang(source: Source, replicated_jobs: list[ReplicatedJob], runtime_spec: Json) -> None:
    """A TrainJob gets a PodGroup only if its runtime asks, and its pods must name the scheduler."""
    job, scheduler = source.job, source.job.kind.settings.gang_scheduler
    # Where a job has the policy in both places, they are equal.
    paths = {n: source.policy_paths(f"schedulingPolicy.{n}") for n in SCHEDULING_POLICY.fields}
    if any(map(kai.schedules, job.roles.values())):
        is_whole = job.policy.scheduling.get("minAvailable") == job.total_replicas
        for path in paths["minAvailable"]:
            if source.take(path) and not is_whole:
                source.drop(path, "under KAI, a TrainJob's gang has all its training pods")
        return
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
