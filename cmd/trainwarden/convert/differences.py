"""Compares the Worker's template with the Master's, which all nodes of the TrainJob get."""

import re
from collections.abc import Iterator
from typing import Any

from controller.api.roles import Role
from controller.api.schema import Json, show
from trainwarden.convert.pods import containers_of, gpus_of, main_container, words_of
from trainwarden.convert.source import NODE, Source

# A flag or a variable like this tells a pod its part, so the Master's would make all of them one.
_TELLS_THE_ROLE = re.compile(r"rank|role|master|chief|worker(?!s)", re.IGNORECASE)


def compare(source: Source, master: Json, worker: Json, role: Role) -> None:
    """`role` is the Worker."""
    place = next(path for each, path in containers_of(role, worker) if each["name"] == NODE)
    for field, what in _obstacles(main_container(master), main_container(worker)):
        problem = f"differs from the Master's in {what}, and all nodes of a TrainJob share one"
        fix = "make the two alike, and let the script choose by RANK"
        source.refuse(f"{place}.{field}", f"{problem} template; {fix}")
    for path, problem in _differences(master, worker, f"{role.path}.template", role.template):
        source.warn(path, f"{problem}; all nodes get the Master's template")


def _obstacles(master: Json, worker: Json) -> Iterator[tuple[str, str]]:
    """The differences with which the workers would probably not train."""
    if master["image"] != worker["image"]:
        yield "image", "what it runs"
    if gpus_of(master) != gpus_of(worker):
        yield "resources", "its GPUs"
    if _essential_words(master) != _essential_words(worker):
        yield (
            "args" if master.get("command") == worker.get("command") else "command",
            "what it runs",
        )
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
