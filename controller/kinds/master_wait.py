"""The init container in which a PyTorch worker waits for its master's name to resolve.

It may come from a Go template, as in training-operator. That has only three variables, so we
substitute them, and refuse any other action when the controller starts.
"""

import re
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from controller.api import tenant_yaml
from controller.api.roles import AddedContainer
from controller.api.schema import Json
from controller.settings import JobSettings

CONTAINER_NAME = "init-pytorch"

_NOBODY = 65534

# nslookup's exit code is no guide: newer busybox fails if any one search domain misses. An
# address below a "Name:" line is an answer; the one above it is the DNS server's own.
_SCRIPT = """\
trap 'exit 143' TERM
tries=0
while [ "$tries" -lt {max_tries} ]; do
  case "$(nslookup {master} 2>/dev/null)" in *Name:*Address*) exit 0 ;; esac
  tries=$((tries + 1))
  echo "waiting for {master} ($tries of {max_tries})"
  sleep 2
done
echo "{master} did not resolve in {max_tries} tries" | tee /dev/termination-log
exit 1
"""

_ACTION = re.compile(r"(?:\s*\{\{-\s|\{\{)(.*?)(?:\s-\}\}\s*|\}\})", re.DOTALL)


def init_containers(settings: JobSettings, master: str, pod_spec: Json, main: Json) -> list[Json]:
    """`master` is a validated DNS label, so it is safe in a script."""
    if settings.init_container_template is not None:
        return _from_template(settings, master)
    script = _SCRIPT.format(master=master, max_tries=settings.init_container_max_tries)
    return [
        {
            "name": CONTAINER_NAME,
            "image": settings.init_container_image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", script],
            "resources": settings.init_container_resources,
            "securityContext": _security_context(settings, pod_spec, main),
        }
    ]


def flags_by_container(settings: JobSettings) -> dict[str, AddedContainer]:
    prefix = "--pytorch-init-container"
    if settings.init_container_template is None:
        flags = AddedContainer(f"{prefix}-image", f"{prefix}-requests", f"{prefix}-limits")
        return {CONTAINER_NAME: flags}
    file = f"{prefix}-template-file"
    names = (each["name"] for each in _from_template(settings, "master"))
    return dict.fromkeys(names, AddedContainer(file, file, file))


def _from_template(settings: JobSettings, master: str) -> list[Json]:
    template, image = settings.init_container_template or "", settings.init_container_image
    return render(template, master, image, settings.init_container_max_tries)


def _security_context(settings: JobSettings, pod_spec: Json, main: Json) -> Json:
    """Passes Pod Security `restricted`, and OpenShift's policy, whenever the main container does.

    No one context suits both when a pod asks for `runAsNonRoot` and names no user. Our image's own
    user is root, so the kubelet needs another, but OpenShift refuses any that it did not assign.
    """
    context: Json = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    of_main = main.get("securityContext", {})
    for setting in ("runAsNonRoot", "runAsUser", "seccompProfile"):
        if setting in of_main:
            context[setting] = of_main[setting]
    effective = {**pod_spec.get("securityContext", {}), **context}
    needs_user = effective.get("runAsNonRoot") and "runAsUser" not in effective
    if needs_user and not settings.on_openshift:
        context["runAsUser"] = _NOBODY
    return context


@lru_cache(maxsize=256)
def render(template: str, master: str, image: str, max_tries: int) -> list[Json]:
    """The containers, which must not be modified. Raises ValueError."""
    variables = {".MasterAddr": master, ".InitContainerImage": image, ".MaxTries": str(max_tries)}

    def substitute(match: re.Match[str]) -> str:
        action = match[1].strip()
        if action.startswith("/*") and action.endswith("*/"):
            return ""
        if action not in variables:
            known = ", ".join(f"{{{{{name}}}}}" for name in variables)
            raise ValueError(f"{{{{{action}}}}} is not supported; there are {known}")
        return variables[action]

    text = _ACTION.sub(substitute, template)
    if unclosed := re.search(r"\{\{.*", text):
        raise ValueError(f"{unclosed[0]} lacks its closing braces")
    try:
        # Go reads the first document alone.
        containers = next(yaml.safe_load_all(text), None)
        # An alias may make a loop, which would otherwise show only when a pod is sent.
        msgspec.json.encode(containers)
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    except TypeError as error:
        raise ValueError(f"cannot be sent as JSON: {error}") from None
    except yaml.YAMLError as error:
        if cause := tenant_yaml.cause_of(error, text, yaml.SafeLoader):
            raise ValueError(f"not YAML: line {cause[0] + 1} {cause[1]}") from None
        raise ValueError(f"not YAML: {' '.join(str(error).split())}") from None
    if containers is None:
        return []
    if not isinstance(containers, list) or not all(map(_is_container, containers)):
        raise ValueError("must be a YAML list of containers, each with a name and an image")
    return [_with_strings(container) for container in containers]


def _is_container(entry: Any) -> bool:
    return isinstance(entry, dict) and all(isinstance(entry.get(k), str) for k in ("name", "image"))


def _with_strings(container: Json) -> Json:
    """Makes a string of a bare `{{.MaxTries}}` where the field is a string, as Go does."""

    def text(value: Any) -> Any:
        return str(value).lower() if isinstance(value, int | float) else value

    for key in ("command", "args"):
        if isinstance(container.get(key), list):
            container[key] = [text(item) for item in container[key]]
    for variable in container["env"] if isinstance(container.get("env"), list) else ():
        if isinstance(variable, dict) and "value" in variable:
            variable["value"] = text(variable["value"])
    return container
