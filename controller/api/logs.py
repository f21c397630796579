"""What the lifecycle asks of pods' logs, and what it is told about a job's silence."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from controller.api.pod import Pod
from controller.api.ranks import RankFindings


@dataclass(frozen=True, slots=True)
class LogRequest:
    """Asks for the end of the log of one run of one container."""

    pod: str
    uid: str
    node: str
    container: str
    started_at: datetime | None
    # Both are None if it still runs. It is then read again with each new `reading`.
    finished_at: datetime | None = None
    exit_code: int | None = None
    reading: int = 0
    # True if the kubelet has moved on to the container's next run.
    previous: bool = field(default=False, compare=False)
    # For how many seconds it is tried, if that is to be longer than usual.
    patience: float = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class FinalReport:
    """A report of a failure, after which the log shows no more work."""

    # False if it is only the traceback of an uncaught exception.
    by_launcher: bool
    # False if a few lines followed at once, such as a shell script's "done".
    is_last: bool


@dataclass(frozen=True, slots=True)
class StepTimes:
    """When a log's lines that look like steps of training were written."""

    count: int
    first: datetime
    last: datetime
    longest_gap: float
    # Of the last line of any sort.
    last_output: datetime

    def converted(self, clock: Callable[[datetime], datetime]) -> "StepTimes":
        first, last, output = map(clock, (self.first, self.last, self.last_output))
        return StepTimes(self.count, first, last, self.longest_gap, output)


@dataclass(frozen=True, slots=True)
class ProgressWatch:
    """Asks that a running job's output be followed."""

    # By replica, as in "worker-1".
    pods: dict[str, Pod]
    main_container: str | None
    # Changes whenever one of those pods or its main container is replaced.
    run: int
    report_after: float | None
    hang_timeout: float | None
    pattern: str
    longest_silence: float
    # True if the job's status already says that it is silent.
    is_reported: bool


@dataclass(frozen=True, slots=True)
class LastOutput:
    replica: str
    # Masked, and short.
    line: str
    age: float


@dataclass(frozen=True, slots=True)
class Silence:
    """A job's pods have all been silent for too long."""

    run: int
    # The latest first. Empty if the silence was found by an earlier controller.
    outputs: tuple[LastOutput, ...] = ()
    found_at: datetime | None = None
    is_past_timeout: bool = False


@dataclass(frozen=True, slots=True)
class Activity:
    silence: Silence | None = None
    longest_silence: float = 0


@dataclass(frozen=True, slots=True)
class RankReading:
    """What the agents have shown of the ranks of one `RankWatch.run`."""

    run: int
    findings: RankFindings
