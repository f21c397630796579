"""Warns of Istio's proxy, and of an opt-out that Istio does not see."""

from collections.abc import Iterator

from controller.api import labels
from controller.api.job import Job
from controller.api.pod import ISTIO_PROXY
from controller.api.roles import Duty, Role
from controller.api.schema import Json, SpecWarning

_INJECT = "sidecar.istio.io/inject"
_OPT_OUT = f'give the template the label {_INJECT}: "false"'


def warnings(job: Job) -> Iterator[SpecWarning]:
    roles = [role for role in job.roles.values() if role.replicas]
    lacking = [role.name for role in roles if not _chooses_injection(role)]
    place = "labels" if job.metadata.labels.get(_INJECT) else "annotations"
    if (place == "labels" or _INJECT in job.metadata.annotations) and lacking:
        yield SpecWarning(
            f"metadata.{place}[{_INJECT}]",
            "has no effect on a job, since Istio reads it from pods; put it on the pod template "
            f"of {', '.join(lacking)}, in template.metadata.labels",
        )
    for role in roles:
        if harm := _harm(job, role, role.template["spec"]):
            path = f"{role.path}.template.spec.containers"
            yield SpecWarning(path, f"has {ISTIO_PROXY}, which {harm}; remove it, and {_OPT_OUT}")


def injected_proxy(job: Job, role: Role, admitted: Json) -> Iterator[SpecWarning]:
    """`admitted` is the spec of one of the role's pods, as the cluster's webhooks left it."""
    if not _has_proxy(role.template["spec"]) and (harm := _harm(job, role, admitted)):
        problem = f"gets {ISTIO_PROXY} in this namespace, which {harm}; {_OPT_OUT}"
        yield SpecWarning(f"{role.path}.template", problem)


def _chooses_injection(role: Role) -> bool:
    metadata = role.template["metadata"]
    return any(_INJECT in metadata.get(key, ()) for key in ("labels", "annotations"))


def _has_proxy(pod_spec: Json) -> bool:
    """A native sidecar does no harm: it starts before our init container, and ends with the pod."""
    return any(container["name"] == ISTIO_PROXY for container in pod_spec["containers"])


def _harm(job: Job, role: Role, pod_spec: Json) -> str:
    if not _has_proxy(pod_spec):
        return ""
    harms = []
    if job.kind.master_wait(job) and job.kind.added_containers(role):
        harms.append("can block the wait for the master")
    if role.rule.duty is not Duty.SERVER and job.recovery.sidecar_grace is None:
        harms.append(f"outlives training unless {labels.SIDECAR_GRACE} is set")
    return " and ".join(harms)
