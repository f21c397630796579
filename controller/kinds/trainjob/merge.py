"""Merges a TrainJob into the JobSet of its runtime."""

from collections.abc import Iterator

from controller.api.schema import Fault, Json
from controller.kinds.pods import append, env_vars
from controller.kinds.trainjob import mpi, policies
from controller.kinds.trainjob.jobset import JobSet, named, overlay_resources, set_by
from controller.kinds.trainjob.names import INITIALIZERS, TRAINER
from controller.kinds.trainjob.patches import apply_patches

# The initializer of such a dataset starts a server, and downloads nothing.
_CACHE_SCHEME = "cache://"


def merge(jobset: JobSet, spec: Json) -> list[Fault]:
    """Even with faults, the JobSet has the right number of pods afterwards."""
    trainer = spec.get("trainer", {})
    faults = list(apply_patches(jobset, spec["runtimePatches"]))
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
    for job in (job for job in jobset.jobs.values() if job.ancestor == TRAINER):
        job.main.update(
            {key: trainer[key] for key in ("image", "command", "args") if trainer.get(key)}
        )
    if "mpi" in jobset.ml_policy:
        faults += mpi.apply(jobset, trainer)
    else:
        faults += policies.apply(jobset, trainer, own_command)
    faults += _initialize(jobset, spec.get("initializer", {}))
    _add_claims(jobset)
    return faults


def _initialize(jobset: JobSet, initializers: Json) -> Iterator[Fault]:
    for field, given in initializers.items():
        path, ancestor = f"spec.initializer.{field}", INITIALIZERS[field]
        jobs = [job for job in jobset.jobs.values() if job.ancestor == ancestor]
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
