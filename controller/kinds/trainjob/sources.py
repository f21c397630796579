"""Finds where each variable and field of a TrainJob's pods was written, and warns of the lost."""

from collections.abc import Iterator

from controller.api.job import Job
from controller.api.roles import Role
from controller.api.schema import Json, SpecWarning
from controller.api.variables import entries_of
from controller.kinds import overrides
from controller.kinds.overrides import Sources, Written
from controller.kinds.trainjob import patches, policies
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob
from controller.kinds.trainjob.merge import fields_for
from controller.kinds.trainjob.names import INITIALIZERS, KUEUE_MANAGER

_STORAGE_URI = "STORAGE_URI"


def warnings(job: Job, jobset: JobSet) -> Iterator[SpecWarning]:
    unmerged = JobSet(jobset.runtime, job.name)
    roles = {role.group: role for role in job.roles.values() if role.replicas}
    sources = (_of(job, jobset, unmerged.jobs[name], role) for name, role in roles.items())
    return overrides.warnings(job, sources)


def _of(job: Job, jobset: JobSet, unmerged: ReplicatedJob, role: Role) -> Sources:
    path, main = f"{role.path}.template", unmerged.main["name"]
    # No user wrote Kueue's patch.
    of_users = (each for each in patches.of_jobs(job.spec) if each.manager != KUEUE_MANAGER)
    own_patches = [(each.pod_path, each.pod) for each in of_users if each.name == unmerged.name]
    written = list(overrides.written_in(path, unmerged.job_spec["template"]))
    for place, patch in own_patches:
        written += overrides.written_in(place, patch)

    reaching = fields_for(jobset, jobset.jobs[unmerged.name])
    trainer = {k: v for k, v in job.spec.get("trainer", {}).items() if k in reaching}
    written += _variables("spec.trainer", main, trainer)
    for field, given in job.spec.get("initializer", {}).items():
        if INITIALIZERS[field] != unmerged.ancestor:
            continue
        place = f"spec.initializer.{field}"
        if uri := given.get("storageUri"):
            # A runtime's own address is an example, which every job is meant to replace.
            written = [e for e in written if (e.container, e.entry["name"]) != (main, _STORAGE_URI)]
            entry = {"name": _STORAGE_URI, "value": uri}
            written.append(Written(f"{place}.storageUri", main, entry))
        written += _variables(place, main, given)

    templates = [(path, _unpatched(unmerged, role)), (path, _at_mpi_places(jobset, unmerged))]
    has_command = trainer.keys() & {"command", "args"}
    command = "spec.trainer" if has_command else unmerged.main_path
    return Sources(role, written, templates + own_patches, command, policies.ADVICE)


def _variables(path: str, container: str, parent: Json) -> list[Written]:
    entries = enumerate(entries_of(parent))
    return [Written(f"{path}.env[{index}]", container, each) for index, each in entries]


def _unpatched(unmerged: ReplicatedJob, role: Role) -> Json:
    """The runtime's template, without the fields that the job has chosen to replace."""

    def common(own: Json, merged: Json) -> Json:
        return {
            key: common(value, merged[key]) if isinstance(value, dict) else value
            for key, value in own.items()
            if value == merged.get(key) or type(value) is type(merged.get(key)) is dict
        }

    template = common(unmerged.job_spec["template"], role.template)
    # We change the pod's user only for a runtime that asks for it.
    template["spec"].pop("securityContext", None)
    return template


def _at_mpi_places(jobset: JobSet, unmerged: ReplicatedJob) -> Json:
    """The runtime's volumes and mounts that the MPI policy may replace. The rest are blank."""
    if jobset.jobs[unmerged.name] not in jobset.mpi_jobs:
        return {}
    places = policies.mpi_mounts(jobset)

    def only(entries: list[Json], key: str, wanted: list[str]) -> list[Json]:
        return [each if each.get(key) in wanted else {} for each in entries]

    mounts = only(unmerged.main.get("volumeMounts", []), "mountPath", list(places.values()))
    main = {"name": unmerged.main["name"], "volumeMounts": mounts}
    containers = [main if each is unmerged.main else {} for each in unmerged.pod_spec["containers"]]
    volumes = only(unmerged.pod_spec.get("volumes", []), "name", list(places))
    return {"spec": {"containers": containers, "volumes": volumes}}
