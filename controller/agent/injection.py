"""Adds the agent to a pod, and builds the ConfigMap that carries its files."""

import re
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from importlib.resources import files

from controller.api import labels
from controller.api.job import Job
from controller.api.logs import STACKS_REQUEST
from controller.api.roles import RestartPolicy, Role, RoleType
from controller.api.schema import Json, SpecWarning

SHELL = "/bin/sh"
STALL_SECONDS = 30

_FILES = ("run.sh", "sitecustomize.py", "trainwarden_probe.py")
_AGENT, _CONTROL, _GATE = (f"/trainwarden/{name}" for name in ("agent", "control", "gate"))
_CONTROL_FILES = {
    "attempt": labels.ATTEMPT,
    "run": labels.ATTEMPT_RUN,
    "stop": labels.STOP_ATTEMPT,
    "stacks": STACKS_REQUEST,
}
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_DEFAULT_GRACE_SECONDS = 30
NOT_ADDED = "AgentNotAdded"

_FROZEN_ATTEMPT = "$(TRAINWARDEN_ATTEMPT)"


def config_map_name(job: Job) -> str:
    """It changes with the files, so that an upgrade never alters what a running pod has."""
    digest = sha256(_sources_digest() + job.metadata.uid.encode()).hexdigest()
    return f"{job.name}-agent-{digest[:10]}"


def config_map(job: Job) -> Json:
    # Without the label that our watches select on, it stays out of our memory.
    metadata = job.child_metadata(config_map_name(job), {})
    metadata["labels"] = {labels.JOB_NAME: job.name}
    head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    return head | {"immutable": True, "data": _sources()}


def stall_seconds(job: Job) -> float:
    """How long a rank stands still before it says so."""
    timeout = job.recovery.hang_timeout
    return min(STALL_SECONDS, timeout / 2) if timeout else STALL_SECONDS


def why_left_out(job: Job, pod: Json) -> str:
    """Empty if the pod can have the agent."""
    main = _main_container(job, pod)
    if not main.get("command"):
        return f"container {main.get('name')} has no command, and only its image knows what it runs"
    names = (each.get("name", "") for each in main.get("env", ()))
    if odd := next((name for name in names if not _SHELL_NAME.fullmatch(name)), None):
        return f"the agent's shell would drop the variable {odd}"
    return ""


def why_not_kept(job: Job, role: Role, pod: Json) -> str:
    """Empty if a pod with the agent can restart in place."""
    if len(pod["spec"]["containers"]) > 1:
        return "they have several containers, and only one would restart"
    main = _main_container(job, pod)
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
    spec, main = pod["spec"], _main_container(job, pod)
    annotations = {labels.AGENT: "true", labels.MAIN_CONTAINER: main["name"]}
    env = {"TRAINWARDEN_CONTROL": _CONTROL, "TRAINWARDEN_STALL_SECONDS": f"{stall_seconds(job):g}"}
    items = [
        {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}
        for path, key in _CONTROL_FILES.items()
    ]
    volumes: dict[str, Json] = {
        _AGENT: {"configMap": {"name": config_map_name(job)}},
        _CONTROL: {"downwardAPI": {"items": items}},
    }
    if handling.keeps_pods and not why_not_kept(job, role, pod):
        spec["restartPolicy"] = RestartPolicy.ON_FAILURE.value
        annotations[labels.ATTEMPT_RUN] = "0"
        grace = spec.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_SECONDS)
        env |= {"TRAINWARDEN_GATE": _GATE, "TRAINWARDEN_GRACE_SECONDS": str(grace)}
        volumes[_GATE] = {"emptyDir": {}}

    pod["metadata"]["annotations"] = {**pod["metadata"].get("annotations", {}), **annotations}
    main["command"] = [SHELL, f"{_AGENT}/run.sh", *main["command"]]
    main["env"] = [*main.get("env", ()), *({"name": k, "value": v} for k, v in env.items())]
    for path, source in volumes.items():
        name = path.strip("/").replace("/", "-")
        spec["volumes"] = [*spec.get("volumes", ()), {"name": name, **source}]
        main["volumeMounts"] = [*main.get("volumeMounts", ()), {"name": name, "mountPath": path}]


def _main_container(job: Job, pod: Json) -> Json:
    containers: list[Json] = pod["spec"]["containers"]
    marked = pod["metadata"].get("annotations", {}).get(labels.MAIN_CONTAINER)
    name = job.kind.main_container or marked
    return next((each for each in containers if each.get("name") == name), containers[0])


@cache
def _sources() -> dict[str, str]:
    return {name: files(__package__).joinpath(name).read_text("utf-8") for name in _FILES}


@cache
def _sources_digest() -> bytes:
    return sha256("".join(_sources().values()).encode()).digest()


def of_agent(job: Job) -> Iterator[SpecWarning]:
    """The job has no faults."""
    handling = job.recovery.handling
    # As a default it is meant for those jobs that can use it.
    if not handling.keeps_pods and handling.in_place and _is_asked(job, labels.RESTART_IN_PLACE):
        problem = f'has no effect without {labels.AGENT}: "true" and {labels.RESTART_SCOPE}: job'
        yield SpecWarning(f"metadata.annotations[{labels.RESTART_IN_PLACE}]", problem)
    for role in job.roles.values() if handling.agent else ():
        if role.rule.auxiliary or not role.replicas:
            continue
        pod = job.kind.pod(job, role, 0)
        if why := why_left_out(job, pod):
            yield SpecWarning(role.path, f"runs without the agent: {why}", NOT_ADDED)
        elif not handling.keeps_pods or role.rule.launches:
            continue
        elif why := why_not_kept(job, role, pod):
            yield SpecWarning(role.path, f"has its pods replaced in a restart: {why}")
        elif _FROZEN_ATTEMPT in str(pod["spec"]["containers"]):
            problem = f"uses {_FROZEN_ATTEMPT}, which a restart in place does not change"
            yield SpecWarning(role.path, f"{problem}; have the program read the variable")


def _is_asked(job: Job, annotation: str) -> bool:
    return annotation in job.metadata.annotations
