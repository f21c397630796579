"""An error that a log shows, which may or may not have ended the program."""

from enum import IntEnum

import msgspec

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.lines import LogLine

# These join the parts of an error's text.
LED_TO, CAUSED_BY = ", which led to ", ", caused by "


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
    # The error's text, uncut, in parts that are each worth showing. Each later part begins with
    # the words that join it on. A part may join several lines, so it must be masked again.
    says: tuple[str, ...]
    # The numbers of the first and last lines of all that was printed for it.
    first: int
    last: int
    location: str = ""
    rank: int | None = None
    # The host that Open MPI puts before a rank's own report.
    host: str = ""
    # True for a Python exception, even if its stack is missing.
    is_exception: bool = False
    # True if it is an exception that a mistake in the code or in its input raises.
    blames_code: bool = False
    # True if it says only that a process or thread died, which may have said why before.
    is_vague: bool = False
    # True for a library's own note of why a call is about to fail, such as a kernel's assertion.
    is_note: bool = False

    @property
    def is_secondary(self) -> bool:
        return ERROR_CLASSES[self.error_class].is_secondary

    @property
    def has_ended(self) -> bool:
        """True if its form says that it ended a process."""
        return self.certainty >= Certainty.TOP_LEVEL

    @property
    def is_uncaught_exception(self) -> bool:
        return self.is_exception and self.has_ended
