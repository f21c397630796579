"""Reads the claims that a job's pods name, to learn which devices they ask for."""

from collections.abc import Collection, Iterable

import msgspec

from controller.api.devices import (
    DEVICE_CLAIM_TEMPLATES,
    ClaimSource,
    DeviceChoice,
    DeviceRequest,
    Devices,
    amounts_of,
    claims_of,
)
from controller.api.job import Lookup
from controller.api.objects import ReferencedObject, Slim
from controller.api.schema import Json

# These bound the lookups of one parse, and the size of the job's stored state.
_MAX_CLAIMS = 32
_MAX_CHOICES = 128
_MAX_NUMBER = 10**6


class _Capacity(Slim, frozen=True):
    requests: dict[str, object] | None = None


class _Choice(Slim, frozen=True):
    device_class_name: str = ""
    allocation_mode: str | None = None
    count: int | None = None
    admin_access: bool | None = None
    capacity: _Capacity | None = None

    def read(self) -> DeviceChoice:
        number = min(max(self.count or 1, 1), _MAX_NUMBER)
        return DeviceChoice(
            self.device_class_name,
            None if self.allocation_mode == "All" else number,
            is_share=bool(self.capacity and self.capacity.requests),
            is_admin=bool(self.admin_access),
        )


class _Request(Slim, frozen=True):
    name: str = ""
    exactly: _Choice | None = None
    first_available: tuple[_Choice, ...] | None = None

    def read(self) -> DeviceRequest:
        choices = (self.exactly,) if self.exactly else self.first_available or ()
        return DeviceRequest(self.name, tuple(each.read() for each in choices))


class _Requests(Slim, frozen=True):
    requests: tuple[_Request, ...] | None = None


class _ClaimSpec(Slim, frozen=True):
    devices: _Requests = _Requests()


class _TemplateSpec(Slim, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


def find_devices(
    pod_specs: Iterable[Json], accelerators: Collection[str], stored: Devices, lookup: Lookup
) -> Devices:
    """`accelerators` are the names that a flag adds. `stored` stands in for what cannot be read."""
    specs = list(pod_specs)
    sources = dict.fromkeys(source for spec in specs for source in claims_of(spec).values())
    claims, room = {}, _MAX_CHOICES
    for source in list(sources)[:_MAX_CLAIMS]:
        live = _read(source, lookup)
        requests = stored.claims.get(str(source)) if live is None else live
        if requests is not None and (room := room - sum(len(r.choices) for r in requests)) >= 0:
            claims[str(source)] = requests
    if not (added := {*accelerators, *stored.added}):
        return Devices(claims=claims)
    containers = (each for spec in specs for each in spec.get("containers", ()))
    used = {name for each in containers for name in amounts_of(each)}
    used |= {c.device_class for each in claims.values() for r in each for c in r.choices}
    return Devices(tuple(sorted(added & used)), claims)


def _read(source: ClaimSource, lookup: Lookup) -> tuple[DeviceRequest, ...] | None:
    found = lookup(*source)
    if not isinstance(found, ReferencedObject):
        return None
    try:
        if source.resource == DEVICE_CLAIM_TEMPLATES:
            spec = msgspec.json.decode(found.spec, type=_TemplateSpec).spec
        else:
            spec = msgspec.json.decode(found.spec, type=_ClaimSpec)
    except (msgspec.DecodeError, RecursionError):
        return None  # Only a file that `validate` reads can be so, since the API server checks.
    requests = tuple(each.read() for each in spec.devices.requests or ())
    return requests if all(each.choices for each in requests) else None
