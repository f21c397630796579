"""Keeps an ending out of the status while Kueue would answer it by deleting the launcher's log.

Once a job has ended, Kueue suspends its launcher's Job, which then deletes a pod that still runs.
So the ending goes to the stored state first, and to the status once that pod has stopped. It is
final all the same: meanwhile every rule and command sees a finished job (`Job.as_decided`).
"""

from datetime import datetime

from msgspec.structs import replace

from controller.api.pod import Pod
from controller.api.state import HeldEnding
from controller.api.timer import Timer
from controller.api.times import LONG_AGO, parse_time
from controller.lifecycle.children import stopping
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Notice, Plan

_HOLDING = (
    "The job has ended. Its status waits for the launcher to stop, or Kueue would delete its log"
)
_GIVING_UP = (
    f"The launcher has not stopped {stopping.STOP_TIMEOUT_SECONDS} s past its grace period, "
    "so Kueue deletes its pod and log"
)


def hold_back(seen: Observation, plan: Plan, timer: Timer) -> None:
    """`seen` has the status as it is shown."""
    job, ending = seen.job, plan.status
    if job.status.finished or not ending.finished or not (pods := _with_log_at_risk(seen)):
        return
    ended_at = parse_time(ending.completion_time) or LONG_AGO
    if all(_is_stuck(seen, pod, ended_at, timer) for pod in pods):
        plan.notices.append(Notice("Warning", "LauncherPodDeleted", _GIVING_UP))
        return
    if job.state.held_ending is None:
        plan.notices.append(Notice("Normal", "StoppingLauncher", _HOLDING))
    held = HeldEnding(ending.conditions, ending.completion_time)
    plan.state = replace(plan.state, held_ending=held)
    plan.status = replace(ending, conditions=job.status.conditions, completion_time=None)


def _with_log_at_risk(seen: Observation) -> list[Pod]:
    job = seen.job
    if not (job.keeps_pods_at_end and (job.queue or seen.workloads)):
        return []
    return [p for p in seen.launcher_pods if p.has_started and not (p.ended or p.terminating)]


def _is_stuck(seen: Observation, pod: Pod, ended_at: datetime, timer: Timer) -> bool:
    """The job keeps its quota while it waits, so it does not wait for a pod that may never end."""
    since = stopping.requested_at(pod)
    if since is None and (pod.node_is_lost or stopping.lasting_refusal(seen)):
        since = ended_at
    return since is not None and timer.passed(since, stopping.time_to_stop(pod))
