"""The frames of a Python stack, and which of them to point the user at."""

from collections.abc import Sequence

import msgspec

from controller.logs.lines import lazy_regex

# Python's own form, and that of the rich library.
_FRAME = lazy_regex(
    r' {1,12}+File "(?P<path>[^"]{1,500}+)", line (?P<line>\d{1,9})'
    r"(?:(?P<comma>,?) in (?P<function>\S++))?"
    r"|│ (?P<rich_path>[^\s:]{1,500}+):(?P<rich_line>\d{1,9}) in (?P<rich_function>\S++)"
)
_LIBRARY = lazy_regex(r"(?:site|dist)-packages/|/lib(?:64)?/python\d|^<frozen |\.(?:pyx|pxi)$")


class Frame(msgspec.Struct, frozen=True):
    path: str
    line: int
    # Empty for the place of a syntax error.
    function: str
    # True if faulthandler printed it, which lists frames innermost first and no exception.
    is_dumped: bool = False

    @property
    def is_library(self) -> bool:
        return bool(_LIBRARY().search(self.path))


def parse_frame(text: str) -> Frame | None:
    found = _FRAME().match(text)
    if not found:
        return None
    function = found["function"] or found["rich_function"] or ""
    path, line = found["path"] or found["rich_path"], found["line"] or found["rich_line"]
    return Frame(path, int(line), function, is_dumped=found["comma"] == "")


def location_of(frames: Sequence[Frame]) -> str:
    """The innermost frame that is not a library's, as in "train.py:8". Outermost first."""
    own = [frame for frame in frames if not frame.is_library]
    # Code that was generated and then executed has a name such as <string>, and no file to open.
    best = [frame for frame in own if not frame.path.startswith("<")] or own
    return f"{best[-1].path.rpartition('/')[2]}:{best[-1].line}" if best else ""
