"""Decides which logs to read after a failure, how long to wait for them, and what they show."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from controller.api.logs import LogRequest
from controller.api.pod import Exit, Pod
from controller.api.roles import Duty, Role
from controller.api.root_cause import RootCause
from controller.api.timer import Timer
from controller.api.times import after
from controller.diagnosis.wording import NO_ERROR
from controller.lifecycle.attempts import is_stale
from controller.lifecycle.observation import Observation
from controller.lifecycle.outcome import outcome_of
from controller.lifecycle.replicas import replica_name, slots
from controller.lifecycle.restarts.recent import QUIET_SECONDS
from controller.lifecycle.runs import request_for_exit, request_for_running, was_stopped_by_us
from controller.logs.errors.root_cause import Evidence, likeliest

# Exits this close to the latest belong to one failure.
TOGETHER_SECONDS = 20
# Recovery waits this long for logs. If they show only echoes, it gives the culprit longer to exit.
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
    # True if the logs show only echoes, and a replica that still runs may yet show the cause.
    awaits_culprit: bool = False

    def is_worth_waiting_for(self, seen: Observation, timer: Timer) -> bool:
        since = seen.waiting_for_logs_since or seen.now
        has_waited = seen.job.state.cause is not None or seen.job.policy.suspend
        if self.awaits_culprit and not has_waited:
            timer.passed(since, (_reading(seen) + 1) * _REREAD_SECONDS)
            return not timer.passed(since, _CULPRIT_SECONDS)
        has_echo = self.cause is not None and not self.cause.certain and not has_waited
        return self.has_unread and not timer.passed(
            since, _CULPRIT_SECONDS if has_echo else _READ_SECONDS
        )


class _Run(NamedTuple):
    pod: Pod
    role: Role
    exit: Exit | None
    at: datetime
    request: LogRequest


def investigate(seen: Observation) -> Investigation:
    logs = seen.logs
    if logs is None or seen.job.state.restarting or not (exits := list(_failed_runs(seen))):
        return Investigation()
    latest = max(run.at for run in exits)
    together = [run for run in exits if latest <= after(run.at, TOGETHER_SECONDS)]
    together.sort(key=lambda run: (run.request.exit_code == 1, run.at))

    gone = {pod.uid for pod in seen.departed}
    # Skip MPI workers' logs. They hold only sshd's output: ranks write to the launcher's log.
    with_logs = (run for run in together if run.role.rule.duty is not Duty.SERVER)
    readable = [run for run in with_logs if run.pod.uid not in gone or run.request in logs]
    requests = _enough(seen, readable)
    evidence = [_evidence(seen, run) for run in together]
    best, survivors = likeliest(evidence), []
    if best and best.is_echo:
        if _has_lost_a_pod(seen):
            best = None  # That explains the echoes.
        else:
            survivors = list(_live_runs(seen, {run.pod.uid for run in together}))
            requests += _enough(seen, survivors) if seen.waiting_for_logs_since else []
            evidence += (_evidence(seen, run) for run in survivors)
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
        _root_cause(seen, best, evidence, survivors) if best else None,
        best.report.excerpt if best and best.report else "",
        dict(zip((run.pod.uid for run in together), codes, strict=False)),
        has_unread=any(request not in logs for request in requests),
        unreadable=[run.pod.name for run in unexplained],
        awaits_culprit=bool(best and best.is_echo and hopeful),
    )


def _enough(seen: Observation, runs: list[_Run]) -> list[LogRequest]:
    """The batches up to the first that is still being read, or that shows a cause."""
    logs, requests = seen.logs or {}, list[LogRequest]()
    for start in range(0, min(len(runs), _MOST), _BATCH):
        batch = runs[start : start + _BATCH]
        requests += (run.request for run in batch)
        best = likeliest([_evidence(seen, run) for run in batch])
        if any(run.request not in logs for run in batch) or (best and not best.is_echo):
            break
    return requests


def _evidence(seen: Observation, run: _Run) -> Evidence:
    return Evidence(run.pod, run.exit, run.at, (seen.logs or {}).get(run.request))


def _root_cause(
    seen: Observation, best: Evidence, evidence: list[Evidence], survivors: list[_Run]
) -> RootCause | None:
    job, error, pod = seen.job, best.error, best.pod
    if error is None or (error.line == NO_ERROR and not any(each.is_echo for each in evidence)):
        return None  # Its exit code says all that we know.
    # mpirun relays the errors of ranks that run in other pods.
    host = seen.pods.get(best.report.host.partition(".")[0]) if best.report else None
    role = _role_of(seen, pod)
    is_relayed = host is None and role is not None and role.rule.launches
    alike = {e.pod.uid for e in evidence if e.error and e.error.line == error.line} - {pod.uid}
    quiet = [p for p in seen.pods.values() if p is not host] if host else [r.pod for r in survivors]
    suspects = quiet if best.is_echo and len(quiet) <= _MAX_SUSPECTS else ()
    pod = host or pod
    return RootCause(
        replica_name(pod).removeprefix(f"{job.name}-"),
        pod.name,
        "" if is_relayed else pod.spec.node_name,
        error,
        best.at.replace(microsecond=0),
        job.state.attempt,
        certain=not best.is_echo,
        alike=0 if best.is_echo else len(alike),
        suspects=tuple(replica_name(each).removeprefix(f"{job.name}-") for each in suspects),
    )


def _failed_runs(seen: Observation) -> Iterator[_Run]:
    """The containers that failed by themselves."""
    job, gone = seen.job, {pod.uid for pod in seen.departed}
    for pod in (*seen.departed, *seen.all_pods):
        main = pod.main_status(job.kind.main_container) if seen.hidden_failures else None
        for status in pod.statuses:
            exit_, is_hidden = status.last_exit, status is main and pod.uid in seen.hidden_failures
            if exit_ is None or not (
                exit_.exit_code or status.restart_count or _lost_memory(exit_) or is_hidden
            ):
                continue
            is_main = status is pod.main_status(job.kind.main_container)
            if is_main and was_stopped_by_us(pod, status):
                continue
            role = _role_of(seen, pod)
            if role is None or is_stale(job.state, pod.metadata.annotations.attempt):
                continue
            if role.rule.duty is Duty.SERVER and _lost_memory(exit_):
                # Under cgroup v1 only the rank is killed, which shows once its server stops.
                yield _Run(
                    pod,
                    role,
                    exit_,
                    pod.time_of(exit_) or seen.now,
                    request_for_exit(pod, status, exit_),
                )
                continue
            if exit_ is status.state.terminated and (
                pod.was_stopped or _is_interrupted(seen, pod, pod.uid in gone)
            ):
                exit_ = status.last_state.terminated
            has_failed = exit_ and (exit_.exit_code or is_hidden)
            if exit_ and has_failed and status.name not in job.kind.added_containers(role):
                at = pod.time_of(exit_) or seen.now
                if pod.ended or seen.now < after(at, QUIET_SECONDS):
                    yield _Run(pod, role, exit_, at, request_for_exit(pod, status, exit_))


def _speaks_for_itself(exit_: Exit) -> bool:
    return bool(exit_.message) or _lost_memory(exit_)


def _lost_memory(exit_: Exit) -> bool:
    return exit_.reason == "OOMKilled"


def _live_runs(seen: Observation, failed: set[str]) -> Iterator[_Run]:
    for pod in seen.all_pods:
        status, role = pod.main_status(seen.job.kind.main_container), _role_of(seen, pod)
        running = status.state.running
        if running and role and role.rule.duty is not Duty.SERVER and pod.uid not in failed:
            yield _Run(pod, role, None, seen.now, request_for_running(pod, status, _reading(seen)))


def _reading(seen: Observation) -> int:
    waited = seen.now - (seen.waiting_for_logs_since or seen.now)
    return int(waited.total_seconds() // _REREAD_SECONDS)


def _has_lost_a_pod(seen: Observation) -> bool:
    pods, gone = (*seen.departed, *seen.all_pods), {pod.uid for pod in seen.departed}
    latest = seen.job.state.recent_restarts[-1:]
    recent = (r.outcome for r in latest if seen.now < after(r.time, TOGETHER_SECONDS))
    return (
        any(loss.outcome.interrupted for loss in seen.job.state.losses)
        or any(outcome and outcome.interrupted for outcome in recent)
        or any(pod.node_is_lost or _is_interrupted(seen, pod, pod.uid in gone) for pod in pods)
    )


def _is_interrupted(seen: Observation, pod: Pod, gone: bool) -> bool:
    if not (gone or pod.terminating or pod.targeted or pod.status.reason):
        return False
    return outcome_of(pod, "", 0, seen.job.kind.main_container, gone=gone).interrupted


def _role_of(seen: Observation, pod: Pod) -> Role | None:
    names = (name for name, _ in slots(seen.job, [replica_name(pod)]))
    return seen.job.roles.get(next(names, ""))
