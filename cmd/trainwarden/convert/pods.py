"""Turns a replica type's pod template into a replicated job's."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from controller.api import variables
from controller.api.roles import Role
from controller.api.schema import Json
from controller.kinds.trainjob.names import NODE
from trainwarden.convert.source import Source, stale_references, walk

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"


def roles_with_pods(source: Source) -> dict[str, Role]:
    for role in source.job.roles.values():
        source.take(f"{role.path}.replicas")
        if not role.replicas:
            source.drop(role.path, "it has no replicas")
    return {name: role for name, role in source.job.roles.items() if role.replicas}


def template_of(source: Source, role: Role, main: str) -> Json:
    """A copy of the role's template, in which the container `main` is named `node`."""
    path = f"{role.path}.template"
    for place, key, item in walk(source.take(f"{path}.spec"), f"{path}.spec"):
        if item is None and isinstance(key, int):
            source.refuse(place, "is empty; remove it, or quote it")
    spec: Json = _copy(role.template["spec"], main)
    keys = ("labels", "annotations", "finalizers")
    metadata = {key: _copy(v, main) for key in keys if (v := source.take(f"{path}.metadata.{key}"))}
    source.warnings += stale_references(source.job, {"metadata": metadata, "spec": spec}, path)

    for key in ("hostname", "subdomain"):
        if spec.pop(key, None):
            source.drop(f"{path}.spec.{key}", "a TrainJob gives each pod its host name")
    if spec.pop("restartPolicy", None) not in (None, "", role.restart_policy):
        source.drop(f"{path}.spec.restartPolicy", f"{role.path}.restartPolicy overrides it")
    # On the host's network, ClusterFirst means the node's DNS, where no pod has a name.
    if spec.get("hostNetwork") and spec.get("dnsPolicy") in (None, "", "ClusterFirst"):
        spec["dnsPolicy"] = "ClusterFirstWithHostNet"

    for key in ("containers", "initContainers"):
        for index, container in enumerate(spec.get(key, ())):
            place = f"{path}.spec.{key}[{index}]"
            if container["name"] == main:
                container["name"] = NODE
            elif container["name"] == NODE:
                source.refuse(
                    f"{place}.name", "is a TrainJob's name for its main container; rename it"
                )
            if key == "initContainers":
                set_env(source, container, place)
    annotations = metadata.get("annotations", {})
    if annotations.get(_DEFAULT_CONTAINER) == main:
        annotations[_DEFAULT_CONTAINER] = NODE
    if _APPARMOR + main in annotations:
        annotations[_APPARMOR + NODE] = annotations.pop(_APPARMOR + main)
    return {"metadata": metadata, "spec": spec} if metadata else {"spec": spec}


def containers_of(role: Role, template: Json) -> list[tuple[Json, str]]:
    """Each with its path in the source."""
    containers = enumerate(template["spec"]["containers"])
    return [(each, f"{role.path}.template.spec.containers[{index}]") for index, each in containers]


def main_container(template: Json) -> Json:
    containers: list[Json] = template["spec"]["containers"]
    return next(each for each in containers if each["name"] == NODE)


def set_env(
    source: Source,
    container: Json,
    path: str,
    added: Sequence[Json] = (),
    reserved: Collection[str] = (),
) -> None:
    """Appends `added` to the user's variables. `reserved` are those that the ML policy sets.

    In a pod the last entry of a name wins, but a runtime's schema allows each name only once.
    """
    given = container.get("env", [])
    last = {variable["name"]: index for index, variable in enumerate(given)}
    added = variables.not_given(added, given)
    ours = {*reserved, *(variable["name"] for variable in added)} - variables.DEFAULTS
    kept = []
    for index, variable in enumerate(given):
        name = variable["name"]
        if name not in ours and last[name] == index:
            kept.append(variable)
            continue
        why = f"the TrainJob sets {name}" if name in ours else f"a later entry sets {name} again"
        source.warn(f"{path}.env[{index}]", f"is left out: {why}")
        for later in given[index + 1 :]:
            if "value" in later and not _expand(later, variable):
                problem = f"is read by {later['name']} before it is overridden; rename it"
                source.refuse(f"{path}.env[{index}]", problem)
            if later["name"] == name:
                break
    if kept or added:
        container["env"] = [*kept, *added]


def _expand(reader: Json, variable: Json) -> bool:
    """Writes the variable's value in place of `$(NAME)`. False if only the kubelet knows it."""
    reference, before = f"$({variable['name']})", reader["value"]
    reader["value"] = re.sub(
        rf"\$\$|{re.escape(reference)}",
        lambda found: variable.get("value", "") if found[0] == reference else found[0],
        before,
    )
    return "valueFrom" not in variable or reader["value"] == before


def _copy(value: Any, main: str) -> Any:
    """Without nulls, and with `containerName` following the main container's new name."""
    if isinstance(value, dict):
        return {
            key: NODE if (key, item) == ("containerName", main) else _copy(item, main)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return [_copy(item, main) for item in value if item is not None]
    # A pod's only fractions are quantities, which the runtime's schema takes only as strings.
    return str(value) if isinstance(value, float) else value
