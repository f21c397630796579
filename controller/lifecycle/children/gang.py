"""Gang scheduling: holds a job's pods back until its PodGroup is admitted."""

from controller.api.job import Job
from controller.api.objects import PodGroup
from controller.kube.resources import VOLCANO_POD_GROUPS
from controller.lifecycle.observation import Observation


def waits_for_admission(job: Job) -> bool:
    uses_volcano = job.pod_group_resource == VOLCANO_POD_GROUPS
    return uses_volcano and job.kind.conventions.waits_for_volcano


def is_unadmitted(job: Job, facts: Observation) -> bool:
    group = pod_group_of(job, facts)
    return waits_for_admission(job) and (group is None or group.terminating or group.pending)


def pod_group_of(job: Job, facts: Observation) -> PodGroup | None:
    resource = job.pod_group_resource
    found = facts.owned(resource).get(job.name) if resource else None
    return found if isinstance(found, PodGroup) else None
