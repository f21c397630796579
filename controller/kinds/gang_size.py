"""How many pods a gang needs in order to start, and what they cost."""

from collections import Counter
from collections.abc import Mapping

from controller.api.job import Job
from controller.api.quantities import format_quantity, parse_quantity
from controller.api.roles import Role
from controller.api.schema import Json


def min_member(job: Job, gone: int = 0) -> int:
    """`gone` replicas have succeeded and lost their pods. A scheduler counts pods that exist."""
    wanted = _members(job)
    if wanted == job.total_replicas:
        # These wait for the gang, so the gang must not wait for them.
        wanted -= sum(role.replicas for role in job.roles.values() if role.after)
    return max(1, min(wanted, job.total_replicas - gone)) if gone else wanted


def needs_priorities(job: Job) -> bool:
    """Only when some pods are left out of the sum does their order matter."""
    computed = "minResources" not in job.policy.scheduling and _members(job) < job.total_replicas
    return computed and any(map(_priority_class, job.roles.values()))


def min_resources(job: Job, priorities: Mapping[str, int]) -> dict[str, str] | None:
    """As given, or else the cost of the gang's members, taken by priority."""
    if "minResources" in job.policy.scheduling:
        return dict(job.policy.scheduling["minResources"]) or None
    totals: Counter[str] = Counter()
    binary = set()
    remaining = _members(job)
    for role in sorted(job.roles.values(), key=lambda r: -priorities.get(_priority_class(r), 0)):
        pods = min(role.replicas, remaining)
        remaining -= pods
        for container in _long_running(role.template["spec"]) if pods else ():
            resources = container.get("resources", {})
            # A limit stands in for a missing request, resource by resource, as in a pod.
            cost = {**resources.get("limits", {}), **resources.get("requests", {})}
            for name, quantity in cost.items():
                totals[name] += pods * parse_quantity(quantity)
                if quantity.endswith("i"):
                    binary.add(name)
    return {n: format_quantity(total, binary=n in binary) for n, total in totals.items()} or None


def _long_running(pod_spec: Json) -> list[Json]:
    init = pod_spec.get("initContainers", ())
    return [*pod_spec["containers"], *(c for c in init if c.get("restartPolicy") == "Always")]


def _members(job: Job) -> int:
    return int(job.policy.scheduling.get("minAvailable", job.total_replicas))


def _priority_class(role: Role) -> str:
    return str(role.template.get("spec", {}).get("priorityClassName", ""))
