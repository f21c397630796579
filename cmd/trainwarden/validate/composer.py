"""PyYAML's composer, set to take what kubectl takes and to stop at our limits."""

from typing import Any

import yaml
from yaml.composer import Composer, ComposerError

# libyaml is the parser that kubectl's was made from. We leave out its composer, which has no
# limits, and crashes the process on deep nesting.
PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# The tag of a scalar that has neither quotes nor a tag, and whose type its text decides.
PLAIN = "?"


class LimitError(Exception):
    def __init__(self, line: int, *, too_deep: bool) -> None:
        self.line = line
        self.too_deep = too_deep


class BoundedComposer(Composer):
    """Raises LimitError, ComposerError and whatever the parser does. Lines count from 0."""

    def __init__(self, text: str, max_nodes: int, max_depth: int) -> None:
        super().__init__()
        parser: Any = PARSER(text)
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event
        self._nodes_left = max_nodes
        self._levels_left = max_depth

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        mark = event.start_mark
        self._nodes_left -= 1
        if self._nodes_left < 0 or self._levels_left < 0:
            raise LimitError(mark.line, too_deep=self._levels_left < 0)
        if not isinstance(event, yaml.AliasEvent):
            # PyYAML refuses a second anchor of one name. To kubectl it replaces the first.
            self.anchors.pop(event.anchor, None)
        elif event.anchor not in self.anchors:
            problem = f"*{event.anchor} has no anchor before it"
            raise ComposerError(problem=problem, problem_mark=mark)
        self._levels_left -= 1
        node = super().compose_node(parent, index)
        self._levels_left += 1
        return node

    # The composer calls these three on its resolver. kubectl's types differ from PyYAML's.

    def resolve(self, kind: type[yaml.Node], value: str | None, implicit: Any) -> str:
        return PLAIN if kind is yaml.ScalarNode and implicit[0] else ""

    def descend_resolver(self, parent: Any, index: Any) -> None:
        pass

    def ascend_resolver(self) -> None:
        pass
