"""Reads from its Workload why Kueue holds a job back."""

from collections.abc import Sequence

from controller.api.cause import QUEUE_IGNORED, Block, Cause, Hint, Remark
from controller.api.cluster import Workload
from controller.api.job import Job
from controller.api.status import Phase
from controller.api.text import sentences
from controller.api.times import LONG_AGO, Timer, parse_time
from controller.diagnosis.wording import quote

# Reasons of QuotaReserved=False that waiting cannot cure.
_HOPELESS_REASONS = (
    *("Inadmissible", "Misconfigured", "ExceedsMaxQuota", "NoMatchingFlavor"),
    # The queue is stopped or inactive, or the job's claims have no quota that Kueue can find.
    *("Suspended", "DRAResourcesUnresolved"),
)
# Before 0.20 every lack of quota has this one reason, so only the words of the message tell.
_ANY_LACK = "Pending"
_ABOVE_WHOLE_QUOTA = "> maximum capacity"
_MORE_NEEDED = "more needed"
_UNKNOWN_TO_KUEUE = (("MPIJob", "v1"), ("MXJob", "v1"))
# A job with this label is admitted as a part of an AppWrapper, which has the Workload.
_IN_APP_WRAPPER = "workload.codeflare.dev/appwrapper"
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
    if workloads is None:
        return _why_no_workload(job, workloads)
    if not timer.passed(parse_time(job.status.since(Phase.SUSPENDED)) or timer.now, patience):
        return ""
    return Cause(Block.NOT_ADMITTED, _why_no_workload(job, workloads), Hint.NO_WORKLOAD)


def why_outside_queue(
    job: Job, workloads: Sequence[Workload] | None, timer: Timer
) -> Remark | None:
    """For a job that is not suspended. If Kueue ignores its kind, nothing has held it back."""
    if not job.queue or workloads or _IN_APP_WRAPPER in job.metadata.labels:
        return None
    # Our watch of Workloads may be behind that of jobs.
    since = parse_time(job.status.start_time) or job.metadata.creation_timestamp or timer.now
    if not timer.passed(since, job.kind.settings.blocked_after):
        return None
    why = _why_no_workload(job, workloads)
    return Remark(QUEUE_IGNORED, f"The job runs without having been admitted. {why}")


def _why_no_workload(job: Job, workloads: Sequence[Workload] | None) -> str:
    names, resource = f"It names Kueue's queue {job.queue}", job.kind.resource
    if workloads is None:
        return f"{names}, but Kueue is not installed, or the controller may not read Workloads"
    if (resource.kind, resource.version) in _UNKNOWN_TO_KUEUE:
        return f"{names}, but Kueue does not support {resource.kind} {resource.version}"
    return (
        f"{names}, but has no Workload. Kueue is down, or leaves this namespace out, or its "
        f"integrations.frameworks lacks {resource.group}/{resource.kind.lower()}"
    )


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
    hopeless = (too_large and reserved.reason == _ANY_LACK) or reserved.reason in _HOPELESS_REASONS
    verb = "cannot be admitted" if hopeless else "waits in Kueue"
    now = f"{'It' if before else name} {verb} ({reserved.reason}){quote(reserved.message)}"
    message = sentences(before.removesuffix("."), now)
    return Cause(Block.NOT_ADMITTED, message) if hopeless else message
