"""The reasons to stop all of a job's pods although none of them has failed.

To add one, name it in `StopReason`, and have `planned` or `final` return it. A stop from `planned`
restarts the job after a back-off. One from `final` needs a `Failure`, and must be listed in
`StopReason.restarts` as one that no attempt follows.
"""

from controller.api.cause import Ending, Failure, Incident
from controller.api.job import Job
from controller.api.recovery import Scope
from controller.api.state import JobState, StopReason
from controller.api.times import Timer
from controller.lifecycle.attempts import Stop
from controller.lifecycle.children import outdated, quota
from controller.lifecycle.completion import while_blocked
from controller.lifecycle.replicas import Replicas
from controller.lifecycle.snapshot import Snapshot


def final(job: Job, timer: Timer) -> Stop | None:
    """The stop that ends the job, if one is due."""
    deadline, seconds = job.deadline, job.policy.active_deadline_seconds
    if deadline and not job.policy.suspend and timer.passed(deadline):
        summary = f"The job ran past its activeDeadlineSeconds of {seconds}"
        ending = Ending(Failure.DEADLINE_EXCEEDED, summary)
        return Stop(StopReason.DEADLINE, ending=while_blocked(job, ending))
    return cancelled(job)


def cancelled(job: Job) -> Stop | None:
    ending = Ending(Failure.CANCELLED, "A user cancelled the job")
    return Stop(StopReason.CANCEL, ending=while_blocked(job, ending)) if job.is_cancelled else None


def planned(
    snapshot: Snapshot, replicas: Replicas, state: JobState, *others: Stop | None
) -> Stop | None:
    """The suspension or restart that is due. `others` are those that other rules have proposed."""
    job = snapshot.job
    if job.policy.suspend:
        return Stop(StopReason.SUSPEND) if snapshot.all_pods else None
    # After a bad edit no new pod could be built, and a failure is judged before anything else.
    if state.restarting or state.settling or job.faults:
        return None
    restarts_as_one = state.run.handling.scope is Scope.JOB
    if restarts_as_one and (why := outdated.why_world_sizes_differ(job, replicas)):
        return Stop(StopReason.RESIZE, Incident(note=why))
    if why := quota.why_give_back(snapshot, state):
        return Stop(StopReason.QUOTA, Incident(note=why))
    if is_restart_requested(job):
        return Stop(StopReason.REQUEST, Incident(note="a user's request"))
    return next(filter(None, others), None)


def is_restart_requested(job: Job) -> bool:
    return job.restart_request not in ("", job.state.lifetime.restart_request)


def with_request_answered(job: Job, state: JobState) -> JobState:
    """A restart or a suspension for any other reason answers a user's request too."""
    if not is_restart_requested(job) or state.settling or job.faults:
        return state
    return state.with_lifetime(restart_request=job.restart_request)
