"""The status that a job gets as it runs, is suspended, resumes and ends."""

from collections.abc import Iterable
from datetime import datetime

from msgspec.structs import replace

from controller.api import notes
from controller.api.children import Progress
from controller.api.job import Job
from controller.api.outcome import Outcome
from controller.api.reasons import Cause, Ending
from controller.api.status import JobStatus, Phase
from controller.api.timer import Timer
from controller.api.times import format_time
from controller.diagnosis.wording import NO_CULPRIT
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Notice
from controller.lifecycle.replicas import RETRYING, Replicas
from controller.lifecycle.restarts.confirmation import Check
from controller.lifecycle.restarts.record import Update
from controller.lifecycle.restarts.startup import not_started
from controller.lifecycle.status import counts
from controller.lifecycle.status.conditions import Conditions


def run(
    seen: Observation,
    status: JobStatus,
    replicas: Replicas,
    progress: Progress,
    update: Update,
    blocked_by: Cause | None,
    stalled_by: str,
) -> JobStatus:
    """`stalled_by` is the loss after which the ranks have yet to train again."""
    job, state = seen.job, update.state
    reason = f"{job.kind.name}{Phase.RESTARTING}"
    conditions = Conditions(job, seen.now)
    running = job.kind.is_running(job, progress)
    retrying = state.restarting or bool(state.retiring and replicas.pods_in(*RETRYING))
    if retrying or (update.replacements and not running):
        if update.replacements or not status.holds(Phase.RESTARTING):
            replaced = update.restarts[len(update.restarts) - update.replacements :]
            latest = (each.cause for each in state.recent_restarts[-1:])
            cause = state.first_incident or next(latest, "")
            if replaced:
                cause = replaced[-1 if state.restarting else 0].cause
            whole = "Restarting in place" if state.barrier_since else "Restarting all pods"
            what = f"{whole} after" if state.restarting else "Replacing"
            if cause.startswith(NO_CULPRIT):
                what = f"{whole}:" if state.restarting else "Replacing a pod:"
            conditions.put(Phase.RESTARTING, "True", reason, f"{what} {cause}")
        conditions.remove(Phase.RUNNING)
    elif stalled_by:
        # The message of a pod's replacement stands until that pod runs.
        if not (status.holds(Phase.RESTARTING) and not_started(replicas)):
            message = f"Waiting for the ranks to train again after {stalled_by}"
            conditions.put(Phase.RESTARTING, "True", reason, message)
        conditions.remove(Phase.RUNNING)
    elif running:
        if job.state.confirming:
            conditions.remove(Phase.RUNNING)
        conditions.remove(Phase.RESTARTING).set(Phase.RUNNING, "is running")
    return replace(status, conditions=conditions.block(blocked_by).result())


def confirm(seen: Observation, status: JobStatus, exit_: Outcome, check: Check) -> JobStatus:
    job = seen.job
    message = f"{exit_.pod} has exited with 0. Success waits for {check.waits_for}."
    conditions = Conditions(job, seen.now).remove(Phase.RESTARTING)
    conditions.put(Phase.RUNNING, "True", f"{job.kind.name}{Phase.RUNNING}", message)
    return replace(status, conditions=conditions.block(check.blocked_by).result())


def block(job: Job, status: JobStatus, cause: Cause | None, now: datetime) -> JobStatus:
    if status.finished:
        return status
    return replace(status, conditions=Conditions(job, now).block(cause).result())


def suspend(seen: Observation, timer: Timer) -> JobStatus:
    job = seen.job
    conditions = Conditions(job, seen.now).remove(Phase.RESTARTING).block(None)
    if job.status.condition(Phase.RUNNING) or job.kind.conventions.always_reports_running:
        conditions.set(Phase.RUNNING, "is suspended", holds=False, word=Phase.SUSPENDED)
    conditions.set(Phase.SUSPENDED, "is suspended")
    return replace(
        job.status, conditions=conditions.result(), replica_statuses=counts.suspended(seen, timer)
    )


def stay_suspended(
    seen: Observation, status: JobStatus, note: str, blocked_by: Cause | None
) -> JobStatus:
    job = seen.job
    conditions = Conditions(job, seen.now).block(blocked_by)
    old = status.condition(Phase.SUSPENDED)
    if old and (note or notes.of_condition(job, old)):
        conditions.put(Phase.SUSPENDED, "True", old.reason, notes.suspended_message(job, note))
    return replace(status, conditions=conditions.result())


def resume(seen: Observation, status: JobStatus, start_time: str | None) -> JobStatus:
    conditions = Conditions(seen.job, seen.now).block(None)
    conditions.set(Phase.SUSPENDED, "is resumed", holds=False, word="Resumed")
    return replace(status, conditions=conditions.result(), start_time=start_time)


def succeed(seen: Observation, status: JobStatus, remarks: Iterable[Notice] = ()) -> JobStatus:
    job = seen.job
    message = notes.succeeded_message(job, " ".join(f"{each.message}." for each in remarks))
    if job.kind.conventions.counts_running_as_succeeded:
        status = replace(status, replica_statuses=counts.with_running_as_succeeded(job, status))
    return _end(seen, status, Phase.SUCCEEDED, f"{job.kind.name}Succeeded", message)


def fail(seen: Observation, status: JobStatus, ending: Ending) -> JobStatus:
    if ending.of_role:
        status = replace(status, replica_statuses=counts.with_failure(status, ending.of_role.role))
    return _end(seen, status, Phase.FAILED, ending.failure.value, ending.message)


def _end(
    seen: Observation, status: JobStatus, phase: Phase, reason: str, message: str
) -> JobStatus:
    job = seen.job
    conditions = Conditions(job, seen.now).block(None)
    if job.kind.conventions.always_reports_running and status.condition(Phase.RUNNING) is None:
        conditions.set(Phase.RUNNING, "is not running", holds=False)
    if job.state.confirming and status.holds(Phase.RUNNING):
        # What it waited for is no longer true, and Kubeflow's operators leave these words there.
        running = f"{job.kind.name} {job.name} is running."
        conditions.put(Phase.RUNNING, "True", f"{job.kind.name}{Phase.RUNNING}", running)
    conditions.negate(Phase.RUNNING, Phase.RESTARTING, Phase.SUSPENDED)
    conditions.end(phase, reason, message)
    ended_at = (seen.launcher and seen.launcher.status.completion_time) or seen.now
    return replace(status, conditions=conditions.result(), completion_time=format_time(ended_at))
