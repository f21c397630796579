"""Makes a new job of one that was read back from the cluster. No I/O."""

import copy
import re
from collections.abc import Collection, Iterator
from itertools import count

from controller.api import labels
from controller.api.job import LAST_APPLIED, Job
from controller.api.schema import MAX_NAME_LENGTH, Json
from controller.kinds.trainjob.names import KUEUE_MANAGER, TRAIN_JOBS

_SUFFIX = re.compile(r"-r[0-9]+$")
_NOT_COPIED = (
    *labels.OUR_RECORDS,
    labels.CANCEL,
    labels.RESTART,
    LAST_APPLIED,
    f"{labels.KUEUE_PREFIX}prebuilt-workload-name",
)
# The fields of a pod template that Kueue and its admission checks add to.
_ADMISSION_FIELDS = {
    "metadata": ("labels", "annotations"),
    "spec": ("nodeSelector", "tolerations", "schedulingGates"),
}
# The labels, annotations and scheduling gates that Kueue adds by itself.
_ADDED_BY_KUEUE = tuple(
    labels.KUEUE_PREFIX + key
    for key in ("workload", "podset", "local-queue-name", "cluster-queue-name", "tas", "topology")
)


def free_name(job: Job, taken: Collection[str]) -> str:
    """Short enough for the names of the pods."""
    pods = (job.pod_name(name, role.replicas - 1) for name, role in job.roles.items())
    room = MAX_NAME_LENGTH - max((len(name) - len(job.name) for name in pods), default=0)
    stem = _SUFFIX.sub("", job.name)
    names = (f"{stem[: room - len(f'-r{n}')].rstrip('-.')}-r{n}" for n in count(2))
    return next(name for name in names if name not in taken)


def copy_of(job: Job, stored: Json, name: str, image: str | None, workload: Json | None) -> Json:
    """With a `workload`, the pods may again run wherever they could before Kueue placed them."""
    metadata: Json = {"name": name, "namespace": job.namespace}
    for part in ("labels", "annotations"):
        kept = {k: v for k, v in stored["metadata"].get(part, {}).items() if k not in _NOT_COPIED}
        metadata |= {part: kept} if kept else {}
    spec = copy.deepcopy(stored["spec"])
    document = {key: stored[key] for key in ("apiVersion", "kind")}
    document |= {"metadata": metadata, "spec": spec}

    *path, field = job.kind.conventions.suspend_field.split(".")
    _at(document, path)[field] = bool(job.queue or workload)
    if job.kind.resource == TRAIN_JOBS:
        patches = [p for p in spec.pop("runtimePatches", ()) if p.get("manager") != KUEUE_MANAGER]
        spec |= {"runtimePatches": patches} if patches else {}
        spec |= {"trainer": {**spec.get("trainer", {}), "image": image}} if image else {}
        return document
    pod_sets = {each["name"]: each for each in workload["spec"]["podSets"]} if workload else {}
    for role in job.roles.values():
        template = _at(document, [*role.path.split("."), "template"])
        if pod_set := pod_sets.get(role.name.lower()):
            _restore_admission_fields(template, pod_set["template"])
        _remove_kueues_keys(template)
        for container in _main_containers(job, template) if image else ():
            container["image"] = image
    return document


def names_own_pods(job: Job, document: Json) -> bool:
    """True if the spec has the old job's host names, which the new pods will not have."""
    text = str(document["spec"])
    return any(f"{job.name}-{role.lower()}" in text for role in job.roles)


def _at(document: Json, path: list[str]) -> Json:
    for key in path:
        document[key] = document.get(key) or {}
        document = document[key]
    return document


def _main_containers(job: Job, template: Json) -> Iterator[Json]:
    containers, name = template.get("spec", {}).get("containers", []), job.kind.main_container
    return (
        (each for each in containers if each.get("name") == name) if name else iter(containers[:1])
    )


def _restore_admission_fields(template: Json, original: Json) -> None:
    """Kueue fails a job for good if its new admission conflicts with what an old one has left."""
    for part, fields in _ADMISSION_FIELDS.items():
        kept = {k: v for k, v in (template.get(part) or {}).items() if k not in fields}
        template[part] = kept | {k: v for k, v in original.get(part, {}).items() if k in fields}


def _remove_kueues_keys(template: Json) -> None:
    for part in ("labels", "annotations"):
        for key in _ADDED_BY_KUEUE:
            (template.get("metadata") or {}).get(part, {}).pop(key, None)
    spec = template.get("spec", {})
    gates = [g for g in spec.pop("schedulingGates", ()) if g.get("name") not in _ADDED_BY_KUEUE]
    spec |= {"schedulingGates": gates} if gates else {}
