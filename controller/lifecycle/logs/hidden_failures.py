"""Finds the crashes that a shell turns into an exit 0, as `torchrun train.py | tee log` does."""

from dataclasses import dataclass, field, replace

from controller.api import commands
from controller.api.job import Job
from controller.api.logs import FinalReport, LogRequest
from controller.api.roles import Duty, Role
from controller.api.state import parse_indexes
from controller.api.timer import Timer
from controller.lifecycle import runs
from controller.lifecycle.attempts import is_stale
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import replica_name, slot_finder

# A crash ends every rank of a launcher, so a role's first few replicas are enough to show it.
# All are read if the command is seen to hide its exit code.
_REPLICAS_READ = 8
# A log that is slow to come holds up the job for this long: the second if the command has a pipe.
_PATIENCE_SECONDS, _PIPE_PATIENCE_SECONDS = 2, 30


@dataclass(frozen=True, slots=True)
class HiddenFailures:
    requests: list[LogRequest] = field(default_factory=list)
    # The UIDs of the pods that exited with 0 after a crash.
    pods: frozenset[str] = frozenset()
    # True if no exit 0 is to be judged yet, because a log has still to be read.
    must_wait: bool = False


def find(seen: Observation, timer: Timer) -> HiddenFailures:
    job, logs = seen.job, seen.logs
    ended = [pod for pod in (*seen.departed, *seen.all_pods) if pod.status.phase == "Succeeded"]
    if logs is None or not ended or job.state.restarting or job.recovery.trust_exit_zero:
        return HiddenFailures()
    slot_of, gone = slot_finder(job), {pod.uid for pod in seen.departed}
    judged = {name: parse_indexes(text) for name, text in job.state.succeeded.items()}
    piped: dict[str, bool] = {}
    requests, failed, patience = list[LogRequest](), set(), 0
    for pod in ended:
        name, index = slot_of(replica_name(pod)) or ("", 0)
        role, status = job.roles.get(name), pod.main_status(job.kind.main_container)
        if role is None or role.rule.duty is Duty.SERVER or index in judged.get(name, ()):
            continue
        if status.state.terminated is None or is_stale(job.state, pod.metadata.annotations.attempt):
            continue
        if name not in piped:
            piped[name] = commands.has_unchecked_pipe(commands.main_container(job, role))
        request = runs.request_for_exit(pod, status, status.state.terminated)
        if (index >= _REPLICAS_READ and not piped[name]) or (
            pod.uid in gone and request not in logs
        ):
            continue
        # One log must outlast a busy budget or a brief outage, or a crash would pass for success.
        is_vital = piped[name] and not any(each.patience for each in requests)
        requests.append(replace(request, patience=_PIPE_PATIENCE_SECONDS) if is_vital else request)
        if request not in logs:
            patience = max(patience, _PIPE_PATIENCE_SECONDS if piped[name] else _PATIENCE_SECONDS)
        elif (report := logs[request]) and _is_failure(job, role, report.final, piped[name]):
            failed.add(pod.uid)
    since = seen.waiting_for_logs_since or seen.now
    must_wait = bool(patience) and not timer.passed(since, patience)
    return HiddenFailures(requests, frozenset(failed), must_wait)


def _is_failure(job: Job, role: Role, final: FinalReport | None, has_pipe: bool) -> bool:
    """Without a pipe, a traceback before an exit 0 is one that the program itself printed."""
    if final is None or not (final.by_launcher or has_pipe):
        return False
    return final.is_last or not commands.handles_failures(commands.main_container(job, role))
