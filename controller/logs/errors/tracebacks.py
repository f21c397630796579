"""Reads Python's tracebacks out of a log, and finds the true cause in a chain of exceptions.

The tracebacks of several ranks may be interleaved.
"""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise

import msgspec

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.errors.logged_error import Certainty, LoggedError, classify
from controller.logs.lines import LogLine, is_from_library, is_progress, is_warning, lazy_regex

# Python's own form, and that of the rich library.
_FRAME = lazy_regex(
    r' {1,12}+File "(?P<path>[^"]{1,500}+)", line (?P<line>\d{1,9})'
    r"(?:(?P<comma>,?) in (?P<function>\S++))?"
    r"|│ (?P<rich_path>[^\s:]{1,500}+):(?P<rich_line>\d{1,9}) in (?P<rich_function>\S++)"
)
_LIBRARY = lazy_regex(r"(?:site|dist)-packages/|/lib(?:64)?/python\d|^<frozen |\.(?:pyx|pxi)$")

_HEADER = "Traceback (most recent call last)"
_EXCEPTION = lazy_regex(r"((?:[A-Za-z_][\w<>]*+\.)*+_?[A-Za-z]\w*+)(:(?: |$)|$)")
_EXCEPTION_NAME = lazy_regex(r"(?:Error|Exception|Interrupt|Exit|Group|Iteration)$")
# The margin of an exception group.
_MARGIN = lazy_regex(r" {2,20}+[|+](?: |$)")
_IGNORED = ("Exception ignored ", "--- Logging error ---", "Error in atexit")
# An exception's message is written all at once, so a later line is not part of it.
_MESSAGE_SECONDS = 0.25
_MESSAGE_LINES = 60
# A traceback is written in pieces, and its source lines may come from a slow volume.
_FRAME_SECONDS = 5.0

# These say only that a child failed, or that the process was told to stop.
_WRAPPERS = ("ChildFailedError", "SignalException", "ProcessExitedException", "KeyboardInterrupt")
# Code often catches these on purpose, in order to try something else.
_PROBES = frozenset(
    {
        *("AttributeError", "FileNotFoundError", "ImportError", "IndexError", "KeyError"),
        *("ModuleNotFoundError", "StopIteration", "_queue.Empty", "queue.Empty"),
    }
)
# These quote the program's own data, which may contain any words, so they are not classified.
_PLAIN_BUGS = frozenset({"AttributeError", "IndexError", "KeyError", "NameError", "TypeError"})
# An exception's name that is longer is shown without its module, to leave room for its message.
_LONG_NAME = 32
# A frame's own line, its source, and the carets under that.
_FRAME_LINES = 3
_OUTERMOST = ("<module>", "_run_module_as_main", "")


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


class Link(Enum):
    """How an exception is tied to the one printed before it."""

    # It was raised `from` the earlier one.
    CAUSE = auto()
    # It was raised while the earlier one was being handled.
    CONTEXT = auto()
    # The earlier one only wraps it, to pass it on from a worker process or in a group.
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
    # The first line has the name. The lines after it may be unrelated output.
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
        # How many other ranks began a traceback while this one was open. No prefix tells their
        # frames apart, so each of their exceptions gets all the frames.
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
        # An exception may have any name, but other output can also land inside a traceback. So
        # accept only a word that is spelt like a class.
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


def error_of(chain: Sequence[Traceback]) -> LoggedError | None:
    """None if Python ignored the exception, or if it says only that a process was stopped."""
    if any(each.is_ignored for each in chain):
        return None
    raised = [each for each in chain if not each.name.endswith(_WRAPPERS)]
    following = [*(each.link for each in raised[1:]), None]
    own = [each for each, link in zip(raised, following, strict=False) if link != Link.CARRIED]
    # An exception that is raised while the process is being stopped did not cause the stop.
    if not own or chain[0].name.endswith(_WRAPPERS):
        return None
    cause = _true_cause(own)
    # A cause's own stack reaches only up to the handler, which may be inside a library.
    locations = (location_of(_stack(each)) for each in (cause, *reversed(chain)))
    return LoggedError(
        error_class=_class_of(cause) or "Exception",
        certainty=_certainty(chain),
        line=cause.message[0],
        text=_statement(cause),
        first=chain[0].first.number,
        last=chain[-1].message[-1].number,
        location=next(filter(None, locations), ""),
        rank=cause.message[0].rank,
    )


def _true_cause(chain: Sequence[Traceback]) -> Traceback:
    """The first exception, unless the code expected that one."""
    for raised, following in pairwise(chain):
        error_class, next_class = _class_of(raised), _class_of(following)
        is_internal = all(frame.is_library for frame in raised.frames)
        if error_class is None and is_internal:
            continue  # A library turned it into an error that says more.
        is_probe = raised.name in _PROBES and (len(raised.frames) == 1 or is_internal)
        next_is_secondary = next_class is not None and ERROR_CLASSES[next_class].is_secondary
        if not (is_probe and following.link is Link.CONTEXT and not next_is_secondary):
            return raised
    return chain[-1]


def _class_of(raised: Traceback) -> str | None:
    if raised.name in _PLAIN_BUGS:
        return None
    # Libraries write messages of several lines. Other exceptions are taken to have one line.
    is_multiline = "." in raised.name or raised.name in ("RuntimeError", "OSError")
    message = raised.message if is_multiline else raised.message[:1]
    found = classify(without_margin(line.text) for line in message)
    # A cut-off file fails in many ways, such as "EOFError: Ran out of input".
    is_loading = any(
        frame.function == "load" and frame.path.endswith("torch/serialization.py")
        for frame in raised.frames
    )
    return found or ("BadCheckpoint" if is_loading else None)


def _stack(raised: Traceback) -> list[Frame]:
    quoted = (parse_frame(line.text) for line in raised.message)
    return [*raised.frames, *filter(None, quoted)]


def _statement(raised: Traceback) -> str:
    """The exception's line, with the next one if it only introduces that."""
    text = without_margin(raised.message[0].body)
    if len(raised.name) > _LONG_NAME:
        text = text.removeprefix(raised.name[: raised.name.rfind(".") + 1])
    # TensorFlow quotes a stack first.
    details = (line for line in raised.message[1:] if not line.text.startswith(("  ", "Detected")))
    detail = next(details, None)
    return f"{text} {detail.body}" if detail and text.endswith(":") else text


def _certainty(chain: Sequence[Traceback]) -> Certainty:
    outer = next((each for each in reversed(chain) if each.link != Link.CARRIED), chain[0])
    if "[rank" in outer.first.prefix:
        return Certainty.FATAL  # PyTorch adds the prefix in its hook for uncaught exceptions.
    if outer.first.number < _FRAME_LINES and not outer.has_header:
        return Certainty.TOP_LEVEL  # The log begins inside this traceback.
    # A handler's traceback begins at the frame that caught the exception.
    is_from_top = not outer.frames or outer.frames[0].function in _OUTERMOST
    return Certainty.TOP_LEVEL if is_from_top else Certainty.CAUGHT
