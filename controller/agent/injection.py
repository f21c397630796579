"""Adds the agent to a pod, and builds the ConfigMap that carries its files."""

from fnmatch import fnmatch
from functools import cache
from hashlib import sha256
from importlib.resources import files

from controller.agent import saving
from controller.api import labels, variables
from controller.api.job import Job
from controller.api.logs import STACKS_REQUEST
from controller.api.roles import RestartPolicy, Role, RoleType
from controller.api.schema import Json

SHELL = "/bin/sh"
STALL_SECONDS = 30

_FILE_PATTERNS = ("*.sh", "sitecustomize.py", "trainwarden_*.py")
_ROOT = "/trainwarden"
_FOLDERS = tuple(f"{_ROOT}/{name}" for name in ("agent", "control", "gate", "scratch"))
_AGENT, _CONTROL, _GATE, _SCRATCH = _FOLDERS
# Each Python looks for the user's site-packages under its own version. "t" is free-threaded.
_PYTHONS = ("2.7", *(f"3.{n}" for n in range(5, 19)), *(f"3.{n}t" for n in range(13, 19)))
_CONTROL_FILES = {
    "attempt": labels.ATTEMPT,
    "run": labels.ATTEMPT_RUN,
    "stop": labels.STOP_ATTEMPT,
    "stacks": STACKS_REQUEST,
}
_DEFAULT_GRACE_SECONDS = 30
NOT_ADDED = "AgentNotAdded"


def config_map_name(job: Job) -> str:
    """It changes with the files, so that an upgrade never alters what a running pod has."""
    digest = sha256(_sources_digest() + job.metadata.uid.encode()).hexdigest()
    return f"{job.name}-agent-{digest[:10]}"


def config_map(job: Job) -> Json:
    # Without the label that our watches select on, it stays out of our memory.
    metadata = job.child_metadata(config_map_name(job), {})
    metadata["labels"] = {labels.JOB_NAME: job.name}
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    return head | {"immutable": True, "data": agent_files()}


def stall_seconds(job: Job) -> float:
    """How long a rank stands still before it says so."""
    timeout = job.recovery.hang_timeout
    return min(STALL_SECONDS, timeout / 2) if timeout else STALL_SECONDS


def why_left_out(job: Job, pod: Json) -> str:
    """The reason and its remedy. Empty if the pod can have the agent."""
    main = main_container(job, pod)
    if not main.get("command"):
        return (
            f"container {main.get('name')} has no command, and only its image knows what it runs. "
            "Set `command` to the image's entrypoint, or to the program if the image has none"
        )
    for mount in main.get("volumeMounts", ()):
        path = str(mount.get("mountPath")).rstrip("/")
        if path in (_ROOT, *_FOLDERS):
            return f"the agent's files go under {_ROOT}. Mount {mount.get('name')} elsewhere"
    for volume in pod["spec"].get("volumes", ()):
        if volume.get("name") in map(_volume_name, _FOLDERS):
            return f"the agent needs the name of the volume {volume['name']}. Rename that volume"
    return ""


def why_not_kept(job: Job, role: Role, pod: Json) -> str:
    """Empty if a pod with the agent can restart in place."""
    if len(pod["spec"]["containers"]) > 1:
        return "they have several containers, and only one would restart"
    main = main_container(job, pod)
    if main.get("restartPolicy") or main.get("restartPolicyRules"):
        return f"container {main.get('name')} has restart rules of its own"
    if role.after or role.rule.type is RoleType.LAUNCHER:
        return "they have to start after others"
    return ""


def add_agent(job: Job, role: Role, pod: Json) -> None:
    """Does nothing unless the present attempt has the agent and this pod can have it."""
    handling = job.state.run.handling
    if not handling.agent or role.rule.auxiliary or why_left_out(job, pod):
        return
    spec, main = pod["spec"], main_container(job, pod)
    annotations = {labels.AGENT: "true", labels.MAIN_CONTAINER: main["name"]}
    env = {"TRAINWARDEN_CONTROL": _CONTROL, "TRAINWARDEN_STALL_SECONDS": f"{stall_seconds(job):g}"}
    settings = saving.variables(job, role, spec, main)
    control_files = _CONTROL_FILES | ({"save": labels.SAVE_REQUEST} if settings else {})
    items = [
        {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}
        for path, key in control_files.items()
    ]
    volumes: dict[str, Json] = {
        _AGENT: {"configMap": {"name": config_map_name(job), "items": _agent_items(role)}},
        _CONTROL: {"downwardAPI": {"items": items}},
    }
    grace = spec.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
    if job.kind.resource.kind == "TrainJob":
        # Kubeflow's SDK sends no status without a token, for which any text will do.
        items.append({"path": "token", "fieldRef": {"fieldPath": "metadata.uid"}})
        env["TRAINWARDEN_STATUS_TOKEN"] = f"{_CONTROL}/token"
    if settings:
        env |= {"TRAINWARDEN_SCRATCH": _SCRATCH, **settings}
        # In memory it also works when the node's disk is full.
        volumes[_SCRATCH] = {"emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}
    if handling.saves_before_stop:
        saving.add_pre_stop(main, [SHELL, f"{_AGENT}/pre-stop.sh"], grace)
    if handling.keeps_pods and not why_not_kept(job, role, pod):
        spec["restartPolicy"] = RestartPolicy.ON_FAILURE.value
        annotations[labels.ATTEMPT_RUN] = "0"
        env |= {"TRAINWARDEN_GATE": _GATE, "TRAINWARDEN_GRACE_SECONDS": str(grace)}
        volumes[_GATE] = {"emptyDir": {}}

    pod["metadata"]["annotations"] = {**pod["metadata"].get("annotations", {}), **annotations}
    main["command"] = [SHELL, f"{_AGENT}/run.sh", *main["command"]]
    variables.add(main, [{"name": name, "value": value} for name, value in env.items()])
    for path, source in volumes.items():
        name = _volume_name(path)
        spec["volumes"] = [*spec.get("volumes", ()), {"name": name, **source}]
        main["volumeMounts"] = [*main.get("volumeMounts", ()), {"name": name, "mountPath": path}]


def _volume_name(path: str) -> str:
    return path.strip("/").replace("/", "-")


def _agent_items(role: Role) -> list[Json]:
    """Where the files go. sitecustomize.py explains its copies."""
    # A launcher may hand all its variables to ranks in pods without the agent. They would look
    # for the user's packages in our folder, so run.sh must find no reason to name it.
    versions = () if role.rule.launches else _PYTHONS
    copies = (f"lib/python{version}/site-packages/usercustomize.py" for version in versions)
    items = [{"key": name, "path": name} for name in agent_files()]
    return items + [{"key": "sitecustomize.py", "path": path} for path in copies]


def main_container(job: Job, pod: Json) -> Json:
    containers: list[Json] = pod["spec"]["containers"]
    marked = pod["metadata"].get("annotations", {}).get(labels.MAIN_CONTAINER)
    name = job.kind.main_container or marked
    return next((each for each in containers if each.get("name") == name), containers[0])


@cache
def agent_files() -> dict[str, str]:
    """By name, the text of each file that goes into a pod."""
    found = sorted(files(__package__).iterdir(), key=lambda file: file.name)
    shipped = (file for file in found if any(fnmatch(file.name, p) for p in _FILE_PATTERNS))
    return {file.name: file.read_text("utf-8") for file in shipped}


@cache
def _sources_digest() -> bytes:
    return sha256("".join(agent_files().values()).encode()).digest()
