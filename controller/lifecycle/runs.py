"""A run is one start of a pod's main container. This reads its times, its exit and its log."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from controller.api.cause import ProgramError
from controller.api.error_classes import (
    ERROR_CLASSES,
    PEER_IS_GONE,
    RENDEZVOUS_FAILED,
    WORKERS_UNREACHABLE,
)
from controller.api.job import Job
from controller.api.logs import LogRequest, StepTimes
from controller.api.pod import ContainerStatus, Exit, Pod, number_in
from controller.api.times import Timer, after
from controller.lifecycle.snapshot import PodView, Snapshot
from controller.logs.errors.report import LogReport, read_log

# Until that many seconds have passed, logs are read at this interval.
_POLL_INTERVALS = ((10, 2), (60, 5), (300, 30))
_SLOWEST_POLL_SECONDS = 120
# A script that resumes prints its step once, and its settings all at once. Training takes longer.
_LEAST_TRAINING_SECONDS = 0.5

# The action of a container's restart rule, and the reason that it leaves on every container.
_RESTART_ALL, _RESTARTED_WITH_ALL = "RestartAllContainers", "RestartingAllContainers"


def restart_count(job: Job, pod: PodView) -> int:
    """How many failures the kubelet has answered with a restart in this pod."""
    wait = job.kind.master_wait(job)
    counts = [s.restart_count for s in pod.containers if not (wait and s.name in wait.containers)]
    # One failure raises the count of every container, and not all in the same status update.
    return max(counts, default=0) if _restarts_as_a_whole(pod) else sum(counts)


def _restarts_as_a_whole(pod: PodView) -> bool:
    """True if the pod's template has a rule that restarts all containers, or its status shows one.

    Neither is enough alone: a webhook may add the rule, and a later exit overwrites the status.
    """
    # After a bad edit a role has no template.
    spec = pod.role.template.get("spec", {}) if pod.role else {}
    containers = (*spec.get("containers", ()), *(spec.get("initContainers") or ()))
    rules = (rule for each in containers for rule in each.get("restartPolicyRules") or ())
    exits = filter(None, (status.last_state.terminated for status in pod.all_statuses))
    return any(rule.get("action") == _RESTART_ALL for rule in rules) or any(
        each.reason == _RESTARTED_WITH_ALL for each in exits
    )


def started_at(pod: PodView) -> datetime | None:
    """On the API server's clock. None while the container waits."""
    run = pod.main.state.running or pod.main.state.terminated
    return pod.cluster_time(run.started_at) if run and run.started_at else None


def last_crash(pod: PodView) -> Exit | None:
    """The main container's latest exit, if that was a failure and not a stop that we asked for."""
    # The kubelet forgets old containers, so a restart count may be all that is left of one.
    exit_ = pod.main.last_exit or pod.main.failed_run(0)
    return exit_ if exit_ and exit_.exit_code and not was_stopped_by_us(pod, pod.main) else None


def was_stopped_by_us(pod: Pod, status: ContainerStatus) -> bool:
    """True if its latest exit came from parking the pod."""
    marks = pod.metadata.annotations
    if marks.parked_image:
        return True
    first_run = number_in(marks.first_run)
    has_exited_since = status.restart_count == first_run and not status.state.running
    return first_run is not None and status.restart_count <= first_run and not has_exited_since


def request_for_exit(pod: Pod, status: ContainerStatus, exit_: Exit) -> LogRequest:
    where = pod.name, pod.uid, pod.spec.node_name, status.name, exit_.started_at
    is_previous = exit_ is status.last_state.terminated
    return LogRequest(*where, exit_.finished_at, exit_.exit_code, previous=is_previous)


def request_for_running(pod: Pod, status: ContainerStatus, reading: int) -> LogRequest:
    since = status.state.running.started_at if status.state.running else None
    return LogRequest(pod.name, pod.uid, pod.spec.node_name, status.name, since, reading=reading)


def report_of_exit(snapshot: Snapshot, pod: PodView) -> LogReport | None:
    """What the main container's log says of its latest exit, or else its termination message."""
    if (exit_ := pod.main.last_exit) is None:
        return None
    report = (snapshot.facts.logs or {}).get(request_for_exit(pod, pod.main, exit_))
    if not (report and report.error) and exit_.message and exit_.exit_code:
        return read_log(exit_.message.encode(), exit_code=exit_.exit_code)
    return report


def error_of_exit(snapshot: Snapshot, pod: PodView) -> ProgramError | None:
    exit_ = pod.main.last_exit
    report = report_of_exit(snapshot, pod) if exit_ and exit_.reason != "OOMKilled" else None
    return report.error if report else None


def misses_a_peer(error: ProgramError | None) -> bool:
    """True if the error says only that another replica has gone, or cannot be reached."""
    return error is not None and (
        ERROR_CLASSES[error.error_class].is_secondary
        or error.error_class == WORKERS_UNREACHABLE
        or error.line.startswith(PEER_IS_GONE)
    )


def never_met_peers(error: ProgramError | None) -> bool:
    return error is not None and (
        error.error_class == RENDEZVOUS_FAILED or error.line.startswith(PEER_IS_GONE[0])
    )


class Reading(Struct, frozen=True):
    """What the logs of some running pods showed of their steps."""

    requests: list[LogRequest] = []
    # When they were asked for. None until a first reading is complete.
    at: datetime | None = None
    # On the API server's clock, by the name of each pod that has printed any.
    steps: Mapping[str, StepTimes] = {}
    has_peers_elsewhere: bool = False

    def shows_training_after(self, moment: datetime) -> bool:
        return any(
            each.last > moment and each.last >= after(each.first, _LEAST_TRAINING_SECONDS)
            for each in self.steps.values()
        )


def read_steps(snapshot: Snapshot, pods: Iterable[PodView], since: datetime) -> Reading:
    """Reads the pods' logs again and again, at intervals that grow with the time since `since`."""
    due = list(_poll_times(since, snapshot.timer))[-2:]
    if (logs := snapshot.facts.logs) is None:
        return Reading(at=snapshot.now)
    pods, requests, latest = list(pods), list[LogRequest](), Reading()
    # The reading before the latest stands in while the latest is on its way.
    for moment in due:
        asked = [request_for_running(p, p.main, int(moment.timestamp())) for p in pods]
        is_complete = all(request in logs for request in asked)
        requests += asked if is_complete or moment is due[-1] else ()
        if is_complete:
            reports = [(p, r) for p, r in zip(pods, map(logs.get, asked), strict=True) if r]
            steps = {p.name: r.steps.converted(p.cluster_time) for p, r in reports if r.steps}
            latest = Reading([], moment, steps, any(r.has_peers_elsewhere for _, r in reports))
    return replace(latest, requests=requests)


def _poll_times(since: datetime, timer: Timer) -> Iterator[datetime]:
    """The poll times that have passed. Asking the timer about the next one schedules a pass."""
    elapsed = (timer.now - since).total_seconds()
    offset = max(0, (int(elapsed) // _SLOWEST_POLL_SECONDS - 2) * _SLOWEST_POLL_SECONDS)
    while timer.passed(since, offset):
        yield after(since, offset)
        intervals = (seconds for until, seconds in _POLL_INTERVALS if offset < until)
        offset += next(intervals, _SLOWEST_POLL_SECONDS - offset % _SLOWEST_POLL_SECONDS)
