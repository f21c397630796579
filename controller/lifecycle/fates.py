"""What has become of one pod, and what that means under its role's restart policy."""

from datetime import datetime
from enum import Enum, auto

from controller.model.job import Duty, Job, RestartPolicy, Role
from controller.model.kind import MasterWait
from controller.model.objects import ContainerStatus, Pod
from controller.model.times import NEVER, after

# A shell reports death by signal N as 128 + N.
_FIRST_SIGNAL_CODE = 128
_SLOW_KUBELET_SECONDS = 300


class Fate(Enum):
    MISSING = auto()
    PENDING = auto()
    RUNNING = auto()
    # Being deleted, with no result.
    TERMINATING = auto()
    SUCCEEDED = auto()
    # Ended, and to be replaced: at a charge against backoffLimit, or without one.
    RETRY = auto()
    RETRY_FREE = auto()
    # Ended for good, and the job with it.
    FAILED = auto()
    # Ended for good, but the job may do without it.
    ABANDONED = auto()


def fate_of(job: Job, role: Role, pod: Pod, wait: MasterWait | None) -> Fate:
    if not pod.ended:
        if pod.terminating:
            return Fate.TERMINATING
        return Fate.RUNNING if pod.status.phase == "Running" else Fate.PENDING
    if pod.terminating and not _ended_before(job, pod, _deletion_start(pod)):
        return Fate.TERMINATING

    final = Fate.ABANDONED if job.kind.survives_failure_of(job, role) else Fate.FAILED
    restarts = role.restart_policy is not RestartPolicy.NEVER
    if evicted_by_kubelet(pod):
        # Exit 0 here is a rank that saved a checkpoint on SIGTERM, not one that is done.
        return Fate.RETRY_FREE if restarts or pod.status.phase == "Succeeded" else final
    disruption = pod.condition("DisruptionTarget")
    if disruption.status == "True" and not _ended_before(job, pod, disruption.last_transition_time):
        return Fate.RETRY_FREE
    if role.rule.duty is Duty.SERVER:
        return Fate.RETRY_FREE if restarts else Fate.ABANDONED
    if pod.status.phase == "Succeeded":
        return Fate.SUCCEEDED
    if any(s.last_exit and s.last_exit.exit_code for s in unfinished_waits(pod, wait)):
        return Fate.RETRY_FREE
    if role.restart_policy is RestartPolicy.EXIT_CODE:
        exit_ = pod.main_status(job.kind.main_container).state.terminated
        return Fate.RETRY if exit_ is None or exit_.exit_code >= _FIRST_SIGNAL_CODE else final
    return Fate.RETRY if restarts else final


def evicted_by_kubelet(pod: Pod) -> bool:
    """Under node pressure or at shutdown. The kubelet says so only once the containers ended."""
    disruption = pod.condition("DisruptionTarget")
    by_kubelet = disruption.status == "True" and disruption.reason == "TerminationByKubelet"
    return by_kubelet or pod.status.reason == "Evicted"


def unfinished_waits(pod: Pod, wait: MasterWait | None) -> list[ContainerStatus]:
    """Our init containers in this pod that have not yet found the master."""
    return [
        status
        for status in pod.status.init_container_statuses
        if wait and status.name in wait.containers
        if status.state.terminated is None or status.state.terminated.exit_code != 0
    ]


def has_started(pod: Pod) -> bool:
    """Whether any of its containers has run, and so may have left a log."""
    return pod.status.phase == "Running" or any(
        status.state.running or status.last_exit for status in pod.statuses
    )


def _deletion_start(pod: Pod) -> datetime:
    # The kubelet's final delete sets the grace period to zero and moves the timestamp to the
    # present. The start is then lost, so assume that the pod took far longer than its grace.
    slowest = pod.spec.termination_grace_period_seconds + _SLOW_KUBELET_SECONDS
    grace = pod.metadata.deletion_grace_period_seconds or slowest
    return after(pod.metadata.deletion_timestamp or NEVER, -grace)


def _ended_before(job: Job, pod: Pod, moment: datetime | None) -> bool:
    """Times are in whole seconds. In a tie we would rather run again than claim a result."""
    exit_ = pod.main_status(job.kind.main_container).state.terminated
    return bool(moment and exit_ and exit_.finished_at and exit_.finished_at < moment)
