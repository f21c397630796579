"""Writes YAML that kubectl reads back to the same values, and that a person can edit."""

import sys
from collections.abc import Sequence
from typing import Any

import yaml

from controller.api.schema import Json
from trainwarden.validate.syntax import is_misread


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


_Dumper.add_representer(str, _string)
_Dumper.add_representer(list, _list)


def to_yaml(objects: Sequence[Json]) -> str:
    return yaml.dump_all(
        objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize
    )
