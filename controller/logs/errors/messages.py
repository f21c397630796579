"""Finds the errors that come without a Python traceback: crashes, and plain messages."""

from collections.abc import Container, Iterator, Sequence
from itertools import takewhile

from controller.logs.errors.logged_error import Certainty, LoggedError, classify
from controller.logs.errors.tracebacks import Frame, exception_name, location_of, parse_frame
from controller.logs.lines import MAX_SEARCHED, LogLine, is_warning, lazy_regex

_NATIVE_CRASH = lazy_regex(
    r"terminate called |\[?F\d{4} |[\d:. -]{19,30}: F |\S{1,100}+ \S{1,300}+ .{0,200}Assertion `"
    r"|Segmentation fault|Illegal instruction|Bus error|double free or corruption"
)
_MPI_CRASH = lazy_regex(r"\[([\w.-]{1,253}+):\d{1,8}\] (?=Signal: |\*\*\* An error occurred in )")
# Open MPI puts its own messages between two such lines.
_MPI_RULE = "-" * 74
_ERROR = lazy_regex(r"(?i:error|fatal|panic): \S|.{0,60}\b(?:FATAL|CRITICAL)\b")
_NOT_AN_ERROR = lazy_regex(r"\[?I\d{3,4} |[\d:. -]{19,30}: I |.{0,100}\b(?:INFO|DEBUG)\b|    ")
# The time and the source file that a C++ logger puts first.
_SOURCE = lazy_regex(r"^\[?[EF]\d{3,4} [^\]]{1,200}+\] ?|^[\d:. -]{19,30}: [EF] [^\]]{1,200}+\] ")
# How many lines may say what a crash was, and how many may belong to its report.
_DETAIL_LINES = 8
_REPORT_LINES = 100
# Plain messages are sought only in the last lines, since the program survived any earlier one.
_LAST_LINES = 100


def find_messages(lines: Sequence[LogLine], taken: Container[int]) -> Iterator[LoggedError]:
    """`taken` has the numbers of the lines that are part of a traceback or a launcher's report."""
    free = [line for line in lines if line.text and line.number not in taken]
    resume = 0
    for index, line in enumerate(free):
        if line.number < resume:
            continue
        following = lines[line.number + 1 : line.number + _REPORT_LINES]
        if line.text.startswith("Fatal Python error: "):
            error: LoggedError | None = _python_crash(line, following)
        elif label := _MPI_CRASH().match(line.text):
            error = _mpi_crash(line, following, label[0], host=label[1])
        elif _NATIVE_CRASH().match(line.text):
            before = lines[max(0, line.number - _REPORT_LINES) : line.number]
            error = _native_crash(before, line, following)
        elif line.text.startswith(_MPI_RULE):
            error = _mpi_message(following)
        else:
            error = _plain_message(line) if len(free) - index <= _LAST_LINES else None
        if error:
            resume = error.last + 1
            yield error


def _plain_message(line: LogLine) -> LoggedError | None:
    if _NOT_AN_ERROR().match(line.text):
        return None
    error_class = classify([line.text])
    if not error_class and (exception_name(line.text) or _ERROR().match(line.text)):
        error_class = "Exception"
    if not error_class or is_warning(line):
        return None
    text, number = _SOURCE().sub("", line.body), line.number
    return LoggedError(error_class, Certainty.MESSAGE, line, text, number, number, rank=line.rank)


def _mpi_message(following: Sequence[LogLine]) -> LoggedError | None:
    """A message of Open MPI's, which wraps its sentences wherever they reach the margin."""
    box = list(takewhile(lambda line: not line.text.startswith(_MPI_RULE), following))
    if not box or len(box) == len(following) or box[-1].seconds_after(box[0]) > 1:
        return None
    opening = box[:_DETAIL_LINES]
    text = " ".join(line.body for line in opening)
    error_class = classify([text[:MAX_SEARCHED]])
    if not error_class or any(is_warning(line) for line in opening):
        return None
    return LoggedError(error_class, Certainty.MESSAGE, box[0], text, box[0].number, box[-1].number)


def _mpi_crash(first: LogLine, following: Sequence[LogLine], label: str, host: str) -> LoggedError:
    report = [first, *takewhile(lambda line: line.text.startswith(label), following)]
    error_class = classify(line.text for line in report[:_DETAIL_LINES]) or "Crash"
    # An MPI error's first line names only the call.
    stated = [first, *(line for line in report[1:] if "MPI_ERR_" in line.text)][:2]
    text = ": ".join(line.body.removeprefix(label).removeprefix("*** ") for line in stated)
    span = first.number, report[-1].number
    return LoggedError(error_class, Certainty.FATAL, first, text, *span, rank=first.rank, host=host)


def _native_crash(
    before: Sequence[LogLine], first: LogLine, following: Sequence[LogLine]
) -> LoggedError:
    def belongs(line: LogLine) -> bool:
        is_detail = first.text.startswith("terminate") or line.text.startswith(" ")
        is_near = line.prefix == first.prefix and line.seconds_after(first) < 1
        return is_detail and is_near and not line.text.startswith(("-----", "Traceback"))

    report = [first, *takewhile(belongs, following[:_DETAIL_LINES])]
    stated = next((line for line in report if line.text.startswith("  what():")), first)
    error_class = classify(line.text for line in report) or "Crash"
    text = _SOURCE().sub("", stated.body).removeprefix("  what():").strip() or first.body
    rank = first.rank
    if rank is None:
        # PyTorch logs an error under its rank before it aborts. The "[Rank N]" inside the
        # message is no help: it counts within one process group.
        rank = next((line.rank for line in reversed(before) if text[:200] in line.text), None)
    span = first.number, report[-1].number
    return LoggedError(error_class, Certainty.FATAL, stated, text, *span, rank=rank)


def _python_crash(first: LogLine, following: Sequence[LogLine]) -> LoggedError:
    """faulthandler lists each thread's stack, innermost frame first."""
    frames: list[Frame] = []
    last, is_current = first.number, False
    for line in following:
        if line.text.startswith(("Current thread", "Stack (most", "Thread 0x")):
            is_current = not line.text.startswith("Thread")
        elif frame := parse_frame(line.text):
            frames += [frame] if is_current else []
        elif line.text:
            break
        last = line.number
    location = location_of(frames[::-1])
    return LoggedError(
        "Crash", Certainty.FATAL, first, first.body, first.number, last, location, first.rank
    )
