"""Merges a TrainJob into the JobSet of its runtime."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from typing import Any

from controller.api.devices import Devices
from controller.api.schema import Fault, Json, did_you_mean, show
from controller.api.variables import overlay
from controller.kinds.pods import append, env_vars
from controller.kinds.trainjob import devices, patches, policies
from controller.kinds.trainjob.jobset import (
    JobSet,
    Origin,
    ReplicatedJob,
    named,
    overlay_resources,
    set_by,
)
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
    **dict.fromkeys(("imagePullSecrets", "schedulingGates", "resourceClaims"), "name"),
    "volumeMounts": "mountPath",
}
# A volume, a variable or a claim has one source, so a merge of two would be refused.
_REPLACED_WHOLE = ("env", "volumes", "resourceClaims")


def merge(
    jobset: JobSet, spec: Json, find_devices: Callable[[Iterable[Json]], Devices]
) -> list[Fault]:
    """Even with faults, the JobSet has the right number of pods afterwards."""
    trainer = spec.get("trainer", {})
    faults = [*_apply_patches(jobset, spec), *_set_sizes(jobset, trainer)]
    own_command = list(jobset.trainer.main.get("command", ())) if jobset.trainer else []
    for job in jobset.jobs.values():
        _apply_trainer(jobset, job, trainer)
    jobset.devices = find_devices(job.pod_spec for job in jobset.jobs.values())
    trainer = _with_processes(jobset, trainer, faults)
    faults += policies.apply(jobset, trainer, own_command)
    faults += _initialize(jobset, spec.get("initializer", {}))
    _add_claims(jobset)
    return faults


def _set_sizes(jobset: JobSet, trainer: Json) -> Iterator[Fault]:
    """`numNodes` is the total of a trainer's Jobs. The MPI policy then sizes its own two."""
    for job in jobset.jobs.values():
        job.size = max(job.job_spec.get("parallelism", 1), 1)
    for job in jobset.with_ancestor(TRAINER):
        given: Json = trainer if job is jobset.trainer else {}
        of_runtime = jobset.ml_policy.get("numNodes", 1) if jobset.ml_policy else job.pods
        nodes: int = given.get("numNodes") or of_runtime
        job.size, rest = divmod(nodes, job.replicas)
        if rest:
            problem = f"must be a multiple of {job.replicas}, the replicas of {job.name}"
            yield Fault(policies.nodes_path(jobset, given), f"{problem}, not {nodes}")


def _with_processes(jobset: JobSet, trainer: Json, faults: list[Fault]) -> Json:
    """With the `numProcPerNode` that holds, or with none where the policy is to choose."""
    rest = dict(trainer)
    of_runtime = jobset.ml_policy.get("torch", {}).get("numProcPerNode", "auto")
    processes = rest.pop("numProcPerNode", of_runtime)
    policy = next((name for name in ("mpi", "flux") if name in jobset.ml_policy), None)
    if policy and processes in ("cpu", "gpu"):
        problem = f"must be a number under the {policy} policy, not {show(processes)}"
        faults.append(Fault("spec.trainer.numProcPerNode", problem))
    elif processes != "auto":
        rest["numProcPerNode"] = processes
    return rest


def fields_for(jobset: JobSet, job: ReplicatedJob) -> set[str]:
    """The fields of `spec.trainer` that reach the main container of this replicated job."""
    is_trainer = job in jobset.with_ancestor(TRAINER)
    return {
        *(("command", "args") if is_trainer else ()),
        *(("image", "env") if is_trainer or job in jobset.mpi_jobs else ()),
        *(("resourcesPerNode", "resourceClaimsPerNode") if job in jobset.nodes else ()),
    }


def _apply_trainer(jobset: JobSet, job: ReplicatedJob, trainer: Json) -> None:
    """The policies set the variables, since they decide on their order."""
    given = {key: trainer[key] for key in fields_for(jobset, job) if trainer.get(key)}
    job.main.update({key: given[key] for key in ("image", "command", "args") if key in given})
    overlay_resources(job.main, given.get("resourcesPerNode", {}))
    devices.add_claims(job, given.get("resourceClaimsPerNode", []))
    jobset.origins.append(Origin("spec.trainer", given, job.main_path, job.main))


def _initialize(jobset: JobSet, initializers: Json) -> Iterator[Fault]:
    for field, given in initializers.items():
        path, ancestor = f"spec.initializer.{field}", INITIALIZERS[field]
        jobs = jobset.with_ancestor(ancestor)
        # Trainer runs a job of that name without the label too, and that gets a warning.
        if not jobs and ancestor not in jobset.jobs:
            problem = f"no replicated job of the runtime has the ancestor label {ancestor}"
            yield Fault(path, f"has nothing to apply to: {problem}")
        for job in jobs:
            uri = given.get("storageUri", "")
            if not job.main.get("volumeMounts") and not uri.startswith(_CACHE_SCHEME):
                problem = f"the runtime's container {ancestor} mounts no volume to download into"
                yield Fault(path, f"would be lost with its pod: {problem}")
            variables = env_vars({"STORAGE_URI": uri or None}) + named(given.get("env", ()))
            overlay(job.main, variables)
            jobset.origins.append(Origin(path, given, job.main_path, job.main))
            if secret := given.get("secretRef", {}).get("name"):
                append(job.main, "envFrom", [{"secretRef": {"name": secret}}])


def _add_claims(jobset: JobSet) -> None:
    for name in jobset.claims:
        volume = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{jobset.name}"}}
        for job in (job for job in jobset.jobs.values() if job.mounts(name)):
            append(job.pod_spec, "volumes", [volume])


def _apply_patches(jobset: JobSet, spec: Json) -> Iterator[Fault]:
    """Each is a strategic merge patch, so the last one wins. Faulty parts are left out."""
    for path, metadata in patches.of_jobset(spec):
        place = f"{jobset.runtime.path}.template.metadata"
        _merge_in(jobset, Origin(path, metadata, place, jobset.metadata))
    for patch in patches.of_jobs(spec):
        job, pod_patch = jobset.jobs.get(patch.name), patch.pod["spec"]
        if job is None:
            hint = did_you_mean(patch.name, jobset.jobs)
            yield Fault(patch.name_path, f"the runtime has no replicated job {patch.name}{hint}")
            continue
        if faults := list(_container_faults(job, pod_patch, patch.pod_path)):
            yield from faults
            continue
        own = job.pod_spec.get("tolerations")
        place, metadata = f"{job.path}.template", job.fields["template"]["metadata"]
        of_job = Origin(patch.metadata_path, patch.metadata, f"{place}.metadata", metadata)
        pod = job.job_spec["template"]
        _merge_in(jobset, of_job)
        _merge_in(jobset, Origin(patch.pod_path, patch.pod, f"{place}.spec.template", pod))
        if patch.manager == KUEUE_MANAGER and isinstance(own, list):
            # Kueue adds its flavor's tolerations, and does not mean to replace the pod's own.
            added = [each for each in pod_patch.get("tolerations", ()) if each not in own]
            job.pod_spec["tolerations"] = own + added


def _merge_in(jobset: JobSet, origin: Origin) -> None:
    # One patch may serve several replicated jobs, which later steps change one by one.
    _patch(origin.target, deepcopy(origin.given))
    jobset.origins.append(origin)


def _container_faults(job: ReplicatedJob, pod_patch: Json, path: str) -> Iterator[Fault]:
    for field in ("containers", "initContainers"):
        names = [each["name"] for each in job.pod_spec.get(field, ())]
        for index, container in enumerate(pod_patch.get(field, ())):
            place = f"{path}.spec.{field}[{index}]"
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
        if field == "resources" and isinstance(value, dict) and isinstance(old, dict):
            overlay_resources(target, {side: value[side] for side in value if side != "claims"})
            set_by("name", old, "claims", named(value.get("claims", ())))
        elif isinstance(value, dict) and isinstance(old, dict):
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
