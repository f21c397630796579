"""Reads manifests to the same values as kubectl does, and keeps each field's line."""

import json
import math
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml.composer import Composer, ComposerError
from yaml.resolver import BaseResolver

from controller.api import tenant_yaml
from controller.api.schema import Fault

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
MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100
# The limit on a file's size with its aliases expanded. A value costs its length and a fixed sum.
MAX_EXPANDED = 2 * MAX_BYTES
_COST_OF_A_VALUE = 16
_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
_TOO_LARGE = f"expands to more than {MAX_EXPANDED >> 20} MiB"

_SEPARATOR = re.compile(r"^---(.*)$", re.MULTILINE)
_TAG = "tag:yaml.org,2002:"
_TYPES_OF_TAG: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "float": (int, float),
    "bool": (bool,),
    "null": (type(None),),
}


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

    def resolve(self, kind: type[yaml.Node], value: object, implicit: Any) -> str:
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


class UnreadableError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass(frozen=True, slots=True)
class Node:
    """A value, and the lines of its parts. A field's line is that of its key."""

    value: Any
    line: int
    parts: dict[str, "Node"] = field(default_factory=dict)
    size: int = _COST_OF_A_VALUE
    depth: int = 0

    def line_of(self, path: str) -> int:
        """The line of a path like `spec.containers[0].image`, or of its longest existing prefix."""
        node, rest = self, f".{path}"
        while True:
            # Keys may have dots in them, so the path cannot simply be split.
            steps = (
                (len(step), key)
                for key in node.parts
                for step in (f".{key}", f"[{key}]")
                if rest.startswith(step) and rest[len(step) : len(step) + 1] in ("", ".", "[")
            )
            length, key = max(steps, default=(0, ""))
            if not length:
                return node.line
            node, rest = node.parts[key], rest[length:]


class Reader:
    """For one file."""

    def __init__(self) -> None:
        # Likely mistakes that kubectl accepts silently, each with its line.
        self.remarks: list[tuple[int, Fault]] = []
        self._room = MAX_EXPANDED
        # A value that has an anchor is read only once, however many aliases refer to it.
        self._read: dict[yaml.Node, Node] = {}
        self._first_line = 1
        # The document's lines, if it has a character that only looks like a space.
        self._suspect_lines: list[str] = []

    def documents(self, data: bytes) -> Iterator[Node | UnreadableError]:
        """Yields an error in place of a bad document, and goes on to the next."""
        try:
            text = _decode(data)
            values = _json_values(text)
            chunks = [(c, line) for c, line, _ in values] if values else list(_chunks(text))
        except UnreadableError as error:
            yield error
            return
        for position, (chunk, line) in enumerate(chunks):
            try:
                node = self._json(*values[position]) if values else self._yaml(chunk, line)
                if node.value is not None:
                    yield node
            except UnreadableError as error:
                yield error
                if self._room < 0:
                    return

    def _json(self, text: str, line: int, value: Any) -> Node:
        if _is_too_deep(value):
            raise UnreadableError(line, _TOO_DEEP)
        with suppress(UnreadableError):
            # Only for the lines. YAML differs from JSON in tabs and in some escapes.
            node = self._yaml(re.sub(r"\\u[dD]", "\\\\u0", text).replace("\t", " "), line)
            return Node(value, line, node.parts)
        return Node(value, line)

    def _yaml(self, text: str, first_line: int) -> Node:
        self._read, self._first_line = {}, first_line
        self._suspect_lines = text.split("\n") if tenant_yaml.FALSE_SPACE.search(text) else []
        try:
            composer = BoundedComposer(text, self._room // _COST_OF_A_VALUE, MAX_DEPTH)
            root = composer.get_node() if composer.check_node() else None
            if composer.check_node():
                problem = "kubectl would drop this document: put --- and a line feed before it"
                raise UnreadableError(self._line_of(composer.peek_event()), problem)
            return self._node(root, 0, first_line) if root else Node(None, first_line)
        except LimitError as error:
            self._room = self._room if error.too_deep else -1
            problem = _TOO_DEEP if error.too_deep else _TOO_LARGE
            raise UnreadableError(first_line + error.line, problem) from None
        except yaml.MarkedYAMLError as error:
            if cause := tenant_yaml.cause_of(error, text, PARSER):
                line, problem = cause[0], f"it {cause[1]}"
            else:
                line = error.problem_mark.line if error.problem_mark else 0
                problem = ", ".join(filter(None, (error.problem, error.context)))
            raise UnreadableError(first_line + line, f"is not YAML: {problem}") from None
        except yaml.YAMLError as error:
            line = first_line + text.encode()[: getattr(error, "position", 0)].count(b"\n")
            raise UnreadableError(line, f"is not YAML: {str(error).splitlines()[0]}") from None

    def _node(self, composed: yaml.Node, depth: int, used_on: int) -> Node:
        """An alias has no line of its own, so `used_on` is that of the field or list it is in."""
        if node := self._read.get(composed):
            self._spend(node.size, depth + node.depth, used_on)
            return node
        line, room = self._line_of(composed), self._room
        is_scalar = isinstance(composed, yaml.ScalarNode)
        self._spend(_COST_OF_A_VALUE + len(composed.value) * is_scalar, depth, line)
        try:
            if is_scalar:
                value: Any = _scalar(composed.value, composed.tag)
                parts = {}
                if found := self._false_space(composed):
                    self.remarks.append((found[0], Fault("", found[1])))
            elif isinstance(composed, yaml.SequenceNode):
                items = [self._node(item, depth + 1, line) for item in composed.value]
                parts = {str(index): item for index, item in enumerate(items)}
                value = [item.value for item in items]
            else:
                parts = self._fields(composed, depth + 1)
                value = {key: part.value for key, part in parts.items()}
        except ValueError as error:
            raise UnreadableError(line, str(error)) from None
        height = max((part.depth + 1 for part in parts.values()), default=int(not is_scalar))
        node = self._read[composed] = Node(value, line, parts, room - self._room, height)
        return node

    def _fields(self, mapping: yaml.Node, depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        written = set()
        for composed_key, composed_value in mapping.value:
            line, is_plain = self._line_of(composed_key), composed_key.tag == PLAIN
            name = self._node(composed_key, depth, line).value
            # A false space in an unquoted key was meant as indentation, so the structure is wrong.
            if is_plain and (odd := self._false_space(composed_key)):
                raise UnreadableError(*odd)
            value = self._node(composed_value, depth, line)
            if is_plain and name == "<<":
                # Unlike in YAML's specification, a merge overrides the keys before it.
                fields |= _merged(value)
                continue
            if isinstance(name, dict | list):
                raise UnreadableError(line, "a key is not a plain value. Is it a template?")
            if (key := as_key(name)) in written:
                self.remarks.append((line, Fault(key, "is given twice; this one counts")))
            written.add(key)
            fields[key] = Node(value.value, line, value.parts, value.size, value.depth)
        return fields

    def _false_space(self, scalar: yaml.Node) -> tuple[int, str] | None:
        """The line and a message, if it has a false space. An escaped one is taken as intended."""
        if not self._suspect_lines or not tenant_yaml.FALSE_SPACE.search(scalar.value):
            return None
        start, end = scalar.start_mark, scalar.end_mark
        for number, line in enumerate(self._suspect_lines[start.line : end.line + 1], start.line):
            left = start.column if number == start.line else 0
            right = end.column if number == end.line else len(line)
            if found := tenant_yaml.FALSE_SPACE.search(line, left, right):
                return self._first_line + number, tenant_yaml.replace_it(found[0], found.end())
        return None

    def _line_of(self, marked: Any) -> int:
        return self._first_line + int(marked.start_mark.line)

    def _spend(self, size: int, depth: int, line: int) -> None:
        self._room -= size
        if self._room < 0:
            raise UnreadableError(line, _TOO_LARGE)
        if depth > MAX_DEPTH:
            raise UnreadableError(line, _TOO_DEEP)


def _decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise UnreadableError(1, f"is larger than {MAX_BYTES >> 20} MiB")
    # kubectl too puts U+FFFD for what is not valid.
    return data.decode(json.detect_encoding(data), "replace").replace("\r\n", "\n")


def _chunks(text: str) -> Iterator[tuple[str, int]]:
    """kubectl cuts at each line that starts with three dashes, before it parses anything."""
    start, line = 0, 1
    for separator in _SEPARATOR.finditer(text):
        chunk = text[start : separator.start()]
        yield chunk, line
        start, line = separator.end(), line + chunk.count("\n")
        if (rest := separator[1].strip()) and not rest.startswith("#"):
            raise UnreadableError(line, "only a comment may follow ---")
    yield text[start:], line


def _json_values(text: str) -> list[tuple[str, int, Any]]:
    """The text, line and value of each object. Empty unless the whole file is JSON."""
    decoder = json.JSONDecoder(parse_float=lambda s: as_sent(float(s)), parse_constant=int)
    values, end, line = [], 0, 1
    while found := re.compile(r"\S").search(text, end):
        line += text.count("\n", end, start := found.start())
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            return []
        if not isinstance(value, dict):
            return []
        values.append((text[start:end], line, value))
        line += text.count("\n", start, end)
    return values


def _is_too_deep(value: Any, depth: int = 0) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > MAX_DEPTH or any(_is_too_deep(item, depth + 1) for item in items)


def _scalar(text: str, tag: str) -> Scalar:
    if tag == PLAIN:
        return resolve(text)
    tag = tag.removeprefix(_TAG)
    if tag == "binary":
        return b64decode(text).decode(errors="replace")
    if tag not in _TYPES_OF_TAG:
        return text
    if type(value := resolve(text)) not in _TYPES_OF_TAG[tag]:
        raise ValueError(f"{text[:60]!r} is not a !!{tag}")
    return value


def _merged(source: Node) -> dict[str, Node]:
    sources = list(source.parts.values()) if isinstance(source.value, list) else [source]
    if not all(isinstance(each.value, dict) for each in sources):
        raise UnreadableError(source.line, "<< takes a mapping, or a list of them")
    return {key: part for each in reversed(sources) for key, part in each.parts.items()}
