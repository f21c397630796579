"""Finds why a job that another operator runs cannot go on.

The lifecycle's own diagnosis names what ails a pod. This adds what our controller would know
first-hand, or would never let happen: a pod that was not created, or not replaced.
"""

from collections.abc import Iterator
from dataclasses import replace as evolve
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from controller.api.cause import Block, Cause
from controller.api.job import Job
from controller.api.objects import Child, WarningEvent
from controller.api.roles import Role, RoleType
from controller.api.status import Phase
from controller.api.text import count, enumerate_within_limit, name_some, sentences, shorten
from controller.api.times import LONG_AGO, parse_time
from controller.diagnosis.wording import describe
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.outcome import outcome_of
from controller.lifecycle.replicas import RETRYING, Replica, Replicas
from controller.lifecycle.snapshot import PodView, Snapshot
from controller.lifecycle.status.blocked import diagnose
from controller.views.others.clues import Clues, ObjectEvent
from controller.views.others.operators import block_in

_MAX_EVENT = 1000
# A JobSet may have hundreds of Jobs, which are all refused for one reason.
_MAX_JOBS_ASKED = 3


class Blockage(NamedTuple):
    cause: Cause | None = None
    # When it began, as far as the pods and events show that.
    since: datetime = LONG_AGO
    # The names of the objects whose events may tell more.
    subjects: tuple[str, ...] = ()


def why_blocked(snapshot: Snapshot, replicas: Replicas, clues: Clues) -> Blockage:
    job = snapshot.job
    lacking = [] if job.status.finished else list(_without_pod(replicas))
    creators = _creators(job, lacking)
    refusal = max(_refusals(snapshot, creators, clues), key=_weight, default=None)
    known = [] if job.status.finished else list(_not_replaced(snapshot, replicas))
    if refusal:
        known.append(_of_refusal(job, refusal))

    cause, suspect = diagnose(snapshot, replicas, job.state, *known)
    if suspect and (warning := _latest_warning(suspect, clues)):
        informed = replace(snapshot, facts=evolve(snapshot.facts, warning=warning))
        cause, _ = diagnose(informed, replicas, job.state, *known)
    since = refusal.first_at if refusal else _unready_since(snapshot)
    if cause is None and snapshot.is_overdue(since := _last_activity(snapshot, creators, clues)):
        cause = _never_created(snapshot, lacking, clues)
    return Blockage(cause, since, (*creators, *([suspect.name] if suspect else ())))


def began_at(job: Job) -> datetime:
    """When the job was submitted, or last resumed."""
    resumed = job.status.condition(Phase.SUSPENDED) or not job.kind.conventions.shows_progress
    times = job.metadata.creation_timestamp, parse_time(job.status.start_time if resumed else None)
    return max(filter(None, times), default=LONG_AGO)


def _without_pod(replicas: Replicas) -> Iterator[Replica]:
    """The replicas that are due to get a pod."""
    is_due: dict[str, bool] = {}
    for replica in replicas.all:
        if replica.state in (ReplicaState.MISSING, *RETRYING):
            name = replica.role.name
            if name not in is_due:
                is_due[name] = not replicas.awaited_by(replica.role)
            if is_due[name]:
                yield replica


def _creators(job: Job, lacking: list[Replica]) -> list[str]:
    """The objects whose events would have a refusal. A JobSet or PodGroup has the job's name."""
    roles = {each.role.name: each.role for each in lacking if _has_batch_job(job, each.role)}
    jobs = [f"{job.name}-{name.lower()}" for name in roles]
    is_empty = not (job.total_replicas or job.status.finished)
    return [job.name, *jobs[:_MAX_JOBS_ASKED]] if lacking or is_empty else []


def _has_batch_job(job: Job, role: Role) -> bool:
    return role.rule.type is RoleType.LAUNCHER or job.kind.conventions.counts_whole_roles


def _refusals(snapshot: Snapshot, creators: list[str], clues: Clues) -> Iterator[ObjectEvent]:
    """Events outlast their cause, so one says nothing if its object has created a pod since."""
    job = snapshot.job
    for name in creators:
        born = (p.metadata.creation_timestamp for p in snapshot.all_pods if p.owner.name == name)
        latest = max((began_at(job), *filter(None, born)))
        for event in _own_events(job, name, clues):
            if event.last_at >= latest and block_in(event):
                yield event


def _own_events(job: Job, name: str, clues: Clues) -> Iterator[ObjectEvent]:
    """Those about the job, or its child, of that name. Another kind of object may share it."""
    for event in clues.events_about(name):
        subject = event.involved_object
        if subject.kind in ("Job", "JobSet", "PodGroup") or subject.uid == job.metadata.uid:
            yield event


def _weight(event: ObjectEvent) -> tuple[datetime, bool]:
    """An MPIJob v1 reports each refusal twice, and only once with the API server's words."""
    return event.last_at, block_in(event) is not Block.POD_REJECTED


def _of_refusal(job: Job, event: ObjectEvent) -> Cause:
    subject = event.involved_object
    who = job.other_operator if subject.kind == job.kind.name else f"{subject.kind} {subject.name}"
    message = f"{who} reports ({event.reason}): {shorten(event.message, _MAX_EVENT)}"
    return Cause(block_in(event) or Block.POD_REJECTED, message)


def _not_replaced(snapshot: Snapshot, replicas: Replicas) -> Iterator[Cause]:
    """mpi-operator never replaces a worker that has ended, and an MPIJob v1 no pod at all."""
    for pod in replicas.pods_in(*RETRYING, ReplicaState.FAILED):
        is_left = pod.ended and not pod.terminating and pod.owner.kind != "Job"
        if is_left and snapshot.is_overdue(_changed_at(pod)):
            idle = f"{snapshot.job.other_operator} has neither replaced it nor ended the job"
            yield Cause(Block.REPLICA_ENDED, sentences(describe(outcome_of(pod)), idle))


def _never_created(snapshot: Snapshot, lacking: list[Replica], clues: Clues) -> Cause | None:
    job = snapshot.job
    names = [each.name for each in lacking if each.state is ReplicaState.MISSING]
    if job.status.finished or not (names or not job.total_replicas):
        return None
    what = f"{count(len(names), 'replica')} ({name_some(names)})" if snapshot.pods else "the job"
    why = "No event says why"
    if clues.events is None:
        why = "An event may say why, but you may not list events"
    elif job.name not in clues.events:
        why = ""
    faults = [
        each for each in job.faults if each.path.startswith("spec") and not job.lacks_reference
    ]
    doubt = f"The spec may be the cause: {enumerate_within_limit(faults)}" * bool(faults)
    message = sentences(f"{job.other_operator} has no pod for {what}", why, doubt)
    return Cause(Block.POD_NOT_CREATED, message)


def _latest_warning(child: Child, clues: Clues) -> WarningEvent | None:
    events = (e for e in clues.events_about(child.name) if e.involved_object.uid == child.uid)
    # A pod's status tells of its scheduling, and tells it more freshly.
    relevant = [e for e in events if e.type == "Warning" and e.reason != "FailedScheduling"]
    if (latest := max(relevant, key=lambda event: event.last_at, default=None)) is None:
        return None
    message = shorten(latest.message, _MAX_EVENT)
    return WarningEvent(child.uid, latest.reason, message, latest.last_at)


def _unready_since(snapshot: Snapshot) -> datetime:
    unready = (p for p in snapshot.pods.values() if not p.ready and p.phase != "Succeeded")
    return min(map(_changed_at, unready), default=None) or _last_change(snapshot)


def _last_activity(snapshot: Snapshot, creators: list[str], clues: Clues) -> datetime:
    """A pod that has just been deleted shows only in events, or to a watch."""
    events = (event for name in creators for event in _own_events(snapshot.job, name, clues))
    return max((_last_change(snapshot), clues.lost_pod_at, *(each.first_at for each in events)))


def _last_change(snapshot: Snapshot) -> datetime:
    return max((began_at(snapshot.job), *map(_changed_at, snapshot.all_pods)))


def _changed_at(pod: PodView) -> datetime:
    """When it was created, last became Ready or ceased to be, or ended."""
    ready = pod.condition("Ready").last_transition_time
    times = pod.metadata.creation_timestamp, ready and pod.cluster_time(ready), pod.exited_at
    return max(filter(None, times), default=LONG_AGO)
