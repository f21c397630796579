"""Asks the cluster whether a job could ever fit its namespace's ResourceQuotas."""

from collections import Counter
from collections.abc import Iterator, Mapping

from controller.api.job import Job
from controller.api.quota import LimitRange, Quota
from controller.api.roles import stages
from controller.api.schema import Fault, Json
from controller.kube.errors import ApiError
from controller.kube.resources import LIMIT_RANGES, QUOTAS, SERVICES
from controller.lifecycle.children.pods import build_pod
from controller.quota import usage
from controller.quota.allocation import allocate
from controller.quota.demand import Demand, age_of
from controller.quota.wording import describe_hopeless
from trainwarden.session import Session


def too_small(session: Session, job: Job, admitted: Mapping[str, Json]) -> Iterator[Fault]:
    """`admitted` has, by role, the pods that dry runs returned. Raises KubeError."""
    try:
        quotas = list(session.each(QUOTAS, Quota, job.namespace))
        ranges = list(session.each(LIMIT_RANGES, LimitRange, job.namespace)) if quotas else []
    except ApiError as error:
        if not (error.is_status and error.code == 403):
            raise
        yield Fault("metadata.namespace", f"its quotas could not be checked: {error.message}")
        return
    needed: usage.Amounts = Counter()
    for stage in stages(job.roles):
        at_once: usage.Amounts = Counter()
        for role in stage:
            if number := job.kind.min_replicas(job, role):
                costs = [usage.of_pod(admitted.get(role.name) or build_pod(job, role, 0), ranges)]
                costs += [usage.of_object(SERVICES)] if job.kind.has_replica_services else []
                for cost in costs:
                    at_once += usage.times(usage.charge(cost, quotas), number)
        needed |= at_once
    demand = Demand(job.name, age_of(job.metadata), needed=needed, minimum=needed)
    for share in allocate(quotas, [demand]).values():
        if hopeless := [each for each in share.shortages if each.hopeless]:
            yield Fault("spec", describe_hopeless(hopeless))
