"""Turns each Job of a merged JobSet into a role, and builds its pods.

A pod gets the labels that JobSet and the Job controller would give it, since programs read them.
"""

from hashlib import sha1
from uuid import NAMESPACE_OID, uuid5

import msgspec

from controller.api import labels
from controller.api.failure_policy import Rule
from controller.api.job import Job
from controller.api.roles import Dependency, RestartPolicy, Role, RoleLimits, RoleRule, RoleType
from controller.api.schema import Json
from controller.kinds.pods import append, from_field, pod_from_template
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob
from controller.kinds.trainjob.names import COMPLETION_INDEX, JOBSET_PREFIX, TRAINER

_INDEX_VARIABLE = {
    "name": "JOB_COMPLETION_INDEX",
    **from_field(f"metadata.labels['{COMPLETION_INDEX}']"),
}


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
    """The runtime has no faults."""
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
        spec = job.job_spec
        rules = msgspec.convert(spec["podFailurePolicy"]["rules"], tuple[Rule, ...])
        duty = RoleType.MPI_WORKER if job.serves and job.name not in awaited else RoleType.TASK
        for name in _role_names(job):
            roles[name] = Role(
                RoleRule(
                    name,
                    type=duty,
                    launches=job.launches,
                    auxiliary=job.name in auxiliary,
                    group=job.name,
                ),
                f"{job.path}.template.spec",
                job.size,
                RestartPolicy(job.pod_spec.get("restartPolicy") or RestartPolicy.ON_FAILURE),
                spec["template"],
                after=after,
                prepares=job.name in awaited,
                limits=RoleLimits(spec["backoffLimit"], spec.get("activeDeadlineSeconds"), rules),
            )
    return roles


def _auxiliary(jobset: JobSet, awaited: set[str]) -> set[str]:
    """The replicated jobs that prepare for others, and those that follow a trainer's success."""
    trainers = {job.name for job in jobset.jobs.values() if job.ancestor == TRAINER}
    following: set[str] = set()
    for job in jobset.jobs.values():
        for name, status in ((each["name"], each["status"]) for each in job.fields["dependsOn"]):
            if name in following or (name in trainers and status == "Complete"):
                following.add(job.name)
    return (awaited | following) - trainers


def _role_names(job: ReplicatedJob) -> list[str]:
    return [f"{job.name}-{index}" for index in range(job.replicas)]
