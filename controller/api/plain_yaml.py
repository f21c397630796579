"""Reads YAML that a tenant wrote, at a cost in proportion to its length."""

from typing import Any

import yaml


def load_plain(text: str, max_depth: int, what: str) -> Any:
    """Raises ValueError, YAMLError, and whatever a tagged value leads to."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > max_depth:
            raise ValueError(f"it has an alias, or is nested deeper than any {what} is")
    return yaml.safe_load(text)
