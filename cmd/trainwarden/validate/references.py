"""The objects that a job's pods need, and those that applying the input would create."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from controller.agent.injection import config_map_name
from controller.api.job import Job
from controller.api.roles import ReplicaIndexes, Role
from controller.api.schema import Json

SECRET, CONFIG_MAP, VOLUME_CLAIM = "Secret", "ConfigMap", "PersistentVolumeClaim"
RESOURCE_CLAIM, CLAIM_TEMPLATE = "ResourceClaim", "ResourceClaimTemplate"


class Reference(NamedTuple):
    kind: str
    namespace: str
    name: str


# Where a pod's spec names another object. `*` is each item, or each field.
_IN_CONTAINER = {
    "env.*.valueFrom.secretKeyRef.name": SECRET,
    "env.*.valueFrom.configMapKeyRef.name": CONFIG_MAP,
    "envFrom.*.secretRef.name": SECRET,
    "envFrom.*.configMapRef.name": CONFIG_MAP,
}
_IN_POD = {
    **{
        f"{key}.*.{place}": kind
        for key in ("initContainers", "containers")
        for place, kind in _IN_CONTAINER.items()
    },
    "imagePullSecrets.*.name": SECRET,
    "volumes.*.secret.secretName": SECRET,
    "volumes.*.configMap.name": CONFIG_MAP,
    "volumes.*.projected.sources.*.secret.name": SECRET,
    "volumes.*.projected.sources.*.configMap.name": CONFIG_MAP,
    "volumes.*.csi.nodePublishSecretRef.name": SECRET,
    "volumes.*.azureFile.secretName": SECRET,
    "volumes.*.*.secretRef.name": SECRET,
    "volumes.*.persistentVolumeClaim.claimName": VOLUME_CLAIM,
    "resourceClaims.*.resourceClaimName": RESOURCE_CLAIM,
    "resourceClaims.*.resourceClaimTemplateName": CLAIM_TEMPLATE,
}
# Other controllers' kinds that stand for an object: its kind, and the first of the places that
# has its name.
_STANDS_FOR = {
    "ComputeDomain": (CLAIM_TEMPLATE, "spec.channel.resourceClaimTemplate.name"),
    "ExternalSecret": (SECRET, "spec.target.name", "metadata.name"),
    "SealedSecret": (SECRET, "metadata.name"),
    "Certificate": (SECRET, "spec.secretName"),
}


def needed_by(job: Job, role: Role) -> Iterator[tuple[str, Reference]]:
    """Each with the path that names it. Those marked optional are left out."""
    spec, base = role.template["spec"], f"{role.path}.template.spec"
    for place, kind in _IN_POD.items():
        for path, name in _names_at(spec, place.split("."), base):
            yield path, Reference(kind, job.namespace, name)


def provided_by(documents: list[Json], namespace: str, jobs: list[Job]) -> Iterator[Reference]:
    """What objects of any kind and shape create, and what the controller creates for the jobs.

    `namespace` is for an object that names none.
    """
    for document in documents:
        kind = str(document.get("kind"))
        kind, *places = _STANDS_FOR.get(kind, (kind, "metadata.name"))
        home = _first_name(document, "metadata.namespace") or namespace
        if name := _first_name(document, *places):
            yield Reference(kind, "" if kind == "Namespace" else home, name)
    for job in (job for job in jobs if not job.faults):
        for each in job.kind.attachments(job, ReplicaIndexes()):
            yield Reference(each.resource.kind, job.namespace, each.name)
        if job.recovery.handling.agent:
            yield Reference(CONFIG_MAP, job.namespace, config_map_name(job))


def _first_name(document: Json, *places: str) -> str:
    return next((name for p in places for _, name in _names_at(document, p.split("."), "")), "")


def _names_at(value: Any, steps: list[str], path: str) -> Iterator[tuple[str, str]]:
    if not steps:
        if value and isinstance(value, str):
            yield path, value
    elif isinstance(value, list) and steps[0] == "*":
        for index, item in enumerate(value):
            yield from _names_at(item, steps[1:], f"{path}[{index}]")
    elif isinstance(value, dict) and value.get("optional") is not True:
        for key in value if steps[0] == "*" else steps[:1]:
            yield from _names_at(value.get(key), steps[1:], f"{path}.{key}")
