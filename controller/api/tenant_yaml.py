"""Reads YAML that a tenant wrote, at a cost that follows its length, and explains its faults."""

import re
import unicodedata
from typing import Any

import yaml

# Web pages, chat programs and word processors put these into text that is copied from them.
_FALSE_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_INVISIBLE = "\u200b\u2060"
FALSE_SPACE = re.compile(f"[{_FALSE_SPACES}{_INVISIBLE}]")

_AS_MEANT = str.maketrans(_FALSE_SPACES, " " * len(_FALSE_SPACES), _INVISIBLE)
# In the indentation, or next to an indicator that needs a real space.
_IN_SYNTAX = re.compile(rf"^[^#]*?(?:^[ -]*|[:,\]}}\"'] *)({FALSE_SPACE.pattern})")
_TAB_IN_INDENTATION = re.compile(r"[ -]*\t")


def load_plain(text: str, max_depth: int, what: str) -> Any:
    """Raises ValueError, YAMLError, and whatever a tagged value leads to."""
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > max_depth:
            raise ValueError(f"it has an alias, or is nested deeper than any {what} is")
    return yaml.safe_load(text)


def cause_of(error: yaml.YAMLError, text: str, loader: type) -> tuple[int, str] | None:
    """The line, from 0, and words for it, if a syntax error comes from how the text was pasted."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return None
    lines, at = text.split("\n"), error.problem_mark.line
    if FALSE_SPACE.search(text) and _parses_beyond(text.translate(_AS_MEANT), at, loader):
        # The parser may notice only many lines later, and one in a value is harmless to it.
        for find in (_IN_SYNTAX.search, FALSE_SPACE.search):
            for number, line in enumerate(lines):
                if found := find(line):
                    return number, replace_it(found[0][-1], found.end())
    line, column = "".join(lines[at : at + 1]), error.problem_mark.column
    if _TAB_IN_INDENTATION.match(line) or line[column : column + 1] == "\t":
        return at, "has a tab where YAML allows only spaces; replace it with spaces"
    if line.lstrip().startswith("```"):
        return at, "has a ``` fence of Markdown's; remove that line"
    return None


def replace_it(character: str, column: int) -> str:
    fix = "remove it" if character in _INVISIBLE else "replace it with a plain space"
    name = unicodedata.name(character).lower()
    article = "an" if name[0] in "aeiou" else "a"
    return f"has {article} {name} (U+{ord(character):04X}) in column {column}; {fix}"


def _parses_beyond(text: str, line: int, loader: type) -> bool:
    depth = 0
    try:
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            # The parser's time grows with the square of the depth.
            if depth > 1000 or (event.start_mark and event.start_mark.line > line + 1):
                break
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        return mark is not None and bool(mark.line > line)
    return True
