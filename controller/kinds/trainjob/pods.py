"""Turns each Job of a merged JobSet into a role, and builds its pods and their PodGroup.

A pod gets the labels that JobSet and the Job controller would give it, since programs read them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha1
from uuid import NAMESPACE_OID, uuid5

import msgspec

from controller.api import labels
from controller.api.failure_policy import Rule
from controller.api.job import Job
from controller.api.quantities import format_quantity
from controller.api.roles import (
    Attachment,
    Dependency,
    ReplicaIndexes,
    RestartPolicy,
    Role,
    RoleLimits,
    RoleRule,
    RoleType,
    SuccessRule,
)
from controller.api.schema import Json
from controller.api.state import parse_indexes
from controller.kinds import kai
from controller.kinds.pod_groups import VOLCANO_QUEUE
from controller.kinds.pods import append, from_field, pod_from_template
from controller.kinds.trainjob import any_user, topology
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob
from controller.kinds.trainjob.names import COMPLETION_INDEX, JOBSET_PREFIX, NODE_RANK, TRAINER
from controller.kube.resources import (
    KAI_POD_GROUPS,
    PLUGINS_POD_GROUPS,
    VOLCANO_POD_GROUPS,
    Resource,
)
from controller.quota import usage

_INDEX_VARIABLE = {
    "name": "JOB_COMPLETION_INDEX",
    **from_field(f"metadata.labels['{COMPLETION_INDEX}']"),
}
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"

_RESOURCE_BY_POLICY = {"volcano": VOLCANO_POD_GROUPS, "coscheduling": PLUGINS_POD_GROUPS}
_IN_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def build(job: Job, jobset: JobSet, role: Role, index: int) -> Json:
    job_name = f"{job.name}-{role.name}"
    marks = {JOBSET_PREFIX + key: str(value) for key, value in _place(job, jobset, role).items()}
    marks[COMPLETION_INDEX] = str(index)
    # No Job exists, but affinity rules use its UID to tell its pods from those of an earlier run.
    uid = str(uuid5(NAMESPACE_OID, f"{job.metadata.uid}/{role.name}/{job.state.attempt.number}"))
    of_job = {"job-name": job_name, "controller-uid": uid}
    of_job |= {f"batch.kubernetes.io/{key}": value for key, value in of_job.items()}

    pod = pod_from_template(job, role, index, marks | of_job)
    metadata, spec = pod["metadata"], pod["spec"]
    main = {labels.MAIN_CONTAINER: jobset.jobs[role.group].main["name"]}
    metadata["annotations"] = metadata.get("annotations", {}) | marks | main
    if finalizers := role.template["metadata"].get("finalizers"):
        metadata["finalizers"] = finalizers
    spec["hostname"] = metadata["name"]
    if jobset.subdomain:
        spec["subdomain"] = jobset.subdomain
    if "initContainers" in spec:
        spec["initContainers"] = [dict(each) for each in spec["initContainers"]]
    own = jobset.jobs[role.group]
    topology.place(jobset, own, pod, f"{job.namespace}_{job_name}")
    if role.backoff_limit_per_index is not None:
        failures = job.state.lifetime.charges_by_index(role.name)[index]
        metadata["annotations"][_INDEX_FAILURES] = str(failures)
    any_user.adapt(jobset, own, spec, on_openshift=job.kind.settings.on_openshift)
    if own.ancestor == TRAINER and own.replicas > 1:
        earlier = _role_names(own).index(role.name)
        metadata["annotations"][NODE_RANK] = str(earlier * own.size + index)
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        if all(each["name"] != _INDEX_VARIABLE["name"] for each in container.get("env", ())):
            append(container, "env", [_INDEX_VARIABLE])
    return pod


def _place(job: Job, jobset: JobSet, role: Role) -> dict[str, object]:
    """Where the role's Job stands in the JobSet."""
    own = jobset.jobs[role.group]
    group = own.fields["groupName"]
    everyone = list(job.roles)
    peers = [n for n, r in job.roles.items() if jobset.jobs[r.group].fields["groupName"] == group]
    key = f"{job.namespace}/{job.name}-{role.name}"
    return {
        "jobset-name": job.name,
        "jobset-uid": job.metadata.uid,
        "replicatedjob-name": own.name,
        "replicatedjob-replicas": own.replicas,
        "job-index": role.name.rpartition("-")[2],
        "global-replicas": len(everyone),
        "job-global-index": everyone.index(role.name),
        "group-name": group,
        "group-replicas": len(peers),
        "job-group-index": peers.index(role.name),
        "restart-attempt": job.state.attempt.number - 1,
        "job-key": sha1(key.encode(), usedforsecurity=False).hexdigest(),
        **({"coordinator": jobset.coordinator} if jobset.coordinator else {}),
    }


def roles_of(jobset: JobSet) -> dict[str, Role]:
    """One role for each Job. The runtime must have no faults."""
    jobs = list(jobset.jobs.values())
    awaited = {d["name"] for j in jobs for d in j.fields["dependsOn"] if d["status"] == "Complete"}
    auxiliary = _auxiliary(jobset, awaited)
    roles = {}
    for position, job in enumerate(jobs):
        waits = [(jobset.jobs[d["name"]], d["status"]) for d in job.fields["dependsOn"]]
        if jobset.starts_in_order:
            waits = [(each, "Ready") for each in jobs[:position]]
        after = tuple(
            Dependency(name, on_success=status == "Complete")
            for other, status in waits
            for name in _role_names(other)
        )
        limits, success_rules = _limits(job), tuple(_success_rules(job))
        type_ = RoleType.MPI_WORKER if job.serves and job.name not in awaited else RoleType.TASK
        for name in _role_names(job):
            roles[name] = Role(
                RoleRule(
                    name,
                    type=type_,
                    launches=job.launches,
                    auxiliary=job.name in auxiliary,
                    group=job.name,
                ),
                f"{job.path}.template.spec",
                job.size,
                RestartPolicy(job.pod_spec.get("restartPolicy") or RestartPolicy.ON_FAILURE),
                job.job_spec["template"],
                after=after,
                prepares=job.name in awaited,
                devices=jobset.devices,
                limits=limits,
                success_rules=success_rules,
            )
    return roles


def _limits(job: ReplicatedJob) -> RoleLimits:
    spec = job.job_spec
    return RoleLimits(
        job.backoff_limit,
        spec.get("activeDeadlineSeconds"),
        msgspec.convert(spec["podFailurePolicy"]["rules"], tuple[Rule, ...]),
        spec.get("backoffLimitPerIndex"),
        spec.get("maxFailedIndexes"),
    )


def _success_rules(job: ReplicatedJob) -> Iterator[SuccessRule]:
    for rule in job.success_rules:
        indexes = parse_indexes(rule.get("succeededIndexes", f"0-{job.size - 1}"))
        yield SuccessRule(frozenset(indexes), rule.get("succeededCount", len(indexes)))


def _auxiliary(jobset: JobSet, awaited: set[str]) -> set[str]:
    """The replicated jobs that prepare for others, and those that follow a trainer's success."""
    trainers = {job.name for job in jobset.with_ancestor(TRAINER)}
    following: set[str] = set()
    for job in jobset.jobs.values():
        for name, status in ((each["name"], each["status"]) for each in job.fields["dependsOn"]):
            if name in following or (name in trainers and status == "Complete"):
                following.add(job.name)
    return (awaited | following) - trainers


def _role_names(job: ReplicatedJob) -> list[str]:
    return [f"{job.name}-{index}" for index in range(job.replicas)]


def pod_group_resource(jobset: JobSet, roles: Iterable[Role]) -> Resource | None:
    """KAI reads no other scheduler's PodGroup, so it overrules the runtime's policy."""
    if any(kai.needs_group(role) for role in roles if not role.rule.auxiliary):
        return KAI_POD_GROUPS
    return next(map(_RESOURCE_BY_POLICY.get, jobset.pod_group_policy), None)


def gang_members(job: Job) -> list[Role]:
    """The roles that train together, which leaves out initializers."""
    return [role for role in job.roles.values() if not role.rule.auxiliary]


def is_in_gang(job: Job, role: Role) -> bool:
    is_in_reach = job.pod_group_resource != KAI_POD_GROUPS or kai.needs_group(role)
    return job.pod_group_resource is not None and is_in_reach and not role.rule.auxiliary


def pod_group(job: Job, jobset: JobSet, indexes: ReplicaIndexes) -> Attachment | None:
    """None until a member may start, since Volcano keeps room for a group that exists."""
    resource = job.pod_group_resource
    roles = [role for role in job.roles.values() if is_in_gang(job, role)]
    # Only these count, or the gang would wait for pods that wait for the gang.
    due = [role for role in roles if all(_is_met(job, each, indexes) for each in role.after)]
    if resource is None or not any(role.replicas for role in due):
        return None
    gone = indexes.gone_after_success((role.name for role in due), job.pod_name)
    names = (name for role in due for name in job.pod_names(role.name))
    outside = len({*indexes.outside_gang}.intersection(names)) if indexes.outside_gang else 0
    size = max(sum(role.replicas for role in due) - gone - outside, 1)
    if resource == KAI_POD_GROUPS:
        return kai.pod_group(job, roles[0], size, jobset.metadata)
    spec: Json = {"minMember": size, "minResources": _requests(roles) or None}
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
