"""Finds the one cause to show in a job's Blocked condition, and what a suspended job waits for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from controller.api import labels
from controller.api.cause import Block, Cause, Hint, Outcome
from controller.api.job import Job
from controller.api.objects import Child
from controller.api.schema import LostKueuePatch
from controller.api.state import JobState
from controller.api.status import Phase
from controller.api.text import count, enumerate_within_limit
from controller.api.times import LONG_AGO, Timer, parse_time
from controller.diagnosis.added_containers import blame_for_exit
from controller.diagnosis.pods import Setting, awaits_claim, why_stuck, with_blame
from controller.diagnosis.queues import QueueWait, is_held, why_not_admitted, why_queued
from controller.diagnosis.refusals import Severity, launcher_refusal, why_not_gone
from controller.diagnosis.wording import describe, describe_pod, describe_root_cause
from controller.kube.resources import PODS
from controller.lifecycle.children import attachments, launcher, parking
from controller.lifecycle.children.outdated import outdated_pods, why_world_sizes_differ
from controller.lifecycle.children.pods import ruled_out
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.replicas import LIVE, Replicas
from controller.lifecycle.snapshot import PodView, Snapshot

_RANK = {reason: position for position, reason in enumerate(Block)}
# For these, the pod's events may tell more than its status does.
_EXPLAINED_BY_EVENTS = (Block.FAILED_MOUNT, Block.CONTAINER_CREATING)
# A launcher Job without a pod has its events read this soon, to find a refusal early.
_LAUNCHER_SUSPECT_SECONDS = 3
# No event tells a job that a cache has become available.
_CACHE_POLL_SECONDS = 2
_TRIES_OF_ADDED_CONTAINER = 3


@dataclass(frozen=True, slots=True)
class Diagnosis:
    cause: Cause | None
    # A stuck child whose Warning events are worth reading.
    suspect: Child | None = None


def diagnose(
    snapshot: Snapshot,
    replicas: Replicas | None,
    state: JobState,
    timer: Timer,
    *known: Cause | None,
) -> Diagnosis:
    """`replicas` is None for a suspended job, whose pods only have to go.

    `known` are causes that the caller has found, which are ranked with the others.
    """
    causes = [*filter(None, known), *_of_spec_and_requests(snapshot, timer)]
    causes += _of_deletions(snapshot, timer)
    suspect: Child | None = None
    stuck = dict(_of_pods(snapshot, replicas, state, timer)) if replicas else {}
    if replicas:
        causes += stuck
        if not snapshot.job.faults:
            causes += (
                *_of_caches_and_gang(snapshot, timer),
                *_of_size(snapshot.job, replicas, state),
            )
        causes += _of_ended_pods(snapshot.job, replicas, state)
        causes += _of_waiting_roles(snapshot, replicas, timer)
        patience = snapshot.job.kind.settings.blocked_after
        if snapshot.launcher and launcher.is_idle(snapshot, timer, patience):
            message = f"Job {snapshot.launcher.name} has created no pod"
            causes.append(Cause(Block.LAUNCHER_NOT_STARTED, message))
        suspect = next(_suspects(snapshot, replicas, stuck, timer), None)
    if not causes:
        return Diagnosis(None, suspect)
    first = min(causes, key=lambda cause: _RANK[cause.reason])
    alike = sum(cause.reason is first.reason for cause in causes) - 1
    message = f"{first.message} (and {alike} more like it)" if alike else first.message
    pod, hint = stuck.get(first), first.hint
    if first.reason is Block.CRASH_LOOP_BACK_OFF and pod and state.run.root_cause:
        message = f"{describe_root_cause(state.run.root_cause)}. Then {message}"
    if pod and any(outdated_pods(snapshot, [pod])):
        message += ". The job has been edited since that pod started"
        hint = hint if hint is Hint.ADDED_CONTAINER else Hint.OLD_TEMPLATE
    if first.reason is Block.UNSCHEDULABLE and (nodes := ruled_out(state)):
        message += f". Under {labels.AVOID_BAD_NODES}, the job avoids {nodes} for now"
    return Diagnosis(Cause(first.reason, message, hint), suspect)


def _of_pods(
    snapshot: Snapshot, replicas: Replicas, state: JobState, timer: Timer
) -> Iterator[tuple[Cause, PodView]]:
    job, wait = snapshot.job, snapshot.job.kind.master_wait(snapshot.job)
    master = snapshot.pods.get(wait.master_pod) if wait else None
    settings = {
        name: Setting(
            job,
            job.kind.added_containers(role),
            wait,
            master,
            has_peers=job.kind.must_be_ready(job, role),
            event=snapshot.facts.warning,
        )
        for name, role in job.roles.items()
    }
    for replica in replicas.all:
        pod = replica.pod if replica.state in LIVE else None
        cause = why_stuck(pod, settings[replica.role.name], timer) if pod else None
        if pod and cause and (pod.node_is_lost or not parking.is_resting(job, state, pod)):
            yield cause, pod


def _suspects(
    snapshot: Snapshot, replicas: Replicas, stuck: Mapping[Cause, PodView], timer: Timer
) -> Iterator[Child]:
    """The children whose events may tell more than their status does."""
    if (group := attachments.pod_group_of(snapshot.job, snapshot.facts)) and is_held(
        snapshot.job, group, timer
    ):
        yield group
    yield from (p for p in replicas.pods_in(ReplicaState.PENDING) if awaits_claim(p, timer))
    yield from (pod for cause, pod in stuck.items() if cause.reason in _EXPLAINED_BY_EVENTS)
    if snapshot.launcher and launcher.is_idle(snapshot, timer, _LAUNCHER_SUSPECT_SECONDS):
        yield snapshot.launcher


def _of_size(job: Job, replicas: Replicas, state: JobState) -> Iterator[Cause]:
    if why := job.kind.why_too_few(job):
        yield Cause(Block.TOO_FEW_REPLICAS, why)
    if not state.restarting and (why := why_world_sizes_differ(job, replicas)):
        yield Cause(Block.WORLD_SIZE_MISMATCH, f"The job is not elastic, and has had {why}")


def _of_waiting_roles(snapshot: Snapshot, replicas: Replicas, timer: Timer) -> Iterator[Cause]:
    patience = snapshot.job.kind.settings.blocked_after
    podless = {} if launcher.is_released(snapshot) else replicas.indexes_in(ReplicaState.MISSING)
    for role in (snapshot.job.roles[name] for name in podless):
        unready = replicas.awaited_by(role)
        for pod in (each.pod for each in unready if each.state is ReplicaState.RUNNING):
            since = pod.condition("Ready").last_transition_time if pod else None
            if pod and since and timer.passed(pod.cluster_time(since), patience):
                waiting = f"{role.group} waits for {count(len(unready), 'pod')}"
                if role.rule.launches:
                    waiting = f"the launcher waits for {count(len(unready), 'worker')}"
                message = f"{describe_pod(pod)}: is not Ready; {waiting}"
                yield Cause(Block.WORKERS_NOT_READY, message)
                return


def _of_ended_pods(job: Job, replicas: Replicas, state: JobState) -> Iterator[Cause]:
    for end in replicas.new_ends(ReplicaState.ABANDONED):
        if end.pod and not end.pod.terminating and not end.gone:
            message = f"{describe(end.outcome)}. Its restartPolicy leaves it ended"
            yield Cause(Block.REPLICA_ENDED, message)

    # When a container of ours crashes, its pod is replaced free, and so without any limit.
    latest = state.lifetime.recent_restarts[-_TRIES_OF_ADDED_CONTAINER:]
    crashes = [(each.outcome, _blame(job, each.outcome)) for each in latest if each.outcome]
    if len(crashes) == _TRIES_OF_ADDED_CONTAINER and all(blame for _, blame in crashes):
        outcome, blame = crashes[-1]
        if outcome.pod in replicas.not_started:
            message = f"{describe(outcome)}, as in the pods before it"
            yield with_blame(Block.CRASH_LOOP_BACK_OFF, message, blame)


def _blame(job: Job, outcome: Outcome) -> str:
    """Exit code 1 only means that the master was late."""
    role, exit_ = job.roles.get(outcome.role), outcome.exit
    if role is None or exit_ is None or exit_.code == 1 or outcome.interrupted:
        return ""
    return blame_for_exit(job.kind.added_containers(role), exit_.container, exit_.reason)


def _of_spec_and_requests(snapshot: Snapshot, timer: Timer) -> Iterator[Cause]:
    job, facts, refusal = snapshot.job, snapshot.facts, snapshot.facts.refusal
    if job.faults:
        reason = Block.MISSING_DEPENDENCY if job.lacks_reference else Block.INVALID_SPEC
        is_unpatched = any(isinstance(each, LostKueuePatch) for each in job.faults)
        hint = Hint.LOST_KUEUE_PATCH if is_unpatched else None
        yield Cause(reason, enumerate_within_limit(job.faults), hint)
    if refusal is None:
        if relayed := launcher_refusal(facts.launcher, facts.launcher_pods, facts.warning):
            yield relayed[1]
    elif refusal.severity is not Severity.MOOT and (
        refusal.severity is not Severity.TRANSIENT
        or timer.passed(refusal.since, job.kind.settings.blocked_after)
    ):
        yield Cause(refusal.reason, refusal.message, refusal.hint)


def _of_deletions(snapshot: Snapshot, timer: Timer) -> Iterator[Cause]:
    patience = snapshot.job.kind.settings.blocked_after
    groups = [(resource, found.values()) for resource, found in snapshot.facts.children.items()]
    for resource, group in (*groups, (PODS, snapshot.launcher_pods)):
        for child in group:
            if child.terminating and (cause := why_not_gone(resource.kind, child, patience, timer)):
                yield cause


def _of_caches_and_gang(snapshot: Snapshot, timer: Timer) -> Iterator[Cause]:
    if snapshot.facts.unavailable:
        timer.passed(timer.now, _CACHE_POLL_SECONDS)
        for resource, why in snapshot.facts.unavailable.items():
            if why:
                yield Cause(Block.CACHE_UNAVAILABLE, f"The job needs {resource}: {why}")
                return
    elif group := attachments.pod_group_of(snapshot.job, snapshot.facts):
        unscheduled = any(not pod.spec.node_name for pod in snapshot.all_pods)
        cause = why_not_admitted(
            snapshot.job,
            group,
            snapshot.facts.warning,
            has_pods=bool(snapshot.pods),
            has_unscheduled=unscheduled,
            timer=timer,
        )
        yield from filter(None, [cause])


def why_suspended(snapshot: Snapshot, timer: Timer) -> tuple[str, Hint | None, Cause | None]:
    """The message of the Suspended condition and its hint, and a cause if waiting cannot help."""
    if not snapshot.job.policy.suspend:
        old = sum(pod.name in snapshot.pods or not pod.ended for pod in snapshot.all_pods)
        what = f"{count(old, 'old pod')} to stop" if old else "its old children to be deleted"
        return f"Resuming: waits for {what}.", Hint.RESUMING, None
    wait = _in_kueue(snapshot, timer)
    if wait is None:
        return "", None, None
    cause = Cause(Block.NOT_ADMITTED, wait.message, wait.hint) if wait.hopeless else None
    return f"{wait.message.removesuffix('.')}.", Hint.IN_QUEUE, cause


def _in_kueue(snapshot: Snapshot, timer: Timer) -> QueueWait | None:
    job = snapshot.job
    if current := [each for each in snapshot.facts.workloads or () if not each.terminating]:
        latest = max(current, key=lambda each: each.metadata.creation_timestamp or LONG_AGO)
        return why_queued(latest, job.kind.settings.blocked_after, timer)
    if not job.queue:
        return None
    if snapshot.facts.workloads is None:
        return QueueWait(
            f"It names Kueue's queue {job.queue}, but Kueue is not installed, or the controller "
            "may not read Workloads"
        )
    since = parse_time(job.status.since(Phase.SUSPENDED)) or snapshot.now
    if not timer.passed(since, job.kind.settings.blocked_after):
        return None
    return QueueWait(
        f"It names Kueue's queue {job.queue}, but has no Workload. Kueue is down, or its "
        f"integrations.frameworks lacks {job.kind.resource.group}/{job.kind.name.lower()}",
        hopeless=True,
        hint=Hint.NO_WORKLOAD,
    )
