"""Tells whether a value in a merged JobSet was written in the runtime or in the TrainJob.

Faults are found after the merge, so their paths lead into the runtime. A user who sets a bad value
in a job must not be sent to a runtime that does not have it, and that only an administrator edits.
"""

import re
from dataclasses import replace
from typing import Any, TypeVar

from controller.api.schema import Fault, Json
from controller.kinds.trainjob.jobset import JobSet, Origin

_Fault = TypeVar("_Fault", bound=Fault)
_INDEX = re.compile(r"\[(\d{1,9})\]")
_RESOURCE = re.compile(r"\.resources\.(?:limits|requests)[.\[](.+?)\]?")


def locate(jobset: JobSet, fault: _Fault) -> _Fault:
    """The fault with a path into the TrainJob, if its value was written there."""
    for origin in reversed(jobset.origins):
        rest = fault.path.removeprefix(origin.target_path)
        if rest != fault.path and (place := _place_in(origin, rest)):
            return replace(fault, path=origin.path + place)
    # A fault of a whole pod may come from either.
    others = [each.path for each in jobset.origins if _changes(each, fault.path)]
    if others:
        return replace(fault, path=f"{fault.path} with {', '.join(dict.fromkeys(others))}")
    return fault


def _changes(origin: Origin, pod_path: str) -> bool:
    is_pod = pod_path.endswith(".template.spec.template")
    return is_pod and origin.target_path.startswith(pod_path) and any(origin.given.values())


def _place_in(origin: Origin, path: str) -> str:
    """Where the origin has what the merged object has at `path`. Empty if it does not have it."""
    # A request and its limit are judged together, and either may be the one that is missing.
    if (resource := _RESOURCE.fullmatch(path)) and "resourcesPerNode" in origin.given:
        sides = (origin.given["resourcesPerNode"].get(s, ()) for s in ("limits", "requests"))
        is_given = any(resource[1] in side for side in sides)
        return path.replace("resources", "resourcesPerNode", 1) if is_given else ""
    merged: Any = origin.target
    given: Any = origin.given
    place = ""
    while path:
        if isinstance(merged, list) and isinstance(given, list) and (found := _INDEX.match(path)):
            items = merged[int(found[1]) :][:1]
            index = next((i for i, each in enumerate(given) if items and _is(each, items[0])), None)
            if index is None:
                return ""
            merged, given, step = items[0], given[index], found[0]
            place += f"[{index}]"
        elif isinstance(merged, dict) and isinstance(given, dict) and (key := _key(merged, path)):
            step = f"[{key}]" if path.startswith("[") else f".{key}"
            own = "resourcesPerNode" if key == "resources" and key not in given else key
            if own not in given:
                return ""
            merged, given = merged[key], given[own]
            place += step.replace(key, own)
        else:
            # The rest names a field that is missing, so whoever wrote all of its parent lacks it.
            return place + path if place and given == merged else ""
        path = path.removeprefix(step)
    return place


def _key(fields: Json, path: str) -> str:
    """The key that `path` begins with. A label's or a resource's name has dots of its own."""
    forms = ((key, form) for key in fields for form in (f"[{key}]", f".{key}.", f".{key}["))
    return max((key for key, form in forms if f"{path}.".startswith(form)), key=len, default="")


def _is(given: object, merged: object) -> bool:
    """True if the two are the same item of a list."""
    if isinstance(given, dict) and isinstance(merged, dict):
        for key in ("mountPath", "name"):
            if key in merged:
                return bool(given.get(key) == merged[key])
    return given == merged
