"""What TrainJob supplies to the lifecycle."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from controller.api import labels, recovery
from controller.api.cause import Ending, Failure
from controller.api.devices import Devices
from controller.api.failure_policy import Action
from controller.api.job import ClusterObjects, Job, JobObject, Kind, Lookup, RunPolicy, find_nothing
from controller.api.objects import Child, ConfigMap, Slim
from controller.api.pod import Named, Pod
from controller.api.roles import (
    Attachment,
    Conventions,
    ReplicaIndexes,
    RestartPolicy,
    Role,
    RoleRule,
    RoleType,
)
from controller.api.schema import MAX_REPLICAS, Fault, Json, SpecWarning
from controller.api.state import JobState
from controller.api.state_codec import read_state
from controller.api.status import JobStatus
from controller.kinds import parse
from controller.kinds.devices import find_devices
from controller.kinds.pod_groups import name_group
from controller.kinds.trainjob import checks, origins, pods, policies, runtime, sources
from controller.kinds.trainjob import status as codec
from controller.kinds.trainjob.jobset import JobSet
from controller.kinds.trainjob.merge import merge
from controller.kinds.trainjob.names import JOBSET_NAME, RUNTIMES_BY_KIND, TRAIN_JOBS
from controller.kinds.trainjob.schema import JOB_SPEC
from controller.kube.resources import (
    CLAIMS,
    CONFIG_MAPS,
    JOB_SETS,
    POD_GROUPS,
    PODS,
    SECRETS,
    SERVICES,
    VOLCANO_POD_GROUPS,
    Resource,
)

_TTL, _DEADLINE = "ttlSecondsAfterFinished", "activeDeadlineSeconds"

_ACTIONS = {
    "FailJobSet": Action.FAIL_JOB,
    "RestartJobSet": Action.COUNT,
    "RestartJobSetAndIgnoreMaxRestarts": Action.IGNORE,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Merged(Job):
    # None if the runtime is missing or at fault.
    jobset: JobSet | None
    # The real JobSet of the job's name, whoever owns it. None if there is none, or it is not known.
    namesake: Child | None


class _Reference(Slim, frozen=True):
    runtime_ref: Named = Named()


class TrainJob(Kind):
    resource = TRAIN_JOBS
    description = "Distributed training from a runtime, as in Kubeflow Trainer."
    framework = "trainjob"
    upstream_operator = "Kubeflow Trainer"
    name_label = JOBSET_NAME
    spec_schema = JOB_SPEC
    conventions = Conventions(
        ttl_deletes_job=False,
        ttl_deletes=(PODS, SERVICES, CLAIMS),
        prepares_while_suspended=True,
        counts_running_as_succeeded=False,
        waits_for_volcano=False,
        counts_whole_roles=True,
        stops_pods_at_end=True,
        shows_progress=False,
        has_trainer_status=True,
        merges_templates=True,
        run_policy_fields=(_TTL, _DEADLINE),
        suspend_field="spec.suspend",
        pods_are_editable=False,
    )
    child_resources = (PODS, SERVICES, CONFIG_MAPS, SECRETS, CLAIMS)
    optional_resources = POD_GROUPS
    referenced_resources = (*RUNTIMES_BY_KIND.values(), JOB_SETS)

    def references(self, cached: JobObject) -> Iterable[tuple[Resource, str]]:
        name = cached.metadata.name
        found = [(CONFIG_MAPS, runtime.snapshot_name(name)), (JOB_SETS, name)]
        with suppress(msgspec.DecodeError, RecursionError):
            wanted = msgspec.json.decode(cached.spec, type=_Reference).runtime_ref.name
            found += ((resource, wanted) for resource in RUNTIMES_BY_KIND.values())
        return found

    def parse(self, cached: JobObject, lookup: Lookup = find_nothing) -> Job:
        metadata = cached.metadata
        faults: list[Fault] = []
        spec = parse.read_spec(JOB_SPEC, cached.spec, faults)
        snapshot = runtime.snapshot_of(metadata, lookup)
        if snapshot:
            runtime.check_edits(metadata, spec, snapshot, faults)
        state = _state_of(cached)
        added, stored = self.settings.accelerators, state.lifetime.devices
        devices = partial(find_devices, accelerators=added, stored=stored, lookup=lookup)
        jobset = _merged(metadata.name, spec, snapshot, lookup, devices, faults)

        defaults = recovery.for_recovery(state.lifetime.defaults, self.settings.recovery_defaults)
        if jobset and _restarts_as_a_gang(jobset):
            defaults[labels.RESTART_SCOPE] = recovery.Scope.JOB.value
        policy = _run_policy(self, state, spec, jobset)
        is_ours = snapshot and snapshot.metadata.labels.operator_name
        namesake = None if is_ours else lookup(JOB_SETS, metadata.name)
        roles = pods.roles_of(jobset) if jobset else {}
        job = _Merged(
            kind=self,
            metadata=metadata,
            spec=spec,
            stored_spec=cached.spec,
            roles=roles,
            policy=replace(policy, taken_by=_taken_by(cached, namesake)),
            status=codec.decode(cached.status, metadata, state.run.unshown),
            state=state,
            recovery=recovery.read_recovery(metadata.annotations, defaults, faults),
            pod_group_resource=pods.pod_group_resource(jobset, roles.values()) if jobset else None,
            jobset=jobset,
            namesake=namesake,
        )
        faults += parse.name_faults(job)
        faults += parse.rule_faults(job) if jobset else ()
        return replace(job, faults=tuple(faults)) if faults else parse.fit_recovery(job, defaults)

    def warnings(self, job: Job) -> Iterable[SpecWarning]:
        if not job.faults:
            yield from checks.warnings(job, _jobset(job))
            yield from sources.warnings(job, _jobset(job))

    def locate(self, job: Job, fault: Fault) -> Fault:
        jobset = _jobset_if_any(job)
        return origins.locate(jobset, fault) if jobset else fault

    def read_status(self, cached: JobObject) -> JobStatus:
        return codec.decode(cached.status, cached.metadata, _state_of(cached).run.unshown)

    def encode_status(self, job: Job, status: JobStatus) -> object:
        return codec.encode(status)

    def role_rule(self, key: str) -> RoleRule | None:
        """For a job whose runtime is lost. No failure ends it until its limits are known again."""
        return RoleRule(key, RestartPolicy.ON_FAILURE, group=key.rpartition("-")[0])

    def pod(self, job: Job, role: Role, index: int) -> Json:
        return pods.build(job, _jobset(job), role, index)

    def attachments(self, job: Job, indexes: ReplicaIndexes) -> Iterator[Attachment]:
        jobset, selector = _jobset(job), {JOBSET_NAME: job.name}
        yield runtime.new_snapshot(job.name, job.spec, jobset.runtime)
        if jobset.subdomain:
            publishes = jobset.spec["network"]["publishNotReadyAddresses"]
            service = {"spec": {"selector": selector, "publishNotReadyAddresses": publishes}}
            yield Attachment(SERVICES, jobset.subdomain, service, {"spec": {"clusterIP": "None"}})
        for name, (claim, is_retained) in jobset.claims.items():
            yield Attachment(
                CLAIMS,
                f"{name}-{job.name}",
                {},
                {"spec": claim["spec"]},
                labels=claim["metadata"].get("labels", {}) | selector,
                annotations=claim["metadata"].get("annotations", {}),
                shared=is_retained,
                owned=not is_retained,
            )
        yield from policies.attachments(jobset)

    def pod_group(
        self, job: Job, indexes: ReplicaIndexes, cluster: ClusterObjects
    ) -> Attachment | None:
        return pods.pod_group(job, _jobset(job), indexes) if job.pod_group_resource else None

    def join_pod_group(self, job: Job, role: Role, pod: Json) -> None:
        if not pods.is_in_gang(job, role):
            return
        name_group(job, pod, {})
        scheduler = self.settings.gang_scheduler
        if scheduler and (scheduler == "volcano") == (job.pod_group_resource == VOLCANO_POD_GROUPS):
            pod["spec"]["schedulerName"] = pod["spec"].get("schedulerName") or scheduler

    def owns_through_job(self, job: Job, pod: Pod) -> bool:
        marks, jobset = pod.metadata.labels, job.namesake if isinstance(job, _Merged) else None
        if jobset is None:
            # The user may not read JobSets. Our controller makes none for the jobs that it runs.
            return marks.jobset_name == job.name and labels.STATE not in job.metadata.annotations
        # Older releases of JobSet do not label pods with its UID.
        is_of_jobset = marks.jobset_name == job.name and marks.jobset_uid in ("", jobset.uid)
        return is_of_jobset and jobset.owner.uid == job.metadata.uid

    def is_running(self, job: Job, indexes: ReplicaIndexes) -> bool:
        tasks = (role for role in pods.gang_members(job) if role.rule.type is RoleType.TASK)
        return any(indexes.up(role.name) for role in tasks)

    def has_succeeded(self, job: Job, indexes: ReplicaIndexes) -> bool:
        if (jobset := _jobset_if_any(job)) is None:
            return False
        policy = jobset.spec["successPolicy"]
        done = [
            indexes.done(role.name)
            for role in job.roles.values()
            if role.replicas and role.rule.type is RoleType.TASK
            if role.group in (policy["targetReplicatedJobs"] or [role.group])
        ]
        return any(done) and (policy["operator"] == "Any" or all(done))

    def survives_failure_of(self, job: Job, role: Role) -> bool:
        """True for a Job that expects to do without some indexes, unless they are ranks."""
        jobset = _jobset_if_any(job)
        found = jobset.jobs.get(role.group) if jobset else None
        if not (jobset and found) or (jobset.has_framework and found in jobset.nodes):
            return False
        counts = any("succeededCount" in rule for rule in found.success_rules)
        return counts or role.backoff_limit_per_index is not None

    def main_container_name(self, job: Job, role: Role) -> str | None:
        jobset = _jobset_if_any(job)
        found = jobset.jobs.get(role.group) if jobset else None
        return found.main["name"] if found else None

    def world_size(self, job: Job) -> int | None:
        jobset = _jobset_if_any(job)
        has_ranks = jobset and jobset.ml_policy.keys() & {"torch", "jax", "xgboost"}
        return jobset.trainer.pods if jobset and has_ranks and jobset.trainer else None

    def must_be_ready(self, job: Job, role: Role) -> bool:
        jobset = _jobset_if_any(job)
        publishes = jobset is None or jobset.spec["network"]["publishNotReadyAddresses"]
        return not publishes and not role.rule.auxiliary and super().must_be_ready(job, role)

    def on_role_failure(self, job: Job, ending: Ending) -> Action:
        """Applies the JobSet's `failurePolicy` to the failure of one of its Jobs."""
        policy = _jobset(job).spec.get("failurePolicy")
        if policy is None:
            return Action.FAIL_JOB
        name = job.roles[ending.role].group
        reason, message = _as_a_job_says(job, ending)
        for rule in policy["rules"]:
            patterns = rule["onJobFailureMessagePatterns"]
            if (
                name in (rule["targetReplicatedJobs"] or [name])
                and reason in (rule["onJobFailureReasons"] or [reason])
                and (
                    not patterns
                    or any(recovery.compile_pattern(each).search(message) for each in patterns)
                )
            ):
                return _ACTIONS[rule["action"]]
        return Action.COUNT


def _merged(
    name: str,
    spec: Json,
    snapshot: ConfigMap | None,
    lookup: Lookup,
    devices: Callable[[Iterable[Json]], Devices],
    faults: list[Fault],
) -> JobSet | None:
    """Adds to `faults`. A fault of the TrainJob's alone still leaves a JobSet to go by."""
    found = runtime.find_runtime(spec, snapshot, lookup, faults)
    if found is None:
        return None
    if of_runtime := checks.runtime_faults(found):
        faults += of_runtime
        return None
    jobset = JobSet(found, name)
    faults += merge(jobset, spec, devices)
    faults += checks.of_merged(jobset)
    return None if jobset.total_pods > MAX_REPLICAS else jobset


def _run_policy(kind: Kind, state: JobState, spec: Json, jobset: JobSet | None) -> RunPolicy:
    """The TTL and the number of restarts are the runtime's. The TrainJob sets the rest."""
    of_jobset = jobset.spec if jobset else {}
    own = {name: spec[name] for name in ("suspend", "managedBy", _DEADLINE) if name in spec}
    if _TTL in of_jobset:
        own[_TTL] = of_jobset[_TTL]
    on_failure = of_jobset.get("failurePolicy", {})
    return replace(
        parse.read_policy(kind, state, own),
        max_restarts=on_failure.get("maxRestarts", 0),
        has_restart_rules=bool(on_failure.get("rules")),
    )


def _taken_by(cached: JobObject, jobset: Child | None) -> str:
    if jobset is None or jobset.owner.uid != cached.metadata.uid:
        return ""
    return f"Kubeflow Trainer runs it through JobSet {jobset.name}, so trainwarden leaves it alone"


def _state_of(cached: JobObject) -> JobState:
    return read_state(cached.metadata.annotations.get(labels.STATE, ""), cached.metadata.uid)


def _jobset_if_any(job: Job) -> JobSet | None:
    return job.jobset if isinstance(job, _Merged) else None


def _jobset(job: Job) -> JobSet:
    jobset = _jobset_if_any(job)
    assert jobset is not None
    return jobset


def _restarts_as_a_gang(jobset: JobSet) -> bool:
    """True if the first failure of a trainer's pod is meant to restart all pods."""
    policy, trainer = jobset.spec.get("failurePolicy", {}), jobset.trainer
    may_restart = policy.get("maxRestarts") or policy.get("rules")
    return bool(may_restart and trainer and trainer.backoff_limit == 0)


def _as_a_job_says(job: Job, ending: Ending) -> tuple[str, str]:
    """The reason and message of a batch Job's Failed condition, which the rules match on."""
    outcome, limits = ending.outcome, job.roles[ending.role].limits
    assert limits is not None
    if ending.failure is Failure.DEADLINE_EXCEEDED:
        return "DeadlineExceeded", "Job was active longer than specified deadline"
    if ending.abandoned:
        if (most := limits.max_failed_indexes) is None or ending.abandoned <= most:
            return "FailedIndexes", "Job has failed indexes"
        words = "Job has exceeded the specified maximal number of failed indexes"
        return "MaxFailedIndexesExceeded", words
    if outcome is None or ending.rule is None:
        return "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    pod, rule = f"{job.namespace}/{outcome.pod}", f"matching FailJob rule at index {ending.rule}"
    asked = limits.rules[ending.rule].on_pod_conditions
    if asked or outcome.exit is None:
        found = (each.type for each in asked if (each.type, each.status) in outcome.conditions)
        condition = next(found, "DisruptionTarget")
        return "PodFailurePolicy", f"Pod {pod} has condition {condition} {rule}"
    container, code = outcome.exit.container, outcome.exit.code
    return (
        "PodFailurePolicy",
        f"Container {container} for pod {pod} failed with exit code {code} {rule}",
    )
