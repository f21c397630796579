"""Groups failed jobs by their cause. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from controller.diagnosis.wording import SILENT_ENDS
from trainwarden.jobs.summary import JobSummary

_NUMBER = re.compile(r"0x[0-9a-f]+|[0-9]+(\.[0-9]+)?")
_EXIT = re.compile(r"exited with code [0-9]+")


class Group(msgspec.Struct, frozen=True):
    cause: str
    # That of the first job, where the others differ in their numbers alone.
    error: str
    location: str
    jobs: list[str]


def by_cause(summaries: Iterable[JobSummary], *, qualified: bool) -> list[Group]:
    """The largest comes first. With `qualified`, names have their namespace."""
    groups: dict[tuple[str, ...], list[JobSummary]] = defaultdict(list)
    for summary in (each for each in summaries if each.failure):
        error, location = _error_of(summary)
        shape = _NUMBER.sub("", error) if location else error
        groups[summary.failure, shape, location].append(summary)
    return [
        Group(
            members[0].failure,
            *_error_of(members[0]),
            [f"{each.namespace}/{each.name}" if qualified else each.name for each in members],
        )
        for members in sorted(groups.values(), key=len, reverse=True)
    ]


def _error_of(summary: JobSummary) -> tuple[str, str]:
    exit_ = _EXIT.search(summary.message)
    error = summary.fatal_error
    if error and not (exit_ and error.error in SILENT_ENDS):
        return error.error, error.location
    return exit_[0] if exit_ else "", ""
