"""Finds the cause that a library puts under the headline of a message of several lines."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from controller.logs.errors.phrases import classify, guess_class
from controller.logs.errors.tracebacks import Traceback, as_written, parse_frame
from controller.logs.lines import LogLine, lazy_regex

_LAST_ERROR = "Last error:"
# Headlines that say nothing by themselves, and may have a blank line under them.
_ANNOUNCES = lazy_regex(r":$|Exception encountered when calling|root error\(s\) found")
# Libraries raise these with messages of several lines, as they do their own types.
_OF_SEVERAL_LINES = ("RuntimeError", "OSError", "Exception")
# TensorFlow's root errors, but for those that follow from another, and why Ray's actor died.
_STATES_THE_CAUSE = lazy_regex(
    r" *\(\d\) (?!(?i:cancelled|aborted))|The actor (?:is dead|died) because"
)
_PLACE = lazy_regex(r" *(?:Detected at node|Node: |<stack traces unavailable>|\[\[|[\^~ ]++$)")


def details_of(raised: Traceback) -> list[LogLine]:
    """The lines after an exception's first that may be part of its message."""
    is_of_several = "." in raised.name or raised.name in _OF_SEVERAL_LINES
    return (
        raised.message[1:] if is_of_several or _ANNOUNCES().search(raised.message[0].text) else []
    )


def cause_under(headline: str, details: Sequence[LogLine], name: str | None) -> tuple[str, ...]:
    """The headline, and the line under it that states the cause. `name` is the error's class."""
    if cause := _stated_cause(headline, details):
        return headline.rstrip(".: "), f": {cause.strip()}"
    if name and name not in (classify([headline]), guess_class([headline])):
        for line in details:
            if name in (classify([line.text]), guess_class([line.text])):
                return (headline.rstrip(".: "), f": {as_written(line.body).strip()}")
    if _ANNOUNCES().search(headline) and (first := next(_without_stacks(details), None)):
        return (f"{headline} {as_written(first.body).strip()}",)
    return (headline,)


def _stated_cause(headline: str, details: Sequence[LogLine]) -> str:
    for text, following in pairwise([headline, *(line.body for line in details), ""]):
        if text.endswith(_LAST_ERROR):
            return following
        if text is not headline and (_LAST_ERROR in text or _STATES_THE_CAUSE().match(text)):
            return text.rpartition(_LAST_ERROR)[2]
    return ""


def _without_stacks(lines: Sequence[LogLine]) -> Iterator[LogLine]:
    """Leaves out the frames that a message quotes, with their source lines."""
    depth = None
    for line in lines:
        indentation = len(line.text) - len(line.text.lstrip())
        if parse_frame(line.text):
            depth = indentation
        elif not (_PLACE().match(line.text) or (depth is not None and indentation > depth)):
            yield line
