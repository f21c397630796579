"""Applies `spec.runtimePatches`, each as a strategic merge patch, so that the last one wins."""

from collections.abc import Iterator
from typing import Any

from controller.api.schema import Fault, Json
from controller.api.spelling import did_you_mean
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob, set_by
from controller.kinds.trainjob.names import CONTAINER_BY_ANCESTOR, KUEUE_MANAGER

# The lists that are merged item by item, and the field that tells their items apart.
_KEY_OF_LIST = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
}
# A volume or a variable has one source, so a merge of two would be refused.
_REPLACED_WHOLE = ("env", "volumes")


def apply_patches(jobset: JobSet, patches: list[Json]) -> Iterator[Fault]:
    """Leaves out whatever is at fault."""
    for position, patch in enumerate(patches):
        template = patch["trainingRuntimeSpec"]["template"]
        _merge(jobset.metadata, template["metadata"])
        for index, part in enumerate(template["spec"]["replicatedJobs"]):
            path = f"spec.runtimePatches[{position}].trainingRuntimeSpec.template.spec"
            path += f".replicatedJobs[{index}]"
            job = jobset.jobs.get(name := part.get("name", ""))
            if job is None:
                hint = did_you_mean(name, jobset.jobs)
                yield Fault(f"{path}.name", f"the runtime has no replicated job {name}{hint}")
                continue
            pod_patch = part["template"]["spec"]["template"]["spec"]
            if faults := list(_container_faults(job, pod_patch, path)):
                yield from faults
                continue
            own = job.pod_spec.get("tolerations")
            if patch.get("manager") == KUEUE_MANAGER and isinstance(own, list):
                # A flavor's tolerations say nothing against those that the pod has.
                added = [each for each in pod_patch.get("tolerations", ()) if each not in own]
                pod_patch["tolerations"] = own + added
            _merge(job.fields["template"], part["template"])


def _container_faults(job: ReplicatedJob, pod_patch: Json, path: str) -> Iterator[Fault]:
    for field in ("containers", "initContainers"):
        names = [each["name"] for each in job.pod_spec.get(field, ())]
        for index, container in enumerate(pod_patch.get(field, ())):
            place = f"{path}.template.spec.template.spec.{field}[{index}]"
            name = container.get("name", "")
            if name not in names:
                problem = f"{job.name} has no {name} among its {field}{did_you_mean(name, names)}"
                yield Fault(f"{place}.name", problem)
            elif container.get("env") and name in CONTAINER_BY_ANCESTOR.values():
                yield Fault(
                    f"{place}.env", "cannot be patched; use spec.trainer or spec.initializer"
                )


def _merge(target: Json, patch: Json) -> None:
    for field, value in patch.items():
        old: Any = target.get(field)
        key = _KEY_OF_LIST.get(field)
        if isinstance(value, dict) and isinstance(old, dict):
            _merge(old, value)
        elif key and _is_keyed(value, key) and _is_keyed(old, key):
            by_key = {each[key]: each for each in old}
            for item in value:
                if item[key] in by_key and field not in _REPLACED_WHOLE:
                    _merge(by_key[item[key]], item)
                else:
                    set_by(key, target, field, [item])
        else:
            target[field] = value


def _is_keyed(items: object, key: str) -> bool:
    return isinstance(items, list) and all(
        isinstance(each, dict) and isinstance(each.get(key), str) for each in items
    )
