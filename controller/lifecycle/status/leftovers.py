"""What a job that has ended says about the pods that it left behind."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from controller.api.job import CleanPodPolicy, Job
from controller.api.notes import AFTER_THE_END, LEFT_RUNNING
from controller.api.pod import Pod
from controller.api.reasons import Failure
from controller.api.roles import Duty, RestartPolicy
from controller.api.status import JobStatus, Phase
from controller.api.text import MAX_MESSAGE, count, name_some, shorten
from controller.api.timer import Timer
from controller.api.times import LONG_AGO, after
from controller.diagnosis.wording import describe, describe_pod
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.observation import Observation
from controller.lifecycle.outcome import outcome_of
from controller.lifecycle.plan import Notice
from controller.lifecycle.replicas import Replicas, slots

# A failure from this long before the end may have been reported only after it.
_REPORT_DELAY_SECONDS = 3


def at_success(job: Job, replicas: Replicas) -> list[Notice]:
    """A job succeeds by its leading replica, whatever the others have done."""
    tasks = [each for each in replicas.all if each.role.rule.duty is Duty.TASK]
    remarks = []
    if late := [r.name for r in tasks if r.state in (ReplicaState.MISSING, ReplicaState.PENDING)]:
        message = f"{count(len(late), 'replica')} had not started training: {name_some(late)}"
        remarks.append(Notice("Warning", "ReplicasNotStarted", message))
    names = {replica.name for replica in tasks}
    failed = (end.outcome for end in replicas.ends if not end.recorded and end.outcome.pod in names)
    if first := next((each for each in failed if each.failed_exits and not each.interrupted), None):
        remarks.append(Notice("Warning", "LateFailure", f"Beside it, {describe(first)}"))
    policy = job.policy.clean_pod_policy
    busy = [r.name for r in tasks if r.role.rule.works_alone and r.state is ReplicaState.RUNNING]
    if busy and policy is not CleanPodPolicy.NONE:
        message = f"Still running, and deleted under cleanPodPolicy {policy}: {name_some(busy)}"
        remarks.append(Notice("Warning", "ReplicasCutShort", message))
    return remarks


def after_the_end(
    seen: Observation, status: JobStatus, ended_at: datetime, timer: Timer
) -> tuple[JobStatus, list[Notice]]:
    """Keeps the ending's message up to date. Each new remark is an event too."""
    ending = status.condition(status.phase or Phase.FAILED)
    if ending is None:
        return status, []
    rest, _, was_running = ending.message.partition(LEFT_RUNNING)
    notices = []
    if AFTER_THE_END not in rest and (news := next(_late_news(seen, rest, ended_at), None)):
        notices.append(news)
        rest = _extended(rest, f"{AFTER_THE_END}{news.message}.")
    if running := _left_running(seen, ended_at, timer):
        rest = _extended(rest, f"{LEFT_RUNNING}{running}.")
        if not was_running:
            notices.append(
                Notice("Warning", "PodsLeftRunning", f"{LEFT_RUNNING.lstrip()}{running}")
            )
    if rest == ending.message:
        return status, []
    entries = (replace(e, message=rest) if e is ending else e for e in status.conditions)
    return replace(status, conditions=tuple(entries)), notices


def _extended(message: str, sentence: str) -> str:
    return shorten(message, MAX_MESSAGE - len(sentence) - 1).removesuffix(".") + "." + sentence


def _late_news(seen: Observation, message: str, ended_at: datetime) -> Iterator[Notice]:
    job, main = seen.job, seen.job.kind.main_container
    for pod in seen.pods.values() if job.status.holds(Phase.SUCCEEDED) else ():
        exit_ = pod.main_status(main).last_exit
        if exit_ is None or not exit_.exit_code or pod.terminating or pod.was_stopped:
            continue
        if f"{describe_pod(pod)}:" in message:
            continue
        # A kubelet that restarts may rewrite an old success as a failure without a time.
        at = pod.cluster_time(exit_.finished_at) if exit_.finished_at else LONG_AGO
        is_late = at >= after(ended_at, -_REPORT_DELAY_SECONDS if pod.ended else 0)
        for role, index in slots(job, [pod.name]):
            is_task = role in job.roles and job.roles[role].rule.duty is Duty.TASK
            if is_task and is_late:
                yield Notice("Warning", "LateFailure", describe(outcome_of(pod, role, index, main)))

    lead, verdict = job.launcher_role, seen.launcher.failure if seen.launcher else None
    gave_up = verdict is not None and verdict.reason == Failure.BACKOFF_LIMIT_EXCEEDED
    kubelet_restarts = lead is not None and lead.restart_policy is RestartPolicy.ON_FAILURE
    if gave_up and kubelet_restarts and not job.state.handling.managed and not seen.launcher_pods:
        kept = "trainwarden logs shows any end that was kept, and " if seen.keeps_logs else ""
        lost = f"the launcher's Job deleted its pod and log; {kept}restartPolicy Never keeps both"
        yield Notice("Warning", "LauncherPodDeleted", lost)


def _left_running(seen: Observation, ended_at: datetime, timer: Timer) -> str:
    job = seen.job
    pods = sorted(pod.name for pod in seen.pods.values() if _runs_on(pod))
    # Workers usually follow their master within moments.
    if not pods or not job.leaves_pods_running:
        return ""
    if not timer.passed(ended_at, job.kind.settings.blocked_after):
        return ""
    gpus = sum(job.roles[role].gpus for role, _ in slots(job, pods) if role in job.roles)
    holding = f" with {count(gpus, 'GPU')}" if gpus else ""
    handed_on = ". Kueue has already released their quota" if job.queue else ""
    what = f"{count(len(pods), 'pod')}{holding} ({name_some(pods)})"
    return f"{what}, because cleanPodPolicy is None{handed_on}"


def _runs_on(pod: Pod) -> bool:
    return pod.status.phase == "Running" and not pod.terminating and not pod.was_stopped
