"""Writes YAML and JSON that kubectl reads back to the same values.

A job within our limits can have gigabytes of pods, so its children are written one at a time.
"""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import yaml

from controller.api.schema import Json
from trainwarden.validate.documents import is_misread


class _FastDumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """libyaml's, where there is one, since a large job has millions of lines."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def choose_scalar_style(self) -> Any:
        # PyYAML would quote a whole script for one tab, or one space at the end of a line.
        if getattr(self.event, "style", None) == "|" and not self.simple_key_context:
            return "|"
        return super().choose_scalar_style()


def _string(dumper: _Dumper, text: str) -> yaml.Node:
    style = None
    # A block cannot start with a tab, which would be taken for its indentation.
    if not text.replace("\n", "").replace("\t", "").isprintable() or text.startswith("\t"):
        style = '"'
    elif "\n" in text:
        style = "|"
    elif is_misread(text):
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    is_numbers = all(isinstance(item, int) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_numbers)


_FastDumper.add_representer(str, _string)
_Dumper.add_representer(str, _string)
_Dumper.add_representer(list, _list)


def to_yaml(objects: Sequence[Json]) -> str:
    """For a person to edit."""
    return yaml.dump_all(
        objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )


def as_yaml(children: Iterable[Json]) -> Iterator[str]:
    for child in children:
        yield yaml.dump(child, Dumper=_FastDumper, sort_keys=False, explicit_start=True)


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
