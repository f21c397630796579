"""Names for the jobs of a sweep, which show their values and fit their kind."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import chain

from controller.api.job import Job
from controller.api.schema import MAX_NAME_LENGTH, Json

_DIGEST_LENGTH = 8
# While a TrainJob's runtime is missing, we leave room for the longest of Trainer's usual pods.
_USUAL_SUFFIX = "-dataset-initializer-0-0"

Values = Mapping[str, str]


def renamed(document: Json, name: str) -> Json:
    metadata = {key: value for key, value in document["metadata"].items() if key != "generateName"}
    return document | {"metadata": metadata | {"name": name}}


def name_room(document: Json, parse: Callable[[Json], Job]) -> int:
    """The length of the longest name that the job can have, by the rules of its kind."""

    def is_too_long(length: int) -> bool:
        job = parse(renamed(document, "n" * length))
        if job.lacks_reference:
            return length + len(_USUAL_SUFFIX) > MAX_NAME_LENGTH
        return any(fault.path == "metadata.name" for fault in job.faults)

    return bisect_left(range(1, MAX_NAME_LENGTH + 1), True, key=is_too_long)


def names_for(stem: str, grid: Sequence[Values], room: int) -> list[str]:
    """Distinct names of at most `room` characters, in the most readable form that gives them."""
    with_variables = [_joined((stem, *chain.from_iterable(each.items()))) for each in grid]
    # The end of a path or of a model's name tells the most.
    endings = ([value.rstrip("/").rpartition("/")[2] for value in each.values()] for each in grid)
    only_values = [_joined((stem, *words)) for words in endings]
    for names in (with_variables, only_values):
        if len(set(names)) == len(names) and max(map(len, names)) <= room:
            return names
    kept = max(room - _DIGEST_LENGTH - 1, 1)
    return [
        f"{name[:kept].rstrip('-')}-{_digest(stem, values)}"
        for name, values in zip(only_values, grid, strict=True)
    ]


def _joined(words: Iterable[str]) -> str:
    return "-".join(re.findall("[a-z0-9]+", " ".join(words).lower()))


def _digest(stem: str, values: Values) -> str:
    return sha256(json.dumps([stem, values], sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]
