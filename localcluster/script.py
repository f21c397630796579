"""What a simulated node does with a pod of its own accord.

run             Running and Ready, until told otherwise.
exit C after N  The same, but each run of its containers ends with code C after N seconds.
init            Its first init container runs, until told otherwise.
pending         Its containers are being created, until told otherwise.
manual          Only answers a change of its spec. Its deadline and deletion are left to the test.
silent          Nothing at all, as on a node that has just died.
"""

import enum
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

SCRIPT_ANNOTATION = "localcluster.test/script"

ChooseScript = Callable[[Mapping[str, str]], str]
"""From a pod's labels to its script."""


class Mode(enum.Enum):
    """How far a pod gets unaided."""

    RUN = "run"
    INIT = "init"
    PENDING = "pending"
    MANUAL = "manual"
    SILENT = "silent"


@dataclass(frozen=True)
class Script:
    """A parsed script."""

    mode: Mode = Mode.RUN
    run_seconds: int | None = None
    exit_code: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError, saying what is allowed."""
        if match := re.fullmatch(r"exit (\d{1,3}) after (\d{1,9})", text):
            return cls(Mode.RUN, run_seconds=int(match[2]), exit_code=int(match[1]))
        try:
            return cls(Mode(text))
        except ValueError:
            modes = ", ".join(mode.value for mode in Mode)
            raise ValueError(f"script {text!r} is not {modes} or 'exit C after N'") from None
