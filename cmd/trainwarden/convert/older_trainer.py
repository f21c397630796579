"""Rewrites the TrainJobs and runtimes of Trainer 2.1 with the fields of later releases.

Each function modifies a document that has no faults.
"""

from collections.abc import Iterator

from controller.api.schema import Fault, Json
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES
from controller.kinds.trainjob.patches import OF_JOBSET, OVERRIDES, pod_patch_of

_MANAGER = "trainwarden.io/convert"
_PROCESSES = "numProcPerNode"
_BY_DEFAULT = "a node now runs one process for each GPU, or without any for each CPU"


def drop_elastic_policy(runtime: Json) -> Iterator[Fault]:
    """For a runtime of any shape."""
    if _torch_policy(runtime).pop("elasticPolicy", None) is not None:
        yield Fault("spec.mlPolicy.torch.elasticPolicy", "is left out: Trainer never read it")


def processes_of(runtime: Json) -> int | str | None:
    found: int | str | None = _torch_policy(runtime).get(_PROCESSES)
    return found


def is_runtime_of(runtime: Json, job: Json) -> bool:
    reference, metadata = job["spec"]["runtimeRef"], runtime["metadata"]
    kind = reference.get("kind") or CLUSTER_RUNTIMES.kind
    homes = {each["metadata"].get("namespace") or None for each in (runtime, job)} - {None}
    is_in_reach = kind == CLUSTER_RUNTIMES.kind or len(homes) < 2
    return is_in_reach and (kind, reference["name"]) == (runtime["kind"], metadata.get("name"))


def update_runtime(runtime: Json) -> Iterator[Fault]:
    processes = _torch_policy(runtime).pop(_PROCESSES, None)
    path = f"spec.mlPolicy.torch.{_PROCESSES}"
    if isinstance(processes, int):
        others = f"give any other job of this runtime trainer.{_PROCESSES}: {processes}"
        yield Fault(path, f"moves to the TrainJobs in this file; {others}")
    elif processes not in (None, "auto"):
        yield Fault(path, f"is left out: {_BY_DEFAULT}")


def update_job(job: Json, of_runtime: int | str | None) -> Iterator[Fault]:
    """`of_runtime` is the `numProcPerNode` that its runtime had."""
    spec = job["spec"]
    trainer = spec.get("trainer") or {}
    processes = trainer.get(_PROCESSES)
    if processes is None and isinstance(of_runtime, int):
        spec["trainer"] = trainer | {_PROCESSES: of_runtime}
    elif isinstance(processes, str):
        del trainer[_PROCESSES]
        if processes != "auto":
            yield Fault(f"spec.trainer.{_PROCESSES}", f"is left out: {_BY_DEFAULT}")
    if patches := _patches(spec):
        spec["runtimePatches"] = patches + (spec.get("runtimePatches") or [])


def _patches(spec: Json) -> list[Json]:
    """Takes the older fields out of `spec`. A patch names each replicated job only once."""
    templates: list[Json] = []
    last_of: dict[str, int] = {}
    for override in spec.pop(OVERRIDES, None) or ():
        for name in (target["name"] for target in override["targetJobs"]):
            last_of[name] = position = last_of.get(name, -1) + 1
            if position == len(templates):
                templates.append({"spec": {"replicatedJobs": []}})
            entry = {"name": name, "template": {"spec": {"template": pod_patch_of(override)}}}
            templates[position]["spec"]["replicatedJobs"].append(entry)
    if metadata := {key: value for key in OF_JOBSET if (value := spec.pop(key, None))}:
        templates[:1] = [{"metadata": metadata, **(templates[0] if templates else {})}]
    taken = {each["manager"] for each in spec.get("runtimePatches") or ()}
    names = (f"{_MANAGER}-{number}" for number in range(1, len(templates) + len(taken) + 1))
    return [
        {"manager": manager, "trainingRuntimeSpec": {"template": template}}
        for manager, template in zip((n for n in names if n not in taken), templates, strict=False)
    ]


def _torch_policy(runtime: Json) -> Json:
    found = runtime
    for key in ("spec", "mlPolicy", "torch"):
        inner = found.get(key)
        found = inner if isinstance(inner, dict) else {}
    return found
