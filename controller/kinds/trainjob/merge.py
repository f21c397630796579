"""Merges a TrainJob into the JobSet of its runtime."""

from collections.abc import Iterator
from typing import Any

from controller.api.schema import Fault, Json, did_you_mean
from controller.kinds.pods import append, env_vars
from controller.kinds.trainjob import policies
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob, named, overlay_resources, set_by
from controller.kinds.trainjob.names import (
    CONTAINER_BY_ANCESTOR,
    INITIALIZERS,
    KUEUE_MANAGER,
    TRAINER,
)

# The initializer of such a dataset starts a server, and downloads nothing.
_CACHE_SCHEME = "cache://"

# The lists that are merged item by item, and the field that tells their items apart.
_KEY_OF_LIST = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
    **dict.fromkeys(("imagePullSecrets", "schedulingGates"), "name"),
    "volumeMounts": "mountPath",
}
# A volume or a variable has one source, so a merge of two would be refused.
_REPLACED_WHOLE = ("env", "volumes")


def merge(jobset: JobSet, spec: Json) -> list[Fault]:
    """Even with faults, the JobSet has the right number of pods afterwards."""
    trainer = spec.get("trainer", {})
    faults = list(_apply_patches(jobset, spec["runtimePatches"]))
    for job in jobset.jobs.values():
        job.size = max(job.job_spec.get("parallelism", 1), 1)
        if job.ancestor == TRAINER:
            of_runtime = jobset.ml_policy.get("numNodes", 1) if jobset.ml_policy else job.size
            job.size = trainer.get("numNodes", of_runtime) if job is jobset.trainer else of_runtime
            overlay_resources(job.main, trainer.get("resourcesPerNode", {}))
    if trainer and jobset.trainer is None:
        problem = "has nothing to apply to: no replicated job has the ancestor label trainer"
        faults.append(Fault("spec.trainer", problem))

    own_command = list(jobset.trainer.main.get("command", ())) if jobset.trainer else []
    for job in jobset.with_ancestor(TRAINER):
        job.main.update(
            {key: trainer[key] for key in ("image", "command", "args") if trainer.get(key)}
        )
    faults += policies.apply(jobset, trainer, own_command)
    faults += _initialize(jobset, spec.get("initializer", {}))
    _add_claims(jobset)
    return faults


def _initialize(jobset: JobSet, initializers: Json) -> Iterator[Fault]:
    for field, given in initializers.items():
        path, ancestor = f"spec.initializer.{field}", INITIALIZERS[field]
        jobs = jobset.with_ancestor(ancestor)
        if not jobs:
            problem = f"no replicated job of the runtime has the ancestor label {ancestor}"
            yield Fault(path, f"has nothing to apply to: {problem}")
        for job in jobs:
            uri = given.get("storageUri", "")
            if not job.main.get("volumeMounts") and not uri.startswith(_CACHE_SCHEME):
                problem = f"the runtime's container {ancestor} mounts no volume to download into"
                yield Fault(path, f"would be lost with its pod: {problem}")
            variables = env_vars({"STORAGE_URI": uri or None}) + named(given.get("env", ()))
            set_by("name", job.main, "env", variables)
            if secret := given.get("secretRef", {}).get("name"):
                append(job.main, "envFrom", [{"secretRef": {"name": secret}}])


def _add_claims(jobset: JobSet) -> None:
    for name in jobset.claims:
        volume = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{jobset.name}"}}
        for job in (job for job in jobset.jobs.values() if job.mounts(name)):
            append(job.pod_spec, "volumes", [volume])


def _apply_patches(jobset: JobSet, patches: list[Json]) -> Iterator[Fault]:
    """Each is a strategic merge patch, so the last one wins. Faulty parts are left out."""
    for position, patch in enumerate(patches):
        template = patch["trainingRuntimeSpec"]["template"]
        _patch(jobset.metadata, template["metadata"])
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
                # Kueue adds its flavor's tolerations, and does not mean to replace the pod's own.
                added = [each for each in pod_patch.get("tolerations", ()) if each not in own]
                pod_patch["tolerations"] = own + added
            _patch(job.fields["template"], part["template"])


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


def _patch(target: Json, patch: Json) -> None:
    for field, value in patch.items():
        old: Any = target.get(field)
        key = _KEY_OF_LIST.get(field)
        if isinstance(value, dict) and isinstance(old, dict):
            _patch(old, value)
        elif key and _is_keyed(value, key) and _is_keyed(old, key):
            by_key = {each[key]: each for each in old}
            for item in value:
                if item[key] in by_key and field not in _REPLACED_WHOLE:
                    _patch(by_key[item[key]], item)
                else:
                    set_by(key, target, field, [item])
        else:
            target[field] = value


def _is_keyed(items: object, key: str) -> bool:
    return isinstance(items, list) and all(
        isinstance(each, dict) and isinstance(each.get(key), str) for each in items
    )
