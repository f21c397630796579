"""Finds a job's runtime: in the job's snapshot or, until there is one, in the cluster."""

from dataclasses import dataclass
from functools import lru_cache

import msgspec

from controller.api import labels
from controller.api.job import Lookup
from controller.api.objects import ConfigMap, OpenMetadata, ReferencedObject
from controller.api.roles import Attachment
from controller.api.schema import (
    Fault,
    Json,
    LostKueuePatch,
    MissingReference,
    SpecWarning,
    unserved_fields,
)
from controller.api.tenant_yaml import load_plain
from controller.api.text import shorten
from controller.kinds import parse
from controller.kinds.trainjob.names import (
    CLUSTER_RUNTIMES,
    KUEUE_MANAGER,
    RUNTIMES,
    RUNTIMES_BY_KIND,
)
from controller.kinds.trainjob.schema import FIXED_FIELDS, RUNTIME_SPEC
from controller.kube.resources import CONFIG_MAPS, Resource

# The keys of a snapshot. Trainer's own has only the first.
_RUNTIME, _FIXED_FIELDS, _MANAGERS = "runtime", "fixed-fields", "patch-managers"
_MAX_DEPTH = 40
POD_SPEC = ".template.spec.template.spec."


@dataclass(frozen=True, slots=True)
class Runtime:
    resource: Resource
    name: str
    # What the path of every fault in it begins with.
    path: str
    # Its spec as it was written, and with defaults. Each reader decodes a copy of its own.
    given: bytes
    spec: bytes
    faults: tuple[Fault, ...]
    warnings: tuple[SpecWarning, ...]


def snapshot_name(job_name: str) -> str:
    return f"{job_name}-runtime-snapshot"


def snapshot_of(job: OpenMetadata, lookup: Lookup) -> ConfigMap | None:
    found = lookup(CONFIG_MAPS, snapshot_name(job.name))
    return found if isinstance(found, ConfigMap) and found.owner.uid == job.uid else None


def find_runtime(
    spec: Json, snapshot: ConfigMap | None, lookup: Lookup, faults: list[Fault]
) -> Runtime | None:
    """Adds to `faults` why there is none."""
    reference = spec.get("runtimeRef", {})
    if "name" not in reference:
        return None
    resource, name = RUNTIMES_BY_KIND[reference["kind"]], reference["name"]
    if snapshot:
        try:
            return _from_snapshot(resource, name, snapshot.data.get(_RUNTIME, ""))
        except ValueError as error:
            problem = f"{shorten(str(error), 200)}; delete it, and it is taken again"
            faults.append(Fault(f"ConfigMap/{snapshot.name}", problem))
            return None
    if isinstance(live := lookup(resource, name), ReferencedObject):
        return read_runtime(resource, name, bytes(live.spec), live.metadata.labels.support)
    other = RUNTIMES if resource == CLUSTER_RUNTIMES else CLUSTER_RUNTIMES
    hint = f"; there is a {other.kind} of that name" if lookup(other, name) else ""
    faults.append(
        MissingReference("spec.runtimeRef", f"{resource.kind} {name} does not exist{hint}")
    )
    return None


@lru_cache(maxsize=64)
def read_runtime(resource: Resource, name: str, given: bytes, support: str = "") -> Runtime:
    path = f"{resource.kind}/{name} spec"
    faults: list[Fault] = []
    spec = parse.read_spec(RUNTIME_SPEC, msgspec.Raw(given), faults, path)
    unserved = () if faults else unserved_fields(RUNTIME_SPEC, msgspec.json.decode(given), path)
    warnings: list[SpecWarning] = list(unserved)
    if support == "deprecated":
        warnings.append(SpecWarning("spec.runtimeRef", f"{resource.kind} {name} is deprecated"))
    encoded = msgspec.json.encode(spec)
    return Runtime(resource, name, path, given, encoded, tuple(faults), tuple(warnings))


def new_snapshot(job_name: str, spec: Json, runtime: Runtime) -> Attachment:
    """The runtime is stored as JSON, which Trainer reads too, as YAML."""
    whole = {
        "apiVersion": runtime.resource.api_version,
        "kind": runtime.resource.kind,
        "metadata": {"name": runtime.name},
        "spec": msgspec.Raw(runtime.given),
    }
    data = {
        _RUNTIME: msgspec.json.encode(whole).decode(),
        _FIXED_FIELDS: ",".join(name for name in FIXED_FIELDS if name in spec),
        _MANAGERS: ",".join(_managers(spec)),
    }
    initial = {"immutable": True, "data": data}
    return Attachment(CONFIG_MAPS, snapshot_name(job_name), {}, initial, is_source=True)


def check_edits(job: OpenMetadata, spec: Json, snapshot: ConfigMap, faults: list[Fault]) -> None:
    """Adds the edits that Trainer's CRD wrongly admits. An added field is taken out of `spec`."""
    unreadable = {fault.path for fault in faults}
    recorded = snapshot.data.get(_FIXED_FIELDS, "").split(",")
    for name in FIXED_FIELDS if _FIXED_FIELDS in snapshot.data else ():
        if (name in spec) != (name in recorded) and f"spec.{name}" not in unreadable:
            edit = "removed" if spec.pop(name, None) is None else "added"
            faults.append(Fault(f"spec.{name}", f"cannot be {edit} once the job exists"))
    # `kubectl apply` replaces the list, and new pods would then run outside Kueue's flavor.
    lost = set(snapshot.data.get(_MANAGERS, "").split(",")).difference(_managers(spec))
    if KUEUE_MANAGER in lost and job.labels.get(labels.KUEUE_QUEUE) and not spec["suspend"]:
        problem = "has lost Kueue's entry, which says where the pods may run"
        faults.append(LostKueuePatch("spec.runtimePatches", problem))


def _managers(spec: Json) -> list[str]:
    return [patch.get("manager", "") for patch in spec["runtimePatches"]]


class _Stored(ReferencedObject, frozen=True):
    kind: str = ""


@lru_cache(maxsize=64)
def _from_snapshot(resource: Resource, name: str, text: str) -> Runtime:
    """Raises ValueError."""
    try:
        is_ours = text.startswith("{")
        data = text if is_ours else msgspec.json.encode(load_plain(text, _MAX_DEPTH, "runtime"))
        stored = msgspec.json.decode(data, type=_Stored)
    except Exception as error:  # PyYAML's constructors raise whatever a tagged value leads to.
        raise ValueError(f"cannot be read: {error}") from None
    if (stored.kind, stored.name) != (resource.kind, name):
        raise ValueError(f"holds {stored.kind} {stored.name}, which is not the job's runtime")
    return read_runtime(resource, name, bytes(stored.spec))
