"""What can be told of a manifest without a cluster: by its CRD's schema, and by our own rules."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from cachetools import cached

from controller.api.devices import DRA_RESOURCES
from controller.api.job import Job, JobObject, Kind, Lookup, find_nothing
from controller.api.objects import Child, Labels, Metadata, OpenMetadata, ReferencedObject
from controller.api.quantities import ONE, QUANTITY, parse_quantity
from controller.api.roles import Role, stages
from controller.api.schema import (
    DNS_LABEL,
    NOT_A_QUANTITY,
    Fault,
    Json,
    Misspelling,
    Object,
    Quantity,
    Text,
    did_you_mean,
    show,
    unknown_fields,
)
from controller.api.state import format_indexes
from controller.api.times import LONG_AGO
from controller.kinds import enabled_kinds
from controller.kinds.fields import STRINGS
from controller.kinds.kubeflow import GROUP, KubeflowKind
from controller.kinds.trainjob.checks import runtime_faults
from controller.kinds.trainjob.names import RUNTIMES, RUNTIMES_BY_KIND
from controller.kinds.trainjob.runtime import POD_SPEC, read_runtime
from controller.kinds.trainjob.schema import RUNTIME_SPEC
from controller.kube.resources import BATCH_JOBS, PODS, Resource
from controller.lifecycle.children import launcher
from controller.lifecycle.children.pods import marked_pod, marks_of
from controller.lifecycle.decide import decide
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Create
from controller.settings import JobSettings

# Children are owned by it until the job exists.
_STAND_IN_UID = "00000000-0000-0000-0000-000000000000"
_GENERATED_SUFFIX = "xxxxx"
_MAX_GENERATED_PREFIX = 58

_QUANTITY = Quantity().openapi()
_METADATA = Object(
    required=True,
    default={},
    fields={
        "name": Text(),
        "generateName": Text(),
        "namespace": Text(pattern=f"({DNS_LABEL})?", pattern_means="the name of a namespace"),
        "labels": STRINGS,
        "annotations": STRINGS,
    },
)
_SET_BY_SERVERS = (
    "creationTimestamp deletionGracePeriodSeconds deletionTimestamp finalizers generation "
    "managedFields ownerReferences resourceVersion selfLink uid"
)
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "a string"),
    "integer": ((int,), "an integer"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "array": ((list,), "a list"),
    "object": ((dict,), "an object"),
}
_STANDARD = ("cpu", "memory", "ephemeral-storage")
_HUGE_PAGES = "hugepages-"


class Checked(NamedTuple):
    job: Job
    faults: list[Fault]
    # Pod fields that we do not know and that resemble none that we do. They may be new.
    doubts: list[Fault]


@cache
def _kinds(gang_scheduler: str, accelerators: tuple[str, ...]) -> list[Kind]:
    settings = JobSettings(gang_scheduler=gang_scheduler, accelerators=accelerators)
    return enabled_kinds((), settings, trainjob=True)


def kind_of(
    document: Json, gang_scheduler: str, accelerators: tuple[str, ...] = ()
) -> Kind | Fault | None:
    """None for an object that is not meant to be a job. The rest are the controller's flags."""
    kinds = _kinds(gang_scheduler, accelerators)
    name, version = document.get("kind"), document.get("apiVersion")
    if named := [kind for kind in kinds if kind.name == name]:
        versions = [kind.resource.api_version for kind in named]
        if version in versions:
            return named[versions.index(version)]
        return Fault("apiVersion", f"must be {' or '.join(versions)}, not {show(version)}")
    if name == "OptimizationJob" and str(version).startswith(RUNTIMES.group):
        problem = "is not served by trainwarden; run a sweep with `trainwarden submit --set`"
        return Fault("kind", f"{name} {problem}")
    spec = document.get("spec")
    for kind in kinds:
        telling = kind.replica_specs_field if isinstance(kind, KubeflowKind) else None
        if isinstance(spec, dict) and telling in spec:
            problem = "is required" if name is None else f"{show(name)} is not a kind of job"
            return Fault("kind", f"{problem}; did you mean {kind.name}?")
    # Trainer's group has no other kinds. Kubeflow's other groups do, some with similar names.
    group = str(version).partition("/")[0]
    is_of_trainer = group == RUNTIMES.group and not is_runtime(document)
    is_in_wrong_case = str(name).lower() in (kind.name.lower() for kind in kinds)
    if is_of_trainer or (group.endswith(GROUP) and is_in_wrong_case):
        hint = did_you_mean(str(name), (kind.name for kind in kinds))
        return Fault("kind", f"{show(name)} is not a kind of job{hint}")
    return None


def check(kind: Kind, document: Json, namespace: str, lookup: Lookup = find_nothing) -> Checked:
    """`namespace` is for a job that names none."""
    faults: list[Fault] = []
    metadata = read_metadata(document, namespace, faults)
    job = kind.parse(JobObject(metadata, msgspec.Raw(to_json(document.get("spec")))), lookup)
    own = [] if job.lacks_reference else list(job.faults)
    of_schema, doubts = check_fields(document, kind.spec_schema, own, ".template.spec.")
    return Checked(job, faults + of_schema, doubts)


def read_metadata(document: Json, namespace: str, faults: list[Fault]) -> OpenMetadata:
    given = _METADATA.read(document.get("metadata"), "metadata", faults)
    prefix = given.get("generateName", "")[:_MAX_GENERATED_PREFIX]
    name = given.get("name") or (prefix and prefix + _GENERATED_SUFFIX)
    if not name and not any(fault.path in ("metadata", "metadata.name") for fault in faults):
        faults.append(Fault("metadata.name", "is required"))
    return OpenMetadata(
        name or "unnamed",
        given.get("namespace") or namespace,
        _STAND_IN_UID,
        labels=given.get("labels", {}),
        annotations=given.get("annotations", {}),
    )


def check_fields(
    document: Json, spec: Object, known: list[Fault], pod_path: str
) -> tuple[list[Fault], list[Fault]]:
    """All faults, the `known` ones among them, and the doubts. `pod_path` marks a pod's fields."""
    schema, faults, doubts = _schema(spec), list[Fault](), list[Fault]()
    for fault in unknown_fields(document, schema, ""):
        may_be_new = pod_path in fault.path and not isinstance(fault, Misspelling)
        (doubts if may_be_new else faults).append(fault)
    faults += known
    reported = {fault.path for fault in faults}
    mistyped = _mistyped(document.get("spec"), schema["properties"]["spec"], "spec")
    return faults + [each for each in mistyped if each.path not in reported], doubts


def children_of(job: Job) -> Iterator[Json]:
    """All that a job without faults has once it runs. A Secret's values are left blank."""
    # Under a gang scheduler the pods would wait for a PodGroup that nobody admits.
    if job.kind.pod_group_resource:
        job = replace(
            job,
            kind=type(job.kind)(replace(job.kind.settings, gang_scheduler="")),
            pod_group_resource=None,
        )
    policy = replace(job.policy, suspend=False, active_deadline_seconds=None)
    recovery = replace(job.recovery, start_timeout=None)
    job = replace(job, policy=policy, recovery=recovery)
    creations: dict[tuple[Resource, str], Create] = {}
    for stage in stages(job.roles):
        plan = decide(Facts(job, LONG_AGO, {}, may_add_agent=True))
        steps, job = plan.steps, replace(job, state=plan.state)
        for action in chain(steps.sources, steps.prerequisites, *steps.stages, _pods(job, stage)):
            if isinstance(action, Create) and action.resource != BATCH_JOBS:
                creations.setdefault((action.resource, action.name), action)
        done = job.state.attempt.succeeded | {
            r.name: format_indexes(range(r.replicas)) for r in stage
        }
        job = replace(job, state=job.state.with_attempt(succeeded=done))
    last = [launcher.create(job, job.launcher_role)] if job.launcher_role else []
    for action in (*creations.values(), *last):
        child: Json = msgspec.json.decode(msgspec.json.encode(action.body()))
        child["metadata"]["namespace"] = job.namespace
        if child["kind"] == "Secret":
            child["data"] = dict.fromkeys(child["data"], "")
        yield child


def _pods(job: Job, roles: list[Role]) -> Iterator[Create]:
    """Of the roles that wait for others to be Ready, and so are in no first plan."""
    for role in (role for role in roles if role.after and role is not job.launcher_role):
        marks = marks_of(job, role) if role.replicas else {}
        for index, name in enumerate(job.pod_names(role.name)):
            yield Create(PODS, name, partial(marked_pod, job, role, index, marks))


def to_json(value: object) -> bytes:
    """With U+FFFD for half a surrogate pair, as the API server would store it."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return re.sub("[\ud800-\udfff]", "\ufffd", text).encode()


@cached({}, key=id)
def _schema(spec: Object) -> Json:
    """Each `spec` lives as long as the process does."""
    anything = {"x-kubernetes-preserve-unknown-fields": True}
    fields = (*_METADATA.fields, *_SET_BY_SERVERS.split())
    metadata = {"properties": dict.fromkeys(fields, anything)}
    rest = dict.fromkeys(("apiVersion", "kind", "status"), anything)
    return {"properties": {**rest, "metadata": metadata, "spec": spec.openapi()}}


def _mistyped(value: Any, schema: Json, path: str) -> Iterator[Fault]:
    """In the parts of a pod that the controller passes on unread."""
    types, words = _TYPES.get(schema.get("type", ""), ((type(value),), ""))
    if value is None:
        return
    if schema == _QUANTITY:
        # The CRD takes no space around it, where the controller would.
        if isinstance(value, bool | dict | list) or (
            isinstance(value, str) and not QUANTITY.fullmatch(value)
        ):
            yield Fault(path, f"{NOT_A_QUANTITY}, not {show(value)}")
    elif type(value) not in types:
        is_word = str in types and not isinstance(value, dict | list)
        yield Fault(path, f"must be {words}, not {show(value)}" + "; quote it" * is_word)
    elif isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _mistyped(item, schema["items"], f"{path}[{index}]")
    elif isinstance(value, dict):
        for name in schema.get("required", ()):
            if value.get(name) is None:
                yield Fault(f"{path}.{name}", "is required")
        for key, item in value.items():
            if inner := schema.get("properties", {}).get(key) or schema.get("additionalProperties"):
                yield from _mistyped(item, inner, f"{path}.{key}")


def resource_faults(job: Job) -> Iterator[Fault]:
    """The API server's rules for requests and limits, for a job without other faults.

    The controller leaves these to the server, where a LimitRange or a webhook may fill in a value.
    """
    for role in (role for role in job.roles.values() if role.replicas):
        for key in ("initContainers", "containers"):
            for index, container in enumerate(role.template["spec"].get(key, ())):
                path = f"{role.path}.template.spec.{key}[{index}].resources"
                yield from _of_container(container.get("resources", {}), path)


def _of_container(resources: Json, path: str) -> Iterator[Fault]:
    requests, limits = resources.get("requests", {}), resources.get("limits", {})
    for side, amounts in (("requests", requests), ("limits", limits)):
        for name, amount in amounts.items():
            if problem := _problem(name, amount):
                yield Fault(f"{path}.{side}.{name}", problem)
    for name, request in requests.items():
        wanted, limit = parse_quantity(request), limits.get(name)
        if _is_extended(name) or name.startswith(_HUGE_PAGES):
            if limit is None or parse_quantity(limit) != wanted:
                problem = f"must equal the request, {request}, but is {limit or 'unset'}"
                yield Fault(f"{path}.limits.{name}", problem)
        elif limit is not None and wanted > parse_quantity(limit):
            problem = f"must be at most the limit, {limit}, not {request}"
            yield Fault(f"{path}.requests.{name}", problem)


def _problem(name: str, amount: str) -> str | None:
    if "/" not in name and name not in _STANDARD and not name.startswith(_HUGE_PAGES):
        hint = "" if "gpu" in name.lower() else did_you_mean(name, _STANDARD)
        return "is not a resource" + (hint or "; a device needs its prefix, as in nvidia.com/gpu")
    if _is_extended(name) and parse_quantity(amount) % ONE:
        return f"must be a whole number, not {amount}"
    return None


def _is_extended(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name


def is_runtime(document: Json) -> bool:
    """True too for one whose kind or version is misspelt."""
    kind = str(document.get("kind"))
    in_group = str(document.get("apiVersion")).startswith(RUNTIMES.group)
    return (kind in RUNTIMES_BY_KIND or in_group) and "runtime" in kind.lower()


class Referenced:
    """Runtimes, DRA claims and their templates. Those in the input come before the cluster's."""

    def __init__(self) -> None:
        self._found: dict[tuple[Resource, str, str], ReferencedObject] = {}
        # The runtimes' own faults, which need not be repeated for each job.
        self.reported: set[Fault] = set()

    def add_runtime(self, document: Json, namespace: str) -> tuple[list[Fault], list[Fault]]:
        """Returns its faults and its doubts. `namespace` is for one that names none."""
        kind, version = str(document["kind"]), document.get("apiVersion")
        if (resource := RUNTIMES_BY_KIND.get(kind)) is None:
            hint = did_you_mean(kind, RUNTIMES_BY_KIND)
            return [Fault("kind", f"{show(kind)} is not a kind of runtime{hint}")], []
        faults: list[Fault] = []
        if version != resource.api_version:
            problem = f"must be {resource.api_version}, not {show(version)}"
            faults.append(Fault("apiVersion", problem))
        metadata = read_metadata(document, namespace, faults)
        name, spec = metadata.name, to_json(document.get("spec"))
        home = metadata.namespace if resource.namespaced else ""
        given = Metadata(name, home, labels=_labels(document))
        self._found[resource, home, name] = ReferencedObject(given, msgspec.Raw(spec))

        runtime = read_runtime(resource, name, spec)
        found = runtime_faults(runtime)
        self.reported.update(found, runtime.warnings)
        own = [replace(each, path=each.path.replace(runtime.path, "spec", 1)) for each in found]
        of_schema, doubts = check_fields(document, RUNTIME_SPEC, own, POD_SPEC)
        return faults + of_schema, doubts

    def add_if_claim(self, document: Json, namespace: str) -> None:
        given = document.get("apiVersion"), document.get("kind")
        for resource in (each for each in DRA_RESOURCES if (each.api_version, each.kind) == given):
            metadata = read_metadata(document, namespace, [])
            name, home, spec = metadata.name, metadata.namespace, to_json(document.get("spec"))
            found = ReferencedObject(Metadata(name, home), msgspec.Raw(spec))
            self._found[resource, home, name] = found

    def lookup(self, namespace: str, in_cluster: Lookup) -> Lookup:
        def find(resource: Resource, name: str) -> Child | None:
            if resource not in (*RUNTIMES_BY_KIND.values(), *DRA_RESOURCES):
                return None  # The job is judged as a new one.
            home = namespace if resource.namespaced else ""
            return self._found.get((resource, home, name)) or in_cluster(resource, name)

        return find


def place_of(fault: Fault) -> str:
    """The path whose line is shown. For a fault in a job's runtime, that is the job's reference."""
    is_elsewhere = fault.path.partition("/")[0] in RUNTIMES_BY_KIND
    return "spec.runtimeRef" if is_elsewhere else fault.path


def _labels(document: Json) -> Labels:
    try:
        return msgspec.convert(document["metadata"]["labels"], Labels)
    except (msgspec.ValidationError, LookupError, TypeError):
        return Labels()
