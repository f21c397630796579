"""Puts our variables beside a container's own, in an order in which `$(NAME)` expands.

The kubelet reads `env` from the top. The last entry of a name wins, and `$(NAME)` sees only the
entries above it. Templates are shared, so these functions replace a list and never edit one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush

import msgspec

from controller.api.commands import words_of
from controller.api.schema import Json

ATTEMPT = "TRAINWARDEN_ATTEMPT"

# Ours is only a default for these: no field of a job sets them, and other values work too.
DEFAULTS = frozenset(
    (
        "PYTHONUNBUFFERED",
        "OMPI_MCA_plm_rsh_args",
        "OMPI_MCA_orte_keep_fqdn_hostnames",
        "PRTE_MCA_plm_ssh_agent",
        "PRTE_MCA_plm_ssh_args",
        "PRTE_MCA_prte_default_hostfile",
        "PRTE_MCA_prte_keep_fqdn_hostnames",
        "PRTE_MCA_prte_set_default_slots",
        "I_MPI_HYDRA_BOOTSTRAP",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC",
        "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
        "HYDRA_LAUNCH_EXTRA_ARGS",
    )
)
# Open MPI 5 reads the older name only if the newer is unset, so our default would hide the user's.
_OLDER_NAME = {"PRTE_MCA_plm_ssh_args": "OMPI_MCA_plm_rsh_args"}

_SHAPE = "it follows the job's replicas; change those, or use another name"
_ADDRESS = "it holds the address of one of the job's pods; remove it, or use another name"
_PORT = "give the %s's container a port named {port}"
_HOSTFILE = "give mpirun another hostfile on its command line"
_SLOTS = "set {slots}"
_GPUS = "the launcher runs no rank; for that, {launcher_as_worker}"

# Every other variable of ours, with what works instead of setting it. Each kind fills the gaps.
FIXED = {
    **dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT", "DMLC_TRACKER_PORT"), _PORT % "Master"),
    **dict.fromkeys(("WORKER_PORT", "COORDINATOR_PORT"), _PORT % "Worker"),
    "DMLC_PS_ROOT_PORT": _PORT % "Scheduler",
    **dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR", "COORDINATOR_ADDRESS"), _ADDRESS),
    **dict.fromkeys(("DMLC_PS_ROOT_URI", "DMLC_TRACKER_URI", "POD_IP_DUMMY"), _ADDRESS),
    "PADDLE_MASTER": _ADDRESS,
    **dict.fromkeys(("WORLD_SIZE", "NUM_PROCESSES", "WORKER_ADDRS", "PADDLE_NNODES"), _SHAPE),
    **dict.fromkeys(("TF_CONFIG", "MX_CONFIG", "PADDLE_SERVER_NUM", "PADDLE_TRAINER_NUM"), _SHAPE),
    **dict.fromkeys(("DMLC_NUM_SERVER", "DMLC_NUM_WORKER"), _SHAPE),
    **dict.fromkeys(
        ("RANK", "PET_NODE_RANK", "PROCESS_ID", "DMLC_WORKER_ID", "DMLC_TASK_ID"),
        "each pod gets its own number; remove it, or use another name",
    ),
    **dict.fromkeys(("DMLC_ROLE", "K_MPI_JOB_ROLE"), "it is the pod's replica type; remove it"),
    **dict.fromkeys(
        ("JAX_NUM_PROCESSES", "JAX_PROCESS_ID", "JAX_COORDINATOR_ADDRESS"),
        "set it in the TrainJob's spec.trainer.env",
    ),
    "DMLC_USE_KUBERNETES": "it is always 1; remove it",
    "PADDLE_JOB_ID": "it is the job's name; remove it",
    "PET_NNODES": "set {nodes}",
    "PET_NPROC_PER_NODE": "set {processes}",
    "PET_RDZV_ENDPOINT": "set spec.elasticPolicy.rdzvHost and rdzvPort",
    "PET_RDZV_BACKEND": "set spec.elasticPolicy.rdzvBackend",
    "PET_RDZV_ID": "set spec.elasticPolicy.rdzvId",
    "PET_RDZV_CONF": "set spec.elasticPolicy.rdzvConf",
    "PET_MAX_RESTARTS": "set spec.elasticPolicy.maxRestarts",
    "PET_STANDALONE": "set spec.elasticPolicy.standalone",
    "OMPI_MCA_orte_default_hostfile": _HOSTFILE,
    "I_MPI_HYDRA_HOST_FILE": _HOSTFILE,
    "HYDRA_HOST_FILE": _HOSTFILE,
    "OMPI_MCA_orte_set_default_slots": _SLOTS,
    "I_MPI_PERHOST": _SLOTS,
    "OMPI_MCA_plm_rsh_agent": "an MPIJob v1 uses kubectl exec; for SSH, use v2beta1",
    "NVIDIA_VISIBLE_DEVICES": _GPUS,
    "NVIDIA_DRIVER_CAPABILITIES": _GPUS,
    ATTEMPT: "it is the number of the job's attempt; use another name",
}

# `$$` is an escaped dollar.
_REFERENCE = re.compile(r"\$(?:\$|\(([^()]{1,256})\))")


def instead_of(name: str, advice: Mapping[str, str]) -> str:
    """What works instead of setting ours. `advice` fills the gaps, or has a name's whole text."""
    if name not in FIXED:
        return (
            "it is a setting of trainwarden's agent, which the job's annotations control; remove it"
        )
    return advice.get(name) or FIXED[name].format_map(advice)


class _Entry(msgspec.Struct):
    name: str


def entries_of(container: Json) -> list[Json]:
    """Empty if any entry is malformed. The API server then refuses the pod, and says why."""
    env: list[Json] = container.get("env") or []
    try:
        # This runs several times for every pod, and msgspec checks it much faster than Python.
        msgspec.convert(env, list[_Entry])
    except msgspec.ValidationError:
        return []
    return env


def references(text: object) -> list[str]:
    """The names that the kubelet would expand in it."""
    return list(filter(None, _REFERENCE.findall(text))) if isinstance(text, str) else []


def extends(entry: Json) -> bool:
    """True if it builds on an earlier value, as `PATH=$(PATH):/opt` does."""
    return entry["name"] in references(entry.get("value"))


def not_given(ours: Iterable[Json], own: Sequence[Json]) -> list[Json]:
    """Ours, without the defaults for which the container has its own value."""
    given = {each["name"] for each in own}
    kept = (each for each in ours if not (each["name"] in DEFAULTS and each["name"] in given))
    return [
        each | {"value": f"$({older})"}
        if (older := _OLDER_NAME.get(each["name"])) in given
        else each
        for each in kept
    ]


def add(container: Json, ours: Sequence[Json], *, replacing: bool = False) -> None:
    """Ours come last, and so win. With `replacing`, each takes the place of the entry it beats."""
    own = entries_of(container)
    # A default that the container builds on has to come before it.
    extended = {each["name"] for each in own if each["name"] in DEFAULTS and extends(each)}
    first, last = [each for each in ours if each["name"] in extended], not_given(ours, own)
    if replacing:
        overlay(container, last)
    if env := [*first, *container.get("env", ()), *(() if replacing else last)]:
        container["env"] = env


def overlay(container: Json, entries: Iterable[Json]) -> None:
    """Each entry replaces the one of its name where that stands, unless it builds on that one."""
    env = list(container.get("env", ()))
    places = {str(each.get("name")): at for at, each in enumerate(env)}
    for entry in entries:
        if entry["name"] in places and not extends(entry):
            env[places[entry["name"]]] = entry
        else:
            places[entry["name"]] = len(env)
            env.append(entry)
    if env:
        container["env"] = env


def add_attempt(pod_spec: Json, number: int) -> None:
    for container in pod_spec["containers"]:
        own = (each for each in container.get("env", ()) if each.get("name") != ATTEMPT)
        container["env"] = [{"name": ATTEMPT, "value": str(number)}, *own]


def resolve_references(pod_spec: Json, main: Json) -> None:
    """Makes each `$(NAME)` expand that names a variable of its container, or one of ours."""
    for key in ("containers", "initContainers"):
        if key in pod_spec:
            pod_spec[key] = [_resolved(each, main) for each in pod_spec[key]]


def _resolved(container: Json, main: Json) -> Json:
    # Most containers have no reference, and this finds that out in one step.
    if b"$(" not in msgspec.json.encode(container):
        return container
    env = list(entries_of(container))
    if container.get("env") and not env:
        return container
    texts = (*words_of(container), *(each.get("value") for each in env))
    wanted = [name for text in texts for name in references(text)]
    if not wanted:
        return container
    ours = {e["name"]: e for e in entries_of(main) if e["name"] in FIXED or e["name"] in DEFAULTS}
    # Not every container gets our variables. One from `envFrom` may have the same name.
    known = {each["name"] for each in env}
    for name in () if container.get("envFrom") else wanted:
        if name in ours and name not in known:
            known.add(name)
            env.append(ours[name])
            wanted += references(ours[name].get("value"))
    return container | {"env": in_order(env)} if env else container


def in_order(env: Sequence[Json]) -> list[Json]:
    """Moves an entry below the later one that it refers to. Every other reference keeps its value.

    Entries that refer to each other in a circle stay in their order, at the end.
    """
    last = {each["name"]: at for at, each in enumerate(env)}
    latest: dict[str, int] = {}
    readers: defaultdict[str, list[int]] = defaultdict(list)
    awaited: list[set[int]] = []
    for at, entry in enumerate(env):
        name = entry["name"]
        before = {latest.get(name, at), *readers.pop(name, ())}
        for other in references(entry.get("value")):
            if other in latest:
                before.add(latest[other])
                readers[other].append(at)
            elif other in last and other != name:
                before.add(last[other])
        latest[name] = at
        awaited.append(before - {at})
    return [env[at] for at in _sorted(awaited)]


def _sorted(awaited: list[set[int]]) -> list[int]:
    """Each position after those that it awaits, and otherwise as early as it was."""
    waiting: defaultdict[int, list[int]] = defaultdict(list)
    for at, others in enumerate(awaited):
        for other in others:
            waiting[other].append(at)
    ready, order = [at for at, others in enumerate(awaited) if not others], []
    heapify(ready)
    while ready:
        order.append(done := heappop(ready))
        for at in waiting[done]:
            awaited[at].remove(done)
            if not awaited[at]:
                heappush(ready, at)
    return order + [at for at, others in enumerate(awaited) if others]
