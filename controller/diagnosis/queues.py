"""Reads from its Workload why Kueue holds a job back."""

from collections.abc import Sequence

from controller.api.cause import Block, Cause, Hint
from controller.api.cluster import Workload
from controller.api.job import Job
from controller.api.status import Phase
from controller.api.text import sentences
from controller.api.times import LONG_AGO, Timer, parse_time
from controller.diagnosis.wording import quote

# Reasons of QuotaReserved=False that waiting cannot cure.
_HOPELESS_REASONS = ("Inadmissible", "Misconfigured", "ExceedsMaxQuota", "NoMatchingFlavor")
# Older releases have one reason for every lack of quota, so only these words tell.
_ABOVE_WHOLE_QUOTA = "> maximum capacity"
_MORE_NEEDED = "more needed"
# Kueue may go on with "due to" and its own reason.
_DEACTIVATED = "The workload is deactivated"


def why_queued(job: Job, workloads: Sequence[Workload] | None, timer: Timer) -> str | Cause:
    """What a suspended job waits for in Kueue. It is a Cause if only a person can end that."""
    patience = job.kind.settings.blocked_after
    if current := [each for each in workloads or () if not each.terminating]:
        latest = max(current, key=lambda each: each.metadata.creation_timestamp or LONG_AGO)
        return _of_workload(latest, patience, timer)
    if not job.queue:
        return ""
    names = f"It names Kueue's queue {job.queue}"
    if workloads is None:
        return f"{names}, but Kueue is not installed, or the controller may not read Workloads"
    if not timer.passed(parse_time(job.status.since(Phase.SUSPENDED)) or timer.now, patience):
        return ""
    framework = f"{job.kind.resource.group}/{job.kind.name.lower()}"
    why = f"Kueue is down, or its integrations.frameworks lacks {framework}"
    return Cause(Block.NOT_ADMITTED, f"{names}, but has no Workload. {why}", Hint.NO_WORKLOAD)


def _of_workload(workload: Workload, patience: float, timer: Timer) -> str | Cause:
    name = f"Workload {workload.name}"
    reserved, evicted = workload.condition("QuotaReserved"), workload.condition("Evicted")
    eviction = f" ({evicted.reason}){quote(evicted.message)}" if workload.eviction else ""
    if not workload.spec.active:
        if evicted.status == "True" and evicted.message.startswith(_DEACTIVATED):
            eviction = evicted.message.removeprefix(_DEACTIVATED)
        return Cause(Block.NOT_ADMITTED, f"{name} is deactivated{eviction}", Hint.DEACTIVATED)

    if reserved.status == "True" and evicted.status != "True":
        checks = (each for each in workload.status.admission_checks if each.state != "Ready")
        if check := next(checks, None):
            return f"{name} waits for admission check {check.name}{quote(check.message)}"
        admitted = workload.condition("Admitted")
        since = admitted.last_transition_time if admitted.status == "True" else None
        if since and timer.passed(since, patience):
            what = f"{name}, but has not resumed the job, which holds its quota meanwhile"
            return Cause(Block.NOT_ADMITTED, f"Kueue has admitted {what}", Hint.NOT_RESUMED)
        return f"Kueue has reserved quota for {name}"
    before = f"Kueue evicted {name}{eviction}" if eviction else ""
    if reserved.status != "False" or reserved.message == evicted.message:
        return before or f"Kueue has yet to consider {name}"

    # Of several flavors, one may be too small while another is only full.
    pod_sets = reserved.message.split("; ")
    too_large = any(_ABOVE_WHOLE_QUOTA in each and _MORE_NEEDED not in each for each in pod_sets)
    hopeless = too_large or reserved.reason in _HOPELESS_REASONS
    verb = "cannot be admitted" if hopeless else "waits in Kueue"
    now = f"{'It' if before else name} {verb} ({reserved.reason}){quote(reserved.message)}"
    message = sentences(before.removesuffix("."), now)
    return Cause(Block.NOT_ADMITTED, message) if hopeless else message
