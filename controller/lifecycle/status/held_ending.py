"""Keeps an ending out of the status while Kueue would answer it by deleting the launcher's log.

Once a job has ended, Kueue suspends its launcher's Job, which then deletes a pod that still runs.
So the ending goes to the stored state first, and to the status once that pod has stopped. It is
final all the same: meanwhile every rule and command sees a finished job (`Job.as_decided`).
"""

from msgspec.structs import replace

from controller.api.state import HeldEnding
from controller.api.timer import Timer
from controller.api.times import LONG_AGO, parse_time
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Notice, Plan

# The default grace period and a little more. The job keeps its quota meanwhile.
PATIENCE_SECONDS = 40
_HOLDING = (
    "The job has ended. Its status waits for the launcher to stop, or Kueue would delete its log"
)
_GIVING_UP = (
    f"The launcher has not stopped in {PATIENCE_SECONDS} s, so Kueue deletes its pod and log"
)


def hold_back(seen: Observation, plan: Plan, timer: Timer) -> None:
    """`seen` has the status as it is shown."""
    job, ending = seen.job, plan.status
    if job.status.finished or not ending.finished or not _is_log_at_risk(seen):
        return
    if timer.passed(parse_time(ending.completion_time) or LONG_AGO, PATIENCE_SECONDS):
        plan.notices.append(Notice("Warning", "LauncherPodDeleted", _GIVING_UP))
        return
    if job.state.held_ending is None:
        plan.notices.append(Notice("Normal", "StoppingLauncher", _HOLDING))
    held = HeldEnding(ending.conditions, ending.completion_time)
    plan.state = replace(plan.state, held_ending=held)
    plan.status = replace(ending, conditions=job.status.conditions, completion_time=None)


def _is_log_at_risk(seen: Observation) -> bool:
    job = seen.job
    if not (job.keeps_pods_at_end and (job.queue or seen.workloads)):
        return False
    return any(pod.has_started and not (pod.ended or pod.terminating) for pod in seen.launcher_pods)
