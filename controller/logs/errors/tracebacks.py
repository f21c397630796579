"""Reads Python's tracebacks out of a log, in which those of several ranks may be interleaved."""

from collections.abc import Sequence
from enum import Enum, auto

import msgspec

from controller.logs.errors.frames import Frame, parse_frame
from controller.logs.lines import LogLine, is_from_library, is_progress, is_warning, lazy_regex

_HEADER = "Traceback (most recent call last)"
_EXCEPTION = lazy_regex(r"((?:[A-Za-z_][\w<>]*+\.)*+_?[A-Za-z]\w*+)(:(?: |$)|$)")
_EXCEPTION_NAME = lazy_regex(r"(?:Error|Exception|Interrupt|Exit|Group|Iteration)$")
# The margin of an exception group.
_MARGIN = lazy_regex(r" {2,20}+[|+](?: |$)")
_IGNORED = ("Exception ignored ", "--- Logging error ---", "Error in atexit")
# A message is written at once, so a later line is something else.
_MESSAGE_SECONDS = 0.25
_MESSAGE_LINES = 60
# A traceback is written in pieces, and its source lines may come from a slow volume.
_FRAME_SECONDS = 5.0


class Link(Enum):
    """How an exception is tied to the one printed before it."""

    # It was raised `from` that one.
    CAUSE = auto()
    # It was raised while that one was being handled.
    CONTEXT = auto()
    # That one only carries it, from a worker process or in a group.
    CARRIED = auto()


class Traceback(msgspec.Struct):
    """One exception, and its stack."""

    first: LogLine
    link: Link | None = None
    # True if Python said that it carried on.
    is_ignored: bool = False
    # Outermost first.
    frames: list[Frame] = []
    # As in "torch.OutOfMemoryError".
    name: str = ""
    # Begins with the line that has the name. The rest may or may not belong to it.
    message: list[LogLine] = []

    @property
    def has_header(self) -> bool:
        return _HEADER in self.first.text


def read_chains(lines: Sequence[LogLine]) -> list[list[Traceback]]:
    """Each chain of exceptions, in the order printed."""
    readers: dict[str, _Reader] = {}
    chains: list[list[Traceback]] = []
    for line in lines:
        key = line.prefix.rstrip()
        if key not in readers:
            readers[key] = _Reader(chains)
        readers[key].read(line)
    return chains


def exception_name(text: str) -> str | None:
    """The name at the start of a line that reads like "KeyError: 'x'"."""
    found = _EXCEPTION().match(text)
    return found[1] if found and _EXCEPTION_NAME().search(found[1]) else None


def without_margin(text: str) -> str:
    margin = _MARGIN().match(text)
    return text[margin.end() :] if margin else text


class _Reader:
    """Reads the lines that have one prefix."""

    def __init__(self, chains: list[list[Traceback]]) -> None:
        self._chains = chains
        self._chain: list[Traceback] = []
        # The traceback that has no exception yet, and the one whose message may go on.
        self._open: Traceback | None = None
        self._closed: Traceback | None = None
        self._last_frame: LogLine | None = None
        # How many more ranks began a traceback while one was open. With no prefix to tell their
        # frames apart, they share them.
        self._others = 0
        # What the lines since the last traceback say about the next one.
        self._link: Link | None = None
        self._is_ignored = False

    def read(self, line: LogLine) -> None:
        text = without_margin(line.text)
        if self._last_frame and line.seconds_after(self._last_frame) > _FRAME_SECONDS:
            # It was a stack with no exception, as traceback.print_stack writes it.
            self._open, self._last_frame, self._others = None, None, 0
        if _HEADER in text:
            self._begin(line, text)
        elif text.startswith("The above exception was the direct cause"):
            self._link, self._closed = Link.CAUSE, None
        elif text.startswith("During handling of the above exception"):
            self._link, self._closed = Link.CONTEXT, None
        elif text.startswith(_IGNORED):
            self._is_ignored, self._closed = True, None
        elif (frame := parse_frame(text)) and not (frame.is_dumped or self._quotes_a_stack()):
            # There is no header before a syntax error, or if the log begins inside a traceback.
            self._open = self._open or self._new(line)
            self._open.frames.append(frame)
            self._last_frame = line
        elif self._open and (name := self._name_in(text)):
            self._end(self._open, name, line)
        elif self._closed:
            self._extend(self._closed, line, text)

    def _begin(self, line: LogLine, text: str) -> None:
        carrier = self._closed
        if carrier and (
            text.startswith("Original ")
            or carrier.name.endswith(("ExceptionGroup", "ProcessRaisedException"))
        ):
            self._link = Link.CARRIED
        if self._open and self._open.has_header:
            self._others += 1
        else:
            self._open = self._new(line)
        self._last_frame = line

    def _new(self, line: LogLine) -> Traceback:
        traceback = Traceback(line, self._link, self._is_ignored)
        self._link, self._is_ignored, self._closed = None, False, None
        return traceback

    def _name_in(self, text: str) -> str | None:
        if name := exception_name(text):
            return name
        # Any class can be raised, but other output can land inside a traceback too.
        found = _EXCEPTION().match(text)
        if found and self._open and self._open.frames:
            last = found[1].rpartition(".")[2].lstrip("_")
            is_class = last[0].isupper() and not last.isupper()
            is_camel_case = is_class and not last[1:].islower()
            if is_camel_case or ("." in found[1] and (is_class or last.endswith("error"))):
                return found[1]
        return None

    def _end(self, traceback: Traceback, name: str, line: LogLine) -> None:
        traceback.name, traceback.message = name, [line]
        if not (traceback.link and self._chain):
            self._chain = []
            self._chains.append(self._chain)
        self._chain.append(traceback)
        self._open, self._closed = None, traceback
        if self._others:
            self._others -= 1
            self._open = Traceback(traceback.first, frames=list(traceback.frames))

    def _quotes_a_stack(self) -> bool:
        """TensorFlow's messages quote the stack at which the failed operation was defined."""
        return bool(self._closed and "Graph execution error" in self._closed.message[0].text)

    def _extend(self, traceback: Traceback, line: LogLine, text: str) -> None:
        if (
            line.seconds_after(traceback.message[0]) > _MESSAGE_SECONDS
            or len(traceback.message) >= _MESSAGE_LINES
            or (is_progress(line) and not text.startswith(" "))
            or is_from_library(line)
        ):
            self._closed = None
        elif text and not is_warning(line):
            traceback.message.append(line)
