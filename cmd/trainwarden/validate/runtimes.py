"""The runtimes of TrainJobs: those in the input come first, and then those of the cluster."""

import re
from dataclasses import replace

import msgspec

from controller.api.job import Job, Lookup, find_nothing
from controller.api.objects import Child, Labels, Metadata, ReferencedObject
from controller.api.schema import Fault, Json, did_you_mean, show
from controller.kinds.trainjob.checks import runtime_faults
from controller.kinds.trainjob.names import GROUP, RUNTIMES_BY_KIND
from controller.kinds.trainjob.runtime import POD_SPEC, read_runtime
from controller.kinds.trainjob.schema import RUNTIME_SPEC
from controller.kube.resources import Resource
from trainwarden.validate import offline

_RESOURCES = re.compile(r".*\.containers\[\d+\]\.resources(?=\.)")


def is_runtime(document: Json) -> bool:
    """True too for one whose kind or version is misspelt."""
    kind, in_group = str(document.get("kind")), str(document.get("apiVersion")).startswith(GROUP)
    return (kind in RUNTIMES_BY_KIND or in_group) and "runtime" in kind.lower()


class Runtimes:
    def __init__(self) -> None:
        self._found: dict[tuple[Resource, str, str], ReferencedObject] = {}
        # Their own faults, which need not be repeated for each job.
        self.reported: set[Fault] = set()

    def add(self, document: Json, namespace: str) -> tuple[list[Fault], list[Fault]]:
        """Returns its faults and its doubts. `namespace` is for one that names none."""
        kind, version = str(document["kind"]), document.get("apiVersion")
        if (resource := RUNTIMES_BY_KIND.get(kind)) is None:
            hint = did_you_mean(kind, RUNTIMES_BY_KIND)
            return [Fault("kind", f"{show(kind)} is not a kind of runtime{hint}")], []
        faults: list[Fault] = []
        if version != resource.api_version:
            problem = f"must be {resource.api_version}, not {show(version)}"
            faults.append(Fault("apiVersion", problem))
        metadata = offline.read_metadata(document, namespace, faults)
        name, spec = metadata.name, offline.to_json(document.get("spec"))
        home = metadata.namespace if resource.namespaced else ""
        given = Metadata(name, home, labels=_labels(document))
        self._found[resource, home, name] = ReferencedObject(given, msgspec.Raw(spec))

        runtime = read_runtime(resource, name, spec)
        found = runtime_faults(runtime)
        self.reported.update(found, runtime.warnings)
        own = [replace(each, path=each.path.replace(runtime.path, "spec", 1)) for each in found]
        of_schema, doubts = offline.check_fields(document, RUNTIME_SPEC, own, POD_SPEC)
        return faults + of_schema, doubts

    def lookup(self, namespace: str, in_cluster: Lookup = find_nothing) -> Lookup:
        def find(resource: Resource, name: str) -> Child | None:
            if resource not in RUNTIMES_BY_KIND.values():
                return None  # The job is judged as a new one.
            home = namespace if resource.namespaced else ""
            return self._found.get((resource, home, name)) or in_cluster(resource, name)

        return find


def in_the_jobs_words(job: Job, fault: Fault) -> Fault:
    """A fault in the merged resources is fixed in the job, if that sets any."""
    if "resourcesPerNode" not in job.spec.get("trainer", ()):
        return fault
    return replace(fault, path=_RESOURCES.sub("spec.trainer.resourcesPerNode", fault.path))


def place_of(fault: Fault) -> str:
    """The path whose line is shown. For a fault in a job's runtime, that is the job's reference."""
    is_elsewhere = fault.path.partition("/")[0] in RUNTIMES_BY_KIND
    return "spec.runtimeRef" if is_elsewhere else fault.path


def _labels(document: Json) -> Labels:
    try:
        return msgspec.convert(document["metadata"]["labels"], Labels)
    except (msgspec.ValidationError, LookupError, TypeError):
        return Labels()
