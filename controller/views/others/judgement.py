"""Gives a job that another operator runs the status and the state that our controller would have.

Whether and how the job has ended stays that operator's word. Only the cause is ours.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace as evolve
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from controller.api.cause import Cause, Ending, Failure, Hint
from controller.api.history import History
from controller.api.job import Job, Judged
from controller.api.pod import Pod
from controller.api.recovery import SETTINGS
from controller.api.state import Wait
from controller.api.status import Condition, JobStatus, Phase, ReplicaStatus
from controller.api.text import name_some, sentences, shorten
from controller.api.times import LONG_AGO, parse_time
from controller.diagnosis.queues import why_queued
from controller.diagnosis.wording import describe_ending, describe_incident, quote
from controller.lifecycle import runs
from controller.lifecycle.failure_policy import ReplicaState, never_found_master
from controller.lifecycle.replicas import Blame, Replicas, indexes_of, match_replicas
from controller.lifecycle.snapshot import Snapshot, by_role
from controller.lifecycle.status import counts
from controller.lifecycle.status.conditions import Conditions
from controller.lifecycle.status.endings import left_running
from controller.masking import mask
from controller.views.others import failures, operators
from controller.views.others.blocked import Blockage, began_at, why_blocked
from controller.views.others.clues import NO_CLUES, Clues, ObjectEvent, Questions
from controller.views.others.failures import Trouble
from controller.views.others.history import history_of, running_since
from controller.views.others.snapshot import snapshot_of, with_departed

# Within this time of a pod's failure, a Job that is to end with it has begun to.
_VERDICT_SECONDS = 5


class Judgement(NamedTuple):
    job: Job
    questions: Questions
    # From then on, the same job, pods and clues may be judged differently.
    until: datetime | None = None


def judged(job: Job, pods: Sequence[Pod] | None, now: datetime, clues: Clues = NO_CLUES) -> Job:
    """The job as views are to show it. One that no other operator runs is returned as it is.

    `pods` are the job's own, or None if they are unknown. The job may have been judged before.
    """
    return judge(job, pods, now, clues).job


def judge(job: Job, pods: Sequence[Pod] | None, now: datetime, clues: Clues) -> Judgement:
    """Like `judged`, with what is worth reading to judge the job better."""
    job = job.judged.original if job.judged else job
    if not operators.may_be_anothers(job):
        return Judgement(job, Questions())
    if not operators.is_anothers(job, pods or (), clues):
        return Judgement(job, Questions(events=[job.name] * (not pods)))
    about = Judged(job.kind.upstream_operator, job, warnings=tuple(_of_annotations(job)))
    snapshot = snapshot_of(evolve(job, judged=about, status=_tidied(job)), pods or (), now, clues)
    case = _Case(snapshot, about, clues, knows_pods=pods is not None)
    if job.status.holds(Phase.SUCCEEDED):
        case.judge_success()
    elif job.status.finished:
        case.judge_failure()
    elif job.status.holds(Phase.SUSPENDED):
        case.judge_suspension()
    else:
        case.judge_run()
    return case.result()


class _Case:
    """A working copy of one job's judgement."""

    def __init__(
        self, snapshot: Snapshot, about: Judged, clues: Clues, *, knows_pods: bool
    ) -> None:
        self._snapshot, self._clues, self._knows_pods = snapshot, clues, knows_pods
        self._job = job = snapshot.job
        self._replicas = match_replicas(snapshot, Blame())
        self._indexes = indexes_of(snapshot, self._replicas, job.state)
        self._ended_at = parse_time(job.status.completion_time) or snapshot.now
        self._restarts = _restarts_in(snapshot)
        self._is_restarted = bool(self._restarts) or _awaits_replacement(snapshot, self._replicas)
        self._about, self._status, self._state = about, job.status, job.state
        self._trouble, self._blockage = Trouble(), Blockage()
        self._subjects: list[str] = []
        self._asks_for_workloads = False

    def judge_success(self) -> None:
        remarks, self._trouble = failures.doubts(self._snapshot, self._replicas, self._ended_at)
        self._end(Ending(remarks=(*remarks, *left_running(self._snapshot, self._ended_at))))

    def judge_failure(self) -> None:
        job, snapshot, theirs = self._job, self._snapshot, self._status.ending
        assert theirs is not None
        lacks_pods = self._knows_pods and _lacks_pods(self._replicas)
        self._find_trouble(self._ended_at, asks_events=lacks_pods)
        if lacks_pods and not failures.is_in_sight(snapshot, self._trouble):
            self._about = evolve(self._about, lacks_pods=True)
        if (failure := operators.failure_in(job, theirs)) is None:
            return
        ending = Ending(failure, remarks=tuple(left_running(snapshot, self._ended_at)))
        if failure in (Failure.REPLICA_FAILED, Failure.BACKOFF_LIMIT_EXCEEDED):
            ending = self._with_culprit(ending)
        if self._knows_pods and (ending.outcome is None or never_found_master(job, ending.outcome)):
            ending = self._with_blockage(ending)
        words = f"{job.other_operator} says ({theirs.reason}){quote(theirs.message)}"
        if ending.outcome is None and (event := self._end_of_batch_job(theirs)):
            subject = f"Job {event.involved_object.name}"
            words = sentences(f"{subject} reports ({event.reason}){quote(event.message)}", words)
            ending = replace(ending, failure=operators.end_in(event))
        self._end(ending, words)

    def _end_of_batch_job(self, theirs: Condition) -> ObjectEvent | None:
        """JobSet names only the Job that has failed, whose events say which limit it reached."""
        if not (name := operators.failed_job_in(theirs)):
            return None
        self._subjects.append(name)
        events = (e for e in self._clues.events_about(name) if e.last_at >= began_at(self._job))
        return max(filter(operators.end_in, events), key=lambda e: e.last_at, default=None)

    def _with_culprit(self, ending: Ending) -> Ending:
        snapshot, trouble, at = self._snapshot, self._trouble, self._ended_at
        lost = None if trouble.explains_end_at(at) else failures.lost_pod(snapshot, at)
        is_victim = trouble.incident is None or (trouble.cause and not trouble.cause.certain)
        if lost is None and is_victim and ending.failure is Failure.REPLICA_FAILED:
            lost = failures.deleted_pod(snapshot, self._replicas, at)
        if lost:
            self._trouble = Trouble(requests=trouble.requests)
            is_deleted = lost.outcome is not None and lost.outcome.deleted
            self._about = evolve(self._about, lacks_pods=is_deleted)
        return replace(ending, last=lost or trouble.incident)

    def _with_blockage(self, ending: Ending) -> Ending:
        """Workers give up on a master that cannot start, and the operator reports only them."""
        blockage = why_blocked(self._snapshot, self._replicas, self._clues)
        self._subjects += blockage.subjects
        if blockage.cause is None:
            is_unreachable = ending.outcome is not None
            return replace(ending, failure=Failure.MASTER_UNREACHABLE) if is_unreachable else ending
        self._about = evolve(self._about, never_started=True, lacks_pods=False)
        summary = f"It could not start ({blockage.cause.reason}): {blockage.cause.message}"
        return replace(ending, summary=summary, hint=blockage.cause.hint)

    def judge_suspension(self) -> None:
        job, workloads = self._job, self._clues.workloads
        self._asks_for_workloads = job.policy.suspend
        wait: str | Cause = f"It waits in Kueue's queue {job.queue}" * bool(job.queue)
        if workloads is not None:
            wait = why_queued(job, workloads, self._snapshot.timer)
        if not (wait and job.policy.suspend):
            return
        message, cause = (wait.message, wait) if isinstance(wait, Cause) else (wait, None)
        since = parse_time(job.status.since(Phase.SUSPENDED)) or began_at(job)
        conditions = Conditions(job, self._status, since)
        self._status = conditions.put(Phase.SUSPENDED, f"{message.removesuffix('.')}.").result()
        self._block(Blockage(cause, since), Hint.IN_QUEUE)

    def judge_run(self) -> None:
        self._find_trouble(None)
        job, status = self._job, self._status
        if not (job.kind.conventions.shows_progress and self._about.original.status.conditions):
            status = self._with_progress(status)
        if status.holds(Phase.RESTARTING) and (incident := self._trouble.incident):
            conditions = Conditions(job, status, self._snapshot.now)
            status = conditions.put(Phase.RESTARTING, describe_incident(incident)).result()
        self._status = status
        if self._knows_pods or not self._about.original.status.conditions:
            # A crash loop's message begins with the root cause.
            snapshot = replace(self._snapshot, job=evolve(job, state=self._state))
            self._block(why_blocked(snapshot, self._replicas, self._clues))

    def _with_progress(self, status: JobStatus) -> JobStatus:
        """A TrainJob has no condition while it runs, and no job has one after a refusal."""
        job, since = self._job, running_since(self._snapshot)
        is_running = job.kind.is_running(job, self._indexes)
        if not self._knows_pods:
            trainers = (role.group for role in job.roles.values() if not role.rule.auxiliary)
            is_running = any(
                status.replica_statuses.get(g, ReplicaStatus()).ready for g in trainers
            )
        if is_running:
            return Conditions(job, status, since).set(Phase.RUNNING, "is running").result()
        if (incident := self._trouble.incident) is None:
            return status
        if self._is_restarted:
            conditions = Conditions(job, status, incident.at or since)
            return conditions.set(Phase.RESTARTING, "is restarting").result()
        role = job.roles.get(incident.outcome.role) if incident.outcome else None
        if role is None or role.rule.auxiliary:
            return status
        # A Job's failure is reported only once its other pods have stopped.
        return Conditions(job, status, since).set(Phase.RUNNING, "is running").result()

    def _find_trouble(self, ended_at: datetime | None, *, asks_events: bool = False) -> None:
        job, snapshot, gone = self._job, self._snapshot, list(self._clues.failed_pods)
        if asks_events or (ended_at and not self._knows_pods):
            self._subjects.append(job.name)
            known = {pod.name for pod in (*snapshot.all_pods, *gone) if not pod.terminating}
            events = (
                e for e in operators.events_of(job, self._clues) if e.last_at >= began_at(job)
            )
            gone += (p for p in operators.failed_pods_in(job, events) if p.name not in known)
        self._trouble = failures.latest_trouble(with_departed(snapshot, gone), ended_at)
        self._state = self._state.with_run(root_cause=self._trouble.cause)

    def _block(self, blockage: Blockage, otherwise: Hint | None = None) -> None:
        self._blockage, cause = blockage, blockage.cause
        self._subjects += blockage.subjects
        if hint := (cause and cause.hint) or otherwise:
            self._state = self._state.with_run(wait=Wait(hint, cause.reason if cause else ""))
        if cause:
            self._status = Conditions(self._job, self._status, blockage.since).block(cause).result()

    def _end(self, ending: Ending, their_words: str = "") -> None:
        theirs = self._status.ending
        assert theirs is not None
        ours = describe_ending(self._job, ending).removesuffix(".").removeprefix(". ")
        message = shorten(sentences(ours, their_words))
        shown = replace(theirs, reason=str(ending.failure or theirs.reason), message=message)
        conditions = tuple(shown if each is theirs else each for each in self._status.conditions)
        self._status = replace(self._status, conditions=conditions)
        cause = self._trouble.cause if ending.failure else None
        self._state = replace(self._state.with_run(root_cause=cause), ending=ending)

    def result(self) -> Judgement:
        job, trouble = self._job, self._trouble
        state = self._state.with_lifetime(restart_count=self._restarts, history=self._history())
        if not (self._is_restarted or self._status.finished or self._blockage.cause):
            state = state.with_run(root_cause=None)  # The operator has yet to act on that failure.
        status = replace(self._status, replica_statuses=self._counts())
        about = evolve(self._about, excerpt=trouble.excerpt)
        subjects, logs = dict.fromkeys(self._subjects), dict.fromkeys(trouble.requests)
        questions = Questions(tuple(subjects), tuple(logs), self._asks_for_workloads)
        job = evolve(job, status=status, state=state, judged=about)
        return Judgement(job, questions, self._snapshot.timer.wake_at)

    def _history(self) -> History:
        job = evolve(self._job, status=self._status)
        is_up = counts.is_training(job, self._replicas, self._indexes)
        restart = self._trouble.incident if self._is_restarted and not job.status.finished else None
        snapshot = replace(self._snapshot, job=job)
        return history_of(snapshot, self._replicas, self._blockage, restart, is_training=is_up)

    def _counts(self) -> dict[str, ReplicaStatus]:
        """training-operator stops counting the pods that run once a job has ended."""
        old = self._status.replica_statuses
        if self._job.kind.conventions.counts_whole_roles or not self._status.finished:
            return old
        active = by_role(pod for pod in self._snapshot.all_pods if pod.phase == "Running")
        return {name: replace(each, active=active[name]) for name, each in old.items()}


def _tidied(job: Job) -> JobStatus:
    """Adds what the operator may have left out, and masks its messages: some quote a pod's."""
    status, created = job.status, job.metadata.creation_timestamp
    conditions = tuple(map(_masked, status.conditions))
    ended_at = status.completion_time or (status.ending and status.ending.last_transition_time)
    status = replace(status, conditions=conditions, completion_time=ended_at or None)
    return Conditions(job, status, created).result() if created else status


def _masked(condition: Condition) -> Condition:
    is_quoting = condition.type in (Phase.FAILED, Phase.RESTARTING)
    return replace(condition, message=mask(condition.message)) if is_quoting else condition


def _lacks_pods(replicas: Replicas) -> bool:
    return bool(replicas.indexes_in(ReplicaState.MISSING, ReplicaState.TERMINATING))


def _restarts_in(snapshot: Snapshot) -> int:
    """Those that still show: of containers, of a Job's pods, and of a whole JobSet."""
    job = snapshot.job
    in_place = sum(runs.restart_count(job, pod) for pod in snapshot.all_pods)
    replaced = sum(p.phase == "Failed" and not p.terminating for p in snapshot.launcher_pods)
    return in_place + replaced + job.state.attempt.number - 1


def _awaits_replacement(snapshot: Snapshot, replicas: Replicas) -> bool:
    """A JobSet's Job waits before it replaces a failed pod. If it gives up, it deletes the rest."""
    if not snapshot.job.kind.conventions.counts_whole_roles or snapshot.job.status.finished:
        return False
    lost = (ReplicaState.MISSING, ReplicaState.TERMINATING)
    given_up = {each.role.name for each in replicas.all if each.state in lost}
    return any(
        snapshot.timer.passed(pod.exited_at or LONG_AGO, _VERDICT_SECONDS)
        for pod in snapshot.pods.values()
        if pod.phase == "Failed" and pod.role_name not in given_up
    )


def _of_annotations(job: Job) -> Iterator[str]:
    if keys := [key for key in SETTINGS if key in job.metadata.annotations]:
        operator = job.kind.upstream_operator
        yield f"{operator} ignores {name_some(keys)}. Only trainwarden's controller reads that"
