"""Tells a user when the container at fault is one that we added, and which flag shapes it."""

import re
from collections.abc import Mapping

from controller.api.quantities import parse_quantity
from controller.api.roles import AddedContainer
from controller.api.schema import Json

Added = Mapping[str, AddedContainer]

# A LimitRange names no container, but quotes the amount that it refuses.
_OUT_OF_RANGE = re.compile(
    r"m(?:in|ax)imum (\S+) usage per Container is \S+?"
    r"(?:, but (request|limit) is ([^\s,\]]+)|\.\s+No (request|limit) is specified)"
)
_OUT_OF_RATIO = re.compile(r"(\S+) max limit to request ratio per Container is ([^\s,]+)")


def blame_for_exit(added: Added, container: str, reason: str) -> str:
    """Each of these returns a sentence, which is empty if the container is not ours."""
    flags = added.get(container)
    if flags is None:
        return ""
    return _blame(container, flags.limits_flag if reason == "OOMKilled" else flags.image_flag)


def blame_for_refusal(added: Added, pod: Json, message: str) -> str:
    for position, container in enumerate(pod["spec"].get("initContainers", ()) if added else ()):
        name = container.get("name")
        if flags := added.get(name):
            by_side = {"request": flags.requests_flag, "limit": flags.limits_flag}
            if sides := _refused_sides(container.get("resources", {}), message):
                return _blame(name, *(by_side[side] for side in sides))
            if name in message or f"initContainers[{position}]" in message:
                return _blame(name, flags.image_flag, *by_side.values())
    return ""


def _refused_sides(resources: Json, message: str) -> list[str]:
    def amount(side: str, resource: str) -> int:
        return parse_quantity(str(resources.get(f"{side}s", {}).get(resource, "")))

    sides = [
        side or missing
        for resource, side, quoted, missing in _OUT_OF_RANGE.findall(message)
        if amount(side or missing, resource) == parse_quantity(quoted)
    ]
    for resource, ratio in _OUT_OF_RATIO.findall(message):
        name = resource.lstrip("[")
        limit, request = amount("limit", name), amount("request", name)
        if limit * parse_quantity("1") > request * parse_quantity(ratio):
            sides += ["request", "limit"]
    return sides


def _blame(container: str, *flags: str) -> str:
    names = " and ".join(dict.fromkeys(flags))
    return f"trainwarden adds container {container}; the controller's {names} can change it"
