"""A job's state and its cause in a few words, as every command that lists or awaits jobs shows."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Self

import msgspec
from msgspec.structs import replace

from controller.api.cause import NO_ERROR, OOM_KILLED, Ending, Hint, Remark
from controller.api.job import DeletionCause, Job
from controller.api.job_record import shown_name
from controller.api.status import Condition, Phase
from controller.api.text import sentences
from controller.api.times import after, parse_time
from controller.diagnosis.causes import cause_of_failure, fatal_error
from controller.diagnosis.wording import (
    describe_ending,
    describe_incident,
    describe_remarks,
    describe_root_cause,
    describe_save,
    describe_suspension,
)
from controller.lifecycle.attempts import shown_restart
from controller.lifecycle.roles import kept_results, later_roles
from controller.logs.progress.reading import LogProgress
from controller.views.progress import (
    ProgressSummary,
    describe_divergence,
    summarize_progress,
    with_live,
)

# Of a job without a condition.
UNSEEN = "Unseen"
ELSEWHERE = "ManagedElsewhere"
DELETED = "Deleted"
OUR_OPERATOR = "trainwarden"
# After this long, a job that still runs has got over its error.
_RECENT_SECONDS = 3600
_NUMBER = re.compile(r"0x[0-9a-f]+|[0-9]+(\.[0-9]+)?")


class View(msgspec.Struct, frozen=True, rename="camel"):
    """The base of what commands print. Its fields are the keys of `-o json`, and stay."""


class ErrorSummary(View, frozen=True):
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


class JobSummary(View, frozen=True):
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
    exit_code: int | None = None
    # The cause for a narrow column. The program's own error comes first.
    headline: str = ""
    progress: ProgressSummary | None = None
    # It tells the runs of one name apart.
    uid: str = ""
    # A job that had ended keeps its state when it is deleted. The time is None if nobody saw it.
    deleted: bool = False
    deleted_at: datetime | None = None
    # "trainwarden", or another such as "training-operator". Empty if none here has seen the job.
    operator: str = ""

    @property
    def cause(self) -> str:
        return ": ".join(filter(None, (self.reason, self.message)))

    @property
    def run_name(self) -> str:
        """What commands call it, which for a deleted job is the name of its record."""
        return shown_name(self.name, self.uid, is_deleted=self.deleted)

    @property
    def by_other_operator(self) -> bool:
        return self.operator not in ("", OUR_OPERATOR)

    def as_deleted(self) -> Self:
        gone = replace(self, state=DELETED, deleted=True)
        return replace(gone, reason="", message="", failure="", headline="")


class Group(View, frozen=True):
    cause: str
    # The first job's error. The errors of the others differ from it only in their numbers.
    error: str
    location: str
    jobs: list[str]
    # In the same order. They tell the runs of one name apart.
    uids: list[str]


def summarize(job: Job, now: datetime | None = None, live: LogProgress | None = None) -> JobSummary:
    """`live` is what the logs of a job that is under way show now."""
    job, now = with_live(job, live), job.up_to(now or datetime.now(UTC))
    created, phase = job.metadata.creation_timestamp, job.status.phase
    state, reason, message, since = UNSEEN, "", "No controller has written its status", created
    if job.policy.taken_by and not job.status.finished:
        state, message = ELSEWHERE, job.policy.taken_by
    elif phase and (condition := job.status.condition(phase)):
        state, since = phase.value, parse_time(job.status.since(phase))
        reason = condition.reason if phase in (Phase.FAILED, Phase.BLOCKED) else ""
        message = _message(job, phase, condition, now)
    elif job.policy.runs_elsewhere:
        state, message = ELSEWHERE, "MultiKueue is to run it in another cluster"
    outcome = job.ending.decisive if job.ending else None
    headline = _headline(job, state, ": ".join(filter(None, (reason, message))))
    ended = parse_time(job.status.completion_time) if job.status.finished else None
    deletion = job.deletion
    if deletion and not job.status.finished:
        message = ": ".join(filter(None, (f"Deleted while {state}", reason, message)))
        headline = ": ".join(filter(None, (f"while {state}", headline)))
        state, reason, since, ended = DELETED, "", deletion.at, deletion.at
    is_ours = bool(phase) and not (job.policy.runs_elsewhere or job.policy.taken_by)
    for warning in run_warnings(job):
        message = sentences(message.removesuffix("."), warning.message)
        headline = sentences(headline.removesuffix("."), warning.message)
    if divergence := describe_divergence(job):
        # For a job that otherwise seems well, this is the news.
        order = -1 if state in (Phase.RUNNING, Phase.SUCCEEDED) else 1
        message = sentences(*(message.removesuffix("."), divergence)[::order])
        headline = sentences(*(headline.removesuffix("."), divergence)[::order])
    return JobSummary(
        *(job.namespace, job.name, job.kind.name, state, reason, message, since, created),
        restarts=job.state.lifetime.restart_count,
        root_cause=_root_cause(job),
        labels=job.metadata.labels,
        started=None if job.status.holds(Phase.SUSPENDED) else parse_time(job.status.start_time),
        ended=ended,
        failure=cause_of_failure(job),
        exit_code=outcome.exit.code if outcome and outcome.exit else None,
        headline=headline,
        progress=summarize_progress(job, live, now),
        uid=job.metadata.uid,
        operator=job.other_operator or OUR_OPERATOR * is_ours,
        deleted=deletion is not None,
        deleted_at=deletion.at if deletion and deletion.cause is not DeletionCause.UNSEEN else None,
    )


def run_warnings(job: Job) -> tuple[Remark, ...]:
    """What is amiss with a job that runs on."""
    is_over = job.status.finished or job.deletion or job.status.holds(Phase.SUSPENDED)
    return () if is_over else job.state.run.warnings


def describe_latest_save(job: Job) -> str:
    save = job.state.lifetime.latest_save
    return describe_save(job, save) if save else ""


def has_recent_error(job: Job, now: datetime) -> bool:
    cause = job.state.run.root_cause
    return cause is not None and now < after(cause.at, _RECENT_SECONDS)


def by_cause(summaries: Iterable[JobSummary], *, qualified: bool) -> list[Group]:
    """The largest group comes first. With `qualified`, names have their namespace."""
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
            [each.uid for each in members],
        )
        for members in sorted(groups.values(), key=len, reverse=True)
    ]


def _error_of(summary: JobSummary) -> tuple[str, str]:
    error, code = summary.root_cause, summary.exit_code
    if (
        error
        and error.error_class == summary.failure
        and (code is None or error.error not in (NO_ERROR, OOM_KILLED))
    ):
        return error.error, error.location
    return "" if code is None else f"exited with code {code}", ""


def _message(job: Job, phase: Phase, condition: Condition, now: datetime) -> str:
    """What there is to say beyond the state itself."""
    if (save := job.state.lifetime.latest_save) and not (save.result or job.status.finished):
        has_cause = phase in (Phase.RESTARTING, Phase.BLOCKED)
        return sentences(describe_save(job, save), condition.message * has_cause)
    if phase is Phase.CREATED:
        return _whose_turn(job)
    if phase is Phase.RUNNING and not job.state.confirming:
        cause = job.state.run.root_cause if has_recent_error(job, now) else None
        return f"Restarted after {describe_root_cause(cause)}" if cause else ""
    if phase is Phase.SUSPENDED:
        has_note = job.queue or job.hint in (Hint.IN_QUEUE, Hint.RESUMING)
        return (
            condition.message if has_note and condition.message != describe_suspension(job) else ""
        )
    if phase is Phase.SUCCEEDED and job.ending:
        return describe_remarks(job.ending.remarks)
    if phase is Phase.SUCCEEDED:
        # An earlier release kept its remarks only in the message.
        is_plain = condition.message == describe_ending(job, Ending()) or not job.state.lifetime.ran
        return "" if is_plain else condition.message
    return condition.message


def _headline(job: Job, state: str, cause: str) -> str:
    fatal, restart = fatal_error(job), shown_restart(job.state)
    if fatal and fatal.is_hang:
        return fatal.error.line
    if fatal and fatal.certain and fatal.error.line != NO_ERROR:
        at = f" at {fatal.error.location}" if fatal.error.location else ""
        return f"{fatal.error.line}{at} ({fatal.replica})"
    if state == Phase.RESTARTING and job.state.restarting and restart and not job.state.is_saving:
        return f"after {describe_incident(restart.incident)}"
    return cause


def _whose_turn(job: Job) -> str:
    """Empty unless roles wait for others to succeed."""
    later, done = later_roles(job), kept_results(job)
    roles = job.roles.values() if later else ()
    first = (r.group for r in roles if r.prepares and r.name not in later and r.name not in done)
    waiting = (role.group for role in roles if role.name in later)
    names = [" and ".join(dict.fromkeys(each)) for each in (first, waiting)]
    return f"{names[0]} must succeed before {names[1]} can start" if later else ""


def _root_cause(job: Job) -> ErrorSummary | None:
    cause = fatal_error(job) or job.state.run.root_cause
    if cause is None or job.status.holds(Phase.SUCCEEDED):
        return None
    error = cause.error
    where = cause.replica, error.rank, cause.pod, cause.node
    return ErrorSummary(
        *where, error.error_class, error.line, error.location, cause.certain, cause.at
    )
