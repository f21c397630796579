"""The ML policies that only set variables: plain, torch, JAX and XGBoost."""

from collections.abc import Collection, Iterator

from controller.api.quantities import ONE, count_gpus, parse_quantity
from controller.api.schema import Fault, Json
from controller.kinds.pods import append, env_vars
from controller.kinds.trainjob import torchtune
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob, named, set_by
from controller.kinds.trainjob.names import COMPLETION_INDEX, TRAINER

PORT = 29500


def apply(jobset: JobSet, trainer: Json, own_command: list[str]) -> Iterator[Fault]:
    """`own_command` is the runtime's, which the job's may have replaced."""
    lead, policy, given = jobset.trainer, jobset.ml_policy, named(trainer.get("env", ()))
    before: list[Json] = []
    after: list[Json] = []
    if lead and "jax" in policy:
        before = _jax(jobset, lead)
    elif lead and "xgboost" in policy:
        before = _xgboost(jobset, lead)
        yield from reserved(given, [each["name"] for each in before])
    elif lead and "torch" in policy:
        processes = trainer.get("numProcPerNode") or _torch_processes(lead.main)
        after = _torch(jobset, lead, processes)
        yield from reserved(given, [each["name"] for each in after])
        for target in policy["torch"]["envInjection"]["targets"]:
            for name in target["containerNames"]:
                job = jobset.jobs.get(target["jobName"])
                set_by("name", (job and job.container(name)) or {}, "env", after)
        if trainer.get("command") == torchtune.COMMAND:
            after = [each for each in after if not each["name"].startswith("PET_MASTER_")]
            endpoint = f"{jobset.address(lead.name)}:{PORT}"
            yield from torchtune.apply(jobset, lead, processes, endpoint, own_command)

    for job in (job for job in jobset.jobs.values() if job.ancestor == TRAINER):
        set_by("name", job.main, "env", [*before, *given, *after] if job is lead else given)
    if lead and (before or after):
        ports = (each["containerPort"] for each in lead.main.get("ports", ()))
        append(lead.main, "ports", [] if PORT in ports else [{"containerPort": PORT}])


def reserved(given: list[Json], names: Collection[str]) -> Iterator[Fault]:
    for index, variable in enumerate(given):
        if variable["name"] in names:
            problem = f"cannot be {variable['name']}, which the runtime's mlPolicy sets"
            yield Fault(f"spec.trainer.env[{index}].name", problem)


def _torch_processes(container: Json) -> int | str:
    resources = container.get("resources", {})
    if count_gpus(resources):
        return "auto"
    # For `auto` torchrun would count the node's cores, and not the pod's share of them.
    cpu = resources.get("requests", {}).get("cpu") or resources.get("limits", {}).get("cpu", "1")
    return max(-(-parse_quantity(cpu) // ONE), 1)


def _torch(jobset: JobSet, lead: ReplicatedJob, processes: int | str) -> list[Json]:
    return [
        *env_vars({"PET_NNODES": lead.size, "PET_NPROC_PER_NODE": processes}),
        _index_as("PET_NODE_RANK"),
        *env_vars({"PET_MASTER_ADDR": jobset.address(lead.name), "PET_MASTER_PORT": PORT}),
    ]


def _jax(jobset: JobSet, lead: ReplicatedJob) -> list[Json]:
    return [
        *env_vars({"JAX_NUM_PROCESSES": lead.size}),
        _index_as("JAX_PROCESS_ID"),
        *env_vars({"JAX_COORDINATOR_ADDRESS": f"{jobset.address(lead.name)}:{PORT}"}),
    ]


def _xgboost(jobset: JobSet, lead: ReplicatedJob) -> list[Json]:
    workers = lead.size * max(count_gpus(lead.main.get("resources", {})), 1)
    return [
        *env_vars({"DMLC_TRACKER_URI": jobset.address(lead.name), "DMLC_TRACKER_PORT": PORT}),
        _index_as("DMLC_TASK_ID"),
        *env_vars({"DMLC_NUM_WORKER": workers}),
    ]


def _index_as(name: str) -> Json:
    field = f"metadata.annotations['{COMPLETION_INDEX}']"
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}
