"""Turns a job's children into text, one at a time.

A job within our limits can have gigabytes of pods, so nothing here holds more than one of them.
"""

import json
from collections.abc import Iterable, Iterator

import msgspec
import yaml

from controller.api.schema import Json
from trainwarden.validate.syntax import is_misread


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """libyaml's, where there is one, since a large job has millions of lines."""


def _string(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if is_misread(text) else None)


_Dumper.add_representer(str, _string)


def as_yaml(children: Iterable[Json]) -> Iterator[str]:
    for child in children:
        yield yaml.dump(child, Dumper=_Dumper, sort_keys=False, explicit_start=True)


def as_json(report: Json, children: Iterable[Json]) -> Iterator[str]:
    """The pieces of one object: the report, with the field `children` added."""
    yield _indented(report).removesuffix("\n}") + ',\n  "children": ['
    separator = ""
    for child in children:
        yield separator + f"\n{_indented(child)}".replace("\n", "\n    ")
        separator = ","
    yield "\n  ]\n}\n"


def _indented(value: Json) -> str:
    # In ASCII, which leaves no control character as it is.
    return msgspec.json.format(json.dumps(msgspec.to_builtins(value)), indent=2)
