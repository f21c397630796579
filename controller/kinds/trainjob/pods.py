"""Builds a pod as JobSet and the Job controller would have, since programs read their labels."""

from hashlib import sha1
from uuid import NAMESPACE_OID, uuid5

from controller.api import labels
from controller.api.job import Job
from controller.api.roles import Role
from controller.api.schema import Json
from controller.kinds.pods import append, pod_from_template
from controller.kinds.trainjob.jobset import JobSet
from controller.kinds.trainjob.names import COMPLETION_INDEX, JOBSET_PREFIX

_INDEX_VARIABLE = {
    "name": "JOB_COMPLETION_INDEX",
    "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{COMPLETION_INDEX}']"}},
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
