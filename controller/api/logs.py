"""What the lifecycle asks of pods' logs, what it is told, and which ends of logs are kept.

A job's ConfigMap of errors keeps the ends of two runs' logs. Each takes two keys: `<slot>.log` has
its lines, each after its time on the API server's clock, and `<slot>.json` says whose they are.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

from controller.api.objects import Stored
from controller.api.pace import Pace, Pauses
from controller.api.pod import Pod
from controller.api.progress import Progress
from controller.api.times import AwareTime, parse_time

# Each line of the probe has this, and then JSON.
MARK = "[trainwarden] "
# A pod's annotation. Each new value makes its ranks print their stacks.
STACKS_REQUEST = "trainwarden.io/stacks-request"


@dataclass(frozen=True, slots=True)
class RankWatch:
    """Asks that the ranks of a running job be followed."""

    # By replica, as in "worker-1".
    pods: dict[str, Pod]
    main_container: str | None
    # Changes whenever one of those pods or its main container is replaced.
    run: int
    stall_seconds: float
    # For a stall in which no rank waits for another. With None, those wait for `hang_timeout`.
    report_after: float | None
    hang_timeout: float | None
    # The replicas that have ended for good. Their ranks still count in the world's size.
    ended: tuple[str, ...] = ()
    # The job's progress pattern, or "".
    pattern: str = ""
    # The replica that only starts the ranks of others, if there is one.
    launcher: str = ""
    # If this is set, it makes a timeout of the job's pace, which replaces `hang_timeout`.
    pauses: Pauses | None = None


class BlindSpot(StrEnum):
    """Something that a job has asked for, and that cannot work as things stand. It is stored."""

    # The agent was added, but no process has reported.
    AGENT = "AgentSilent"
    # The progress pattern has matched no line.
    PATTERN = "PatternNotMatched"
    # The hang timeout cannot act, since a progress bar could explain the job's silence.
    TIMEOUT = "HangTimeoutNotArmed"


# Whether the job has each of them. One that is left out has yet to be judged.
BlindSpots = Mapping[BlindSpot, bool]


class StallKind(StrEnum):
    """What the agents' records show about a job that makes no progress."""

    # A rank is at work outside the collectives, as when it saves a checkpoint.
    BUSY = "Busy"
    # An idle rank has not entered the collective in which the others wait.
    BEHIND = "Behind"
    # An idle rank's stack differs from the majority's.
    OUTLIER = "Outlier"
    # A rank has stopped reporting, so it holds the GIL or is frozen.
    FROZEN = "Frozen"
    # A rank has never reported, so it may be busy or frozen.
    UNHEARD = "Unheard"
    # Ranks wait, and the log of the one that they may be waiting for cannot be read.
    UNREADABLE = "Unreadable"
    # Every rank that is left waits in a collective.
    ALL_WAIT = "AllWait"
    # A launcher waits for the other nodes, and they do not come.
    RENDEZVOUS = "Rendezvous"
    # The ranks are idle, and none waits for another.
    NONE_WAITS = "NoneWaits"


@dataclass(frozen=True, slots=True)
class Stall:
    # Has no times in it, because each change is a status write.
    message: str
    # The suspect, or "" if none stands out.
    replica: str
    # Every rank's stack, with equal ones folded. Masked, and at most 16 KiB.
    stacks: str
    is_past_timeout: bool
    # When the job last made progress. None if an earlier controller found the stall.
    since: datetime | None = None
    # None unless the agents' records showed the stall.
    kind: StallKind | None = None
    # False if the hang timeout does not apply, because the job may be at work.
    may_time_out: bool = True
    # The suspect's rank, if it has reported one.
    rank: int | None = None


@dataclass(frozen=True, slots=True)
class SlowRank:
    message: str
    replica: str
    rank: int | None = None


@dataclass(frozen=True, slots=True)
class RankFindings:
    """What the agents have shown of the ranks of one `RankWatch.run`."""

    run: int | None = None
    stall: Stall | None = None
    slow: SlowRank | None = None
    # False until enough has been read to say that there is no stall.
    is_settled: bool = False
    blind_spots: BlindSpots = field(default_factory=dict)
    pace: Pace = field(default_factory=Pace)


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
    # True if it asks for the log's start instead, which shows where its program resumed.
    from_start: bool = False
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
    # Those that the job's state already has.
    blind_spots: tuple[str, ...] = ()
    # The replica that only starts the ranks of others, if there is one.
    launcher: str = ""
    # True if `hang_timeout` applies only while every pod's agent reports.
    needs_agents: bool = False


@dataclass(frozen=True, slots=True)
class StepWatch:
    """Asks that a running job's steps be followed."""

    # By replica: the reporters, and every pod that has the agent.
    pods: dict[str, Pod]
    main_container: str | None
    # Changes whenever one of those pods or its main container is replaced.
    run: int
    # The replicas whose own output may show the steps, the likeliest first.
    reporters: tuple[str, ...]
    attempt: int
    # True if the job's status shows its progress, which then needs polls of its own.
    is_published: bool
    # What the job's state has, and so has been warned of.
    stored: Progress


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
    # True if a progress bar that the container runtime holds back could explain it.
    may_be_bar: bool = False
    # True if only the job's pattern is silent, while its agents see its ranks at work.
    is_working: bool = False


@dataclass(frozen=True, slots=True)
class Activity:
    silence: Silence | None = None
    longest_silence: float = 0
    blind_spots: BlindSpots = field(default_factory=dict)


class Slot(StrEnum):
    """Each holds its latest run. Where the lead replica is the culprit, it takes that slot."""

    CULPRIT = "end-of-culprit"
    LEAD = "end-of-lead"


class Run(Stored, frozen=True):
    """One run of one container."""

    # As in "worker-1" or "launcher".
    replica: str
    pod: str
    uid: str
    container: str
    # On the node's clock, as the pod's status has it. It tells the container's runs apart.
    started_at: AwareTime | None = None
    # None if it did not end by itself, but was stopped.
    exit_code: int | None = None

    @property
    def identity(self) -> tuple[str, str, datetime | None]:
        return self.uid, self.container, self.started_at


class KeptEnd(NamedTuple):
    slot: Slot
    run: Run
    # Masked and printable, and never empty.
    lines: tuple[tuple[datetime, str], ...]

    @property
    def ended_at(self) -> datetime:
        return self.lines[-1][0]

    def entries(self) -> dict[str, str]:
        text = "".join(f"{at.isoformat()} {line}\n" for at, line in self.lines)
        run = msgspec.json.encode(self.run).decode()
        return {f"{self.slot}.log": text, f"{self.slot}.json": run}


def kept_ends_in(data: Mapping[str, str]) -> Iterator[KeptEnd]:
    """Anyone who may edit the ConfigMap can damage an entry, which is then left out."""
    found = set[object]()
    for slot in Slot:
        try:
            run = msgspec.json.decode(data.get(f"{slot}.json", ""), type=Run)
        except (msgspec.DecodeError, RecursionError):
            continue
        rows = (row.partition(" ") for row in data.get(f"{slot}.log", "").split("\n"))
        lines = tuple((at, text) for stamp, _, text in rows if (at := parse_time(stamp)))
        # A run may have been kept as the lead's before or after it was known to be the culprit.
        if lines and run.identity not in found:
            found.add(run.identity)
            yield KeptEnd(slot, run, lines)
