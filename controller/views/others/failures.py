"""Finds what went wrong in a job that another operator runs, from the exits still in sight.

Our controller judges a failure as it happens. Here it is seen later, among its effects: ranks that
gave up on the dead one half an hour on, and pods that the operator's clean-up has deleted.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace as evolve
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from controller.api.cause import LATE_FAILURE, NOT_STARTED, Incident, Outcome, Remark, RootCause
from controller.api.job import CleanPodPolicy
from controller.api.logs import LogRequest
from controller.api.text import count, name_some
from controller.api.times import NEVER, after
from controller.diagnosis.wording import describe
from controller.lifecycle.failure_policy import ReplicaState, never_found_master
from controller.lifecycle.logs import investigation
from controller.lifecycle.logs.investigation import TOGETHER_SECONDS, ContainerRun
from controller.lifecycle.outcome import outcome_of, outcome_of_restart, vanished
from controller.lifecycle.replicas import Blame, Replicas
from controller.lifecycle.snapshot import Snapshot
from controller.logs.errors.report import read_log

# Ranks that wait for a dead peer give up within this time. NCCL's and gloo's defaults are shorter.
_TIMEOUT_SECONDS = 3600
# A culprit may exit this long after the victim whose exit failed the job.
_LATE_SECONDS = 120
# An operator ends a job within this long of an exit, give or take the difference of their clocks.
_REPORT_SECONDS = 3
_MAX_ROUNDS = 4


class Trouble(NamedTuple):
    # The exit or the loss of a pod that best explains it. None if there is none in sight.
    incident: Incident | None = None
    cause: RootCause | None = None
    excerpt: tuple[LogRequest, tuple[str, ...]] | None = None
    # The logs that this rests on.
    requests: tuple[LogRequest, ...] = ()

    def explains_end_at(self, ended_at: datetime) -> bool:
        cause = self.cause
        return bool(cause and not cause.is_tentative and ended_at <= after(cause.at, _LATE_SECONDS))


def is_in_sight(snapshot: Snapshot, trouble: Trouble) -> bool:
    """False if a pod that has been deleted might have told more."""
    if cause := trouble.cause:
        return cause.certain and (cause.error.was_logged or not cause.is_tentative)
    outcome = trouble.incident.outcome if trouble.incident else None
    return outcome is not None and any(pod.name == outcome.pod for pod in snapshot.all_pods)


def latest_trouble(snapshot: Snapshot, ended_at: datetime | None) -> Trouble:
    """The job's latest failure, or the last before it ended."""
    runs = investigation.failed_runs(snapshot, ())
    return _among(snapshot, (run for run in runs if not _was_survived(run, ended_at)), ended_at)


def _was_survived(run: ContainerRun, ended_at: datetime | None) -> bool:
    """True if its replica was started again, and the job then went on for long."""
    is_final = run.pod.has_ended and not (run.pod.gone or run.request.previous)
    return not is_final and ended_at is not None and after(run.at, _TIMEOUT_SECONDS) < ended_at


def _among(
    snapshot: Snapshot,
    runs: Iterable[ContainerRun],
    ended_at: datetime | None,
    hidden: Collection[str] = (),
) -> Trouble:
    found, requests = Trouble(), list[LogRequest]()
    for together in islice(_rounds(runs, ended_at), _MAX_ROUNDS):
        trouble = _of_round(snapshot, together, hidden)
        requests += trouble.requests
        is_certain = trouble.cause is not None and trouble.cause.certain
        found = trouble if is_certain or found.incident is None else found
        # Only errors that follow from a peer's send us on to look for that peer.
        if is_certain or found.cause is None:
            break
    return found._replace(requests=tuple(requests))


def _rounds(runs: Iterable[ContainerRun], ended_at: datetime | None) -> list[list[ContainerRun]]:
    """The runs that failed together: the latest round first, and last any after the job's end."""
    rounds: list[list[ContainerRun]] = []
    for run in sorted(runs, key=lambda each: each.at):
        if not rounds or run.at > after(rounds[-1][-1].at, TOGETHER_SECONDS):
            rounds.append([])
        rounds[-1].append(run)
    end = after(ended_at, _REPORT_SECONDS) if ended_at else NEVER
    before = [each for each in reversed(rounds) if each[0].at <= end]
    related = [e for e in before if before[0][0].at <= after(e[-1].at, _TIMEOUT_SECONDS)]
    return related + [each for each in rounds if end < each[0].at <= after(end, _LATE_SECONDS)]


def _of_round(snapshot: Snapshot, runs: list[ContainerRun], hidden: Collection[str]) -> Trouble:
    snapshot = _with_termination_messages(snapshot, runs)
    found, logs = investigation.examine(snapshot, runs), snapshot.facts.logs or {}
    cause, excerpt = found.cause, None
    if cause and found.excerpt:
        sources = (r for r, log in logs.items() if log and log.excerpt is found.excerpt)
        excerpt = next(sources), tuple(found.excerpt.splitlines())
    # A rank that loses a peer exits with 1, so any other code is the likelier cause.
    run = min(
        runs, key=lambda r: (not (cause and cause.pod == r.pod.name), r.request.exit_code == 1)
    )
    is_going = run.request.previous and (run.pod.terminating or run.pod.targeted or run.pod.ended)
    outcome = outcome_of_restart(run.pod) if is_going else outcome_of(run.pod)
    outcome = Blame({}, hidden, cause, found.failed).applied_to(outcome, run.pod.uid)
    others = 0 if cause else len(found.failed) - 1
    incident = Incident(outcome, at=run.at, others=others)
    return Trouble(incident, cause, excerpt, tuple(found.requests))


def _with_termination_messages(snapshot: Snapshot, runs: list[ContainerRun]) -> Snapshot:
    """Under FallbackToLogsOnError, a pod's status has the end of a log that we could not read."""
    logs = snapshot.facts.logs or {}
    stand_ins = {
        run.request: read_log(run.exit.message.encode(), exit_code=run.exit.exit_code)
        for run in runs
        if run.exit and run.exit.message and not logs.get(run.request)
        if run.request in logs or run.pod.gone
    }
    if not stand_ins:
        return snapshot
    return replace(snapshot, facts=evolve(snapshot.facts, logs={**logs, **stand_ins}))


def lost_pod(snapshot: Snapshot, ended_at: datetime) -> Incident | None:
    """For a job that a replica has failed: the pod that ended through no error of its program."""
    job, end = snapshot.job, after(ended_at, _REPORT_SECONDS)
    for pod in snapshot.all_pods:
        if pod.phase != "Failed" or pod.terminating or (pod.exited_at or ended_at) > end:
            continue
        outcome = outcome_of(pod)
        if never_found_master(job, outcome):
            return Incident(outcome, "It gave up waiting for the master's address", ended_at)
        if outcome.interrupted or outcome.reason:
            return Incident(outcome, at=pod.exited_at or ended_at)
    return None


def deleted_pod(snapshot: Snapshot, replicas: Replicas, ended_at: datetime) -> Incident | None:
    """The same for a pod that was deleted, if the operator itself deletes none after a failure."""
    job = snapshot.job
    cleans_up = job.policy.clean_pod_policy is not CleanPodPolicy.NONE
    if cleans_up or job.kind.conventions.stops_pods_at_end or not snapshot.pods:
        return None
    outcomes: list[Outcome] = [
        outcome_of(each.pod) if each.pod else vanished(each.name, each.role.name, each.index)
        for each in replicas.all
        if each.state in (ReplicaState.MISSING, ReplicaState.TERMINATING)
    ]
    return Incident(outcomes[0], at=ended_at) if outcomes else None


def doubts(
    snapshot: Snapshot, replicas: Replicas, ended_at: datetime
) -> tuple[list[Remark], Trouble]:
    """What speaks against a success. Those operators go by one exit code alone."""
    job = snapshot.job
    unjudged = evolve(job, state=job.state.with_attempt(succeeded={}))
    hidden = investigation.find_hidden(replace(snapshot, job=unjudged))
    done = {each.name for each in replicas.all if each.state is ReplicaState.SUCCEEDED}
    runs = [
        run
        for run in investigation.failed_runs(snapshot, hidden.pods)
        if run.pod.uid in hidden.pods or (run.pod.replica not in done and run.pod.has_own_log)
        if not _was_survived(run, ended_at)
    ]
    trouble = _among(snapshot, runs, None, hidden.pods)
    remarks = [*_of_failure(trouble.incident, ended_at), *_of_unstarted(replicas)]
    return remarks, trouble._replace(requests=(*hidden.requests, *trouble.requests))


def _of_failure(incident: Incident | None, ended_at: datetime) -> Iterator[Remark]:
    if incident and (outcome := incident.outcome):
        is_late = (incident.at or ended_at) > after(ended_at, _REPORT_SECONDS)
        words = "This success is doubtful: " * (not is_late) + describe(outcome)
        yield Remark(LATE_FAILURE, words, outcome.pod, is_late)


def _of_unstarted(replicas: Replicas) -> Iterator[Remark]:
    pending = (each for each in replicas.all if each.state is ReplicaState.PENDING)
    if names := [each.name for each in pending if not each.role.is_mpi_worker]:
        message = f"{count(len(names), 'replica')} had not started training: {name_some(names)}"
        yield Remark(NOT_STARTED, message)
