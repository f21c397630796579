"""What `explain --log` shows of a log that belongs to no job."""

from collections.abc import Iterable

import msgspec

from controller.api.cause import FIRST_SIGNAL_CODE, KILLED, SIGKILL_CODE
from controller.api.error_classes import ERROR_CLASSES, advice_for
from controller.logs.errors.digest import digest
from controller.logs.errors.report import read_saved_log

_NO_ERROR = "The log shows no error that ended the program."
_BY_EXIT_CODE = {
    0: "It exited with 0.",
    SIGKILL_CODE: ERROR_CLASSES[KILLED].advice,
    139: ERROR_CLASSES["Crash"].advice,
    143: "Signal 15 means that something asked it to stop, such as a scheduler or a launcher.",
}
_LOOK_ELSEWHERE = "If it failed, look at its standard error, and at the logs of its other ranks."
# Above this share of bytes that are not UTF-8, a file is taken not to be text.
_MAX_UNDECODABLE = 0.25


class LogView(msgspec.Struct, frozen=True, rename="camel"):
    # None if the log shows no error.
    error_class: str | None = msgspec.field(name="class")
    error: str
    location: str
    rank: int | None
    # False if there is no error, or only one that follows from another rank's failure.
    certain: bool
    retry_helps: bool | None
    advice: str
    # The error and the lines before it, or else the last lines.
    excerpt: str


def view_of_log(chunks: Iterable[bytes], exit_code: int | None) -> LogView:
    """`chunks` are the log as UTF-8. A negative `exit_code` is a signal's number."""
    if exit_code is not None and exit_code < 0:
        exit_code = FIRST_SIGNAL_CODE - exit_code
    report = read_saved_log(digest(chunks), exit_code=exit_code)
    if (error := report.error) is None:
        advice = _without_error(report.excerpt, exit_code)
        return LogView(None, "", "", None, False, None, advice, report.excerpt)
    found = ERROR_CLASSES[error.error_class]
    return LogView(
        error_class=found.name,
        error=error.line,
        location=error.location,
        rank=error.rank,
        certain=not found.is_secondary,
        retry_helps=found.retry_helps,
        advice=advice_for(error, is_in_pod=False),
        excerpt=report.excerpt,
    )


def _without_error(excerpt: str, exit_code: int | None) -> str:
    if not excerpt:
        return f"The log is empty, or ends in blank lines. {_LOOK_ELSEWHERE}"
    if excerpt.count("\N{REPLACEMENT CHARACTER}") > _MAX_UNDECODABLE * len(excerpt):
        return "The file is not text. If it is packed, other than with gzip, unpack it first."
    by_code = None if exit_code is None else _BY_EXIT_CODE.get(exit_code)
    return f"{_NO_ERROR} {by_code or _LOOK_ELSEWHERE}"
