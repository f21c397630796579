"""Where kubectl's YAML differs from PyYAML's: anchors, limits, and the types of unquoted words."""

import math
import re
from typing import Any

import yaml
from yaml.composer import Composer, ComposerError
from yaml.resolver import BaseResolver

# libyaml is the parser that kubectl's was made from. We leave out its composer, which has no
# limits, and crashes the process on deep nesting.
PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# The tag of a scalar that has neither quotes nor a tag, and whose type its text decides.
PLAIN = "?"
_WORDS: dict[str, bool | None] = {
    **{form: True for w in ("y", "yes", "true", "on") for form in (w, w.title(), w.upper())},
    **{form: False for w in ("n", "no", "false", "off") for form in (w, w.title(), w.upper())},
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_MAX_NUMBER_LENGTH = 400

Scalar = str | int | float | bool | None


class LimitError(Exception):
    def __init__(self, line: int, *, too_deep: bool) -> None:
        self.line = line
        self.too_deep = too_deep


class BoundedComposer(Composer, BaseResolver):
    """PyYAML's composer, set to take what kubectl takes and to stop at our limits.

    Raises LimitError, ComposerError and whatever the parser does. Lines count from 0.
    """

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

    def resolve(self, kind: type[yaml.Node], value: str | None, implicit: Any) -> str:
        """Leaves the type of an unquoted word open, since kubectl's types differ from PyYAML's."""
        return PLAIN if kind is yaml.ScalarNode and implicit[0] else ""


def resolve(word: str) -> Scalar:
    """What an unquoted word means to kubectl, whose YAML is neither version 1.1 nor 1.2.

    Dates and times like 1:30 stay strings. Raises ValueError for what JSON cannot hold.
    """
    if word in _WORDS:
        return _WORDS[word]
    if _NOT_FINITE.fullmatch(word):
        raise ValueError(f"{word} is not a number that Kubernetes can take")
    if word[0] not in "+-.0123456789" or len(word) > _MAX_NUMBER_LENGTH:
        return word
    digits = word if word[0] == "." else word.replace("_", "")
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return as_sent(float(digits))
    return word


def is_misread(text: str) -> bool:
    """Whether the string needs quotes. PyYAML would leave them off `y`, `1e3` and `0o7`."""
    try:
        return not isinstance(resolve(text), str)
    except ValueError:
        return True


def as_sent(number: float) -> int | float:
    """Go writes 2.0 as 2, which is then an integer."""
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def as_key(value: Scalar) -> str:
    if value is None:
        raise ValueError("a key is null; quote it")
    return str(value).lower() if isinstance(value, bool) else str(value)
