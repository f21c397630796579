"""Counts the accelerators that a pod asks for, as extended resources or through DRA claims.

Kubernetes does not mark a device as an accelerator, so we go by the name of its resource or of its
DeviceClass. Elsewhere in the code, and in what users see, every accelerator is called a GPU.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from msgspec import Meta, field

from controller.api.objects import Stored
from controller.api.quantities import ONE, parse_quantity
from controller.api.schema import Json
from controller.api.text import count
from controller.kube.resources import Resource

DEVICE_CLAIMS = Resource("resource.k8s.io", "v1", "resourceclaims", "ResourceClaim")
DEVICE_CLAIM_TEMPLATES = Resource(
    "resource.k8s.io", "v1", "resourceclaimtemplates", "ResourceClaimTemplate"
)
DRA_RESOURCES = (DEVICE_CLAIMS, DEVICE_CLAIM_TEMPLATES)
# The most that Kubernetes allocates to one claim. A quota charges this for `allocationMode: All`.
MAX_PER_CLAIM = 32

# These match the names of extended resources and of DeviceClasses alike.
_GPU = re.compile(r"gpu|(^|/)mig[-.]|^amd\.com/[a-z]px_nps", re.IGNORECASE)
_OTHER_ACCELERATOR = re.compile(r"(^|[/.-])([tn]pu\b|neuron|gaudi|ascend)", re.IGNORECASE)
# Such as nvidia.com/gpumem, which measures a device and does not count them.
_SHARE = re.compile(r"/.*(mem|core|percent|ratio|util|milli|tiles|shared)", re.IGNORECASE)
_MONITOR = "monitoring"
# Kubeflow Trainer goes by the request's name, which finds a class with a name such as "h100".
_GPU_REQUEST = re.compile(r"(^|-)gpus?(-?[0-9]+)?$")


class DeviceChoice(Stored, frozen=True):
    """One way in which a claim's request can be met."""

    device_class: str
    # None stands for all of a node's devices that match.
    number: Annotated[int, Meta(ge=0, le=10**6)] | None = 1
    is_share: bool = False
    # True if it only watches devices that other pods may hold.
    is_admin: bool = False

    def __str__(self) -> str:
        devices = "all devices" if self.number is None else count(self.number, "device")
        return f"{devices} of class {self.device_class}"


class DeviceRequest(Stored, frozen=True):
    name: str
    # The scheduler takes the first that it can allocate.
    choices: tuple[DeviceChoice, ...] = ()


class ClaimSource(NamedTuple):
    """The ResourceClaimTemplate or the ResourceClaim that an entry of a pod's claims names."""

    resource: Resource
    name: str

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.name}"


@dataclass(frozen=True, slots=True)
class Tally:
    """The accelerators of a container, of a pod, or of a part of one."""

    # The least that it gets, in whole devices. A MIG slice or another partition is one.
    number: int = 0
    # True if it gets a GPU or a share of one. PyTorch can count those by itself.
    has_gpu: bool = False
    # True if it may get more than `number`, as from a claim that we could not read.
    may_be_more: bool = False

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.number + other.number,
            self.has_gpu or other.has_gpu,
            self.may_be_more or other.may_be_more,
        )


class Devices(Stored, frozen=True):
    """What it takes to count one job's accelerators, beside its spec.

    It is stored with the job, so that a command agrees with the controller without knowing its
    flags or reading claims, and so that the count outlasts a deleted template.
    """

    # The job's resources and DeviceClasses that an operator has declared to be accelerators.
    added: tuple[str, ...] = ()
    # By `ClaimSource`, as text. One that could not be read is absent.
    claims: dict[str, tuple[DeviceRequest, ...]] = field(default_factory=dict)

    def requests_of(self, source: ClaimSource) -> tuple[DeviceRequest, ...]:
        return self.claims.get(str(source), ())

    def of_pod(self, spec: Json) -> Tally:
        """A pod holds its claims whether or not a container uses them."""
        plain = (self._of_resources(each) for each in spec.get("containers", ()))
        claimed = (self.of_claim(source) for source in claims_of(spec).values())
        return sum((*plain, *claimed), Tally())

    def of_container(self, spec: Json, container: Json) -> Tally:
        sources, total = claims_of(spec), self._of_resources(container)
        for name, requests in claims_used_by(container).items():
            if name in sources:
                total += self.of_claim(sources[name], requests)
        return total

    def of_claim(self, source: ClaimSource, only: Iterable[str] = ()) -> Tally:
        """With `only`, just the requests of those names."""
        if str(source) not in self.claims:
            return Tally(may_be_more=True)
        wanted = set(only)
        requests = (r for r in self.requests_of(source) if not wanted or r.name in wanted)
        return sum(map(self._of_request, requests), Tally())

    def quota_charge(self, source: ClaimSource) -> Counter[str]:
        """By DeviceClass, what a quota charges for the claim: the worst case of each request."""
        total = Counter[str]()
        for request in self.requests_of(source):
            worst = Counter[str]()
            for each in request.choices:
                number = MAX_PER_CLAIM if each.number is None else each.number
                worst |= Counter({each.device_class: number})
            total += worst
        return total

    def counts(self, name: str) -> bool:
        """True if the resource or the DeviceClass stands for whole accelerators."""
        is_known = _GPU.search(name) or _OTHER_ACCELERATOR.search(name)
        is_whole = not (_SHARE.search(name) or name.endswith(_MONITOR))
        return name in self.added or bool(is_known and is_whole)

    def _of_resources(self, container: Json) -> Tally:
        amounts = amounts_of(container)
        number = sum(amount for name, amount in amounts.items() if self.counts(name)) // ONE
        has_gpu = any(_GPU.search(name) and not name.endswith(_MONITOR) for name in amounts)
        return Tally(number, has_gpu)

    def _of_request(self, request: DeviceRequest) -> Tally:
        tallies = [self._of_choice(request, each) for each in request.choices]
        numbers = {each.number for each in tallies}
        return Tally(
            min(numbers, default=0),
            any(each.has_gpu for each in tallies),
            len(numbers) > 1 or any(each.may_be_more for each in tallies),
        )

    def _of_choice(self, request: DeviceRequest, choice: DeviceChoice) -> Tally:
        is_counted, is_gpu = self.counts(choice.device_class), _GPU.search(choice.device_class)
        if choice.is_admin or not (is_counted or _GPU_REQUEST.search(request.name)):
            return Tally()
        number = 0 if choice.is_share else 1 if choice.number is None else choice.number
        return Tally(number, bool(is_gpu) or not is_counted, choice.number is None)


def amounts_of(container: Json) -> dict[str, int]:
    """What it asks for of each resource, in thousandths. Zeros are left out."""
    resources = container.get("resources", {})
    given = {**resources.get("limits", {}), **resources.get("requests", {})}
    return {name: amount for name, text in given.items() if (amount := parse_quantity(str(text)))}


def claims_of(spec: Json) -> dict[str, ClaimSource]:
    """By the pod's own name for each."""
    found = {}
    for entry in _named(spec.get("resourceClaims")):
        for resource, key in (
            (DEVICE_CLAIMS, "resourceClaimName"),
            (DEVICE_CLAIM_TEMPLATES, "resourceClaimTemplateName"),
        ):
            if (name := entry.get(key)) and isinstance(name, str):
                found[entry["name"]] = ClaimSource(resource, name)
    return found


def claims_used_by(container: Json) -> dict[str, set[str]]:
    """By the pod's name for each claim, the requests that it uses. Empty means all of them."""
    used: dict[str, set[str]] = {}
    for entry in _named(container.get("resources", {}).get("claims")):
        used.setdefault(entry["name"], set()).add(str(entry.get("request") or ""))
    return {name: set() if "" in requests else requests for name, requests in used.items()}


def _named(entries: object) -> Iterator[Json]:
    """Only the API server checks these lists, so they may hold anything."""
    for each in entries if isinstance(entries, list) else ():
        if isinstance(each, dict) and isinstance(each.get("name"), str):
            yield each
