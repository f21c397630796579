"""What quota admission charges for one object, and which quotas it charges."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from controller.api.cluster import LimitRange, Quota, ScopeRequirement
from controller.api.devices import DEVICE_CLAIM_TEMPLATES, DEVICE_CLAIMS, ClaimSource, Devices
from controller.api.objects import Slim
from controller.api.pod import PodClaim
from controller.api.quantities import ONE, parse_quantity
from controller.api.schema import Json
from controller.kube.resources import CLAIMS, PODS, Resource

# By the name of a quota and of one of its resources, an amount in thousandths.
Amounts = Counter[tuple[str, str]]

_COMPUTE = ("cpu", "memory", "ephemeral-storage")
# A quota may name these without the prefix `count/`.
_COUNTED_BY_NAME = ("pods", "services", "configmaps", "secrets", "persistentvolumeclaims")
_OF_DEVICE_CLASS = ".deviceclass.resource.k8s.io/devices"

_Quantities = Mapping[str, str | int | float | None]


@dataclass(frozen=True, slots=True)
class Usage:
    """What one object costs, whatever the quotas are."""

    # By the names that a quota's `hard` uses.
    amounts: Mapping[str, int]
    # The quota scopes that it is in, each with its value if the scope has values.
    scopes: Mapping[str, str] = field(default_factory=dict)
    # The claims that Kubernetes creates for a pod.
    dependents: tuple["Usage", ...] = ()


def charge(usage: Usage, quotas: Iterable[Quota]) -> Amounts:
    return Counter(
        {
            (quota.metadata.name, resource): total
            for quota in quotas
            for resource in quota.hard
            if (total := sum(each.amounts.get(resource, 0) for each in _counted(usage, quota)))
        }
    )


def times(amounts: Amounts, factor: int) -> Amounts:
    return Counter({key: amount * factor for key, amount in amounts.items() if factor})


def of_object(resource: Resource) -> Usage:
    by_name = {resource.plural: ONE} if str(resource) in _COUNTED_BY_NAME else {}
    return Usage({f"count/{resource}": ONE, **by_name})


def of_pod(
    pod: Json, limit_ranges: Iterable[LimitRange] = (), devices: Devices | None = None
) -> Usage:
    """Without `devices`, the claims from templates are counted, but not their devices."""
    try:
        spec = msgspec.convert(pod["spec"], _PodSpec)
    except msgspec.ValidationError:
        spec = _PodSpec()  # The API server will say what is wrong with it.
    requests, limits = _resources_of(spec, list(limit_ranges))
    amounts = dict(of_object(PODS).amounts)
    for name, amount in requests.items():
        amounts[f"requests.{name}"] = amount
        if name in _COMPUTE or name.startswith("hugepages-"):
            amounts[name] = amount
    amounts |= {f"limits.{name}": limits[name] for name in _COMPUTE if limits[name]}

    is_best_effort = not any(each[name] for each in (requests, limits) for name in _COMPUTE[:2])
    scopes = {
        "BestEffort" if is_best_effort else "NotBestEffort": "",
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating": "",
    }
    if spec.priority_class_name:
        scopes["PriorityClass"] = spec.priority_class_name
    if _crosses_namespaces(spec.affinity):
        scopes["CrossNamespacePodAffinity"] = ""
    return Usage(amounts, scopes, tuple(_claims_of(spec, devices or Devices())))


class _Resources(Slim, frozen=True):
    requests: _Quantities | None = None
    limits: _Quantities | None = None


class _Container(Slim, frozen=True):
    resources: _Resources | None = None
    restart_policy: str | None = None


class _ClaimSpec(Slim, frozen=True):
    resources: _Resources = _Resources()
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None


class _ClaimTemplate(Slim, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class _Ephemeral(Slim, frozen=True):
    volume_claim_template: _ClaimTemplate = _ClaimTemplate()


class _Volume(Slim, frozen=True):
    ephemeral: _Ephemeral | None = None


class _PodSpec(Slim, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] | None = None
    resources: _Resources | None = None
    overhead: _Quantities | None = None
    active_deadline_seconds: int | None = None
    priority_class_name: str | None = None
    affinity: dict[str, Any] | None = None
    volumes: tuple[_Volume, ...] | None = None
    resource_claims: tuple[PodClaim, ...] | None = None


def _counted(usage: Usage, quota: Quota) -> Iterator[Usage]:
    for each in (usage, *usage.dependents):
        if all(_meets(each, requirement) for requirement in quota.scopes):
            yield each


def _meets(usage: Usage, requirement: ScopeRequirement) -> bool:
    value = usage.scopes.get(requirement.scope_name)
    matches = value is not None
    if requirement.operator in ("In", "NotIn"):
        matches = value in requirement.values
    return matches == (requirement.operator in ("In", "Exists"))


def _resources_of(
    spec: _PodSpec, limit_ranges: list[LimitRange]
) -> tuple[Counter[str], Counter[str]]:
    """The pod's requests and limits, as the scheduler adds them up."""
    init = [(_defaulted(c, limit_ranges), c.restart_policy) for c in spec.init_containers or ()]
    containers = [_defaulted(each, limit_ranges) for each in spec.containers]
    whole = spec.resources or _Resources()
    totals = []
    for side, of_whole_pod in enumerate((whole.requests, whole.limits)):
        # A native sidecar runs beside every container that starts after it.
        sidecars, peak = Counter[str](), Counter[str]()
        for resources, restart_policy in init:
            peak |= sidecars + resources[side]
            if restart_policy == "Always":
                sidecars += resources[side]
        total = peak | sum((resources[side] for resources in containers), sidecars)
        totals.append(Counter({**total, **_parsed(of_whole_pod)}))
    requests, limits = totals
    overhead = _parsed(spec.overhead)
    requests = Counter({**_parsed(whole.limits), **requests})
    return requests + overhead, limits + Counter({n: overhead[n] for n in limits})


def _defaulted(
    container: _Container, limit_ranges: list[LimitRange]
) -> tuple[Counter[str], Counter[str]]:
    """A container's own limit stands in for its request before any LimitRange has a say."""
    given = container.resources or _Resources()
    limits = _parsed(given.limits)
    requests = Counter({**limits, **_parsed(given.requests)})
    for limit in (each for found in limit_ranges for each in found.spec.limits):
        if limit.type == "Container":
            requests = Counter({**_parsed(limit.default_request), **requests})
            limits = Counter({**_parsed(limit.default), **limits})
    return requests, limits


def _parsed(quantities: _Quantities | None) -> Counter[str]:
    return Counter({name: parse_quantity(str(text)) for name, text in (quantities or {}).items()})


def _crosses_namespaces(value: object) -> bool:
    if isinstance(value, dict):
        named = value.get("namespaces") or value.get("namespaceSelector") is not None
        return bool(named) or any(map(_crosses_namespaces, value.values()))
    return isinstance(value, list) and any(map(_crosses_namespaces, value))


def _claims_of(spec: _PodSpec, devices: Devices) -> Iterator[Usage]:
    for volume in spec.volumes or ():
        if volume.ephemeral:
            claim = volume.ephemeral.volume_claim_template.spec
            size = _parsed(claim.resources.requests)["storage"]
            amounts = {**of_object(CLAIMS).amounts, "requests.storage": size}
            if claim.storage_class_name:
                prefix = f"{claim.storage_class_name}.storageclass.storage.k8s.io"
                amounts |= {f"{prefix}/{CLAIMS.plural}": ONE, f"{prefix}/requests.storage": size}
            attributes = claim.volume_attributes_class_name
            yield Usage(amounts, {"VolumeAttributesClass": attributes} if attributes else {})
    for device in spec.resource_claims or ():
        if name := device.resource_claim_template_name:
            by_class = devices.quota_charge(ClaimSource(DEVICE_CLAIM_TEMPLATES, name))
            amounts = {f"{each}{_OF_DEVICE_CLASS}": n * ONE for each, n in by_class.items()}
            yield Usage({**of_object(DEVICE_CLAIMS).amounts, **amounts})
