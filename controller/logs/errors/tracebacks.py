"""Reads Python's tracebacks out of a log, in which those of several ranks may be interleaved."""

from collections.abc import Sequence
from enum import Enum, auto

import msgspec

from controller.logs.lines import LogLine, is_from_library, is_progress, is_warning, lazy_regex

# Python's own form, which loguru marks with an arrow, and that of the rich library.
_FRAME = lazy_regex(
    r'(?:> | {0,12}+)File "(?P<path>[^"]{1,500}+)", line (?P<line>\d{1,9})'
    r"(?:(?P<comma>,?) in (?P<function>\S++))?"
    r"|│ (?P<rich_path>[^\s:]{1,500}+):(?P<rich_line>\d{1,9}) in (?P<rich_function>\S++)"
)
_LIBRARY = lazy_regex(
    r"(?:site|dist)-packages/|/lib(?:64)?/python\d|^<frozen |\.(?:pyx|pxi)$|/trainwarden_\w+\.py$"
)

_HEADER = "Traceback (most recent call last)"
# A distributed checkpoint's exception quotes a traceback for each rank that failed.
_OF_RANK = lazy_regex(r"\): \(RANK (\d{1,7})\)")
# Ray puts the type that it passes on in brackets.
_EXCEPTION = lazy_regex(
    r"((?:[A-Za-z_][\w<>]*+\.)*+_?[A-Za-z]\w*+)(?:(?<=Error)\([\w.()]{1,200}+)?(:(?: |$)|$)"
)
_EXCEPTION_NAME = lazy_regex(r"(?:Error|Exception|Interrupt|Exit|Group|Iteration)$")
# Python writes the name, the colon and the message apart, so ranks that fail at once mix them up.
_REPEATED_NAME = lazy_regex(r"^([\w.]{1,100}?(?:Error|Exception))(?:\1|: (?=\1|: ))++(?:: )?")
# NCCL's results are spelt like exceptions, but are part of a message.
_NCCL_RESULT = lazy_regex(r"nccl[A-Z]\w*+: ")
# The margin of an exception group.
_MARGIN = lazy_regex(r" {2,20}+[|+](?: |$)")
_IGNORED = ("Exception ignored ", "--- Logging error ---", "Error in atexit")
# An exception's message is written all at once, so a later line is not part of it.
_MESSAGE_SECONDS = 0.25
# TensorFlow's messages quote whole stacks, whose lines do not count.
_MESSAGE_LINES = 60
# A traceback is written in pieces, and its source lines may come from a slow volume.
_FRAME_SECONDS = 5.0
# Ranks whose frames are mixed each get this many of the outermost and of the innermost.
_SHARED_FRAMES = 100


class Frame(msgspec.Struct, frozen=True):
    path: str
    line: int
    # Empty for the place of a syntax error.
    function: str
    # True if faulthandler printed it, which lists frames innermost first and no exception.
    is_dumped: bool
    is_library: bool


def parse_frame(text: str) -> Frame | None:
    found = _FRAME().match(text)
    if not found:
        return None
    function = found["function"] or found["rich_function"] or ""
    path, line = found["path"] or found["rich_path"], found["line"] or found["rich_line"]
    path = path.replace("\\", "/")  # Windows writes its paths with backslashes.
    return Frame(path, int(line), function, found["comma"] == "", bool(_LIBRARY().search(path)))


def location_of(frames: Sequence[Frame]) -> str:
    """The innermost frame that is not a library's, as in "train.py:8". Outermost first."""
    own = [frame for frame in frames if not frame.is_library]
    # Code that was generated and then executed has a name such as <string>, and no file to open.
    best = [frame for frame in own if not frame.path.startswith("<")] or own
    return f"{best[-1].path.rpartition('/')[2]}:{best[-1].line}" if best else ""


class Link(Enum):
    """How an exception is tied to the one printed before it."""

    # It was raised `from` the earlier one.
    CAUSE = auto()
    # It was raised while the earlier one was being handled.
    CONTEXT = auto()
    # The earlier one only wraps it, to pass it on from a worker process or in a group.
    CARRIED = auto()
    # Both were passed on by the same wrapper, from different ranks.
    BESIDE = auto()


class Traceback(msgspec.Struct):
    """One exception, and its stack."""

    first: LogLine
    link: Link | None = None
    # True if Python said that it carried on.
    is_ignored: bool = False
    # Outermost first.
    frames: list[Frame] = []
    # True if the innermost frame is at a `raise`, so the code meant to raise it.
    is_deliberate: bool = False
    # As in "torch.OutOfMemoryError".
    name: str = ""
    # The first line has the name. The lines after it may be unrelated output.
    message: list[LogLine] = []

    @property
    def has_header(self) -> bool:
        return _HEADER in self.first.text

    @property
    def rank(self) -> int | None:
        named = _OF_RANK().search(self.first.text)
        return int(named[1]) if named else self.message[0].rank


def read_chains(lines: Sequence[LogLine]) -> list[list[Traceback]]:
    """Each chain of exceptions, in the order printed."""
    readers: dict[tuple[str, str], _Reader] = {}
    chains: list[list[Traceback]] = []
    for line in lines:
        if line.source not in readers:
            readers[line.source] = _Reader(chains)
        readers[line.source].read(line)
    return chains


def exception_name(text: str) -> str | None:
    """The name at the start of a line that reads like "KeyError: 'x'"."""
    found = _EXCEPTION().match(text)
    is_name = found and _EXCEPTION_NAME().search(found[1]) and not _NCCL_RESULT().match(text)
    return found[1] if found and is_name else None


def as_written(text: str) -> str:
    """The line without the margin of an exception group, and without other ranks' names in it."""
    if margin := _MARGIN().match(text):
        return text[margin.end() :]
    return _REPEATED_NAME().sub(r"\1: ", text, count=1)


class _Reader:
    """Reads the lines of one source."""

    def __init__(self, chains: list[list[Traceback]]) -> None:
        self._chains = chains
        self._chain: list[Traceback] = []
        # The traceback that has no exception yet, and the one whose message may go on.
        self._open: Traceback | None = None
        self._closed: Traceback | None = None
        self._message_lines = 0
        self._last_frame: LogLine | None = None
        # How many other ranks began a traceback while this one was open. No prefix tells their
        # frames apart, so each of their exceptions gets all the frames.
        self._others = 0
        # What the lines since the last traceback say about the next one.
        self._link: Link | None = None
        self._is_ignored = False

    def read(self, line: LogLine) -> None:
        text = as_written(line.text)
        if self._last_frame and line.seconds_after(self._last_frame) > _FRAME_SECONDS:
            # It was a stack with no exception, as traceback.print_stack writes it.
            self._open, self._last_frame, self._others = None, None, 0
        if _HEADER in text:
            if self._open and (name := exception_name(text)):
                # The exception's message begins with the traceback of another one.
                self._end(self._open, name, line)
                self._link = Link.CARRIED
            self._begin(line, text)
        elif text.startswith("The above exception was the direct cause"):
            self._link, self._closed = Link.CAUSE, None
        elif text.startswith("During handling of the above exception"):
            self._link, self._closed = Link.CONTEXT, None
        elif text.startswith(_IGNORED):
            self._is_ignored, self._closed = True, None
        elif (frame := parse_frame(text)) and not (frame.is_dumped or self._quotes_a_stack()):
            self._add(frame, line)
        elif self._open and (name := self._name_in(text)):
            self._end(self._open, name, line)
        elif self._closed:
            self._extend(self._closed, line, text)
        elif self._open and text.lstrip().startswith("raise "):
            self._open.is_deliberate = True

    def _begin(self, line: LogLine, text: str) -> None:
        carrier = self._closed
        if _OF_RANK().search(text):
            is_first = not self._chain or self._chain[-1].name.endswith("CheckpointException")
            self._link = Link.CARRIED if is_first else Link.BESIDE
        elif carrier and (
            text.startswith("Original ")
            or carrier.name.endswith(("ExceptionGroup", "ProcessRaisedException"))
            or carrier.message[-1].text.endswith(("following error:", "Error Snippet]:"))
        ):
            self._link = Link.CARRIED
        if self._open and self._open.has_header:
            self._others += 1
        else:
            self._open = self._new(line)
        self._last_frame = line

    def _add(self, frame: Frame, line: LogLine) -> None:
        # There is no header before a syntax error, before the stack of a Ray task, or if the log
        # begins inside a traceback.
        if self._open is None:
            if self._closed and "ray::" in self._closed.message[-1].text:
                self._link = Link.CARRIED
            self._open = self._new(line)
        self._open.frames.append(frame)
        self._open.is_deliberate = False
        self._last_frame = line

    def _new(self, line: LogLine) -> Traceback:
        traceback = Traceback(line, self._link, self._is_ignored)
        self._link, self._is_ignored, self._closed = None, False, None
        return traceback

    def _name_in(self, text: str) -> str | None:
        if name := exception_name(text):
            return name
        # Another rank's indentation may have landed before the name.
        if ": " in text and (name := exception_name(text.lstrip())):
            return name
        # An exception may have any name, but other output can also land inside a traceback. So
        # accept only a word that is spelt like a class.
        found = _EXCEPTION().match(text)
        if found and self._open and self._open.frames:
            last = found[1].rpartition(".")[2].lstrip("_")
            is_class = last[0].isupper() and not last.isupper()
            is_camel_case = is_class and not last[1:].islower()
            is_lower_case_error = last.endswith(("error", "timeout"))
            if is_camel_case or ("." in found[1] and (is_class or is_lower_case_error)):
                return found[1]
        return None

    def _end(self, traceback: Traceback, name: str, line: LogLine) -> None:
        traceback.name, traceback.message = name, [line]
        if not (traceback.link and self._chain):
            self._chain = []
            self._chains.append(self._chain)
        self._chain.append(traceback)
        self._open, self._closed, self._message_lines = None, traceback, 1
        if self._others:
            self._others -= 1
            outer, inner = traceback.frames[:_SHARED_FRAMES], traceback.frames[_SHARED_FRAMES:]
            self._open = Traceback(traceback.first, frames=outer + inner[-_SHARED_FRAMES:])

    def _quotes_a_stack(self) -> bool:
        """TensorFlow's messages quote the stack at which the failed operation was defined."""
        headline = self._closed.message[0].text if self._closed else ""
        return "Graph execution error" in headline or headline.endswith("in user code:")

    def _extend(self, traceback: Traceback, line: LogLine, text: str) -> None:
        is_indented = text.startswith(" ")
        is_announced = traceback.message[-1].text.endswith("Last error:")
        if (
            line.seconds_after(traceback.message[0]) > _MESSAGE_SECONDS
            or self._message_lines >= _MESSAGE_LINES
            or (is_progress(line) and not (is_indented or is_announced or self._quotes_a_stack()))
            or is_from_library(line)
        ):
            self._closed = None
        elif text and not is_warning(line):
            traceback.message.append(line)
            self._message_lines += not is_indented
