"""A job's state and its cause, in a few words."""

from datetime import UTC, datetime

import msgspec

from controller.api import notes
from controller.api.job import Job
from controller.api.status import Phase
from controller.api.times import after, parse_time
from controller.diagnosis.causes import cause_of_failure
from controller.diagnosis.wording import NO_ERROR, describe_root_cause
from controller.kinds.fields import MULTIKUEUE
from controller.lifecycle.order import kept_results, later_roles

# Of a job without a condition.
UNSEEN = "Unseen"
ELSEWHERE = "ManagedElsewhere"
DELETED = "Deleted"
# After this long, a job that still runs has got over its error.
_RECENT_SECONDS = 3600


class ErrorSummary(msgspec.Struct, frozen=True, rename="camel"):
    """The root cause of the job's latest failure."""

    replica: str
    rank: int | None
    pod: str
    node: str
    error_class: str = msgspec.field(name="class")
    error: str
    location: str
    # False if the logs showed only that a peer was lost.
    certain: bool
    time: datetime


class JobSummary(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    kind: str
    state: str
    # These two are empty unless there is more to say than the state.
    reason: str = ""
    message: str = ""
    since: datetime | None = None
    created: datetime | None = None
    restarts: int = 0
    root_cause: ErrorSummary | None = None
    labels: dict[str, str] = {}
    # The start of its latest run after a suspension, and its end.
    started: datetime | None = None
    ended: datetime | None = None
    # For a failed job, the class of the error that failed it, or else the reason.
    failure: str = ""

    @property
    def cause(self) -> str:
        return ": ".join(filter(None, (self.reason, self.message)))

    @property
    def fatal_error(self) -> ErrorSummary | None:
        error = self.root_cause
        return error if error and error.error_class == self.failure else None

    @property
    def brief_cause(self) -> str:
        """For a narrow column: the program's own error comes first."""
        if (error := self.fatal_error) and error.certain and error.error != NO_ERROR:
            at = f" at {error.location}" if error.location else ""
            return f"{error.error}{at} ({error.replica})"
        return self.cause.replace(f"pod {self.name}-", "")


def summarize(job: Job) -> JobSummary:
    created = job.metadata.creation_timestamp
    phase = job.status.phase
    state, reason, message, since = UNSEEN, "", "No controller has written its status", created
    if job.policy.taken_by and not job.status.finished:
        state, message = ELSEWHERE, job.policy.taken_by
    elif phase and (condition := job.status.condition(phase)):
        state, message, since = phase.value, "", parse_time(job.status.since(phase))
        if phase in (Phase.FAILED, Phase.BLOCKED, Phase.RESTARTING):
            reason = "" if phase is Phase.RESTARTING else condition.reason
            message = condition.message
        else:
            message = notes.of_condition(job, condition)
        if phase is Phase.RUNNING and has_recent_error(job) and job.state.root_cause:
            message = f"Restarted after {describe_root_cause(job.state.root_cause)}"
        if phase is Phase.RUNNING and job.state.confirming:
            message = condition.message
        if phase is Phase.CREATED:
            message = _whose_turn(job)
    elif job.policy.managed_by == MULTIKUEUE:
        state, message = ELSEWHERE, "MultiKueue is to run it in another cluster"
    return JobSummary(
        *(job.namespace, job.name, job.kind.name, state, reason, message, since, created),
        restarts=job.state.restart_count,
        root_cause=_root_cause(job),
        labels=job.metadata.labels,
        started=None if job.status.holds(Phase.SUSPENDED) else parse_time(job.status.start_time),
        ended=parse_time(job.status.completion_time) if job.status.finished else None,
        failure=cause_of_failure(job.state, job.status),
    )


def _whose_turn(job: Job) -> str:
    """Empty unless roles wait for others to succeed."""
    later, done = later_roles(job), kept_results(job)
    roles = job.roles.values() if later else ()
    first = (r.group for r in roles if r.prepares and r.name not in later and r.name not in done)
    waiting = (role.group for role in roles if role.name in later)
    names = [" and ".join(dict.fromkeys(each)) for each in (first, waiting)]
    return f"{names[0]} must succeed before {names[1]} can start" if later else ""


def has_recent_error(job: Job) -> bool:
    cause = job.state.root_cause
    return cause is not None and datetime.now(UTC) < after(cause.at, _RECENT_SECONDS)


def _root_cause(job: Job) -> ErrorSummary | None:
    cause = job.state.root_cause
    if cause is None or job.status.holds(Phase.SUCCEEDED):
        return None
    error = cause.error
    where = cause.replica, error.rank, cause.pod, cause.node
    return ErrorSummary(
        *where, error.error_class, error.line, error.location, cause.certain, cause.at
    )
