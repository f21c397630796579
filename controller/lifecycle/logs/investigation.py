"""Decides which logs to read after a failure, how long to wait for them, and what they show."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from controller.api.cause import NO_ERROR, RootCause
from controller.api.logs import LogRequest
from controller.api.pod import ContainerStatus, Exit
from controller.api.roles import Role, RoleType
from controller.api.times import Timer, after
from controller.lifecycle.incidents import QUIET_SECONDS
from controller.lifecycle.outcome import is_interrupted
from controller.lifecycle.roles import replica_name
from controller.lifecycle.runs import request_for_exit, request_for_running, was_stopped_by_us
from controller.lifecycle.snapshot import PodView, Snapshot
from controller.logs.errors.root_cause import Evidence, likeliest

# Exits this close to the latest belong to one failure.
TOGETHER_SECONDS = 20
# Recovery waits this long for logs. If they show only secondary errors, it gives the culprit
# longer to exit.
_READ_SECONDS, _CULPRIT_SECONDS = 5, 10
_REREAD_SECONDS = 3
# Logs are read this many at a time, until one shows a cause or this many have been read.
_BATCH, _MOST = 8, 32
_MAX_SUSPECTS = 2


@dataclass(frozen=True, slots=True)
class Investigation:
    # Every log that it rests on, whether or not that has been read.
    requests: list[LogRequest] = field(default_factory=list)
    cause: RootCause | None = None
    excerpt: str = ""
    # By UID, the pods that failed together, each with its rank's own exit code if that is known.
    failed: dict[str, int | None] = field(default_factory=dict)
    has_unread: bool = False
    # The pods that failed with no word of why, and whose logs could not be read.
    unreadable: list[str] = field(default_factory=list)
    # True if the logs show only secondary errors, and a running replica may yet show the cause.
    awaits_culprit: bool = False

    def is_worth_waiting_for(self, snapshot: Snapshot, timer: Timer) -> bool:
        since = snapshot.facts.waiting_for_logs_since or snapshot.now
        has_waited = snapshot.job.state.settling is not None or snapshot.job.policy.suspend
        if self.awaits_culprit and not has_waited:
            timer.passed(since, (_reading(snapshot) + 1) * _REREAD_SECONDS)
            return not timer.passed(since, _CULPRIT_SECONDS)
        has_secondary = self.cause is not None and not self.cause.certain and not has_waited
        return self.has_unread and not timer.passed(
            since, _CULPRIT_SECONDS if has_secondary else _READ_SECONDS
        )


class ContainerRun(NamedTuple):
    pod: PodView
    role: Role
    status: ContainerStatus
    exit: Exit | None
    at: datetime
    request: LogRequest

    @property
    def is_oom_of_rank(self) -> bool:
        return self.role.rule.type is RoleType.MPI_WORKER and bool(
            self.exit and _lost_memory(self.exit)
        )


def investigate(snapshot: Snapshot, hidden: Collection[str]) -> Investigation:
    """`hidden` has the UIDs of the pods that exited with 0 after a crash."""
    job, logs = snapshot.job, snapshot.facts.logs
    if logs is None or job.state.restarting:
        return Investigation()
    exits = [
        run
        for run in failed_runs(snapshot.known_pods, snapshot.now, hidden)
        if run.status.name not in job.kind.added_containers(run.role)
        if run.pod.has_ended or run.is_oom_of_rank or snapshot.now < after(run.at, QUIET_SECONDS)
    ]
    if not exits:
        return Investigation()
    latest = max(run.at for run in exits)
    together = [run for run in exits if latest <= after(run.at, TOGETHER_SECONDS)]
    together.sort(key=lambda run: (run.request.exit_code == 1, run.at))

    # Skip MPI workers' logs. They hold only sshd's output: ranks write to the launcher's log.
    with_logs = (run for run in together if run.role.rule.type is not RoleType.MPI_WORKER)
    readable = [run for run in with_logs if not run.pod.gone or run.request in logs]
    requests = _enough(snapshot, readable)
    evidence = [_evidence(snapshot, run) for run in together]
    best, survivors = likeliest(evidence), []
    if best and best.is_secondary:
        if _has_lost_a_pod(snapshot):
            best = None  # That explains the secondary errors.
        else:
            survivors = list(_live_runs(snapshot, {run.pod.uid for run in together}))
            requests += (
                _enough(snapshot, survivors) if snapshot.facts.waiting_for_logs_since else []
            )
            evidence += (_evidence(snapshot, run) for run in survivors)
            best = likeliest(evidence)
    # A kubelet that does not answer will not report an exit either.
    hopeful = [run for run in survivors if run.request not in logs or logs[run.request]]
    unread = (
        run for run in readable[:_MOST] if run.request in requests and not logs.get(run.request)
    )
    unexplained = (run for run in unread if run.exit and not _speaks_for_itself(run.exit))
    codes = (e.report.rank_exit_code if e.report else None for e in evidence)
    return Investigation(
        requests,
        _root_cause(snapshot, best, evidence, survivors) if best else None,
        best.report.excerpt if best and best.report else "",
        dict(zip((run.pod.uid for run in together), codes, strict=False)),
        has_unread=any(request not in logs for request in requests),
        unreadable=[run.pod.name for run in unexplained],
        awaits_culprit=bool(best and best.is_secondary and hopeful),
    )


def _enough(snapshot: Snapshot, runs: list[ContainerRun]) -> list[LogRequest]:
    """The batches up to the first that is still being read, or that shows a cause."""
    logs, requests = snapshot.facts.logs or {}, list[LogRequest]()
    for start in range(0, min(len(runs), _MOST), _BATCH):
        batch = runs[start : start + _BATCH]
        requests += (run.request for run in batch)
        best = likeliest([_evidence(snapshot, run) for run in batch])
        if any(run.request not in logs for run in batch) or (best and not best.is_secondary):
            break
    return requests


def _evidence(snapshot: Snapshot, run: ContainerRun) -> Evidence:
    return Evidence(run.pod, run.exit, run.at, (snapshot.facts.logs or {}).get(run.request))


def _root_cause(
    snapshot: Snapshot, best: Evidence, evidence: list[Evidence], survivors: list[ContainerRun]
) -> RootCause | None:
    job, error, pod = snapshot.job, best.error, best.pod
    if error is None or (
        error.line == NO_ERROR and not any(each.is_secondary for each in evidence)
    ):
        return None  # Its exit code says all that we know.
    # mpirun relays the errors of ranks that run in other pods.
    host = snapshot.pods.get(best.report.host.partition(".")[0]) if best.report else None
    launchers = (p.uid for p in snapshot.known_pods if p.role and p.role.rule.launches)
    is_relayed = host is None and pod.uid in launchers
    alike = {e.pod.uid for e in evidence if e.error and e.error.line == error.line} - {pod.uid}
    quiet = (
        [p for p in snapshot.pods.values() if p is not host] if host else [r.pod for r in survivors]
    )
    suspects = quiet if best.is_secondary and len(quiet) <= _MAX_SUSPECTS else ()
    pod = host or pod
    return RootCause(
        replica_name(pod).removeprefix(f"{job.name}-"),
        pod.name,
        "" if is_relayed else pod.spec.node_name,
        error,
        best.at.replace(microsecond=0),
        job.state.attempt.number,
        certain=not best.is_secondary,
        alike=0 if best.is_secondary else len(alike),
        suspects=tuple(replica_name(each).removeprefix(f"{job.name}-") for each in suspects),
    )


def failed_runs(
    pods: Iterable[PodView], now: datetime, hidden: Collection[str] = ()
) -> Iterator[ContainerRun]:
    """The containers that failed by themselves, and not because their pods were being stopped."""
    for pod in pods:
        if (role := pod.role) is None or pod.is_stale:
            continue
        for status in pod.containers:
            exit_, is_main = status.last_exit, status is pod.main
            if exit_ is None or (is_main and was_stopped_by_us(pod, status)):
                continue
            # Under cgroup v1 only the rank is killed, which shows once its MPI worker stops.
            lost_rank = role.rule.type is RoleType.MPI_WORKER and _lost_memory(exit_)
            is_ending = exit_ is status.state.terminated and not lost_rank
            if is_ending and (pod.was_stopped or is_interrupted(pod)):
                exit_ = status.last_state.terminated
            if exit_ and (exit_.exit_code or lost_rank or (is_main and pod.uid in hidden)):
                request = request_for_exit(pod, status, exit_)
                yield ContainerRun(pod, role, status, exit_, pod.time_of(exit_) or now, request)


def _speaks_for_itself(exit_: Exit) -> bool:
    return bool(exit_.message) or _lost_memory(exit_)


def _lost_memory(exit_: Exit) -> bool:
    return exit_.reason == "OOMKilled"


def _live_runs(snapshot: Snapshot, failed: set[str]) -> Iterator[ContainerRun]:
    for pod in snapshot.all_pods:
        role, is_up = pod.role, pod.main.state.running and pod.uid not in failed
        if is_up and role and role.rule.type is not RoleType.MPI_WORKER:
            request = request_for_running(pod, pod.main, _reading(snapshot))
            yield ContainerRun(pod, role, pod.main, None, snapshot.now, request)


def _reading(snapshot: Snapshot) -> int:
    waited = snapshot.now - (snapshot.facts.waiting_for_logs_since or snapshot.now)
    return int(waited.total_seconds() // _REREAD_SECONDS)


def _has_lost_a_pod(snapshot: Snapshot) -> bool:
    latest = snapshot.job.state.lifetime.recent_restarts[-1:]
    recent = (r.outcome for r in latest if snapshot.now < after(r.time, TOGETHER_SECONDS))
    return (
        any(loss.outcome.interrupted for loss in snapshot.job.state.attempt.losses)
        or any(outcome and outcome.interrupted for outcome in recent)
        or any(pod.node_is_lost or is_interrupted(pod) for pod in snapshot.known_pods)
    )
