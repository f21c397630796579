"""PyTorchJob, JAXJob and XGBoostJob: all replicas become the nodes of one replicated job."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from controller.api.commands import words_of
from controller.api.devices import Devices, Tally, claims_used_by
from controller.api.roles import Role
from controller.api.schema import Json, show
from controller.kinds.pods import env_vars, from_field
from controller.kinds.training import TrainingKind
from controller.kinds.trainjob.names import COMPLETION_INDEX, JOBSET_NAME, NODE
from controller.kinds.trainjob.policies import PORT
from trainwarden.convert import pods
from trainwarden.convert.source import Layout, ReplicatedJob, Source, host_name, stale_references

_MAX_INJECTED_CONTAINERS = 8
_NAME_VARIABLE = "TRAINJOB_NAME"
_NAME = f"$({_NAME_VARIABLE})"
_ELASTIC = "spec.elasticPolicy"
# These become PET_ variables, which torchrun reads whatever the size of the job.
_RENDEZVOUS = ("rdzvBackend", "rdzvHost", "rdzvPort", "rdzvId", "rdzvConf", "standalone")

# A flag or a variable like this tells a pod its role. With the Master's, all would act as masters.
_TELLS_THE_ROLE = re.compile(r"rank|role|master|chief|worker(?!s)", re.IGNORECASE)


class _Policy(NamedTuple):
    name: str
    # The variable in which it gives the number of nodes, if it has one.
    size_variable: str
    # All that it sets.
    variables: tuple[str, ...]


_POLICIES = {
    "PyTorchJob": _Policy(
        "torch",
        "PET_NNODES",
        ("PET_NNODES", "PET_NPROC_PER_NODE", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
    ),
    "JAXJob": _Policy(
        "jax",
        "JAX_NUM_PROCESSES",
        ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_COORDINATOR_ADDRESS"),
    ),
    "XGBoostJob": _Policy(
        "xgboost", "", ("DMLC_TRACKER_URI", "DMLC_TRACKER_PORT", "DMLC_TASK_ID", "DMLC_NUM_WORKER")
    ),
}


def layout(source: Source) -> Layout:
    job, kind = source.job, source.job.kind
    assert isinstance(kind, TrainingKind) and kind.main_container
    policy, roles = _POLICIES[kind.name], list(pods.roles_with_pods(source).values())
    env = env_vars(_env(source, kind, roles[0], policy))
    templates = [pods.template_of(source, role, kind.main_container) for role in roles]
    for role, template in zip(roles, templates, strict=True):
        for container, path in pods.containers_of(role, template):
            pods.set_env(source, container, path, env, policy.variables)
    if len(roles) > 1:
        _compare(source, templates[0], templates[1], roles[1])
        waited = ", and the others no longer wait for its name" if kind.master_wait(job) else ""
        problem = f"becomes node 0: the job now succeeds only when every node has{waited}"
        source.warn(roles[0].path, problem)

    node = ReplicatedJob(NODE, roles, templates[0], kind.main_container)
    result = Layout(policy.name, {policy.name: {}}, [node], node, {"numNodes": node.pods})
    main = pods.main_container(node.template)
    if policy.name == "torch":
        _processes(source, main, result.trainer)
        _rendezvous(source, kind, roles[0])
        _reach_sidecars(source, node, result.ml_policy["torch"])
    # Upstream drops the claims of `resourcesPerNode`.
    if main.get("resources") and "claims" not in main["resources"]:
        result.trainer["resourcesPerNode"] = main.pop("resources")
    return result


def _env(source: Source, kind: TrainingKind, role: Role, policy: _Policy) -> Json:
    """The variables of the old kind, in a form that is right in every pod, under any job name."""
    job, nodes = source.job, source.job.total_replicas
    old = {name: str(value) for name, value in kind.env(job, role, 0).items() if value is not None}
    first, index = host_name(_NAME, 0), from_field(f"metadata.annotations['{COMPLETION_INDEX}']")
    new: Json = {
        **dict.fromkeys(("RANK", "PROCESS_ID"), index),
        **dict.fromkeys(("MASTER_ADDR", "COORDINATOR_ADDRESS"), first),
        "WORKER_ADDRS": ",".join(host_name(_NAME, each) for each in range(1, nodes)),
    }
    if policy.name == "torch":
        # Scripts may count on it being the port that torchrun uses.
        new["MASTER_PORT"] = PORT
    if "PET_RDZV_ENDPOINT" in old and not source.peek(f"{_ELASTIC}.rdzvHost"):
        new["PET_RDZV_ENDPOINT"] = f"{first}:{old['PET_RDZV_ENDPOINT'].split(':')[-1]}"

    values: Json = {_NAME_VARIABLE: from_field(f"metadata.labels['{JOBSET_NAME}']")}
    size = next((name for name in ("WORLD_SIZE", "NUM_PROCESSES") if name in old), "")
    if size and policy.size_variable and old[size] == str(nodes):
        # The policy replaces this entry where it stands, early enough for `$(...)` to see it.
        values[policy.size_variable] = nodes
        new[size] = f"$({policy.size_variable})"
    elif size and "Worker" in job.roles:
        fixed = " and ".join(name for name in (size, "WORKER_ADDRS") if name in old)
        problem = (
            f"is written into the runtime's {fixed}, which a new trainer.numNodes won't change"
        )
        source.warn(f"{job.roles['Worker'].path}.replicas", problem)
    return values | {name: new.get(name, old[name]) for name in old if name not in policy.variables}


def _processes(source: Source, main: Json, trainer: Json) -> None:
    path = f"{_ELASTIC}.nProcPerNode"
    path = path if source.peek(path) else "spec.nprocPerNode"
    processes = str(source.take(path) or "auto")
    has_gpus = Devices().of_container({}, main) != Tally() or bool(claims_used_by(main))
    if processes.isdigit():
        trainer["numProcPerNode"] = int(processes)
    elif not has_gpus or processes not in ("auto", "gpu"):
        each = "GPU" if has_gpus else "CPU that the container requests, and at least one"
        problem = f"is {processes}, but torchrun will start a process for each {each}"
        source.warn(path, f"{problem}; set a number to choose")


def _rendezvous(source: Source, kind: TrainingKind, first: Role) -> None:
    job = source.job
    port = kind.port(job, first.name)
    if first.name == "Master" and port != PORT and kind.port_name in str(first.template):
        problem = f"has {kind.port_name} {port}, but a TrainJob's MASTER_PORT is {PORT}"
        source.warn(f"{first.path}.template.spec.containers", problem)
    if not kind.is_elastic(job):
        return
    source.take(*(f"{_ELASTIC}.{name}" for name in (*_RENDEZVOUS, "maxRestarts")))
    fixed = f"a TrainJob is not elastic, and trains only while all {job.total_replicas} nodes run"
    source.warn(_ELASTIC, f"keeps only its rendezvous and maxRestarts: {fixed}")
    source.warnings += stale_references(job, source.peek(_ELASTIC), _ELASTIC)


def _reach_sidecars(source: Source, node: ReplicatedJob, torch: Json) -> None:
    """The old kind gave its PET_ variables to every container."""
    containers = pods.containers_of(node.roles[0], node.template)
    others = [(each["name"], path) for each, path in containers if each["name"] != NODE]
    if names := [name for name, _ in others[:_MAX_INJECTED_CONTAINERS]]:
        torch["envInjection"] = {"targets": [{"jobName": NODE, "containerNames": names}]}
    for _, path in others[_MAX_INJECTED_CONTAINERS:]:
        source.warn(path, f"gets no PET_ variables: only {_MAX_INJECTED_CONTAINERS} sidecars can")


def _compare(source: Source, master: Json, worker: Json, role: Role) -> None:
    """Reports how the Worker's template differs from the Master's, which all nodes will get."""
    place = next(path for each, path in pods.containers_of(role, worker) if each["name"] == NODE)
    for field, what in _obstacles(pods.main_container(master), pods.main_container(worker)):
        problem = f"differs from the Master's in {what}, and all nodes of a TrainJob share one"
        fix = "make the two alike, and let the script choose by RANK"
        source.refuse(f"{place}.{field}", f"{problem} template; {fix}")
    for path, problem in _differences(master, worker, f"{role.path}.template", role.template):
        source.warn(path, f"{problem}; all nodes get the Master's template")


def _obstacles(master: Json, worker: Json) -> Iterator[tuple[str, str]]:
    """The differences with which the workers would probably not train."""
    if master["image"] != worker["image"]:
        yield "image", "what it runs"
    if Devices().of_container({}, master) != Devices().of_container({}, worker):
        yield "resources", "its GPUs"
    if _essential_words(master) != _essential_words(worker):
        field = "args" if master.get("command") == worker.get("command") else "command"
        yield field, "what it runs"
    ours, theirs = master.get("env", []), worker.get("env", [])
    odd = (each for each in (*ours, *theirs) if each not in ours or each not in theirs)
    telling = (e["name"] for e in odd if _TELLS_THE_ROLE.search(f"{e['name']}={e.get('value')}"))
    if names := sorted(set(telling)):
        yield "env", ", ".join(names)


def _essential_words(container: Json) -> list[str]:
    """All but the flags that only tune the program, such as where rank 0 saves the model."""
    words = " ".join(words_of(container)).split()
    return [word for word in words if not word.startswith("--") or _TELLS_THE_ROLE.search(word)]


def _differences(master: Any, worker: Any, path: str, written: Any) -> Iterator[tuple[str, str]]:
    """`written` is the Worker's value in the source, whose positions the paths must have."""
    if master == worker:
        return
    if isinstance(master or worker, dict) and isinstance(worker or master, dict):
        master, worker = master or {}, worker or {}
        for key in {**master, **worker}:
            inner = (written or {}).get(key)
            yield from _differences(master.get(key), worker.get(key), f"{path}.{key}", inner)
    elif (ours := _by_name(master)) is not None and (theirs := _by_name(worker)) is not None:
        entries = written or []
        positions = {each["name"]: index for index, each in enumerate(entries) if each}
        for name in {**ours, **theirs}:
            if name not in theirs:
                yield path, f"lacks the Master's {name}"
                continue
            index = positions.get(name, list(theirs).index(name))
            if name not in ours:
                yield f"{path}[{index}]", f"is left out, because the Master has no {name}"
            else:
                entry = entries[index] if index < len(entries) else None
                yield from _differences(ours[name], theirs[name], f"{path}[{index}]", entry)
    elif isinstance(master, list) or isinstance(worker, list):
        yield path, "differs from the Master's"
    else:
        yield path, f"is {show(worker)}, and the Master's is {show(master)}"


def _by_name(value: Any) -> dict[str, Json] | None:
    """None unless it is a list of entries with a name each, such as containers or variables."""
    entries = [] if value is None else value
    if not isinstance(entries, list):
        return None
    named = {e["name"]: e for e in entries if isinstance(e, dict) and "name" in e}
    return named if len(named) == len(entries) else None
