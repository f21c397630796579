"""Puts together the story of a job from what the cluster has on it. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

import msgspec

from controller.api import expiry
from controller.api.job import Job
from controller.api.pod import ContainerStatus, Exit, Pod
from controller.api.reasons import Block, Failure
from controller.api.state import format_indexes, parse_indexes
from controller.api.status import Phase
from controller.api.times import NEVER, parse_time
from controller.diagnosis.wording import describe_exit, describe_pod, describe_root_cause
from controller.lifecycle.history.record import as_of
from controller.lifecycle.order import later_roles
from controller.lifecycle.replicas import replica_name
from controller.lifecycle.runs import was_stopped_by_us
from controller.logs.last_lines import Line
from trainwarden.jobs.advice import advise
from trainwarden.jobs.events import Event, summarize_deleted
from trainwarden.jobs.gpu_hours import GpuHours, in_hours
from trainwarden.jobs.idle import Idle
from trainwarden.jobs.pods import main_container, short_name, slot_of
from trainwarden.jobs.settings import Setting, settings_of
from trainwarden.jobs.summary import DELETED, JobSummary, summarize
from trainwarden.jobs.timeline import Moment, Span, abridged, moments_of, spans_of

_MAX_WARNINGS = 5
_OF_PAST_STATES = ("PodsLeftRunning", "SlowRank")
# With more pods than this, those that are alike share a line.
MAX_SINGLE_REPLICAS = 8


class _Part(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Replicas(_Part, frozen=True):
    names: str
    count: int
    status: str
    restarts: int
    node: str
    # Of those that run, the line that was written last, and when.
    last_output: str = ""
    last_output_at: datetime | None = None


class Log(_Part, frozen=True):
    pod: str
    container: str
    # Whether it is of the run before the present one.
    previous: bool
    lines: tuple[str, ...] = ()
    # Why there are none, if they could not be read.
    error: str = ""
    # True if the lines are those that the controller kept.
    kept: bool = False


class Explanation(JobSummary, frozen=True):
    deleted: bool = False
    timeline: tuple[Moment, ...] = ()
    replicas: tuple[Replicas, ...] = ()
    first_failure: str = ""
    # Of the earliest failure whose pod still exists.
    log: Log | None = None
    next_step: str = ""
    # From the agents: every rank's stack at the latest stall, and the rank that is always last.
    stacks: tuple[str, ...] = ()
    slow_rank: str = ""
    # The timeline by its lengths, for the bar.
    spans: tuple[Span, ...] = ()
    gpu_time: GpuHours | None = None
    settings: tuple[Setting, ...] = ()
    warnings: tuple[str, ...] = ()
    # What shows that no controller is at work, so that all else may be out of date.
    no_controller: str = ""
    # If it waits for GPUs: the other jobs that hold some and do nothing.
    idle_jobs: tuple[Idle, ...] = ()


def explain(
    job: Job, pods: Sequence[Pod] | None, events: Sequence[Event], outputs: Mapping[str, Line] = {}
) -> Explanation:
    """`pods` is None if they are unknown. `outputs` has the last line of those that run."""
    absent, pods = () if pods is None else _absent(job, pods), pods or ()
    summary, now = summarize(job), datetime.now(UTC)
    history = as_of(job, pods, now)
    crash = min(_crashes(job, pods), key=partial(_order_of, job), default=None)
    first_failure, log = job.state.first_incident, None
    if crash:
        pod, status, exit_ = crash
        first_failure = first_failure or f"{describe_pod(pod)}: {describe_exit(status.name, exit_)}"
        log = Log(pod.name, status.name, previous=status.state.running is not None)
    if summary.root_cause and job.state.root_cause:
        first_failure = job.state.first_incident or describe_root_cause(job.state.root_cause)
    return Explanation(
        **msgspec.structs.asdict(summary),
        timeline=abridged(moments_of(job, history)),
        spans=tuple(spans_of(job, history, now)) if job.status.conditions else (),
        gpu_time=in_hours([history.gpu_time]) if history.gpu_time.total else None,
        settings=tuple(settings_of(job)),
        warnings=_warnings(job, events),
        replicas=(*_replicas(job, pods, outputs), *absent),
        first_failure=job.state.first_failure or first_failure,
        log=log,
        slow_rank=job.state.slow_rank,
        next_step=advise(job, summary, first_failure or summary.message, pods),
    )


def explain_deleted(namespace: str, events: Sequence[Event]) -> Explanation:
    summary, kind = summarize_deleted(namespace, events), events[-1].involved_object.kind
    moments = []
    for event in events:
        what = event.reason.removeprefix(kind)
        if expiry.is_expiry(event.reason, event.message):
            moments.append(Moment(event.at, DELETED, "its TTL was up"))
        elif what in (*Phase, "Resumed"):
            moments.append(Moment(event.at, what, event.message * (what == Phase.RESTARTING)))
        elif what in tuple(Block):
            moments.append(Moment(event.at, Phase.BLOCKED.value, f"{what}: {event.message}"))
    return Explanation(
        **msgspec.structs.asdict(summary),
        deleted=True,
        timeline=abridged(moments),
        next_step="The job and its logs are gone. A longer ttlSecondsAfterFinished keeps them.",
    )


def _crashes(job: Job, pods: Sequence[Pod]) -> Iterator[tuple[Pod, ContainerStatus, Exit]]:
    """Containers that failed by themselves, and not because the job was ended or restarted."""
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


def _order_of(job: Job, crash: tuple[Pod, ContainerStatus, Exit]) -> tuple[object, ...]:
    """The pod that the controller recorded as the first to fail comes first."""
    pod, _, exit_ = crash
    cause = job.state.root_cause
    is_first = job.state.first_incident.startswith(f"{describe_pod(pod)}:")
    is_first = pod.name == cause.pod if cause else is_first
    return not is_first, pod.time_of(exit_) or NEVER, exit_.exit_code == 1


def _warnings(job: Job, events: Sequence[Event]) -> tuple[str, ...]:
    """The latest that neither the status nor the timeline tells."""
    told = " ".join((job.state.slow_rank, *(entry.message for entry in job.status.conditions)))
    messages = (
        event.message
        for event in events
        if event.type == "Warning" and event.message not in told
        if event.reason.removeprefix(job.kind.name) not in (*Phase, *Block, *Failure)
        if event.reason not in _OF_PAST_STATES and not event.reason.startswith("FailedCreate")
    )
    return tuple(dict.fromkeys(messages))[-_MAX_WARNINGS:]


def _absent(job: Job, pods: Sequence[Pod]) -> Iterator[Replicas]:
    """The replicas without a pod, of a job that is under way."""
    if job.status.finished or job.policy.suspend or not job.status.conditions:
        return
    present, later = {replica_name(pod) for pod in pods}, later_roles(job)
    for name, role in job.roles.items():
        done = parse_indexes(job.state.succeeded.get(name, ""))
        groups: dict[str, list[int]] = defaultdict(list)
        for index in (i for i in range(role.replicas) if job.pod_name(name, i) not in present):
            waiting = "Waits for its turn" if name in later else "Missing"
            groups["Succeeded, pod deleted" if index in done else waiting].append(index)
        for status, indexes in groups.items():
            names = name.lower() + f"-{format_indexes(indexes)}" * role.rule.numbered
            yield Replicas(names, len(indexes), status, restarts=0, node="")


def _replicas(job: Job, pods: Sequence[Pod], outputs: Mapping[str, Line]) -> Iterator[Replicas]:
    groups: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        alike = slot_of(job, pod)[0] if len(pods) > MAX_SINGLE_REPLICAS else pod.name
        groups[alike, _status_of(job, pod)].append(pod)
    for (role, status), members in groups.items():
        indexes = [index for pod in members if (index := slot_of(job, pod)[1]) is not None]
        nodes = {pod.spec.node_name for pod in members} - {""}
        spoken = (
            (p.cluster_time(outputs[p.name].at), p.name) for p in members if p.name in outputs
        )
        at, speaker = max(spoken, default=(None, ""))
        yield Replicas(
            names=f"{role}-{format_indexes(indexes)}"
            if len(indexes) > 1
            else short_name(job, members[0]),
            count=len(members),
            status=status,
            restarts=sum(each.restart_count for pod in members for each in pod.statuses),
            node=f"{len(nodes)} nodes" if len(nodes) > 1 else "".join(nodes),
            last_output=outputs[speaker].shown if speaker else "",
            last_output_at=at,
        )


def _status_of(job: Job, pod: Pod) -> str:
    if pod.terminating:
        return "Terminating"
    main = pod.main_status(main_container(job, pod)).state
    if pod.ended and pod.was_stopped and not (main.terminated and not main.terminated.exit_code):
        return "Stopped"
    if pod.status.reason and not pod.was_stopped:
        return pod.status.reason
    if exit_ := main.terminated:
        special = exit_.reason not in ("", "Completed", "Error")
        return f"Exited {exit_.exit_code}" + f" ({exit_.reason})" * special
    if main.running or pod.ended:
        return pod.status.phase
    if not pod.spec.node_name:
        return "Unscheduled"
    for status in pod.init_statuses:
        if status.state.running:
            return f"In init container {status.name}"
    reasons = (status.state.waiting.reason for status in pod.all_statuses if status.state.waiting)
    return next(reasons, pod.status.phase)
