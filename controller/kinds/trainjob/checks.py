"""The faults of a TrainJob and its runtime beyond single fields, and the warnings about them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from controller.agent.spec_warnings import of_agent
from controller.api.job import Job
from controller.api.recovery import compile_pattern
from controller.api.roles import RestartPolicy, Role
from controller.api.schema import (
    MAX_NAME_LENGTH,
    MAX_REPLICAS,
    Fault,
    Json,
    SpecWarning,
    did_you_mean,
    show,
)
from controller.api.state import parse_indexes
from controller.api.text import count
from controller.kinds import kai
from controller.kinds.pod_groups import VOLCANO_QUEUE
from controller.kinds.trainjob import origins, patches, topology
from controller.kinds.trainjob.devices import process_warnings
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob
from controller.kinds.trainjob.merge import fields_for
from controller.kinds.trainjob.names import (
    ANCESTOR,
    CONTAINER_BY_ANCESTOR,
    INITIALIZERS,
    NODE,
    TRAINER,
)
from controller.kinds.trainjob.pods import gang_members
from controller.kinds.trainjob.runtime import Runtime
from controller.kinds.trainjob.schema import POLICIES
from controller.kinds.warnings import misplaced_annotations, of_istio, of_recovery, unchecked_pipe
from controller.kube.resources import KAI_POD_GROUPS

# Each Job costs a dry run before the first pod.
MAX_JOBS = 256

_NOT_SERVED = "is not served by trainwarden"
_JOBSET_MANAGER = "jobset.sigs.k8s.io/jobset-controller"
_JOB_MANAGER = "kubernetes.io/job-controller"

_NEWER_THAN_KUEUE = ("terminationGracePeriodSeconds", "schedulerName", "resourceClaims")


@lru_cache(maxsize=64)
def runtime_faults(runtime: Runtime) -> tuple[Fault, ...]:
    """These hold for every job that uses the runtime."""
    return runtime.faults or tuple(_of_runtime(JobSet(runtime, "")))


def _of_runtime(jobset: JobSet) -> Iterator[Fault]:
    yield from _of_policies(jobset)
    yield from _of_native_gangs(jobset)
    if jobset.spec.get("managedBy") not in (None, "", _JOBSET_MANAGER):
        yield Fault(f"{jobset.path}.managedBy", f"{_NOT_SERVED}; set the TrainJob's managedBy")
    names = [each["name"] for each in jobset.spec["replicatedJobs"]]
    yield from _repeats(f"{jobset.path}.replicatedJobs", names)
    for position, job in enumerate(jobset.jobs.values()):
        yield from _of_replicated_job(jobset, job, earlier=list(jobset.jobs)[:position])
    targets = jobset.spec["successPolicy"]["targetReplicatedJobs"]
    yield from _unknown_jobs(jobset, f"{jobset.path}.successPolicy.targetReplicatedJobs", targets)
    yield from _of_failure_policy(jobset)
    yield from _of_claims(jobset)
    if not 0 < (jobs := sum(job.replicas for job in jobset.jobs.values())) <= MAX_JOBS:
        yield Fault(
            f"{jobset.path}.replicatedJobs", f"has {jobs} Jobs; it may have 1 to {MAX_JOBS}"
        )


def of_merged(jobset: JobSet) -> Iterator[Fault]:
    """The faults that show only once a TrainJob has been merged into its runtime."""
    return (origins.locate(jobset, fault) for fault in _of_merged(jobset))


def _of_merged(jobset: JobSet) -> Iterator[Fault]:
    queue = jobset.metadata.get("annotations", {}).get(VOLCANO_QUEUE)
    if queue == "" and "volcano" in jobset.pod_group_policy:
        path = f"{jobset.runtime.path}.template.metadata.annotations[{VOLCANO_QUEUE}]"
        yield Fault(path, "must have a value")
    for job in jobset.jobs.values():
        for index, container in enumerate(job.pod_spec["containers"]):
            if not container.get("image"):
                yield Fault(f"{job.pod_path}.containers[{index}].image", "is required")
        yield from _of_success_rules(job)
    if jobset.total_pods > MAX_REPLICAS:
        yield Fault("spec", f"makes {jobset.total_pods} pods; the limit is {MAX_REPLICAS}")
    yield from _of_coordinator(jobset)


def _of_success_rules(job: ReplicatedJob) -> Iterator[Fault]:
    for index, rule in enumerate(job.success_rules):
        path = f"{job.path}.template.spec.successPolicy.rules[{index}]"
        named = parse_indexes(rule.get("succeededIndexes", ""))
        among = len(named) if "succeededIndexes" in rule else job.size
        if not (named or "succeededCount" in rule):
            yield Fault(path, "must have succeededCount, or at least one of succeededIndexes")
        elif named and max(named) >= job.size:
            problem = f"has index {max(named)}, but {job.name} has only {count(job.size, 'pod')}"
            yield Fault(f"{path}.succeededIndexes", problem)
        elif rule.get("succeededCount", 0) > among:
            yield Fault(f"{path}.succeededCount", f"must be at most {among}, its number of indexes")


def _of_native_gangs(jobset: JobSet) -> Iterator[Fault]:
    places = {jobset.runtime.path: jobset.whole, jobset.path: jobset.spec}
    places |= {f"{job.path}.template.spec": job.job_spec for job in jobset.jobs.values()}
    for path in (path for path, fields in places.items() if "scheduling" in fields):
        gate = "Trainer's feature TrainJobWorkloadAwareScheduling"
        yield Fault(f"{path}.scheduling", f"{_NOT_SERVED}, which lacks {gate}; use podGroupPolicy")


def _of_policies(jobset: JobSet) -> Iterator[Fault]:
    path, policy = f"{jobset.runtime.path}.mlPolicy", jobset.ml_policy
    if len(chosen := [name for name in POLICIES if name in policy]) > 1:
        yield Fault(path, f"has {' and '.join(chosen)}, but may have only one policy")
    if len(jobset.pod_group_policy) > 1:
        yield Fault(f"{jobset.runtime.path}.podGroupPolicy", "may have only one scheduler")
    targets = policy["torch"]["envInjection"]["targets"] if "torch" in policy else ()
    for index, target in enumerate(targets):
        place = f"{path}.torch.envInjection.targets[{index}]"
        yield from _unknown_jobs(jobset, f"{place}.jobName", [target["jobName"]])
        job = jobset.jobs.get(target["jobName"])
        for name in (name for name in target["containerNames"] if job and not job.container(name)):
            yield Fault(f"{place}.containerNames", f"{target['jobName']} has no container {name}")


def _of_replicated_job(jobset: JobSet, job: ReplicatedJob, earlier: list[str]) -> Iterator[Fault]:
    for index, dependency in enumerate(job.fields["dependsOn"]):
        if (name := dependency["name"]) not in earlier:
            problem = f"must be a replicated job before this one, not {show(name)}"
            yield Fault(
                f"{job.path}.dependsOn[{index}].name", problem + did_you_mean(name, earlier)
            )
    if job.fields["dependsOn"] and jobset.starts_in_order:
        yield Fault(f"{job.path}.dependsOn", "cannot be used with the startupPolicy InOrder")
    if job.ancestor:
        if job.ancestor == TRAINER and job not in jobset.mpi_jobs:
            if not job.replicas:
                yield Fault(f"{job.path}.replicas", "must be at least 1 for the ancestor trainer")
        elif job.fields["replicas"] != 1:
            yield Fault(f"{job.path}.replicas", f"must be 1 for {job.name}")
        if job.main["name"] != (wanted := CONTAINER_BY_ANCESTOR[job.ancestor]):
            yield Fault(f"{job.pod_path}.containers", f'must have a container named "{wanted}"')

    spec, path = job.job_spec, f"{job.path}.template.spec"
    if "maxFailedIndexes" in spec and "backoffLimitPerIndex" not in spec:
        yield Fault(f"{path}.maxFailedIndexes", "needs backoffLimitPerIndex")
    if spec.get("managedBy") not in (None, "", _JOB_MANAGER):
        yield Fault(f"{path}.managedBy", _NOT_SERVED)
    restart_policy, rules = job.pod_spec.get("restartPolicy"), spec["podFailurePolicy"]["rules"]
    if restart_policy not in (("Never",) if rules else (None, "", "OnFailure", "Never")):
        allowed = "Never with a podFailurePolicy" if rules else "OnFailure or Never"
        problem = f"must be {allowed}, not {show(restart_policy)}"
        yield Fault(f"{job.pod_path}.restartPolicy", problem)
    for index, rule in enumerate(rules):
        yield from _of_pod_failure_rule(job, rule, f"{path}.podFailurePolicy.rules[{index}]")


def _of_pod_failure_rule(job: ReplicatedJob, rule: Json, path: str) -> Iterator[Fault]:
    codes, conditions = rule.get("onExitCodes"), rule.get("onPodConditions", ())
    if rule["action"] == "FailIndex" and "backoffLimitPerIndex" not in job.job_spec:
        yield Fault(f"{path}.action", "FailIndex needs backoffLimitPerIndex")
    if bool(codes) == bool(conditions):
        yield Fault(path, "must have either onExitCodes or onPodConditions")
    if codes and (name := codes.get("containerName")) and not job.container(name):
        yield Fault(f"{path}.onExitCodes.containerName", f"{job.name} has no container {name}")


def _of_failure_policy(jobset: JobSet) -> Iterator[Fault]:
    policy, path = jobset.spec.get("failurePolicy", {}), f"{jobset.path}.failurePolicy"
    if policy.get("restartStrategy") == "InPlaceRestart":
        yield Fault(f"{path}.restartStrategy", f"InPlaceRestart {_NOT_SERVED}")
    yield from _repeats(f"{path}.rules", (rule["name"] for rule in policy.get("rules", ())))
    for index, rule in enumerate(policy.get("rules", ())):
        place = f"{path}.rules[{index}]"
        if "JobSet" not in rule["action"]:
            yield Fault(f"{place}.action", f"{rule['action']} {_NOT_SERVED}; use RestartJobSet")
        targets = rule["targetReplicatedJobs"]
        yield from _unknown_jobs(jobset, f"{place}.targetReplicatedJobs", targets)
        for position, pattern in enumerate(rule["onJobFailureMessagePatterns"]):
            try:
                compile_pattern(pattern)
            except ValueError as error:
                yield Fault(f"{place}.onJobFailureMessagePatterns[{position}]", str(error))


def _of_claims(jobset: JobSet) -> Iterator[Fault]:
    path, names = f"{jobset.path}.volumeClaimPolicies", []
    for outer, policy in enumerate(jobset.spec["volumeClaimPolicies"]):
        for inner, claim in enumerate(policy["templates"]):
            name, place = claim["metadata"]["name"], f"{path}[{outer}].templates[{inner}]"
            names.append(name)
            if not any(job.mounts(name) for job in jobset.jobs.values()):
                yield Fault(f"{place}.metadata.name", f"no container mounts a volume {name}")
            for job in jobset.jobs.values():
                if any(each.get("name") == name for each in job.pod_spec.get("volumes", ())):
                    yield Fault(f"{place}.metadata.name", f"{job.name} has a volume {name} already")
    yield from _repeats(path, names)


def _of_coordinator(jobset: JobSet) -> Iterator[Fault]:
    given, path = jobset.spec.get("coordinator"), f"{jobset.path}.coordinator"
    if given is None:
        return
    job = jobset.jobs.get(given["replicatedJob"])
    yield from _unknown_jobs(jobset, f"{path}.replicatedJob", [given["replicatedJob"]])
    if job and not (given["jobIndex"] < job.replicas and given["podIndex"] < job.size):
        yield Fault(path, f"is not a pod of {job.name}, which has {job.replicas} x {job.size}")
    elif len(jobset.coordinator) > MAX_NAME_LENGTH:
        problem = f"is too long for the coordinator's label, which would be {jobset.coordinator}"
        yield Fault("metadata.name", problem)


def _unknown_jobs(jobset: JobSet, path: str, names: Iterable[str]) -> Iterator[Fault]:
    for name in (name for name in names if name not in jobset.jobs):
        yield Fault(path, f"there is no replicated job {name}{did_you_mean(name, jobset.jobs)}")


def _repeats(path: str, names: Iterable[str]) -> Iterator[Fault]:
    for name, times in Counter(names).items():
        if times > 1:
            yield Fault(path, f"has the name {name} more than once")


def warnings(job: Job, jobset: JobSet) -> Iterator[SpecWarning]:
    """The settings that cannot do what their author meant. The job has no faults."""
    return iter(dict.fromkeys(origins.locate(jobset, each) for each in _warnings(job, jobset)))


def _warnings(job: Job, jobset: JobSet) -> Iterator[SpecWarning]:
    yield from jobset.runtime.warnings
    yield from job.kind.unserved_fields(job)
    yield from _unapplied(job, jobset)
    yield from _trainer_warnings(job, jobset, job.spec.get("trainer", {}))
    yield from process_warnings(jobset, job.spec.get("trainer", {}))
    yield from _gang_warnings(job, jobset)
    yield from _kueue_warnings(job)
    for role in {role.group: role for role in job.roles.values()}.values():
        yield from misplaced_annotations(role)
        yield from unchecked_pipe(job, role)
        yield from _job_warnings(jobset, jobset.jobs[role.group], role)
    trainer, needs_names = jobset.trainer, jobset.has_framework
    if needs_names and not jobset.subdomain and trainer and (trainer.pods > 1 or trainer.launches):
        path = f"{jobset.path}.network.enableDNSHostnames"
        yield SpecWarning(path, "is false, so the nodes cannot find each other by name")
    yield from of_istio(job)
    yield from of_agent(job)
    yield from of_recovery(job)


def _job_warnings(jobset: JobSet, job: ReplicatedJob, role: Role) -> Iterator[SpecWarning]:
    for field in ("ttlSecondsAfterFinished", "selector"):
        if field in job.job_spec:
            yield SpecWarning(f"{role.path}.{field}", "has no effect, since there is no Job")
    if role.backoff_limit_per_index is not None and role.restart_policy is not RestartPolicy.NEVER:
        problem = "does not count the kubelet's restarts; set the pods' restartPolicy to Never"
        yield SpecWarning(f"{role.path}.backoffLimitPerIndex", problem)
    annotations = topology.annotations_for(jobset, job)
    if topology.BY_NODE_LABELS in annotations and not annotations.get(topology.EXCLUSIVE):
        is_own = topology.BY_NODE_LABELS not in jobset.metadata.get("annotations", ())
        place = f"{job.path if is_own else jobset.runtime.path}.template.metadata.annotations"
        problem = f"has no effect without {topology.EXCLUSIVE}"
        yield SpecWarning(f"{place}[{topology.BY_NODE_LABELS}]", problem)


def _unapplied(job: Job, jobset: JobSet) -> Iterator[SpecWarning]:
    """Warns of the job's fields that reach no pod, for want of a label in the runtime."""
    reached = {"numProcPerNode"}.union(*(fields_for(jobset, each) for each in jobset.jobs.values()))
    if jobset.trainer or jobset.mpi_jobs:
        reached.add("numNodes")
    runtime = f"{jobset.runtime.resource.kind} {jobset.runtime.name}"
    lacks = f"has no effect, because no replicated job of {runtime} has the label {ANCESTOR}"
    for field, value in job.spec.get("trainer", {}).items():
        if value and field not in reached:
            yield SpecWarning(f"spec.trainer.{field}", f"{lacks}: {TRAINER}")
    for field in job.spec.get("initializer", ()):
        if not jobset.with_ancestor(INITIALIZERS[field]):
            yield SpecWarning(f"spec.initializer.{field}", f"{lacks}: {INITIALIZERS[field]}")


def _trainer_warnings(job: Job, jobset: JobSet, trainer: Json) -> Iterator[SpecWarning]:
    policy = jobset.ml_policy
    if "numProcPerNode" in trainer and not policy.keys() & {"torch", "mpi", "flux"}:
        problem = "has no effect: only the torch, mpi and flux policies read it"
        yield SpecWarning("spec.trainer.numProcPerNode", problem)
    given, path = trainer.get("resourcesPerNode"), "spec.trainer.resourcesPerNode"
    if not (given and job.queue):
        return
    unpatched = JobSet(jobset.runtime, job.name)
    for node in jobset.nodes:
        # Kueue merges by itself, and either ignores the job's or drops the runtime's.
        is_host = node.name == NODE and policy.get("mpi", {}).get("runLauncherAsNode")
        if policy and not (node.label == TRAINER or is_host):
            problem = f"reaches {node.name}, but Kueue 0.19 does not count it there"
            yield SpecWarning(path, f"{problem}; set these resources in the runtime")
            continue
        counted = given if policy else unpatched.jobs[node.name].main.get("resources", {})
        whole = node.main.get("resources", {})
        if uncounted := sorted(_resource_names(whole) - _resource_names(counted)):
            problem = f"makes Kueue leave {', '.join(uncounted)} out of the quota"
            fix = "name all resources here" if policy else "give the runtime an mlPolicy"
            yield SpecWarning(path, f"{problem}; {fix}")


def _kueue_warnings(job: Job) -> Iterator[SpecWarning]:
    """Kueue rewrites the whole job with its own types, which drop the fields that they lack."""
    if not job.queue:
        return
    dropped = "which Kueue 0.19 drops when it admits the job"
    for field in (patches.OVERRIDES, *patches.OF_JOBSET):
        if job.spec.get(field):
            fix = "`trainwarden convert` moves it to runtimePatches"
            yield SpecWarning(f"spec.{field}", f"is a field of Trainer 2.1, {dropped}; {fix}")
    if job.spec.get("trainer", {}).get("resourceClaimsPerNode"):
        problem = f"is a newer field, {dropped}; name the claims in the runtime"
        yield SpecWarning("spec.trainer.resourceClaimsPerNode", problem)
    for patch in patches.of_jobs(job.spec):
        for field in (field for field in _NEWER_THAN_KUEUE if field in patch.pod["spec"]):
            problem = f"is a newer field, {dropped}; set it in the runtime"
            yield SpecWarning(f"{patch.pod_path}.spec.{field}", problem)


def _resource_names(resources: Json) -> set[str]:
    return {*resources.get("requests", ()), *resources.get("limits", ())}


def _gang_warnings(job: Job, jobset: JobSet) -> Iterator[SpecWarning]:
    uses_volcano = "volcano" in jobset.pod_group_policy
    if VOLCANO_QUEUE in job.metadata.annotations:
        problem = "has no effect on a TrainJob; put it on the runtime's template, or patch it there"
        yield SpecWarning(f"metadata.annotations[{VOLCANO_QUEUE}]", problem)
    if jobset.pod_group_policy and job.pod_group_resource == KAI_POD_GROUPS:
        problem = f"has no effect, since the pods name {kai.SCHEDULER}, which gets its own PodGroup"
        yield SpecWarning(f"{jobset.runtime.path}.podGroupPolicy", problem)
    elif uses_volcano and not job.kind.settings.gang_scheduler:
        for role in gang_members(job):
            if not role.template["spec"].get("schedulerName"):
                problem = "is not set, so Volcano does not schedule this gang; set it to volcano"
                yield SpecWarning(f"{role.path}.template.spec.schedulerName", problem)
