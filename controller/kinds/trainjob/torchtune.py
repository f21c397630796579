"""Completes the command `tune run` with the recipe and config that fit the job's shape."""

from collections.abc import Iterator

from controller.api.quantities import count_gpus
from controller.api.schema import Fault
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob

COMMAND = ["tune", "run"]

_LARGE, _QWEN = "llama3_3/70B", "qwen2_5/1.5B"
_MODELS = ("llama3_2/1B", "llama3_2/3B", _LARGE, _QWEN)
# The runtime knows where its initializers put things, so these come from its own command.
_PATH_KEYS = (
    "output_dir",
    "tokenizer.path",
    "tokenizer.merges_file",
    "checkpointer.checkpoint_dir",
)


def apply(
    jobset: JobSet, lead: ReplicatedJob, processes: int | str, endpoint: str, own_command: list[str]
) -> Iterator[Fault]:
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
        *COMMAND,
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
