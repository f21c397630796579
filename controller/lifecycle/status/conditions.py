"""The conditions that a job gets as it runs, is suspended, resumes and ends.

The present state always comes last, because that is where kubectl's State column looks.
"""

from datetime import datetime
from typing import Self

from msgspec.structs import replace

from controller.api.cause import Cause, Ending, Incident, Outcome
from controller.api.job import Job
from controller.api.roles import ReplicaIndexes
from controller.api.status import Condition, JobStatus, Phase
from controller.api.text import shorten
from controller.api.times import after, format_time, parse_time
from controller.diagnosis.wording import (
    describe_ending,
    describe_incident,
    describe_restart,
    describe_suspension,
)
from controller.lifecycle import attempts
from controller.lifecycle.plan import Plan
from controller.lifecycle.replicas import RETRYING, Replicas
from controller.lifecycle.restarts.confirmation import Check
from controller.lifecycle.snapshot import Snapshot
from controller.lifecycle.status import counts


class Conditions:
    """A working copy. An entry that already says the same is left alone, times and all."""

    def __init__(self, job: Job, status: JobStatus, now: datetime) -> None:
        self._job = job
        self._status = status
        self._now = format_time(now)
        self._entries = {entry.type: entry for entry in status.conditions}
        if Phase.CREATED not in self._entries:
            self.set(Phase.CREATED, "is created")

    def set(self, phase: Phase, what: str, *, holds: bool = True, word: str = "") -> Self:
        """Uses Kubeflow's reason: the kind's name, then `word` or else the condition's type."""
        kind, old = self._job.kind.name, self._entries.get(phase)
        reason = f"{kind}{word or phase}"
        if old is None or (old.status, old.reason) != (str(holds), reason):
            self.put(phase, f"{kind} {self._job.name} {what}.", reason, holds=holds)
        return self

    def put(
        self, phase: Phase, message: str, reason: str | None = None, *, holds: bool = True
    ) -> Self:
        reason = f"{self._job.kind.name}{phase}" if reason is None else reason
        status, message, old = str(holds), shorten(message), self._entries.get(phase)
        if old is None or (old.status, old.reason, old.message) != (status, reason, message):
            since = old.last_transition_time if old and old.status == status else self._now
            self._entries.pop(phase, None)
            self._entries[phase] = Condition(phase.value, status, reason, message, self._now, since)
        return self

    def block(self, cause: Cause | None) -> Self:
        if cause is None:
            return self.remove(Phase.BLOCKED)
        # `JobStatus.since` explains these two times.
        since = self._status.since(Phase.BLOCKED) if self._status.holds(Phase.BLOCKED) else None
        times = since or self._now, self._entries[Phase.CREATED].last_transition_time
        words = cause.reason.value, shorten(cause.message)
        self._entries[Phase.BLOCKED] = Condition(Phase.BLOCKED.value, "True", *words, *times)
        return self

    def end(self, phase: Phase, reason: str, message: str) -> Self:
        """An ending is strictly the newest, even that of a job that ends in its first second."""
        holding = (entry for entry in self._entries.values() if entry.status == "True")
        times = filter(None, (parse_time(entry.last_transition_time) for entry in holding))
        at = max((self._now, *(format_time(after(each, 1)) for each in times)))
        self._entries[phase] = Condition(phase.value, "True", reason, shorten(message), at, at)
        return self

    def remove(self, phase: Phase) -> Self:
        self._entries.pop(phase, None)
        return self

    def negate(self, *phases: Phase) -> Self:
        """Sets these to False. They keep their place, reason and message."""
        for phase in phases:
            if (old := self._entries.get(phase)) and old.status == "True":
                self._entries[phase] = replace(
                    old, status="False", last_update_time=self._now, last_transition_time=self._now
                )
        return self

    def result(self) -> JobStatus:
        entries = tuple(self._entries.values())
        present = JobStatus(entries).phase
        in_order = sorted(entries, key=lambda e: (e.type == present, e.type != Phase.CREATED))
        return replace(self._status, conditions=tuple(in_order))


def run(
    snapshot: Snapshot,
    replicas: Replicas,
    indexes: ReplicaIndexes,
    plan: Plan,
    stalled_by: Incident | None,
) -> JobStatus:
    """`stalled_by` is the loss after which the ranks have yet to train again."""
    job, state, status = snapshot.job, plan.state, plan.status
    conditions = Conditions(job, status, snapshot.now)
    running, was_restarting = job.kind.is_running(job, indexes), status.holds(Phase.RESTARTING)
    retrying = state.restarting or (state.run.counted_pods and replicas.pods_in(*RETRYING))
    # The message of a pod's replacement stands until that pod runs.
    is_coming_up = was_restarting and replicas.not_started and (stalled_by or not running)
    if retrying or (plan.replacements and not running) or is_coming_up:
        restart, latest = attempts.shown_restart(state), state.latest_restart
        if restart is None and latest and not was_restarting:
            restart = replace(latest, scope=attempts.scope_of(state))  # An earlier release's.
        if restart and (retrying or plan.replacements or restart is latest):
            conditions.put(Phase.RESTARTING, describe_restart(restart))
        conditions.set(Phase.RESTARTING, "is restarting").remove(Phase.RUNNING)
    elif stalled_by:
        message = f"Waiting for the ranks to train again after {describe_incident(stalled_by)}"
        conditions.put(Phase.RESTARTING, message).remove(Phase.RUNNING)
    elif running:
        if job.state.confirming:
            conditions.remove(Phase.RUNNING)
        conditions.remove(Phase.RESTARTING).set(Phase.RUNNING, "is running")
    return conditions.result()


def confirm(snapshot: Snapshot, status: JobStatus, exit_: Outcome, check: Check) -> JobStatus:
    message = f"{exit_.pod} has exited with 0. Success waits for {check.waits_for}."
    conditions = Conditions(snapshot.job, status, snapshot.now).remove(Phase.RESTARTING)
    return conditions.put(Phase.RUNNING, message).block(check.blocked_by).result()


def block(job: Job, status: JobStatus, cause: Cause | None, now: datetime) -> JobStatus:
    return status if status.finished else Conditions(job, status, now).block(cause).result()


def suspend(snapshot: Snapshot) -> JobStatus:
    job = snapshot.job
    status = replace(job.status, replica_statuses=counts.suspended(snapshot))
    conditions = Conditions(job, status, snapshot.now).remove(Phase.RESTARTING).block(None)
    if status.condition(Phase.RUNNING) or job.kind.conventions.always_reports_running:
        conditions.set(Phase.RUNNING, "is suspended", holds=False, word=Phase.SUSPENDED)
    return conditions.set(Phase.SUSPENDED, "is suspended").result()


def stay_suspended(
    snapshot: Snapshot, status: JobStatus, note: str, blocked_by: Cause | None
) -> JobStatus:
    job, old = snapshot.job, status.condition(Phase.SUSPENDED)
    conditions = Conditions(job, status, snapshot.now).block(blocked_by)
    # A message of another operator's stays, unless we have something to say or have had.
    if old and (note or job.queue or job.state.run.wait):
        conditions.put(Phase.SUSPENDED, note or describe_suspension(job), old.reason)
    return conditions.result()


def resume(snapshot: Snapshot, status: JobStatus) -> JobStatus:
    conditions = Conditions(snapshot.job, status, snapshot.now).block(None)
    return conditions.set(Phase.SUSPENDED, "is resumed", holds=False, word="Resumed").result()


def end(snapshot: Snapshot, status: JobStatus, ending: Ending) -> JobStatus:
    job = snapshot.job
    status = replace(status, replica_statuses=counts.at_ending(job, status, ending))
    conditions = Conditions(job, status, snapshot.now).block(None)
    if job.kind.conventions.always_reports_running and status.condition(Phase.RUNNING) is None:
        conditions.set(Phase.RUNNING, "is not running", holds=False)
    if job.state.confirming and status.holds(Phase.RUNNING):
        # What it waited for is no longer true, and Kubeflow's operators leave these words there.
        conditions.put(Phase.RUNNING, f"{job.kind.name} {job.name} is running.")
    conditions.negate(Phase.RUNNING, Phase.RESTARTING, Phase.SUSPENDED)
    if ending.failure:
        conditions.end(Phase.FAILED, ending.failure.value, describe_ending(job, ending))
    else:
        conditions.end(Phase.SUCCEEDED, f"{job.kind.name}Succeeded", describe_ending(job, ending))
    ended_at = (snapshot.launcher and snapshot.launcher.status.completion_time) or snapshot.now
    return replace(conditions.result(), completion_time=format_time(ended_at))
