"""Works out as much of a job's history as its pods and its conditions still show.

A pod remembers only its present run and the one before. So the history begins where that memory
does, and views show the time before as unknown. GPU time is that of the pods that still exist.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from controller.api.cause import Incident
from controller.api.history import RESTART, GpuTime, History, Period, RunState
from controller.api.job import Job
from controller.api.status import Phase
from controller.api.text import shorten
from controller.api.times import LONG_AGO, NEVER, after, parse_time
from controller.diagnosis.causes import cause_of
from controller.diagnosis.wording import describe_incident
from controller.lifecycle.history import counted_up_to, holders_of, implied, state_while_blocked
from controller.lifecycle.replicas import Replicas
from controller.lifecycle.runs import started_at
from controller.lifecycle.snapshot import PodView, Snapshot
from controller.views.others.blocked import Blockage, began_at

_MAX_NOTE = 160
# A pod that was created later than this after the job's start probably replaced another.
_CREATION_SECONDS = 60


def history_of(
    snapshot: Snapshot,
    replicas: Replicas,
    blockage: Blockage,
    restart: Incident | None,
    *,
    is_training: bool,
) -> History:
    """`restart` is the latest failure after which a replica was started again."""
    job = snapshot.job
    periods = list(_up_to_the_first_run(snapshot, replicas, restart, is_training=is_training))
    if restart and restart.at and periods:
        reason = (restart.outcome and cause_of(restart.outcome)) or RESTART
        note = shorten(describe_incident(restart), _MAX_NOTE)
        periods.append(Period(restart.at, RunState.RESTARTING, reason, note))
        starts = [started_at(pod) for pod in _trainers(snapshot)]
        if all(starts) and (again := max(filter(None, starts), default=None)):
            periods += [Period(again, RunState.RUNNING)] * (again >= restart.at)

    if job.status.finished or job.status.holds(Phase.SUSPENDED):
        last = implied(job)
        periods = [*(each for each in periods if each.at <= last.at), last]
    elif cause := blockage.cause:
        state = state_while_blocked(cause.reason, is_training=is_training)
        if state is not RunState.RUNNING:
            note = shorten(cause.message, _MAX_NOTE)
            periods.append(Period(blockage.since, state, cause.reason.value, note))
    return _with_gpu_time(snapshot, periods or [Period(began_at(job), RunState.STARTING)])


def running_since(snapshot: Snapshot) -> datetime:
    starts = filter(None, map(_first_start, _trainers(snapshot)))
    return min(starts, default=began_at(snapshot.job))


def _up_to_the_first_run(
    snapshot: Snapshot, replicas: Replicas, restart: Incident | None, *, is_training: bool
) -> Iterator[Period]:
    job, pods = snapshot.job, _trainers_at(snapshot, (restart and restart.at) or NEVER)
    if not pods:
        if at := _reported_running(job):
            yield from (Period(began_at(job), RunState.STARTING), Period(at, RunState.RUNNING))
        return
    yield Period(max((began_at(job), *_horizons(snapshot, pods))), RunState.STARTING)
    starts = list(filter(None, map(_first_start, pods)))
    # The clean-up may have deleted pods that ran.
    due = sum(not each.role.rule.auxiliary for each in replicas.all)
    all_ran = len(starts) >= (len(pods) if job.status.finished else due)
    if starts and (all_ran or is_training):
        yield Period(max(starts), RunState.RUNNING)


def _trainers(snapshot: Snapshot) -> Iterator[PodView]:
    return (pod for pod in snapshot.pods.values() if pod.role and not pod.role.rule.auxiliary)


def _trainers_at(snapshot: Snapshot, at: datetime) -> list[PodView]:
    """Each replica's pod at that time, if it is left. A Job keeps the pods that it replaces."""
    earlier = {pod.replica: pod for pod in snapshot.launcher_pods if _created_at(pod) <= at}
    pods = _trainers(snapshot)
    return [pod if _created_at(pod) <= at else earlier.get(pod.replica, pod) for pod in pods]


def _created_at(pod: PodView) -> datetime:
    return pod.metadata.creation_timestamp or LONG_AGO


def _reported_running(job: Job) -> datetime | None:
    """The end of a job turns its Running condition False, and leaves the time as it was."""
    running = job.status.condition(Phase.RUNNING)
    if running is None or running.reason != f"{job.kind.name}{Phase.RUNNING}":
        return None
    at, ended_at = running.last_transition_time, job.status.completion_time
    # mpi-operator adds the condition to a job that ends without having run.
    return None if at == ended_at else parse_time(at)


def _horizons(snapshot: Snapshot, pods: Iterable[PodView]) -> Iterator[datetime]:
    """The moments before which a replica's story is lost."""
    late = after(began_at(snapshot.job), _CREATION_SECONDS)
    firsts = {pod.replica: pod.uid for pod in reversed(snapshot.launcher_pods)}
    for pod in pods:
        created, is_replacement = _created_at(pod), firsts.get(pod.replica, pod.uid) != pod.uid
        if is_replacement or (created > late and not (pod.role and pod.role.after)):
            yield created
        if pod.main.restart_count > 1 and (start := _first_start(pod)):
            yield start


def _first_start(pod: PodView) -> datetime | None:
    """The earliest start of its main container that the pod remembers."""
    before = pod.main.last_state.terminated
    return pod.cluster_time(before.started_at) if before and before.started_at else started_at(pod)


def _with_gpu_time(snapshot: Snapshot, periods: list[Period]) -> History:
    holders = holders_of(snapshot.job, snapshot.all_pods, snapshot.now)
    time, ordered = GpuTime(), periods[:1]
    for period in periods[1:]:
        at = max(period.at, ordered[-1].at)
        time = counted_up_to(time, ordered[-1], at, holders)
        ordered.append(replace(period, at=at, useful_before=time.useful if time.until else None))
    return History(tuple(ordered), gpu_time=time)
