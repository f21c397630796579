"""Finds the root cause of a failure in the pods' logs, and corrects it when a better one turns up.

It decides which logs to read and how long to wait for them. It also finds the crashes that a shell
hides by turning them into exit 0, as `torchrun train.py | tee log` does.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace as evolve
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from controller.api import commands
from controller.api.cause import (
    KILLED,
    NO_ERROR,
    SIGKILL_CODE,
    UNEXPLAINED,
    Block,
    Cause,
    Outcome,
    Position,
    RootCause,
)
from controller.api.logs import FinalReport, LogRequest
from controller.api.pod import Exit
from controller.api.schema import Json
from controller.api.state import JobState, parse_by_role
from controller.api.status import Phase
from controller.api.times import after, format_time
from controller.diagnosis.wording import describe_root_cause
from controller.lifecycle import attempts, early_launcher, node_health
from controller.lifecycle.attempts import QUIET_SECONDS
from controller.lifecycle.logs import stalled_rank
from controller.lifecycle.logs.position import position_in
from controller.lifecycle.outcome import is_interrupted
from controller.lifecycle.plan import KeptLog, Plan
from controller.lifecycle.replicas import Blame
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
# A culprit that exits within this long of its victims still replaces their error as the cause.
_CORRECTION_SECONDS = 120
# The ConfigMap has the first failure's log, and this many of the latest.
_KEPT_RECENT = 4
# A crash ends every rank of a launcher, so a role's first few replicas are enough to show it.
# All are read if the command is seen to hide its exit code.
_REPLICAS_READ = 8
# A log that is slow to come holds up the job for this long. The second is for a command that may
# well hide a crash, and outlasts a brief outage, or a whole sweep's turns at the log budget.
_PATIENCE_SECONDS, _LONG_PATIENCE_SECONDS = 5, 60


class Investigation(Struct, frozen=True):
    # Every log that it rests on, whether or not that has been read.
    requests: list[LogRequest] = []
    cause: RootCause | None = None
    excerpt: str = ""
    # By UID, the pods that failed together, each with its rank's own exit code if that is known.
    failed: dict[str, int | None] = {}
    has_unread: bool = False
    # The pods that failed with no word of why, and whose logs could not be read.
    unreadable: list[str] = []
    # True if the logs show only secondary errors, and a running replica may yet show the cause.
    awaits_culprit: bool = False
    position: Position | None = None

    def is_worth_waiting_for(self, snapshot: Snapshot) -> bool:
        since = snapshot.facts.waiting_for_logs_since or snapshot.now
        has_waited = snapshot.job.state.settling is not None or snapshot.job.policy.suspend
        if self.awaits_culprit and not has_waited:
            snapshot.timer.passed(since, (_reading(snapshot) + 1) * _REREAD_SECONDS)
            return not snapshot.timer.passed(since, _CULPRIT_SECONDS)
        has_secondary = self.cause is not None and not self.cause.certain and not has_waited
        patience = _CULPRIT_SECONDS if has_secondary else _READ_SECONDS
        return self.has_unread and not snapshot.timer.passed(since, patience)


class ContainerRun(NamedTuple):
    pod: PodView
    exit: Exit | None
    at: datetime
    request: LogRequest


def _investigate(snapshot: Snapshot, hidden: Collection[str]) -> Investigation:
    if snapshot.facts.logs is None or snapshot.job.state.restarting:
        return Investigation()
    if not (exits := [run for run in failed_runs(snapshot, hidden) if _is_current(snapshot, run)]):
        return Investigation()
    latest = max(run.at for run in exits)
    return examine(snapshot, [run for run in exits if latest <= after(run.at, TOGETHER_SECONDS)])


def examine(snapshot: Snapshot, runs: Collection[ContainerRun]) -> Investigation:
    """Finds the one cause of runs that failed together."""
    logs = snapshot.facts.logs or {}
    together = sorted(runs, key=lambda run: (run.request.exit_code == 1, run.at))
    with_logs = (run for run in together if run.pod.has_own_log)
    readable = [run for run in with_logs if not run.pod.gone or run.request in logs]
    requests = _enough(snapshot, readable)
    evidence = [_evidence(snapshot, run) for run in together]
    best, survivors = likeliest(evidence), []
    if best and best.is_secondary and _has_lost_a_pod(snapshot):
        best = None  # That explains the secondary errors.
    elif best and best.is_secondary:
        survivors = list(_live_runs(snapshot, {run.pod.uid for run in together}))
        requests += _enough(snapshot, survivors) if snapshot.facts.waiting_for_logs_since else []
        evidence += (_evidence(snapshot, run) for run in survivors)
        best = likeliest(evidence)
    # A kubelet that does not answer will not report an exit either.
    hopeful = [run for run in survivors if run.request not in logs or logs[run.request]]
    unread = (r for r in readable[:_MOST] if r.request in requests and not logs.get(r.request))
    unexplained = (r for r in unread if r.exit and not (r.exit.message or _lost_memory(r.exit)))
    codes = (e.report.rank_exit_code if e.report else None for e in evidence)
    cause = _root_cause(snapshot, best, evidence, survivors) if best else None
    needs_position = snapshot.job.state.run.handling.retries_by_cause
    return Investigation(
        requests,
        cause and (stalled_rank.as_cause(snapshot.job.state, evidence, cause) or cause),
        best.report.excerpt if best and best.report else "",
        dict(zip((run.pod.uid for run in together), codes, strict=False)),
        has_unread=any(request not in logs for request in requests),
        unreadable=[run.pod.name for run in unexplained],
        awaits_culprit=bool(best and best.is_secondary and hopeful),
        position=position_in(snapshot, evidence) if needs_position else None,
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
    if error is None or (error.line == NO_ERROR and not any(e.is_secondary for e in evidence)):
        return None  # Its exit code says all that we know.
    if not error.was_logged and error.error_class in UNEXPLAINED and _was_killed(best.exit):
        # Under cgroup v2 an OOM kill takes the launcher too, so no log reports the signal.
        error = replace(error, error_class=KILLED)
    # mpirun relays the errors of ranks that run in other pods.
    host = snapshot.pods.get(best.report.host.partition(".")[0]) if best.report else None
    launchers = (p.uid for p in snapshot.known_pods if p.role and p.role.rule.launches)
    is_relayed = host is None and pod.uid in launchers
    alike = {e.pod.uid for e in evidence if e.error and e.error.line == error.line} - {pod.uid}
    neighbours = (each for each in snapshot.pods.values() if each is not host)
    quiet = list(neighbours) if host else [run.pod for run in survivors]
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
        suspects=tuple(each.replica.removeprefix(f"{job.name}-") for each in suspects),
    )


def failed_runs(snapshot: Snapshot, hidden: Collection[str]) -> Iterator[ContainerRun]:
    """The job's own containers that have failed by themselves, and not by being stopped."""
    for pod in snapshot.known_pods:
        if (role := pod.role) is None or pod.is_stale:
            continue
        for status in pod.containers:
            exit_, is_main = status.last_exit, status is pod.main
            if exit_ is None or (is_main and was_stopped_by_us(pod, status)):
                continue
            # Under cgroup v1 only the rank is killed, which shows once its MPI worker stops.
            lost_rank = role.is_mpi_worker and _lost_memory(exit_)
            is_ending = exit_ is status.state.terminated and not lost_rank
            if is_ending and (pod.was_stopped or is_interrupted(pod)):
                exit_ = status.last_state.terminated
            if not (exit_ and (exit_.exit_code or lost_rank or (is_main and pod.uid in hidden))):
                continue
            if status.name not in snapshot.job.kind.added_containers(role):
                at = pod.time_of(exit_) or snapshot.now
                yield ContainerRun(pod, exit_, at, request_for_exit(pod, status, exit_))


def _is_current(snapshot: Snapshot, run: ContainerRun) -> bool:
    """False for a container that was restarted long ago, and so is no part of any new failure."""
    role = run.pod.role
    lost_rank = bool(role and role.is_mpi_worker and run.exit and _lost_memory(run.exit))
    return run.pod.has_ended or lost_rank or snapshot.now < after(run.at, QUIET_SECONDS)


def _lost_memory(exit_: Exit) -> bool:
    return exit_.reason == "OOMKilled"


def _was_killed(exit_: Exit | None) -> bool:
    return exit_ is not None and exit_.exit_code == SIGKILL_CODE


def _live_runs(snapshot: Snapshot, failed: set[str]) -> Iterator[ContainerRun]:
    # Not every log of a large job is read, and a rank may have stalled after an error of its own.
    stalled = snapshot.job.state.attempt.stalled_rank
    for pod in sorted(snapshot.all_pods, key=lambda pod: not (stalled and stalled.pod == pod.name)):
        if pod.main.state.running and pod.uid not in failed and pod.has_own_log:
            request = request_for_running(pod, pod.main, _reading(snapshot))
            yield ContainerRun(pod, None, snapshot.now, request)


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


class RootCauseAnalysis(Struct, frozen=True):
    # The job's state, with its root cause corrected if a better one has turned up.
    state: JobState
    blame: Blame
    investigation: Investigation
    # True if the cause is of a new failure, and so is stored only once that is judged.
    is_new: bool = False

    def stored_in(self, state: JobState, judged: list[Outcome]) -> JobState:
        """`judged` are the failures that are new in this pass."""
        cause = next(filter(None, (outcome.root_cause for outcome in judged)), None)
        if not judged or (cause and not self.is_new):
            return state
        number = state.lifetime.root_causes + bool(cause)
        return state.with_run(root_cause=cause).with_lifetime(root_causes=number)

    def add_to(self, plan: Plan, old: JobState) -> None:
        """Adds the logs to read, and the traceback to keep if the plan stores a new cause."""
        plan.log_requests = list(dict.fromkeys((*self.investigation.requests, *plan.log_requests)))
        cause, excerpt = plan.state.run.root_cause, self.investigation.excerpt
        if cause and cause != old.run.root_cause and cause.log_key and excerpt:
            when = f"{format_time(cause.at)}, attempt {cause.attempt}"
            text = f"{when}: {describe_root_cause(cause)}\n\n{excerpt}"
            plan.kept_log = KeptLog(cause.log_key, text)


def analyse(snapshot: Snapshot, hidden: Collection[str] = ()) -> RootCauseAnalysis:
    """`hidden` has the UIDs of the pods that exited with 0 after a crash."""
    found, state = _investigate(snapshot, hidden), snapshot.job.state
    cause, old, earlier = found.cause, state.run.root_cause, state.lifetime.root_causes
    is_new = cause is not None and not (old and _is_same_failure(old, cause))
    if cause and is_new:
        cause = replace(cause, log_key=_key_for(snapshot, found, earlier))
    elif cause and old and _is_better(cause, old):
        cause = replace(cause, log_key=old.log_key or _key_for(snapshot, found, earlier - 1))
        state = attempts.with_better_cause(state, cause)
    elif cause:
        cause = old
    troubles = node_health.unhealthy(snapshot) | node_health.quarantined(snapshot)
    late = early_launcher.unstarted_workers(snapshot)
    blame = Blame(troubles, hidden, cause, found.failed, found.position, late)
    return RootCauseAnalysis(state, blame, found, is_new)


def correct_after_the_end(snapshot: Snapshot, plan: Plan, ended_at: datetime) -> None:
    """The ending stays, but a culprit that exits late may still correct its cause."""
    job, cause = snapshot.job, snapshot.job.state.run.root_cause
    is_open = cause is not None and cause.is_tentative and job.status.holds(Phase.FAILED)
    if is_open and not snapshot.timer.passed(ended_at, _CORRECTION_SECONDS):
        analysis = analyse(snapshot)
        plan.state, plan.follows_departures = analysis.state, True
        analysis.add_to(plan, job.state)


def _is_same_failure(old: RootCause, new: RootCause) -> bool:
    if old.attempt != new.attempt:
        return False
    if old.stalled and new.stalled:
        # Each rank that waits has a timeout of its own, so they may give up minutes apart.
        return old.error.line == new.error.line and new.at <= after(old.at, QUIET_SECONDS)
    if old.pod == new.pod and not old.stalled and _is_later_run(old, new):
        return False
    seconds = _CORRECTION_SECONDS if _is_better(new, old) else TOGETHER_SECONDS
    if old.certain and not new.certain:
        # Victims that wait in a collective give up minutes after their peer has crashed.
        seconds = QUIET_SECONDS
    return new.at <= after(old.at, seconds)


def _is_later_run(old: RootCause, new: RootCause) -> bool:
    differs = (new.error, new.node) != (old.error, old.node)
    return new.at >= old.at and differs and new.certain and not _is_better(new, old)


def _is_better(new: RootCause, old: RootCause) -> bool:
    if old.stalled:
        # A stalled rank often exits without a word once its peers have gone.
        return new.certain and not new.stalled and new.error.error_class not in UNEXPLAINED
    has_more = new.error.line == old.error.line and new.alike > old.alike
    explains = old.is_tentative and new.error.error_class == "OutOfMemory"
    return new.certain and (not old.certain or has_more or explains)


def _key_for(snapshot: Snapshot, found: Investigation, earlier: int) -> str:
    if not (snapshot.facts.keeps_logs and found.excerpt):
        return ""
    return f"recent-{(earlier - 1) % _KEPT_RECENT}.log" if earlier > 0 else "first.log"


class HiddenFailures(Struct, frozen=True):
    requests: list[LogRequest] = []
    # The UIDs of the pods that exited with 0 after a crash.
    pods: frozenset[str] = frozenset()
    # True if no exit 0 is to be judged yet, because a log has still to be read.
    must_wait: bool = False
    # Set once that has taken longer than usual.
    blocked_by: Cause | None = None


def find_hidden(snapshot: Snapshot) -> HiddenFailures:
    job, logs, timer = snapshot.job, snapshot.facts.logs, snapshot.timer
    ended = [pod for pod in snapshot.known_pods if pod.phase == "Succeeded" and not pod.is_stale]
    if logs is None or not ended or job.state.restarting or job.recovery.trust_exit_zero:
        return HiddenFailures()
    judged = parse_by_role(job.state.attempt.succeeded)
    piped: dict[str, bool] = {}
    requests, failed, is_first = list[LogRequest](), set(), True
    for pod in ended:
        name, role, exit_ = pod.role_name, pod.role, pod.main.state.terminated
        if role is None or role.is_mpi_worker or exit_ is None or pod.index in judged[name]:
            continue
        main = commands.main_container(job, role)
        if name not in piped:
            piped[name] = commands.has_unchecked_pipe(main)
        request = request_for_exit(pod, pod.main, exit_)
        if (pod.index >= _REPLICAS_READ and not piped[name]) or (pod.gone and request not in logs):
            continue
        # Every rank's log shows a crash, so it is enough that one is tried for long.
        if is_first and (piped[name] or commands.runs_shell_script(main)):
            request, is_first = evolve(request, patience=_LONG_PATIENCE_SECONDS), False
        requests.append(request)
        if (report := logs.get(request)) and _is_failure(main, report.final, piped[name]):
            failed.add(pod.uid)
    since = snapshot.facts.waiting_for_logs_since or snapshot.now
    unread = (each for each in requests if each not in logs)
    awaited = [e for e in unread if not timer.passed(since, e.patience or _PATIENCE_SECONDS)]
    blocked_by = None
    if awaited and timer.passed(since, _PATIENCE_SECONDS):
        why = "which may show a crash that its shell has hidden"
        message = f"{awaited[0].pod} has exited with 0. The job waits to read its log, {why}"
        blocked_by = Cause(Block.SUCCESS_UNCONFIRMED, message)
    return HiddenFailures(requests, frozenset(failed), bool(awaited), blocked_by)


def _is_failure(main: Json, final: FinalReport | None, has_pipe: bool) -> bool:
    """Without a pipe, a traceback before an exit 0 is one that the program itself printed."""
    if final is None or not (final.by_launcher or has_pipe):
        return False
    return final.is_last or not commands.handles_failures(main)
