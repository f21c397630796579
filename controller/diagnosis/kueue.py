"""Reads from a job's Workload why Kueue keeps the job suspended."""

from dataclasses import dataclass

from controller.api.reasons import Hint
from controller.api.timer import Timer
from controller.api.workload import Workload
from controller.diagnosis.wording import quote

# Reasons of QuotaReserved=False that waiting cannot cure.
_HOPELESS_REASONS = ("Inadmissible", "Misconfigured", "ExceedsMaxQuota", "NoMatchingFlavor")
# Older releases have one reason for every lack of quota, so only these words tell.
_ABOVE_WHOLE_QUOTA = "> maximum capacity"
_MORE_NEEDED = "more needed"
# Kueue may go on with "due to" and its own reason.
_DEACTIVATED = "The workload is deactivated"


@dataclass(frozen=True, slots=True)
class QueueWait:
    message: str
    # True if only a person can end it.
    hopeless: bool = False
    hint: Hint | None = None


def why_queued(workload: Workload, patience: float, timer: Timer) -> QueueWait:
    name = f"Workload {workload.name}"
    reserved, evicted = workload.condition("QuotaReserved"), workload.condition("Evicted")
    eviction = f" ({evicted.reason}){quote(evicted.message)}" if workload.eviction else ""
    if not workload.spec.active:
        if evicted.status == "True" and evicted.message.startswith(_DEACTIVATED):
            eviction = evicted.message.removeprefix(_DEACTIVATED)
        return QueueWait(f"{name} is deactivated{eviction}", hopeless=True, hint=Hint.DEACTIVATED)

    if reserved.status == "True" and evicted.status != "True":
        checks = (each for each in workload.status.admission_checks if each.state != "Ready")
        if check := next(checks, None):
            return QueueWait(f"{name} waits for admission check {check.name}{quote(check.message)}")
        admitted = workload.condition("Admitted")
        since = admitted.last_transition_time if admitted.status == "True" else None
        if since and timer.passed(since, patience):
            what = "has not resumed the job, which holds its quota meanwhile"
            return QueueWait(f"Kueue has admitted {name}, but {what}", True, Hint.NOT_RESUMED)
        return QueueWait(f"Kueue has reserved quota for {name}")
    before = f"Kueue evicted {name}{eviction}" if eviction else ""
    if reserved.status != "False" or reserved.message == evicted.message:
        return QueueWait(before or f"Kueue has yet to consider {name}")

    # Of several flavors, one may be too small while another is only full.
    pod_sets = reserved.message.split("; ")
    too_large = any(_ABOVE_WHOLE_QUOTA in each and _MORE_NEEDED not in each for each in pod_sets)
    hopeless = too_large or reserved.reason in _HOPELESS_REASONS
    verb = "cannot be admitted" if hopeless else "waits in Kueue"
    now = f"{'It' if before else name} {verb} ({reserved.reason}){quote(reserved.message)}"
    return QueueWait(f"{before.removesuffix('.')}. {now}" if before else now, hopeless)
