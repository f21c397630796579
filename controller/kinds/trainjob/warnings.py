"""Finds the settings of a TrainJob, or of its runtime, that cannot do what their author meant."""

from collections.abc import Iterator
from dataclasses import replace

from controller.agent.injection import of_agent
from controller.api.job import Job
from controller.api.schema import Json, SpecWarning
from controller.kinds.pod_groups import VOLCANO_QUEUE
from controller.kinds.trainjob import gang
from controller.kinds.trainjob.jobset import JobSet
from controller.kinds.trainjob.names import NODE
from controller.kinds.warnings import misplaced_annotations, of_istio, unchecked_pipe

_GRACE = "terminationGracePeriodSeconds"


def of_job(job: Job, jobset: JobSet) -> Iterator[SpecWarning]:
    """The job has no faults."""
    yield from jobset.runtime.warnings
    given = job.spec.get("trainer", {})
    yield from _of_trainer(job, jobset, given)
    yield from _of_gang(job, jobset)
    yield from _of_queue(job) if job.queue else ()
    for role in {role.group: role for role in job.roles.values()}.values():
        yield from misplaced_annotations(role)
        is_own = jobset.trainer is jobset.jobs[role.group] and given.keys() & {"command", "args"}
        for warning in unchecked_pipe(job, role):
            field = warning.path.rpartition(".")[2]
            yield replace(warning, path=f"spec.trainer.{field}") if is_own else warning
        for field in ("ttlSecondsAfterFinished", "selector"):
            if field in jobset.jobs[role.group].job_spec:
                yield SpecWarning(f"{role.path}.{field}", "has no effect, since there is no Job")
    trainer, needs_names = jobset.trainer, jobset.ml_policy.keys() - {"numNodes"}
    if needs_names and not jobset.subdomain and trainer and (trainer.size > 1 or trainer.launches):
        path = f"{jobset.path}.network.enableDNSHostnames"
        yield SpecWarning(path, "is false, so the nodes cannot find each other by name")
    yield from of_istio(job)
    yield from of_agent(job)


def _of_trainer(job: Job, jobset: JobSet, trainer: Json) -> Iterator[SpecWarning]:
    policy, lead = jobset.ml_policy, jobset.trainer
    if "numProcPerNode" in trainer and not policy.keys() & {"torch", "mpi"}:
        problem = "has no effect: only the torch and mpi policies read it"
        yield SpecWarning("spec.trainer.numProcPerNode", problem)
    given, path = trainer.get("resourcesPerNode"), "spec.trainer.resourcesPerNode"
    if not (given and lead):
        return
    if lead.launches and NODE in jobset.jobs and not policy["mpi"]["runLauncherAsNode"]:
        yield SpecWarning(path, "reaches only the launcher, since runLauncherAsNode is false")
    if job.queue:
        unpatched = JobSet.of(jobset.runtime, job.name).jobs[lead.name].main.get("resources", {})
        # Kueue merges by itself, and either ignores the job's or drops the runtime's.
        counted, whole = given if policy else unpatched, lead.main["resources"]
        if uncounted := sorted(_names(whole) - _names(counted)):
            problem = f"makes Kueue leave {', '.join(uncounted)} out of the quota"
            fix = "name all resources here" if policy else "give the runtime an mlPolicy"
            yield SpecWarning(path, f"{problem}; {fix}")


def _of_queue(job: Job) -> Iterator[SpecWarning]:
    """Kueue rewrites the whole job with its older types, which drop the fields that they lack."""
    for position, patch in enumerate(job.spec["runtimePatches"]):
        parts = patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        if any(_GRACE in part["template"]["spec"]["template"]["spec"] for part in parts):
            problem = f"sets {_GRACE}, which Kueue 0.19 drops; set it in the runtime"
            yield SpecWarning(f"spec.runtimePatches[{position}]", problem)


def _names(resources: Json) -> set[str]:
    return {*resources.get("requests", ()), *resources.get("limits", ())}


def _of_gang(job: Job, jobset: JobSet) -> Iterator[SpecWarning]:
    uses_volcano = "volcano" in jobset.pod_group_policy
    if VOLCANO_QUEUE in job.metadata.annotations:
        problem = "has no effect on a TrainJob; put it on the runtime's template, or patch it there"
        yield SpecWarning(f"metadata.annotations[{VOLCANO_QUEUE}]", problem)
    if uses_volcano and not job.kind.settings.gang_scheduler:
        for role in gang.members(job):
            if not role.template["spec"].get("schedulerName"):
                problem = "is not set, so Volcano does not schedule this gang; set it to volcano"
                yield SpecWarning(f"{role.path}.template.spec.schedulerName", problem)
