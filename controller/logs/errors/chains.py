"""Picks the true cause out of a chain of exceptions."""

from collections.abc import Sequence
from itertools import pairwise

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.errors.findings import Evidence, Finding
from controller.logs.errors.frames import Frame, location_of, parse_frame
from controller.logs.errors.signatures import classify
from controller.logs.errors.tracebacks import Link, Traceback, without_margin

# These say only that a child failed, or that the process was told to stop.
_WRAPPERS = ("ChildFailedError", "SignalException", "ProcessExitedException", "KeyboardInterrupt")
# Code catches these to try something else.
_PROBES = frozenset(
    {
        *("AttributeError", "FileNotFoundError", "ImportError", "IndexError", "KeyError"),
        *("ModuleNotFoundError", "StopIteration", "_queue.Empty", "queue.Empty"),
    }
)
# Their messages are one line of the program's own data, which may contain any words.
_PLAIN_BUGS = frozenset({"AttributeError", "IndexError", "KeyError", "NameError", "TypeError"})
# Beyond this, the module before an exception's name crowds out its message.
_LONG_NAME = 32
# A frame's own line, its source, and the carets under that.
_FRAME_LINES = 3
_OUTERMOST = ("<module>", "_run_module_as_main", "")


def finding_of(chain: Sequence[Traceback]) -> Finding | None:
    """None if the chain is no error of the program's."""
    if any(each.is_ignored for each in chain):
        return None
    raised = [each for each in chain if not each.name.endswith(_WRAPPERS)]
    following = [*(each.link for each in raised[1:]), None]
    errors = [each for each, link in zip(raised, following, strict=False) if link != Link.CARRIED]
    # What goes wrong after a stop was asked for is no cause.
    if not errors or chain[0].name.endswith(_WRAPPERS):
        return None
    cause = _true_cause(errors)
    # A cause's own stack reaches only up to the handler, which may be inside a library.
    locations = (location_of(_stack(each)) for each in (cause, *reversed(chain)))
    return Finding(
        error_class=_class_of(cause) or "Exception",
        evidence=_evidence(chain),
        line=cause.message[0],
        text=_statement(cause),
        first=chain[0].first.number,
        last=chain[-1].message[-1].number,
        location=next(filter(None, locations), ""),
        rank=cause.message[0].rank,
    )


def _true_cause(errors: Sequence[Traceback]) -> Traceback:
    """The first exception, unless the code expected that one."""
    for error, following in pairwise(errors):
        error_class, next_class = _class_of(error), _class_of(following)
        is_internal = all(frame.is_library for frame in error.frames)
        if error_class is None and is_internal:
            continue  # A library turned it into an error that says more.
        is_probe = error.name in _PROBES and (len(error.frames) == 1 or is_internal)
        next_is_echo = next_class is not None and ERROR_CLASSES[next_class].is_echo
        if not (is_probe and following.link is Link.CONTEXT and not next_is_echo):
            return error
    return errors[-1]


def _class_of(error: Traceback) -> str | None:
    if error.name in _PLAIN_BUGS:
        return None
    # Libraries write messages of several lines. After any other, the next line is not its own.
    is_from_library = "." in error.name or error.name in ("RuntimeError", "OSError")
    message = error.message if is_from_library else error.message[:1]
    found = classify(without_margin(line.text) for line in message)
    # A cut-off file fails in many ways, such as "EOFError: Ran out of input".
    is_loading = any(
        frame.function == "load" and frame.path.endswith("torch/serialization.py")
        for frame in error.frames
    )
    return found or ("BadCheckpoint" if is_loading else None)


def _stack(error: Traceback) -> list[Frame]:
    quoted = (parse_frame(line.text) for line in error.message)
    return [*error.frames, *filter(None, quoted)]


def _statement(error: Traceback) -> str:
    """The exception's line, with the next one if it only introduces that."""
    text = without_margin(error.message[0].body)
    if len(error.name) > _LONG_NAME:
        text = text.removeprefix(error.name[: error.name.rfind(".") + 1])
    # TensorFlow quotes a stack first.
    details = (line for line in error.message[1:] if not line.text.startswith(("  ", "Detected")))
    detail = next(details, None)
    return f"{text} {detail.body}" if detail and text.endswith(":") else text


def _evidence(chain: Sequence[Traceback]) -> Evidence:
    outer = next((each for each in reversed(chain) if each.link != Link.CARRIED), chain[0])
    if "[rank" in outer.first.prefix:
        return Evidence.FATAL  # PyTorch adds the prefix in its hook for uncaught exceptions.
    if outer.first.number < _FRAME_LINES and not outer.has_header:
        return Evidence.TOP_LEVEL  # Its start is cut off.
    # A handler's traceback begins at the frame that caught the exception.
    is_from_top = not outer.frames or outer.frames[0].function in _OUTERMOST
    return Evidence.TOP_LEVEL if is_from_top else Evidence.CAUGHT
