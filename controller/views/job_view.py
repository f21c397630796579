"""The one view of a job from which `explain` prints. It reads what the controller has decided."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial

import msgspec

from controller.api import labels
from controller.api.cause import (
    HOLDS_UP_REPAIR,
    HUNG,
    ON_UNHEALTHY_NODE,
    Block,
    Failure,
    Hint,
    Incident,
)
from controller.api.history import KEPT_FIRST, RESTART, History, Period, RunState
from controller.api.job import DeletionCause, Job
from controller.api.logs import BlindSpot
from controller.api.objects import OpenMetadata, Slim
from controller.api.pod import ContainerStatus, Exit, Pod
from controller.api.recovery import SETTINGS, WITH_AGENT
from controller.api.status import Phase
from controller.api.times import LONG_AGO, NEVER, parse_time
from controller.diagnosis.wording import (
    describe_exit,
    describe_incident,
    describe_pod,
    describe_root_cause,
    is_alike,
)
from controller.lifecycle.attempts import shown_restart
from controller.lifecycle.history import as_of, timeline_of
from controller.lifecycle.logs import blind_spots
from controller.lifecycle.progress import NON_FINITE_LOSS, NOTICES
from controller.lifecycle.runs import was_stopped_by_us
from controller.logs.lines import RawLine
from controller.logs.progress.reading import LogProgress
from controller.views.advice import advise
from controller.views.others.advice import known_only_to_us
from controller.views.progress import Training, standing_warnings, training_of, with_live
from controller.views.replicas import Replicas, replicas_of
from controller.views.scope import ANY_READER, Scope
from controller.views.summary import DELETED, JobSummary, View, run_warnings, summarize
from controller.views.usage import Goodput, GpuHours, Idle, goodput_of, gpu_hours_of

MAX_MOMENTS = 16
GAP = "..."
# The state of a span whose periods were dropped, or are from before the history began.
UNKNOWN = "Unknown"
_FIRST_PASS_SECONDS = 60
_MAX_WARNINGS = 5
_OF_PAST_STATES = ("PodsLeftRunning", "SlowRank", *BlindSpot, HOLDS_UP_REPAIR, ON_UNHEALTHY_NODE)
# Each scheduler words a shortage in its own way, so any name in its message is tried.
_NAME = re.compile(r"[\w./-]*\w")
_WAITS_FOR_ROOM = (Block.UNSCHEDULABLE, Block.QUOTA_EXCEEDED, Block.GANG_NOT_ADMITTED)

_Crash = tuple[Pod, ContainerStatus, Exit]


class Moment(View, frozen=True):
    time: datetime
    what: str
    detail: str = ""
    # The reason with which `detail` begins, and for a gap, how many moments it stands for.
    reason: str = ""
    omitted: int = 0


class Span(View, frozen=True):
    state: str
    seconds: float


def moments_of(job: Job, history: History) -> list[Moment]:
    created, periods = job.metadata.creation_timestamp or LONG_AGO, history.periods
    moments = [Moment(created, "Submitted")]
    # An earlier release kept only these.
    older = (each for each in job.state.lifetime.recent_restarts if each.time < periods[0].at)
    moments += (Moment(each.time, RunState.RESTARTING.value, each.cause) for each in older)
    for position, period in enumerate(periods):
        if history.omitted and position == KEPT_FIRST:
            moments.append(_gap(periods[position - 1].at, history.omitted))
        is_news = position or period.state is not RunState.STARTING
        if is_news and not (position and _follows_its_loss(periods[position - 1], period)):
            moments.append(_moment(job, period))
    if job.deletion and job.deletion.cause is not DeletionCause.UNSEEN:
        why = "its TTL was up" * (job.deletion.cause is DeletionCause.TTL)
        moments.append(Moment(job.deletion.at, DELETED, why))
    return moments


def _follows_its_loss(before: Period, period: Period) -> bool:
    """A job stops training at a loss, which is a moment before the restart for it is counted."""
    return (before.state, before.reason, before.note) == (period.state, RESTART, period.note)


def _moment(job: Job, period: Period) -> Moment:
    if period.state is RunState.ENDED:
        return Moment(period.at, str(job.status.phase))
    if period.state is RunState.RUNNING:
        return Moment(
            period.at, period.state.value, f"attempt {period.attempt}" * (period.attempt > 1)
        )
    # A restart's reason is left out, because its note includes it.
    reason = "" if period.state is RunState.RESTARTING else period.reason
    detail = ": ".join(filter(None, (reason, period.note)))
    return Moment(period.at, period.state.value, detail, reason)


def abridged(moments: list[Moment]) -> tuple[Moment, ...]:
    """How it began, and what happened last."""
    if len(moments) <= MAX_MOMENTS:
        return tuple(moments)
    head, middle, tail = moments[:3], moments[3 : 4 - MAX_MOMENTS], moments[4 - MAX_MOMENTS :]
    return *head, _gap(middle[0].time, sum(each.omitted or 1 for each in middle)), *tail


def _gap(time: datetime, omitted: int) -> Moment:
    return Moment(time, GAP, f"{omitted} more", omitted=omitted)


def spans_of(job: Job, history: History, now: datetime) -> Iterator[Span]:
    periods, created = history.periods, job.metadata.creation_timestamp
    unrecorded = (periods[0].at - created).total_seconds() if created else 0
    if unrecorded > _FIRST_PASS_SECONDS:
        yield Span(UNKNOWN, unrecorded)
    ends = (*(each.at for each in periods[1:]), job.up_to(now))
    for position, (period, end) in enumerate(zip(periods, ends, strict=True), 1):
        state = UNKNOWN if history.omitted and position == KEPT_FIRST else period.state.value
        if period.state is not RunState.ENDED:
            yield Span(state, max((end - period.at).total_seconds(), 0))


def duration_of(job: Job, now: datetime) -> float | None:
    """The seconds since it was submitted, without its waits for room and its suspensions."""
    status, history, now = job.status, job.state.lifetime.history, job.up_to(now)
    ended = parse_time(status.completion_time) if status.finished else None
    started = None if status.holds(Phase.SUSPENDED) else parse_time(status.start_time)
    if job.state.lifetime.ran and history.periods:
        return timeline_of(job, as_of(job, (), now), ended or now).of_wall().total
    # It has yet to run, or an earlier release or another operator ran it.
    is_waiting = as_of(job, (), now).periods[-1].state is RunState.QUEUED
    return (
        max(((ended or now) - started).total_seconds(), 0) if started and not is_waiting else None
    )


def is_training(job: Job, now: datetime) -> bool:
    """The Running condition alone may mean that only the lead replica runs."""
    is_running = job.status.holds(Phase.RUNNING) and not job.deletion
    return is_running and as_of(job, (), now).periods[-1].state is RunState.RUNNING


class Event(Slim, frozen=True):
    metadata: OpenMetadata
    type: str = ""
    reason: str = ""
    message: str = ""
    first_timestamp: datetime | None = None

    @property
    def at(self) -> datetime:
        return self.first_timestamp or self.metadata.creation_timestamp or LONG_AGO


class Setting(View, frozen=True):
    name: str
    value: str
    # "job", "namespace", "flag", or "recovery" for what `recovery: auto` stands for.
    source: str


class Log(View, frozen=True):
    pod: str
    container: str
    # Whether it is of the run before the present one.
    previous: bool
    lines: tuple[str, ...] = ()
    # Why there are none, if they could not be read.
    error: str = ""
    # True if the lines are those that the controller kept.
    kept: bool = False
    # True if they are the root cause's error and what led to it, and not simply the last lines.
    of_error: bool = False


class OtherRun(View, frozen=True):
    """Another job of the same name and kind."""

    # What commands call it, as in `train.1a2b3c4d`.
    name: str
    uid: str
    state: str
    headline: str
    created: datetime | None
    deleted: bool


class JobView(JobSummary, frozen=True):
    timeline: tuple[Moment, ...] = ()
    replicas: tuple[Replicas, ...] = ()
    first_failure: str = ""
    message_has_first_failure: bool = False
    # Of the earliest failure whose pod still exists.
    log: Log | None = None
    next_step: str = ""
    # From the agents: every rank's stack at the latest stall, and the rank that is always last.
    stacks: tuple[str, ...] = ()
    slow_rank: str = ""
    # The timeline by its lengths, for the bar.
    spans: tuple[Span, ...] = ()
    gpu_time: GpuHours | None = None
    goodput: Goodput | None = None
    training: Training | None = None
    settings: tuple[Setting, ...] = ()
    warnings: tuple[str, ...] = ()
    # What shows that no controller is at work, so that all else may be out of date.
    no_controller: str = ""
    # If it waits for GPUs: the other jobs that hold some and do nothing.
    idle_jobs: tuple[Idle, ...] = ()
    # For a job that another operator runs: what only our controller could know of it.
    unknown: tuple[str, ...] = ()
    # The earliest first.
    other_runs: tuple[OtherRun, ...] = ()


def job_view(
    job: Job,
    pods: Sequence[Pod] | None,
    now: datetime,
    events: Sequence[Event] = (),
    outputs: Mapping[str, RawLine] = {},
    live: LogProgress | None = None,
    scope: Scope = ANY_READER,
) -> JobView:
    """`pods` is None if they are unknown. `outputs` has the last line of those that run."""
    summary, job, now = summarize(job, now, live), with_live(job, live), job.up_to(now)
    known, state = pods or (), job.state
    history, ending = as_of(job, known, now), job.ending
    first = (
        state.lifetime.first_failure
        or state.run.first_incident
        or (ending.last if ending else None)
    )
    crash = min(_crashes(job, known), key=partial(_order_of, job), default=None)
    first_failure, is_told = _first_failure(job, first, crash)
    culprit = (
        ending.decisive if ending else state.run.first_incident and state.run.first_incident.outcome
    )
    exit_ = culprit.exit if culprit else crash and crash[2]
    running = sum(each.active for each in job.status.replica_statuses.values())
    if job.kind.conventions.counts_whole_roles:
        running = sum(pod.status.phase == "Running" for pod in known)
    return JobView(
        **msgspec.structs.asdict(summary),
        timeline=abridged(moments_of(job, history)),
        spans=tuple(spans_of(job, history, now)) if job.status.conditions else (),
        gpu_time=gpu_hours_of(job, history, now),
        goodput=goodput_of(job, history, now),
        training=training_of(job),
        settings=tuple(_settings_of(job)),
        warnings=_warnings(job, events),
        replicas=replicas_of(job, None if job.deletion else pods, outputs),
        first_failure=first_failure,
        message_has_first_failure=is_told,
        log=_log_of(job, crash),
        unknown=tuple(known_only_to_us(job)) if job.judged else (),
        slow_rank=state.run.slow_rank,
        next_step=advise(
            job,
            summary,
            now,
            running=running,
            exit_reason=exit_.reason if exit_ else "",
            scope=scope,
        ),
    )


def run_of(job: Job) -> OtherRun:
    told = summarize(job)
    return OtherRun(told.run_name, told.uid, told.state, told.headline, told.created, told.deleted)


def has_current_stacks(job: Job) -> bool:
    """True if the kept stacks are of the stall that the job is in, or that last stopped it."""
    state, blocked = job.state, job.status.condition(Phase.BLOCKED)
    outcomes = (
        job.ending and job.ending.outcome,
        state.latest_restart and state.latest_restart.outcome,
    )
    reasons = {each.reason for each in (*outcomes, blocked, job.status.ending) if each}
    has_stalled = not reasons.isdisjoint((HUNG, Block.NO_PROGRESS))
    has_stalled |= any(each.root_cause.stalled for each in outcomes if each and each.root_cause)
    return has_stalled and state.run.handling.agent and not state.lifetime.lacks_stacks


def waits_for_gpus(job: Job, pods: Sequence[Pod]) -> bool:
    """True if it might run once other jobs give their GPUs up."""
    blocked = None if job.deletion else job.status.condition(Phase.BLOCKED)
    if blocked is None or blocked.reason not in _WAITS_FOR_ROOM or job.hint is Hint.NEVER_FITS:
        return False
    refusals = (pod.condition("PodScheduled").message for pod in pods)
    lacking = (name for each in refusals for name in _NAME.findall(each))
    is_short = blocked.reason != Block.UNSCHEDULABLE or job.hint is Hint.UNALLOCATED_DEVICES
    is_short = is_short or any(map(job.devices.counts, lacking))
    return is_short and any(role.gpus for role in job.roles.values())


def _log_of(job: Job, crash: _Crash | None) -> Log | None:
    """Unless it has lines, the caller is to fetch them."""
    if job.judged and (found := job.judged.excerpt):
        run, lines = found
        return Log(run.pod, run.container, run.previous, lines, of_error=True)
    return crash and Log(crash[0].name, crash[1].name, crash[1].state.running is not None)


def _first_failure(job: Job, first: Incident | None, crash: _Crash | None) -> tuple[str, bool]:
    """In words, and whether the job's message already tells of it."""
    if first is None:
        # The controller stores a kubelet's restart only once the container runs again.
        cause, blocked = job.state.run.root_cause, job.status.condition(Phase.BLOCKED)
        is_told = job.status.finished or bool(
            blocked and blocked.reason == Block.CRASH_LOOP_BACK_OFF
        )
        if cause and not job.status.holds(Phase.SUCCEEDED):
            # Of another operator's job, only the latest error is known, and its message has that.
            return describe_root_cause(cause), is_told or job.judged is not None
        words = crash and f"{describe_pod(crash[0])}: {describe_exit(crash[1].name, crash[2])}"
        return words or "", is_told and job.ending is None
    ending, restart, rejoin = job.ending, shown_restart(job.state), job.state.run.rejoin
    told = [ending.last, ending.first, ending.of_worker] if ending else []
    if job.status.phase is Phase.RESTARTING:
        told = [restart.incident if restart else None, rejoin.loss if rejoin else None]
    return describe_incident(first), any(is_alike(first, each) for each in told if each)


def _crashes(job: Job, pods: Sequence[Pod]) -> Iterator[_Crash]:
    """The containers whose logs still show a failure, and not a stop that we asked for."""
    ended = parse_time(job.status.completion_time) or NEVER
    if job.status.holds(Phase.SUCCEEDED):
        return
    for pod in pods:
        main = pod.main_status(job.kind.main_container)
        judged = main.state.terminated
        for status in () if pod.terminating or pod.was_stopped_in_place else pod.statuses:
            exit_ = status.last_exit
            if exit_ is None or exit_.exit_code == 0:
                continue
            if status is main and was_stopped_by_us(pod, status):
                continue
            at = pod.cluster_time(exit_.finished_at) if exit_.finished_at else ended
            outlived = judged and judged is not exit_ and (pod.time_of(judged) or at) <= at
            if at <= ended and not (pod.was_stopped and (at == ended or outlived)):
                yield pod, status, exit_


def _order_of(job: Job, crash: _Crash) -> tuple[object, ...]:
    """The pod that the controller has stored as the culprit comes first."""
    pod, _, exit_ = crash
    first = job.state.run.first_incident or (job.ending and job.ending.last)
    culprit = job.state.run.root_cause or (first and first.outcome)
    return (
        not (culprit and culprit.pod == pod.name),
        pod.time_of(exit_) or NEVER,
        exit_.exit_code == 1,
    )


def _warnings(job: Job, events: Sequence[Event]) -> tuple[str, ...]:
    """The latest that neither the status nor the timeline tells."""
    if job.judged:
        # The other operators' events repeat what pods show, long after it has ceased to be true.
        return (*job.judged.warnings, *standing_warnings(job))
    remarks = job.ending.remarks if job.ending else run_warnings(job)
    told = {each.message for each in remarks} | {each.message for each in job.status.conditions}
    messages = (
        event.message
        for event in events
        if event.type == "Warning" and event.message not in told
        if event.reason.removeprefix(job.kind.name) not in (*Phase, *Block, *Failure)
        if event.reason not in (NON_FINITE_LOSS, *NOTICES)
        if event.reason not in _OF_PAST_STATES and not event.reason.startswith("FailedCreate")
    )
    # These come from the job's state, since an event expires, and outlasts what it warned of.
    spots = () if job.status.finished or job.deletion else job.state.run.blind_spots
    standing = (blind_spots.MESSAGES[each] for each in spots if each in blind_spots.MESSAGES)
    return (*standing, *standing_warnings(job), *tuple(dict.fromkeys(messages))[-_MAX_WARNINGS:])


def _settings_of(job: Job) -> Iterator[Setting]:
    """The settings that are in force, and where each came from."""
    policy, fields = job.policy.own, job.kind.conventions.run_policy_fields
    annotations = {} if job.judged else job.metadata.annotations
    names = {key: key.removeprefix(labels.OUR_PREFIX) for key in SETTINGS}
    names |= {key: field for key, field in labels.RUN_POLICY_FIELDS.items() if field in fields}
    for key, name in names.items():
        own = annotations.get(key) if key in SETTINGS else policy.get(name)
        if own is not None:
            yield Setting(name, " ".join(str(own).split()), "job")
        elif default := (job.state.lifetime.defaults or {}).get(key):
            yield Setting(name, " ".join(default.value.split()), default.source.value)
    lost = (labels.AGENT, labels.RESTART_IN_PLACE, *WITH_AGENT) if job.state.run.lacks_agent else ()
    implied = ((key, text) for key, text in job.recovery.implied if key not in lost)
    yield from (Setting(names[key], text, "recovery") for key, text in implied)
