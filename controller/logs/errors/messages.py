"""Finds the errors that come without a Python traceback: crashes, and plain messages."""

from collections.abc import Container, Iterator, Sequence
from itertools import takewhile

from controller.logs.errors.chains import is_mistake, says_only_that_another_died
from controller.logs.errors.headlines import cause_under
from controller.logs.errors.logged_error import Certainty, LoggedError
from controller.logs.errors.phrases import classify, guess_class
from controller.logs.errors.tracebacks import (
    Frame,
    as_written,
    exception_name,
    location_of,
    parse_frame,
)
from controller.logs.lines import MAX_SEARCHED, LogLine, is_from_library, is_warning, lazy_regex

# What a shell says of a child that a signal has ended, with or without the script's line.
_BY_SHELL = r"(?:.{0,300}: line \d{1,7}: +\d{1,10} |\[\d{1,3}\][ +-]++(?:\d{1,10} )?)?"
_KILLED = lazy_regex(rf"{_BY_SHELL}Killed(?:$|  | (?=python|torchrun|/))")
_NATIVE_CRASH = lazy_regex(
    rf"{_BY_SHELL}(?:Segmentation fault|Illegal instruction|Bus error|Floating point exception"
    r"|Aborted(?:$|  | \(core))"
    # C++ itself, and the fatal level of its loggers.
    r"|terminate called |pure virtual method called|LLVM ERROR: |Fatal error in P?MPI_"
    r"|\[?F\d{4} |\[F\d{0,3} |(?:[\d:. -]{19,30}: )?F \S{1,300}:\d|\[[\d:, -]{19,30} C \d"
    r"|\S{1,100}+ \S{1,300}+ (?!.{0,300}thread: \[).{0,200}Assertion `"
    # The C library's allocator, and handlers of signals.
    r"|double free or corruption|corrupted (?:size|double)|(?:free|malloc|munmap_chunk)\(\): "
    r"|\*\*\* (?:stack smashing|SIG(?:SEGV|ABRT|BUS|ILL|FPE) )|.{0,100} Caught signal (?:7|11) "
    # ROCm's runtime and NCCL's watchdog abort the process.
    r"|Memory access fault by GPU|HW Exception by GPU|.{0,200} aborting with error ?: HSA_"
    r"|\[E.{0,300} watchdog thread terminated with exception"
)
_MPI_CRASH = lazy_regex(r"\[([\w.-]{1,253}+):\d{1,8}\] (?=Signal: |\*\*\* An error occurred in )")
# Open MPI puts its own messages between two such lines.
_MPI_RULE = "-" * 74
_BY_SCHEDULER = lazy_regex(r".{0,40}?(?:slurmstepd|srun: |error: \*\*\* |error: Detected |PBS: )")
_SCHEDULERS_VERDICTS = ("OutOfMemory", "TimeLimit", "Terminated")
_ERROR = lazy_regex(r"(?i:error|fatal|panic): \S|.{0,60}\b(?:FATAL|CRITICAL)\b")
_AT_ERROR_LEVEL = lazy_regex(r".{0,60}\bERROR\b")
_NOT_AN_ERROR = lazy_regex(
    r"\[?I\d{3,4} |(?:[\d:. -]{19,30}: )?I \S{1,300}:\d|.{0,100}(?<!=)\b(?:INFO|DEBUG)\b"
    r"|    |frame #"
)
# NCCL calls all its errors warnings, and PyTorch so calls the loss of its store.
_ONLY_CALLED_A_WARNING = lazy_regex(r"NCCL WARN |TCPStore server has shut down")
_RETRIES = lazy_regex(r"(?i).{0,100}\b(?:retrying|will retry|trying again)\b")
_NOTE = lazy_regex(r"NCCL WARN |Assertion|assertion|^ssh: |\(publickey|Host key")
# The time and the source file that a C++ logger, NCCL or a GPU's kernel puts first.
_SOURCE = lazy_regex(
    r"^(?:\[?[EFW]\d{0,4} |[\d:. -]{19,30}: [EF] |\[(?=[\d:, -]{19,30} C ))[^\]]{1,200}+\] ?"
    r"|^.{0,400}?(?=NCCL WARN )|^\S{1,300}\.(?:cu|cuh|hip|h):\d{1,6}: .{0,600}?(?=Assertion `)"
)
# How many lines may say what a crash was, and how many may belong to its report.
_DETAIL_LINES = 8
_REPORT_LINES = 100
# To classify a line is slow. So before the last lines, only those with such a word are tried.
_LAST_LINES = 100
TROUBLE = lazy_regex(
    r"[Ee]rror|ERROR|[Ee]xception|[Ff]ail|[Ff]ault|[Ff]atal|FATAL|NCCL WARN|Killed|Abort|ssh: "
    r"|terminate called|[Tt]ime[d ]*out|[Cc]onnection|Xid|[Oo]ut of memory"
)


def find_messages(lines: Sequence[LogLine], taken: Container[int]) -> Iterator[LoggedError]:
    """`taken` has the numbers of the lines that are part of a traceback or a launcher's report."""
    free = [line for line in lines if line.text and line.number not in taken]
    read: set[int] = set()
    for index, line in enumerate(free):
        if line.number in read:
            continue
        error: LoggedError | None = None
        if line.text.startswith("Fatal Python error: "):
            error = _python_crash(line, _following(lines, line))
        elif label := _MPI_CRASH().match(line.text):
            error = _mpi_crash(line, _following(lines, line), label[0], host=label[1])
        elif _NATIVE_CRASH().match(line.text):
            before = lines[max(0, line.number - _REPORT_LINES) : line.number]
            error = _native_crash(before, line, _following(lines, line))
        elif _KILLED().match(line.text):
            error = _of_one_line(line, "Killed", Certainty.FATAL)
        elif line.text.startswith(_MPI_RULE):
            error = _mpi_message(_following(lines, line))
        elif len(free) - index <= _LAST_LINES or TROUBLE().search(line.text):
            error = _plain_message(line, lines)
        if error:
            span = lines[error.first : error.last + 1]
            read.update(each.number for each in span if each.label == line.label)
            yield error


def _following(lines: Sequence[LogLine], first: LogLine) -> list[LogLine]:
    """The next lines with the same label. Only the first line of PyTorch's message has a tag."""
    rest = lines[first.number + 1 : first.number + _REPORT_LINES]
    return [line for line in rest if line.label == first.label and line.tag in ("", first.tag)]


def _plain_message(line: LogLine, lines: Sequence[LogLine]) -> LoggedError | None:
    text = as_written(line.text)
    if _NOT_AN_ERROR().match(text):
        return None
    if is_warning(line) and not (_ONLY_CALLED_A_WARNING().search(text) or exception_name(text)):
        return None
    if any(_RETRIES().match(each.text) for each in lines[line.number + 1 : line.number + 2]):
        return None
    details = _nccls_details(_following(lines, line)) if "NCCL error" in text else []
    texts = [text, *(each.text for each in details)]
    error_class = classify(texts)
    if error_class in _SCHEDULERS_VERDICTS and _BY_SCHEDULER().match(text):
        return _of_one_line(line, error_class, Certainty.FATAL)
    is_error = exception_name(text) or _ERROR().match(text)
    if not error_class and (is_error or details or _is_logged_as_error(line)):
        error_class = guess_class(texts) or ("Exception" if is_error else None)
    return _of_one_line(line, error_class, Certainty.MESSAGE, details) if error_class else None


def _is_logged_as_error(line: LogLine) -> bool:
    return bool(_AT_ERROR_LEVEL().match(line.text)) and not is_from_library(line)


def _of_one_line(
    line: LogLine, error_class: str, certainty: Certainty, details: Sequence[LogLine] = ()
) -> LoggedError:
    text = _SOURCE().sub("", as_written(line.body), count=1) or line.body
    is_exception = bool(exception_name(text))
    return LoggedError(
        error_class,
        certainty,
        line,
        cause_under(text, details, error_class) if details else (text,),
        line.number,
        details[-1].number if details else line.number,
        rank=line.rank,
        is_exception=is_exception,
        blames_code=error_class == "Exception" and is_mistake(text),
        is_vague=says_only_that_another_died(error_class, text),
        is_note=not is_exception and bool(_NOTE().search(line.text)),
    )


def _nccls_details(following: Sequence[LogLine]) -> Sequence[LogLine]:
    """NCCL's result, and its last error if it has one."""
    lines = [line for line in following[:_DETAIL_LINES] if line.text]
    for count, line in enumerate(lines[:3], 1):
        if line.text.startswith("Last error:"):
            return lines[: count + line.text.endswith(":")]
    return [line for line in lines[:1] if line.text.startswith("nccl")]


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
    says = (text.partition(" This usually is caused by")[0],)
    return LoggedError(error_class, Certainty.MESSAGE, box[0], says, box[0].number, box[-1].number)


def _mpi_crash(first: LogLine, following: Sequence[LogLine], label: str, host: str) -> LoggedError:
    report = [first, *takewhile(lambda line: line.text.startswith(label), following)]
    error_class = classify(line.text for line in report[:_DETAIL_LINES]) or "Crash"
    # An MPI error's first line names only the call.
    stated = [first, *(line for line in report[1:] if "MPI_ERR_" in line.text)][:2]
    text = ": ".join(line.body.removeprefix(label).removeprefix("*** ") for line in stated)
    return _crash(error_class, first, (text,), report, first.rank, host=host)


def _native_crash(
    before: Sequence[LogLine], first: LogLine, following: Sequence[LogLine]
) -> LoggedError:
    def belongs(line: LogLine) -> bool:
        is_detail = first.text.startswith("terminate called after") or line.text.startswith(" ")
        is_near = line.seconds_after(first) < 1
        return is_detail and is_near and not line.text.startswith(("-----", "Traceback"))

    report = [first, *takewhile(belongs, following[:_DETAIL_LINES])]
    stated = next((line for line in report if line.text.lstrip().startswith("what():")), first)
    text = _SOURCE().sub("", stated.body, count=1).strip().removeprefix("what():").strip()
    text = text or first.body
    details: Sequence[LogLine] = [line for line in report if line.number > stated.number]
    if "NCCL error" in text:
        details = _nccls_details([line for line in following if line.number > stated.number])
    texts = [text[:MAX_SEARCHED], *(line.text for line in (*report, *details))]
    error_class = classify(texts) or guess_class(texts[:1]) or "Crash"
    rank = first.rank
    if rank is None:
        # PyTorch logs an error under its rank before it aborts. The "[Rank N]" inside the
        # message is no help: it counts within one process group.
        rank = next((line.rank for line in reversed(before) if text[:200] in line.text), None)
    says = cause_under(text, details, error_class)
    return _crash(error_class, stated, says, [*report, *details], rank)


def _python_crash(first: LogLine, following: Sequence[LogLine]) -> LoggedError:
    """faulthandler lists each thread's stack, innermost frame first."""
    frames: list[Frame] = []
    report, is_current = [first], False
    for line in following:
        if line.text.startswith(("Current thread", "Stack (most", "Thread 0x")):
            is_current = not line.text.startswith("Thread")
        elif frame := parse_frame(line.text):
            frames += [frame] if is_current else []
        elif line.text:
            break
        report.append(line)
    location = location_of(frames[::-1])
    return _crash("Crash", first, (first.body,), report, first.rank, location=location)


def _crash(
    error_class: str,
    stated: LogLine,
    says: tuple[str, ...],
    report: Sequence[LogLine],
    rank: int | None,
    *,
    location: str = "",
    host: str = "",
) -> LoggedError:
    span = report[0].number, max(line.number for line in report)
    is_vague = error_class == "Crash"
    return LoggedError(
        error_class, Certainty.FATAL, stated, says, *span, location, rank, host, is_vague=is_vague
    )
