"""Finds the crashes that a shell turns into an exit 0, as `torchrun train.py | tee log` does."""

from dataclasses import dataclass, field, replace

from controller.api import commands
from controller.api.job import Job
from controller.api.logs import FinalReport, LogRequest
from controller.api.reasons import Block, Cause
from controller.api.roles import Duty, Role
from controller.api.state import parse_indexes
from controller.api.timer import Timer
from controller.lifecycle import runs
from controller.lifecycle.snapshot import Snapshot

# A crash ends every rank of a launcher, so a role's first few replicas are enough to show it.
# All are read if the command is seen to hide its exit code.
_REPLICAS_READ = 8
# A log that is slow to come holds up the job for this long. The second is for a command that may
# well hide a crash, and outlasts a brief outage, or a whole sweep's turns at the log budget.
_PATIENCE_SECONDS, _LONG_PATIENCE_SECONDS = 5, 60


@dataclass(frozen=True, slots=True)
class HiddenFailures:
    requests: list[LogRequest] = field(default_factory=list)
    # The UIDs of the pods that exited with 0 after a crash.
    pods: frozenset[str] = frozenset()
    # True if no exit 0 is to be judged yet, because a log has still to be read.
    must_wait: bool = False
    # Set once that has taken longer than usual.
    blocked_by: Cause | None = None


def find(snapshot: Snapshot, timer: Timer) -> HiddenFailures:
    job, logs = snapshot.job, snapshot.facts.logs
    ended = [pod for pod in snapshot.known_pods if pod.phase == "Succeeded" and not pod.is_stale]
    if logs is None or not ended or job.state.restarting or job.recovery.trust_exit_zero:
        return HiddenFailures()
    judged = {name: parse_indexes(text) for name, text in job.state.attempt.succeeded.items()}
    piped: dict[str, bool] = {}
    requests, failed, is_first = list[LogRequest](), set(), True
    for pod in ended:
        name, role, exit_ = pod.role_name, pod.role, pod.main.state.terminated
        if role is None or role.rule.duty is Duty.SERVER:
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
            request, is_first = replace(request, patience=_LONG_PATIENCE_SECONDS), False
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
