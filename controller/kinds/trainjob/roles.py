"""Turns each Job of a merged JobSet into a role."""

import msgspec

from controller.api.failure_policy import Rule
from controller.api.roles import Dependency, Duty, RestartPolicy, Role, RoleLimits, RoleRule
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob
from controller.kinds.trainjob.names import TRAINER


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
            for name in role_names(other)
        )
        spec = job.job_spec
        rules = msgspec.convert(spec["podFailurePolicy"]["rules"], tuple[Rule, ...])
        duty = Duty.SERVER if job.serves and job.name not in awaited else Duty.TASK
        for name in role_names(job):
            roles[name] = Role(
                RoleRule(
                    name,
                    duty=duty,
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


def role_names(job: ReplicatedJob) -> list[str]:
    return [f"{job.name}-{index}" for index in range(job.replicas)]
