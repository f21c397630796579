"""Decides whose log tells how far a job has trained, and when to read it for the last time.

By custom the lead replica prints the steps. Megatron prints them on the last rank, so that is read
if the lead's log shows none. A run is read when it has ended, or is about to.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from controller.api.job import Job
from controller.api.logs import LogRequest
from controller.api.pod import Pod
from controller.api.progress import Progress
from controller.api.status import Phase
from controller.api.times import LONG_AGO, Timer, after
from controller.lifecycle import runs
from controller.lifecycle.facts import Facts
from controller.lifecycle.logs import ends
from controller.lifecycle.plan import Plan
from controller.lifecycle.roles import replica_name
from controller.lifecycle.snapshot import PodView, view_pods
from controller.logs.errors.report import LogReport
from controller.logs.progress.reading import Place, ProgressRead

# An exit that is older has been read, if only by an earlier controller. A finished job is kept in
# memory for as long as it has a recent one, so its time is shorter.
_RECENT_SECONDS, _RECENT_AFTER_THE_END_SECONDS = 600, 60
# A launcher answers SIGTERM with a line, which makes the container runtime release the bar that it
# held back. The log goes soon after the exit, so it is also read this long into the deletion.
_REREAD_SECONDS, _REREADING = 0.3, -3


def reporter_names(job: Job) -> list[str]:
    """The lead replica, and then the one with the last rank if that is another."""
    if (lead := ends.lead_role(job)) is None:
        return []
    # The ranks of an MPI worker write to the launcher's log, but their agents write to its own.
    roles = (r for r in job.roles.values() if not r.is_mpi_worker or job.state.run.handling.agent)
    last = next((r for r in roles if r.replicas and (r.name == "Worker" or r.is_mpi_worker)), lead)
    names = job.pod_name(lead.name, 0), job.pod_name(last.name, last.replicas - 1)
    return list(dict.fromkeys(names))


def reporters_among(job: Job, pods: Iterable[Pod]) -> list[Pod]:
    """In the order of `reporter_names`. Of a launcher's several pods, the newest counts."""
    names = reporter_names(job)
    found = (pod for pod in pods if replica_name(pod) in names)
    by_age = sorted(found, key=lambda pod: pod.metadata.creation_timestamp or LONG_AGO)
    newest = {replica_name(pod): pod for pod in by_age}
    return [newest[name] for name in names if name in newest]


def present_reporters(facts: Facts) -> list[Pod]:
    """The same for a pass, without a look at every pod of a large job."""
    own = filter(None, map(facts.pods.get, reporter_names(facts.job)))
    return reporters_among(facts.job, (*facts.launcher_pods, *own))


@dataclass(frozen=True, slots=True)
class Reads:
    # Those still to be read, and those that are done but would otherwise be asked for again.
    all: Sequence[ProgressRead] = ()
    # When the first was asked for that the plan's steps should wait for, as they delete its pod.
    awaited_since: datetime | None = None


def reads_after(facts: Facts, plan: Plan, timer: Timer) -> Reads:
    """What to read once this plan is stored. It has used every log that the facts have."""
    if (logs := facts.logs) is None:
        return Reads()
    doomed, pods = set(ends.doomed_pods(facts, plan)), present_reporters(facts)
    lead_name = next(iter(reporter_names(facts.job)), "")
    leads = (pod for pod in view_pods(facts.job, pods) if pod.replica == lead_name)
    wanted = [
        _read_of(facts, pod, request, facts.now)
        for pod in leads
        for request in _final_requests(facts, plan, pod, pod.uid in doomed, timer)
    ]
    reads = {each.request: each for each in (*wanted, *facts.progress_reads)}
    for read in [each for each in reads.values() if not each.is_done and each.request in logs]:
        reads[read.request] = replace(read, is_done=True)
        for sequel in _sequels(facts, read, logs[read.request], pods):
            reads.setdefault(sequel.request, sequel)
    still_wanted = {each.request for each in wanted}
    kept = [each for each in reads.values() if not each.is_done or each.request in still_wanted]
    if any(not each.is_done and each.request in logs for each in kept):
        timer.passed(facts.now, 0.001)  # No read will wake the job for a log that it has already.
    awaited = (each.since for each in kept if not each.is_done and each.request.uid in doomed)
    return Reads(kept, min(awaited, default=None))


def _final_requests(
    facts: Facts, plan: Plan, pod: PodView, is_doomed: bool, timer: Timer
) -> Iterator[LogRequest]:
    job, main = facts.job, pod.reported_main
    # The pass that ended the job has asked for all that a success needs.
    if pod.node_is_lost or job.status.holds(Phase.SUCCEEDED):
        return
    if exit_ := main.last_exit:
        ended_at = pod.time_of(exit_) or LONG_AGO
        if job.status.finished:
            is_recent = not timer.passed(ended_at, _RECENT_AFTER_THE_END_SECONDS)
        else:
            is_counted_now = plan.state.lifetime.restart_count != job.state.lifetime.restart_count
            is_recent = is_counted_now or facts.now < after(ended_at, _RECENT_SECONDS)
        if is_recent:
            yield runs.request_for_exit(pod, main, exit_)
    is_going = (is_doomed or pod.terminating) and not (job.status.finished and pod.ended)
    ends_job = plan.status.finished and not job.status.finished
    if (is_going or ends_job) and (request := ends.last_reading(pod)):
        yield request
        deleted_at, has_trained = pod.timeline.deleted, plan.state.lifetime.progress != Progress()
        may_have_more = request.exit_code is None and has_trained
        if may_have_more and deleted_at and timer.passed(deleted_at, _REREAD_SECONDS):
            yield replace(request, reading=_REREADING)


def _sequels(
    facts: Facts, read: ProgressRead, report: LogReport | None, reporters: Sequence[Pod]
) -> Iterator[ProgressRead]:
    """What is left to read: the start of the same log, or the log of the last rank."""
    request, found = read.request, report.progress if report else None
    if request.from_start or request.reading == _REREADING:
        return
    if found and found.lacks_start and not found.by_agent:
        yield replace(read, request=replace(request, from_start=True))
    if facts.job.state.run.handling.agent:
        may_be_elsewhere = not (found and found.by_agent)
    else:
        may_be_elsewhere = bool(report and report.excerpt) and not (found and found.step)
    for pod in view_pods(facts.job, reporters[1:] if may_be_elsewhere else ()):
        if pod.uid != request.uid and not pod.node_is_lost:
            exit_ = pod.reported_main.last_state.terminated if request.previous else None
            last = runs.request_for_exit(pod, pod.reported_main, exit_) if exit_ else None
            if last := last or ends.last_reading(pod):
                yield _read_of(facts, pod, last, read.since)


def _read_of(facts: Facts, pod: Pod, request: LogRequest, since: datetime) -> ProgressRead:
    place = Place.of(pod, request.started_at, facts.job.state.attempt.number)
    return ProgressRead(request, place, since)
