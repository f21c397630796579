"""Finds the true cause in a chain of exceptions, and words it."""

from collections.abc import Sequence
from itertools import pairwise

import msgspec

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.errors.headlines import cause_under, details_of
from controller.logs.errors.logged_error import CAUSED_BY, LED_TO, Certainty, LoggedError
from controller.logs.errors.phrases import classify, guess_class
from controller.logs.errors.tracebacks import (
    Frame,
    Link,
    Traceback,
    as_written,
    location_of,
    parse_frame,
)
from controller.logs.lines import LogLine, lazy_regex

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
# What a mistake in the code or in its input raises: by its type, or else by its words.
_MISTAKE = lazy_regex(
    r"(?:[\w.]{0,200}\.)?(?:(?:Config)?(?:Attribute|Key)|Index|Name|Type|Value|Assertion|Lookup"
    r"|ZeroDivision|UnboundLocal|NotImplemented|Recursion|Overflow|Unicode\w{0,9}|Pickling"
    r"|InvalidArgument|Validation|Einops)Error\b|StopIteration|[\w.]{0,200}MisconfigurationEx"
    r"|RuntimeError: .{0,200}?(?i:shape|size|dimension|dtype|scalar type|same device|inplace"
    r"|out of (?:bounds|range)|requires?.grad|not implemented|a second time|forked subprocess)"
)
# These say only that another process or thread has failed.
_OF_ANOTHER = lazy_regex(
    r"CalledProcessError|queue\.Empty|Trials did not complete|TrainingFailedError|RayTaskError"
    r"|EngineDeadError|initialization failed. See root cause|Engine process failed to start"
    r"|(?i:(?:process|worker|rank|child|task|job)(?:e?s)?\b.{0,60}?\b(?:exited|terminated|failed)"
    r" (?:with (?:an? )?(?:non-zero|(?:exit |return )?(?:code|status)|signal)|unexpectedly))"
)
_NODE_IS_GONE = lazy_regex(r"(?i:node (?:has|was|died)|NodeDied)")
_PIPE_ERRORS = ("EOFError", "BrokenPipeError", "ConnectionResetError", "ConnectionRefusedError")
_SAVING = lazy_regex(r"(?:^|_)(?:save|write)\w{0,30}(?:checkpoint|ckpt)")
# An exception's name that is longer is shown without its module, to leave room for its message.
_LONG_NAME = 32
# Hints are loose, so they are sought only in this many lines under a headline.
_GUESSED_LINES = 3
# A frame's own line, its source, and the carets under that.
_FRAME_LINES = 3
_OUTERMOST = ("<module>", "_run_module_as_main", "")


class _Raised(msgspec.Struct, frozen=True):
    """One exception, and what it says."""

    traceback: Traceback
    # The lines of its message after the first.
    details: list[LogLine]
    error_class: str | None
    # True if only a hint or its place gave the class.
    is_guess: bool
    says: tuple[str, ...]

    @property
    def is_secondary(self) -> bool:
        return self.error_class is not None and ERROR_CLASSES[self.error_class].is_secondary

    @property
    def is_internal(self) -> bool:
        return all(frame.is_library for frame in self.traceback.frames)

    @property
    def replaces_earlier(self) -> bool:
        """True if the code meant to raise it in place of the one printed before it."""
        link = self.traceback.link
        return link is Link.CAUSE or (link is Link.CONTEXT and self.traceback.is_deliberate)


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
    read = [_read(each) for each in own]
    position = _true_cause(read)
    cause, outer = read[position], _raised_from(read[position:])
    # A cause's own stack reaches only up to the handler, which may be inside a library.
    locations = (location_of(_stack(each)) for each in (cause.traceback, *reversed(chain)))
    # The program may know better than the cause's own words what has failed.
    of_outer = outer.error_class if outer and not outer.is_secondary else None
    error_class = cause.error_class or of_outer or "Exception"
    says = cause.says
    if inner := _translated(read[: position + 1]):
        says += _joined(CAUSED_BY, inner, to=cause)
    if outer:
        says += _joined(LED_TO, outer, to=cause)
    # If a library has passed on the exception of the one that died, that says why.
    is_vague = says_only_that_another_died(error_class, "".join((inner or cause).says)) or (
        error_class == "Exception" and _is_on_a_pipe(cause.traceback)
    )
    # Without times, only the layout tells where a message ends and other output begins.
    end = chain[-1].message[-1] if chain[-1].first.at else _last_detail(chain[-1])
    return LoggedError(
        error_class=error_class,
        certainty=_certainty(chain),
        line=cause.traceback.message[0],
        says=says,
        first=chain[0].first.number,
        last=end.number,
        location=next(filter(None, locations), ""),
        rank=cause.traceback.rank,
        is_exception=True,
        blames_code=error_class == "Exception" and not is_vague and is_mistake(cause.says[0]),
        is_vague=is_vague,
    )


def is_mistake(statement: str) -> bool:
    """True if the exception that is stated so is evidence against the code or its input."""
    return bool(_MISTAKE().match(statement))


def says_only_that_another_died(error_class: str, statement: str) -> bool:
    if error_class == "ActorLost":
        return not _NODE_IS_GONE().search(statement)
    if error_class == "Exception":
        return bool(_OF_ANOTHER().search(statement))
    return error_class in ("Crash", "DataLoaderDied", "Killed", "Exit", "TimeLimit")


def _true_cause(chain: Sequence[_Raised]) -> int:
    """The position of the first exception, unless the code expected that one."""
    for position, (raised, following) in enumerate(pairwise(chain)):
        link, frames = following.traceback.link, raised.traceback.frames
        if link is Link.BESIDE:
            is_passed_over = raised.is_secondary
        elif raised.is_internal and raised.error_class is None:
            is_passed_over = True  # A library turned it into an error that says more.
        elif raised.is_internal and raised.is_guess and following.error_class:
            is_passed_over = True  # So did this one: a socket's error does not say what for.
        else:
            is_probe = raised.traceback.name in _PROBES and (len(frames) == 1 or raised.is_internal)
            is_passed_over = is_probe and link is Link.CONTEXT and not following.is_secondary
        if not is_passed_over:
            return position
    return len(chain) - 1


def _translated(chain: Sequence[_Raised]) -> _Raised | None:
    """The innermost exception that a library turned into the last. It often has the particulars."""
    position, name = len(chain) - 1, chain[-1].error_class
    while position and (
        chain[position].replaces_earlier
        or (name is not None and chain[position - 1].error_class == name)
    ):
        position -= 1
    is_found = position < len(chain) - 1 and chain[position].is_internal
    return chain[position] if is_found else None


def _raised_from(chain: Sequence[_Raised]) -> _Raised | None:
    """What was deliberately raised in place of the first: the program's own words, if any."""
    raised = []
    for each in chain[1:]:
        if not each.replaces_earlier:
            break
        raised.append(each)
    own = [each for each in raised if not any(f.is_library for f in each.traceback.frames[-1:])]
    return next(reversed(own or raised), None)


def _joined(words: str, other: _Raised, *, to: _Raised) -> tuple[str, ...]:
    """Nothing if one of the two only repeats the other's message."""
    message = other.says[0].partition(": ")[2]
    return () if message and message in to.says[0] else (words + other.says[0], *other.says[1:])


def _read(raised: Traceback) -> _Raised:
    headline, details = as_written(raised.message[0].text).lstrip(), details_of(raised)
    error_class, is_guess = _class_of(raised, headline, [as_written(e.text) for e in details])
    text = as_written(raised.message[0].body).lstrip()
    if len(raised.name) > _LONG_NAME:
        text = text.removeprefix(raised.name[: raised.name.rfind(".") + 1])
    return _Raised(raised, details, error_class, is_guess, cause_under(text, details, error_class))


def _class_of(raised: Traceback, headline: str, details: list[str]) -> tuple[str | None, bool]:
    """The class, and whether it is a guess."""
    if raised.name in _PLAIN_BUGS:
        return None, False
    found = classify([headline])
    if found is None and raised.name == "RuntimeError" and is_mistake(headline):
        details = []
    # The lines under a headline may be another rank's, so they count only if it leaves room.
    if found is None or found == "ActorLost" or ERROR_CLASSES[found].is_secondary:
        found = classify([headline, *details])
    if found == "FileNotFound" and _is_on_a_pipe(raised) and _is_loading_data(raised):
        return "DataLoaderDied", True
    if found:
        return found, False
    guess = guess_class([headline]) or guess_class(details[:_GUESSED_LINES])
    return _class_by_place(raised, headline, guess), True


def _class_by_place(raised: Traceback, headline: str, guess: str | None) -> str | None:
    """Errors of sockets and files read alike everywhere, so the stack tells what has failed."""
    frames = raised.frames
    if _is_on_a_pipe(raised):
        return "DataLoaderDied" if _is_loading_data(raised) else None
    if guess == "ServiceError" and any("torch/distributed/" in f.path for f in frames[-1:]):
        is_joining = any("rendezvous" in f.path or "init_process" in f.function for f in frames)
        if "/checkpoint/" not in frames[-1].path:
            return "RendezvousFailed" if is_joining else "PeerLost"
    if guess:
        return guess
    # A cut-off file fails in many ways, such as "EOFError: Ran out of input".
    if any(f.function == "load" and f.path.endswith("torch/serialization.py") for f in frames):
        return "BadCheckpoint"
    if not is_mistake(headline) and any(map(_is_saving, frames)):
        return "CheckpointWriteFailed"
    # A launcher raises this for any rank that fails.
    is_launcher = all(frame.is_library or "/bin/" in frame.path for frame in frames)
    return "Exit" if is_launcher and raised.name.endswith("CalledProcessError") else None


def _is_on_a_pipe(raised: Traceback) -> bool:
    """True if the process at the other end of a pipe of `multiprocessing` has gone."""
    is_inside = any("/multiprocess" in frame.path for frame in raised.frames[-1:])
    return is_inside and raised.name in (*_PIPE_ERRORS, "FileNotFoundError")


def _is_loading_data(raised: Traceback) -> bool:
    return any("torch/utils/data/" in frame.path for frame in raised.frames)


def _is_saving(frame: Frame) -> bool:
    is_writer = frame.function.lstrip("_").startswith(("save", "write", "async_save"))
    is_of_checkpoints = "checkpoint" in frame.path or frame.path.endswith("/serialization.py")
    return (is_writer and is_of_checkpoints) or bool(_SAVING().search(frame.function))


def _last_detail(raised: Traceback) -> LogLine:
    return (details_of(raised) or raised.message[:1])[-1]


def _stack(raised: Traceback) -> list[Frame]:
    quoted = (parse_frame(line.text) for line in raised.message)
    return [*raised.frames, *filter(None, quoted)]


def _certainty(chain: Sequence[Traceback]) -> Certainty:
    if chain[0].first.tag:
        return Certainty.FATAL  # PyTorch adds the tag in its hook for uncaught exceptions.
    if chain[0].first.number < _FRAME_LINES and not chain[0].has_header:
        return Certainty.TOP_LEVEL  # The log begins inside this traceback.
    # A handler's traceback begins at the frame that caught the exception.
    outer = (each for each in chain if each.link not in (Link.CARRIED, Link.BESIDE))
    is_from_top = any(not each.frames or each.frames[0].function in _OUTERMOST for each in outer)
    return Certainty.TOP_LEVEL if is_from_top else Certainty.CAUGHT
