"""Keeps a job's root cause, replaces it when a better one turns up, and finds hidden crashes.

A shell hides a crash by turning it into exit 0, as `torchrun train.py | tee log` does.
"""

from dataclasses import dataclass, field
from dataclasses import replace as evolve
from datetime import datetime

from msgspec.structs import replace

from controller.api import commands
from controller.api.cause import Block, Cause, Outcome, RootCause
from controller.api.job import Job
from controller.api.logs import FinalReport, LogRequest
from controller.api.roles import Role, RoleType
from controller.api.state import JobState, parse_indexes
from controller.api.status import Phase
from controller.api.times import Timer, after, format_time
from controller.diagnosis.wording import describe_root_cause
from controller.lifecycle import attempts, runs
from controller.lifecycle.incidents import QUIET_SECONDS
from controller.lifecycle.logs.investigation import TOGETHER_SECONDS, Investigation, investigate
from controller.lifecycle.plan import KeptLog, Plan
from controller.lifecycle.replicas import Blame
from controller.lifecycle.snapshot import Snapshot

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


@dataclass(frozen=True, slots=True)
class RootCauseAnalysis:
    # The job's state, with its root cause corrected if a better one has turned up.
    state: JobState
    blame: Blame
    investigation: Investigation
    # True if the cause is of a new failure, and so is stored only once that is judged.
    is_new: bool = False
    # True if the job has ended, and how its remaining pods end may still correct the cause.
    is_open: bool = False

    def stored_in(self, state: JobState, judged: list[Outcome]) -> JobState:
        """`judged` are the failures that are new in this pass."""
        cause = next(filter(None, (outcome.root_cause for outcome in judged)), None)
        if not judged or (cause and not self.is_new):
            return state
        number = state.lifetime.root_causes + bool(cause)
        return state.with_run(root_cause=cause).with_lifetime(root_causes=number)

    def added_to(self, plan: Plan, old: JobState) -> Plan:
        """Adds the logs to read, and the traceback to keep if the plan stores a new cause."""
        plan.log_requests = list(dict.fromkeys((*self.investigation.requests, *plan.log_requests)))
        plan.follows_departures = self.is_open
        cause, excerpt = plan.state.run.root_cause, self.investigation.excerpt
        if cause and cause != old.run.root_cause and cause.log_key and excerpt:
            when = f"{format_time(cause.at)}, attempt {cause.attempt}"
            text = f"{when}: {describe_root_cause(cause)}\n\n{excerpt}"
            plan.kept_log = KeptLog(cause.log_key, text)
        return plan


def analyse(snapshot: Snapshot, blame: Blame) -> RootCauseAnalysis:
    found, state = investigate(snapshot, blame.hidden), snapshot.job.state
    cause, old, earlier = found.cause, state.run.root_cause, state.lifetime.root_causes
    is_new = cause is not None and not (old and _is_same_failure(old, cause))
    if cause and is_new:
        cause = replace(cause, log_key=_key_for(snapshot, found, earlier))
    elif cause and old and _is_better(cause, old):
        cause = replace(cause, log_key=old.log_key or _key_for(snapshot, found, earlier - 1))
        state = attempts.with_better_cause(state, cause)
    elif cause:
        cause = old
    return RootCauseAnalysis(state, evolve(blame, cause=cause, failed=found.failed), found, is_new)


def analyse_after_the_end(
    snapshot: Snapshot, ended_at: datetime, timer: Timer
) -> RootCauseAnalysis:
    """The ending stays, but a culprit that exits late may still correct its cause."""
    job, cause = snapshot.job, snapshot.job.state.run.root_cause
    is_open = cause is not None and cause.is_tentative and job.status.holds(Phase.FAILED)
    if is_open and not timer.passed(ended_at, _CORRECTION_SECONDS):
        return evolve(analyse(snapshot, Blame()), is_open=True)
    return RootCauseAnalysis(job.state, Blame(), Investigation())


def _is_same_failure(old: RootCause, new: RootCause) -> bool:
    if old.attempt != new.attempt or (old.pod == new.pod and _is_later_run(old, new)):
        return False
    seconds = _CORRECTION_SECONDS if _is_better(new, old) else TOGETHER_SECONDS
    if old.certain and not new.certain:
        # Victims that wait in a collective give up minutes after their peer has crashed.
        seconds = QUIET_SECONDS
    return new.at <= after(old.at, seconds)


def _is_later_run(old: RootCause, new: RootCause) -> bool:
    return new.at >= old.at and new.error != old.error and new.certain and not _is_better(new, old)


def _is_better(new: RootCause, old: RootCause) -> bool:
    has_more = new.error.line == old.error.line and new.alike > old.alike
    explains = old.is_tentative and new.error.error_class == "OutOfMemory"
    return new.certain and (not old.certain or has_more or explains)


def _key_for(snapshot: Snapshot, found: Investigation, earlier: int) -> str:
    if not (snapshot.facts.keeps_logs and found.excerpt):
        return ""
    return f"recent-{(earlier - 1) % _KEPT_RECENT}.log" if earlier > 0 else "first.log"


@dataclass(frozen=True, slots=True)
class HiddenFailures:
    requests: list[LogRequest] = field(default_factory=list)
    # The UIDs of the pods that exited with 0 after a crash.
    pods: frozenset[str] = frozenset()
    # True if no exit 0 is to be judged yet, because a log has still to be read.
    must_wait: bool = False
    # Set once that has taken longer than usual.
    blocked_by: Cause | None = None


def find_hidden(snapshot: Snapshot, timer: Timer) -> HiddenFailures:
    job, logs = snapshot.job, snapshot.facts.logs
    ended = [pod for pod in snapshot.known_pods if pod.phase == "Succeeded" and not pod.is_stale]
    if logs is None or not ended or job.state.restarting or job.recovery.trust_exit_zero:
        return HiddenFailures()
    judged = {name: parse_indexes(text) for name, text in job.state.attempt.succeeded.items()}
    piped: dict[str, bool] = {}
    requests, failed, is_first = list[LogRequest](), set(), True
    for pod in ended:
        name, role, exit_ = pod.role_name, pod.role, pod.main.state.terminated
        if role is None or role.rule.type is RoleType.MPI_WORKER:
            continue
        if exit_ is None or pod.index in judged.get(name, ()):
            continue
        main = commands.main_container(job, role)
        if name not in piped:
            piped[name] = commands.has_unchecked_pipe(main)
        request = runs.request_for_exit(pod, pod.main, exit_)
        if (pod.index >= _REPLICAS_READ and not piped[name]) or (pod.gone and request not in logs):
            continue
        # Every rank's log shows a crash, so it is enough that one is tried for long.
        if is_first and (piped[name] or commands.runs_shell_script(main)):
            request, is_first = evolve(request, patience=_LONG_PATIENCE_SECONDS), False
        requests.append(request)
        if (report := logs.get(request)) and _is_failure(job, role, report.final, piped[name]):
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


def _is_failure(job: Job, role: Role, final: FinalReport | None, has_pipe: bool) -> bool:
    """Without a pipe, a traceback before an exit 0 is one that the program itself printed."""
    if final is None or not (final.by_launcher or has_pipe):
        return False
    return final.is_last or not commands.handles_failures(commands.main_container(job, role))
