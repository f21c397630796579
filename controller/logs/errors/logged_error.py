"""An error that a log shows, which may or may not have ended the program, and its class."""

import re
from collections.abc import Iterable
from enum import IntEnum
from functools import cache

import msgspec

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.lines import LogLine


class Certainty(IntEnum):
    """How surely an error ended its process, going by its form alone."""

    # A line of text that reads like an error.
    MESSAGE = 1
    # A traceback that a handler or a thread printed. The program may have exited next.
    CAUGHT = 2
    # A traceback from the top of the program, where a handler could also have printed it.
    TOP_LEVEL = 3
    # Output that only a dying process prints.
    FATAL = 4


class LoggedError(msgspec.Struct, frozen=True):
    """One error. A chain of exceptions is one error."""

    error_class: str
    certainty: Certainty
    # The line that states it.
    line: LogLine
    # The error's message, uncut. It may join several lines, so it must be masked again.
    text: str
    # The numbers of the first and last lines of all that was printed for it.
    first: int
    last: int
    location: str = ""
    rank: int | None = None
    # The host that Open MPI puts before a rank's own report.
    host: str = ""

    @property
    def is_secondary(self) -> bool:
        return ERROR_CLASSES[self.error_class].is_secondary

    @property
    def is_uncaught_exception(self) -> bool:
        is_prefixed = self.certainty is Certainty.FATAL and "[rank" in self.line.prefix
        return is_prefixed or self.certainty is Certainty.TOP_LEVEL

    @property
    def follows_from_another(self) -> bool:
        """True if it says only that a process or thread died, which may have said why before."""
        is_missed = self.text.startswith(("subprocess.CalledProcessError", "_queue.Empty"))
        return is_missed or self.error_class in ("Crash", "DataLoaderDied")


def classify(texts: Iterable[str]) -> str | None:
    """The name of the first class that has a pattern in one of these lines."""
    lines = [f"\n{text.strip().lower()}" for text in texts]
    joined = "".join(lines)
    for name, start, pattern in _patterns():
        # The substring test rules out most patterns, which then need not be compiled.
        if start in joined and any(_regex(pattern).match(line) for line in lines):
            return name
    return None


@cache
def _patterns() -> list[tuple[str, str, str]]:
    """Each pattern, after its class's name and the plain text that it starts with."""
    return [
        (name, pattern.replace("^", "\n").removesuffix("$").partition("*")[0], pattern)
        for name, error_class in ERROR_CLASSES.items()
        for pattern in error_class.patterns
    ]


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    parts = [re.escape(part) for part in pattern.replace("^", "\n").removesuffix("$").split("*")]
    if pattern.endswith("$"):
        parts[-1] += r"\b"
    # An atomic group keeps the first place at which it finds its part, so nothing is tried twice.
    return re.compile("".join(f"(?>.*?{part})" for part in parts), re.DOTALL)
