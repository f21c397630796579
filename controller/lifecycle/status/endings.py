"""What a job's ending says about the pods that it left behind, and when the ending is shown."""

from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from controller.api.cause import CUT_SHORT, LATE_FAILURE, LEFT_RUNNING, NOT_STARTED, Ending, Remark
from controller.api.job import CleanPodPolicy, Job
from controller.api.pod import Pod
from controller.api.roles import GpuCounts, RoleType
from controller.api.state import HeldEnding
from controller.api.text import count, name_some
from controller.api.times import LONG_AGO, Timer, after, parse_time
from controller.diagnosis.wording import describe, describe_ending
from controller.lifecycle.children import stopping
from controller.lifecycle.facts import Facts
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.outcome import outcome_of
from controller.lifecycle.plan import JobEvent, Plan
from controller.lifecycle.replicas import Replicas
from controller.lifecycle.snapshot import Snapshot
from controller.lifecycle.status.events import of_remark

# A failure from this long before the end may have been reported only after it.
_REPORT_DELAY_SECONDS = 3
_HOLDING = (
    "The job has ended. Its status waits for the launcher to stop, or Kueue would delete its log"
)
_GIVING_UP = (
    f"The launcher has not stopped {stopping.STOP_TIMEOUT_SECONDS} s past its grace period, "
    "so Kueue deletes its pod and log"
)


def remarks_at_success(job: Job, replicas: Replicas) -> tuple[Remark, ...]:
    """A job succeeds by its leading replica, whatever the others have done."""
    tasks = [each for each in replicas.all if each.role.rule.type is RoleType.TASK]
    remarks = []
    if late := [r.name for r in tasks if r.state in (ReplicaState.MISSING, ReplicaState.PENDING)]:
        message = f"{count(len(late), 'replica')} had not started training: {name_some(late)}"
        remarks.append(Remark(NOT_STARTED, message))
    names = {replica.name for replica in tasks}
    failed = (end.outcome for end in replicas.ends if not end.recorded and end.outcome.pod in names)
    if first := next((each for each in failed if each.failed_exits and not each.interrupted), None):
        remarks.append(Remark(LATE_FAILURE, f"Beside it, {describe(first)}", first.pod))
    policy = job.policy.clean_pod_policy
    busy = [r.name for r in tasks if r.role.rule.works_alone and r.state is ReplicaState.RUNNING]
    if busy and policy is not CleanPodPolicy.NONE:
        message = f"Still running, and deleted under cleanPodPolicy {policy}: {name_some(busy)}"
        remarks.append(Remark(CUT_SHORT, message))
    return tuple(remarks)


def keep_up_to_date(snapshot: Snapshot, plan: Plan, ended_at: datetime) -> None:
    """Adds what has come to light since the end, and renders the message from the stored ending."""
    job, status = snapshot.job, plan.status
    shown = status.ending
    old = plan.state.ending if job.ending else Ending()
    if not (shown and old and (job.ending or shown.message == describe_ending(job, old))):
        return  # An earlier release or another operator ended it, and its message stays as it is.
    remarks = [each for each in old.remarks if each.reason != LEFT_RUNNING]
    if not any(each.is_late for each in remarks):
        remarks += list(_late_news(snapshot, old, ended_at))[:1]
    remarks += left_running(snapshot, ended_at)
    told = {(each.reason, each.is_late) for each in old.remarks}
    plan.events += (of_remark(e) for e in remarks if (e.reason, e.is_late) not in told)
    ending = replace(old, remarks=tuple(remarks))
    if ending != old:
        plan.state = replace(plan.state, ending=ending)
    now = replace(shown, message=describe_ending(job, ending))
    conditions = tuple(now if each is shown else each for each in status.conditions)
    plan.status = replace(status, conditions=conditions)


def is_stored(job: Job, new: Ending | None) -> bool:
    """True if the job's state already has that ending, apart from its times."""
    old = job.state.ending
    if old is None or new is None or old.failure != new.failure:
        return False
    return describe_ending(job, old) == describe_ending(job, new)


def _late_news(snapshot: Snapshot, ending: Ending, ended_at: datetime) -> Iterator[Remark]:
    told = {each.pod for each in ending.remarks}
    for pod in () if ending.failure else snapshot.pods.values():
        exit_ = pod.main.last_exit
        if exit_ is None or not exit_.exit_code or pod.terminating or pod.was_stopped:
            continue
        # A kubelet that restarts may rewrite an old success as a failure without a time.
        at = pod.cluster_time(exit_.finished_at) if exit_.finished_at else LONG_AGO
        is_late = at >= after(ended_at, -_REPORT_DELAY_SECONDS if pod.has_ended else 0)
        if is_late and pod.role and pod.role.rule.type is RoleType.TASK and pod.name not in told:
            yield Remark(LATE_FAILURE, describe(outcome_of(pod)), pod.name, is_late=True)


def left_running(snapshot: Snapshot, ended_at: datetime) -> Iterator[Remark]:
    job, running = snapshot.job, (p for p in snapshot.pods.values() if p.phase == "Running")
    pods = [pod for pod in running if not (pod.terminating or pod.was_stopped)]
    # Workers usually follow their master within moments.
    is_left = job.leaves_pods_running and not job.state.is_saving
    if pods and is_left and snapshot.is_overdue(ended_at):
        counts = GpuCounts(job.roles.values())
        gpus = sum(counts.of(pod.role_name, pod.index) for pod in pods)
        holding = f" with {count(gpus, 'GPU')}" if gpus else ""
        what = f"{count(len(pods), 'pod')}{holding} ({name_some(sorted(p.name for p in pods))})"
        handed_on = ". Kueue has already released their quota" if job.queue else ""
        message = f"Left running: {what}, because cleanPodPolicy is None{handed_on}"
        yield Remark(LEFT_RUNNING, message)


def hold_back(facts: Facts, plan: Plan, timer: Timer) -> None:
    """Keeps an ending out of the status while the ranks save, or the launcher's log is at risk.

    Once a job has ended, Kueue gives its quota to another. It also suspends the launcher's Job,
    which then deletes a pod that still runs. So the ending goes to the stored state first. It is
    final all the same: every rule sees a finished job (`Job.as_decided`).
    """
    job, ending = facts.job, plan.status
    if job.status.finished or not ending.finished:
        return
    if plan.state.is_saving or _waits_for_launcher(facts, plan, timer):
        held = HeldEnding(ending.conditions, ending.completion_time)
        plan.state = plan.state.with_lifetime(held_ending=held)
        plan.status = replace(ending, conditions=job.status.conditions, completion_time=None)


def _waits_for_launcher(facts: Facts, plan: Plan, timer: Timer) -> bool:
    if not (pods := _with_log_at_risk(facts)):
        return False
    ended_at = parse_time(plan.status.completion_time) or LONG_AGO
    if all(_is_stuck(facts, pod, ended_at, timer) for pod in pods):
        plan.warn("LauncherPodDeleted", _GIVING_UP)
        return False
    if facts.job.state.lifetime.held_ending is None or facts.job.state.is_saving:
        plan.events.append(JobEvent("Normal", "StoppingLauncher", _HOLDING))
    return True


def _with_log_at_risk(facts: Facts) -> list[Pod]:
    job = facts.job
    if not (job.keeps_pods_at_end and (job.queue or facts.workloads)):
        return []
    return [p for p in facts.launcher_pods if p.has_started and not (p.ended or p.terminating)]


def _is_stuck(facts: Facts, pod: Pod, ended_at: datetime, timer: Timer) -> bool:
    """The job keeps its quota while it waits, so it does not wait for a pod that may never end."""
    since = stopping.requested_at(pod)
    if since is None and (pod.node_is_lost or stopping.lasting_refusal(facts)):
        since = ended_at
    return since is not None and timer.passed(since, stopping.time_to_stop(pod))
