"""An error that a log shows, which may or may not be the one that ended the program."""

from enum import IntEnum

import msgspec

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.lines import LogLine


class Evidence(IntEnum):
    """How surely an error ended its process, going by its form alone."""

    # A line of text that reads like an error.
    MESSAGE = 1
    # A traceback that a handler or a thread printed. The program may have exited next.
    CAUGHT = 2
    # A traceback from the top of the program, where a handler could also have printed it.
    TOP_LEVEL = 3
    # What only a dying process prints.
    FATAL = 4


class Finding(msgspec.Struct, frozen=True):
    """One error. A chain of exceptions is one error."""

    error_class: str
    evidence: Evidence
    # The line that states it.
    line: LogLine
    # The statement, uncut and not yet masked.
    text: str
    # The numbers of the first and last lines of all that was printed for it.
    first: int
    last: int
    location: str = ""
    rank: int | None = None
    # The host that Open MPI puts before a rank's own report.
    host: str = ""

    @property
    def is_echo(self) -> bool:
        return ERROR_CLASSES[self.error_class].is_echo

    @property
    def is_uncaught_exception(self) -> bool:
        is_prefixed = self.evidence is Evidence.FATAL and "[rank" in self.line.prefix
        return is_prefixed or self.evidence is Evidence.TOP_LEVEL

    @property
    def follows_from_another(self) -> bool:
        """True if it says only that a process or thread died, which may have said why before."""
        is_missed = self.text.startswith(("subprocess.CalledProcessError", "_queue.Empty"))
        return is_missed or self.error_class in ("Crash", "DataLoaderDied")
