"""The ML policies that only set variables: plain, torch (with torchtune), JAX and XGBoost."""

from collections.abc import Collection, Iterator

from controller.api.quantities import ONE, count_gpus, parse_quantity
from controller.api.schema import Fault, Json
from controller.kinds.pods import append, env_vars, from_field
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob, named, set_by
from controller.kinds.trainjob.names import COMPLETION_INDEX, TRAINER

PORT = 29500

_TUNE_RUN = ["tune", "run"]

_LARGE, _QWEN = "llama3_3/70B", "qwen2_5/1.5B"
_MODELS = ("llama3_2/1B", "llama3_2/3B", _LARGE, _QWEN)
# The runtime knows where its initializers put things, so these come from its own command.
_PATH_KEYS = (
    "output_dir",
    "tokenizer.path",
    "tokenizer.merges_file",
    "checkpointer.checkpoint_dir",
)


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
        if trainer.get("command") == _TUNE_RUN:
            after = [each for each in after if not each["name"].startswith("PET_MASTER_")]
            endpoint = f"{jobset.address(lead.name)}:{PORT}"
            yield from _complete_tune_run(jobset, lead, processes, endpoint, own_command)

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
    return {"name": name, **from_field(f"metadata.annotations['{COMPLETION_INDEX}']")}


def _complete_tune_run(
    jobset: JobSet, lead: ReplicatedJob, processes: int | str, endpoint: str, own_command: list[str]
) -> Iterator[Fault]:
    """Adds the recipe and the config that fit the job's shape to the command `tune run`."""
    model, args = _model_of(jobset.runtime.name), lead.main.get("args")
    args = [str(each) for each in args] if isinstance(args, list) else []
    gpus, method = count_gpus(lead.main.get("resources", {})), _method_of(args)
    is_single = lead.size == 1 and (processes == 1 or gpus == 1)

    if model not in _MODELS:
        problem = (
            f"must name one of {', '.join(_MODELS)} for `tune run`, as torchtune-llama3.2-1b does"
        )
        yield Fault("spec.runtimeRef.name", problem)
    elif lead.size > 1 and (model != _LARGE or method != "full"):
        problem = f"must be 1: on several nodes torchtune has only full fine-tuning of {_LARGE}"
        yield Fault("spec.trainer.numNodes", problem)
    elif method == "qlora" and (model == _QWEN or not (is_single or model == _LARGE)):
        where = "" if model == _QWEN else " on several devices"
        yield Fault("spec.trainer.args", f"ask for QLoRA, which {model} does not have{where}")
    for index, arg in enumerate(args):
        if (key := arg.partition("=")[0]) in _PATH_KEYS:
            yield Fault(f"spec.trainer.args[{index}]", f"cannot set {key}, which the runtime does")

    meets = lead.size > 1 or (gpus if processes == "auto" else int(processes)) > 1
    devices = "single_device" if is_single else "distributed"
    recipe = f"{'full' if method == 'full' else 'lora'}_finetune_{devices}"
    shape = "_single_device" if is_single else "_multinode" if lead.size > 1 else ""
    lead.main["command"] = [
        *_TUNE_RUN,
        *([f"--rdzv_endpoint={endpoint}"] if meets else ()),
        *(recipe, "--config", f"{model}_{method}{shape}"),
        *(word for word in own_command if word.partition("=")[0] in _PATH_KEYS),
    ]


def _model_of(runtime_name: str) -> str:
    parts = runtime_name.split("-")
    return f"{parts[1].replace('.', '_')}/{parts[2].upper()}" if len(parts) == 3 else ""


def _method_of(args: list[str]) -> str:
    words = {arg.lower() for arg in args}
    if "model.quantize_base=true" in words and "model.use_dora=true" not in words:
        return "qlora"
    return "lora" if any("model.lora_attn_modules" in arg for arg in args) else "full"
