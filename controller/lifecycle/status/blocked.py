"""Finds the one cause to show in a job's Blocked condition, and what a suspended job waits for."""

from collections.abc import Iterator, Mapping

from controller.api import labels
from controller.api.cause import Block, Cause, Hint, Outcome
from controller.api.job import Job
from controller.api.objects import Child
from controller.api.schema import LostKueuePatch
from controller.api.state import JobState
from controller.api.text import count, enumerate_within_limit
from controller.diagnosis.added_containers import blame_for_exit
from controller.diagnosis.gangs import is_held, why_not_admitted
from controller.diagnosis.pods import Setting, awaits_claim, why_stuck, with_blame
from controller.diagnosis.queues import why_queued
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


def diagnose(
    snapshot: Snapshot, replicas: Replicas | None, state: JobState, *known: Cause | None
) -> tuple[Cause | None, Child | None]:
    """The cause to show, and a stuck child whose Warning events are worth reading.

    `replicas` is None for a suspended job, whose pods only have to go. `known` are causes that the
    caller has found, which are ranked with the others.
    """
    causes = [*filter(None, known), *_of_spec_and_requests(snapshot), *_of_deletions(snapshot)]
    job, stuck, suspect = snapshot.job, {}, None
    if replicas:
        stuck = dict(_of_pods(snapshot, replicas, state))
        causes += stuck
        if not job.faults:
            causes += (*_of_caches_and_gang(snapshot), *_of_size(job, replicas, state))
        causes += (*_of_ended_pods(job, replicas, state), *_of_waiting_roles(snapshot, replicas))
        if snapshot.launcher and launcher.is_idle(snapshot, job.kind.settings.blocked_after):
            message = f"Job {snapshot.launcher.name} has created no pod"
            causes.append(Cause(Block.LAUNCHER_NOT_STARTED, message))
        suspect = next(_suspects(snapshot, replicas, stuck), None)
    if not causes:
        return None, suspect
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
    return Cause(first.reason, message, hint), suspect


def _of_pods(
    snapshot: Snapshot, replicas: Replicas, state: JobState
) -> Iterator[tuple[Cause, PodView]]:
    job, event = snapshot.job, snapshot.facts.warning
    settings = {name: Setting(job, role, snapshot.pods, event) for name, role in job.roles.items()}
    for replica in replicas.all:
        pod = replica.pod if replica.state in LIVE else None
        cause = why_stuck(pod, settings[replica.role.name], snapshot.timer) if pod else None
        if pod and cause and (pod.node_is_lost or not parking.is_resting(job, state, pod)):
            yield cause, pod


def _suspects(
    snapshot: Snapshot, replicas: Replicas, stuck: Mapping[Cause, PodView]
) -> Iterator[Child]:
    """The children whose events may tell more than their status does."""
    group = attachments.pod_group_of(snapshot.job, snapshot.facts)
    if group and is_held(snapshot.job, group, snapshot.timer):
        yield group
    pending = replicas.pods_in(ReplicaState.PENDING)
    yield from (pod for pod in pending if awaits_claim(pod, snapshot.timer))
    yield from (pod for cause, pod in stuck.items() if cause.reason in _EXPLAINED_BY_EVENTS)
    if snapshot.launcher and launcher.is_idle(snapshot, _LAUNCHER_SUSPECT_SECONDS):
        yield snapshot.launcher


def _of_size(job: Job, replicas: Replicas, state: JobState) -> Iterator[Cause]:
    if why := job.kind.why_too_few(job):
        yield Cause(Block.TOO_FEW_REPLICAS, why)
    if not state.restarting and (why := why_world_sizes_differ(job, replicas)):
        yield Cause(Block.WORLD_SIZE_MISMATCH, f"The job is not elastic, and has had {why}")


def _of_waiting_roles(snapshot: Snapshot, replicas: Replicas) -> Iterator[Cause]:
    podless = {} if launcher.is_released(snapshot) else replicas.indexes_in(ReplicaState.MISSING)
    for role in (snapshot.job.roles[name] for name in podless):
        unready = replicas.awaited_by(role)
        for pod in filter(None, (each.running_pod for each in unready)):
            since = pod.condition("Ready").last_transition_time
            if since and snapshot.is_overdue(pod.cluster_time(since)):
                waiting = f"{role.group} waits for {count(len(unready), 'pod')}"
                if role.rule.launches:
                    waiting = f"the launcher waits for {count(len(unready), 'worker')}"
                message = f"{describe_pod(pod)}: is not Ready; {waiting}"
                yield Cause(Block.WORKERS_NOT_READY, message)
                return


def _of_ended_pods(job: Job, replicas: Replicas, state: JobState) -> Iterator[Cause]:
    for end in replicas.new_ends(ReplicaState.ABANDONED):
        is_left = job.roles[end.outcome.role].backoff_limit_per_index is None
        if is_left and end.pod and not end.pod.terminating and not end.gone:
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


def _of_spec_and_requests(snapshot: Snapshot) -> Iterator[Cause]:
    job, facts, refusal = snapshot.job, snapshot.facts, snapshot.facts.refusal
    if job.faults and not job.other_operator:  # That one has rules of its own.
        reason = Block.MISSING_DEPENDENCY if job.lacks_reference else Block.INVALID_SPEC
        is_unpatched = any(isinstance(each, LostKueuePatch) for each in job.faults)
        hint = Hint.LOST_KUEUE_PATCH if is_unpatched else None
        yield Cause(reason, enumerate_within_limit(job.faults), hint)
    if refusal is None:
        if relayed := launcher_refusal(facts.launcher, facts.launcher_pods, facts.warning):
            yield relayed[1]
    elif refusal.severity.needs_a_change or (
        refusal.severity is Severity.TRANSIENT and snapshot.is_overdue(refusal.since)
    ):
        yield Cause(refusal.reason, refusal.message, refusal.hint)


def _of_deletions(snapshot: Snapshot) -> Iterator[Cause]:
    groups = [(resource, found.values()) for resource, found in snapshot.facts.children.items()]
    for resource, group in (*groups, (PODS, snapshot.launcher_pods)):
        for child in group:
            if (due := child.metadata.deletion_timestamp) and snapshot.is_overdue(due):
                yield why_not_gone(resource.kind, child, due)


def _of_caches_and_gang(snapshot: Snapshot) -> list[Cause]:
    job, facts, timer = snapshot.job, snapshot.facts, snapshot.timer
    if facts.unavailable:
        timer.passed(timer.now, _CACHE_POLL_SECONDS)
        needs = [f"The job needs {each}: {why}" for each, why in facts.unavailable.items() if why]
        return [Cause(Block.CACHE_UNAVAILABLE, needs[0])] if needs else []
    group = attachments.pod_group_of(job, facts)
    cause = why_not_admitted(job, group, snapshot.all_pods, facts.warning, timer) if group else None
    return [cause] if cause else []


def why_suspended(snapshot: Snapshot) -> tuple[str, Hint | None, Cause | None]:
    """The message of the Suspended condition and its hint, and a cause if waiting cannot help."""
    if not snapshot.job.policy.suspend:
        old = sum(pod.name in snapshot.pods or not pod.ended for pod in snapshot.all_pods)
        what = f"{count(old, 'old pod')} to stop" if old else "its old children to be deleted"
        return f"Resuming: waits for {what}.", Hint.RESUMING, None
    if not (wait := why_queued(snapshot.job, snapshot.facts.workloads, snapshot.timer)):
        return "", None, None
    message, cause = (wait.message, wait) if isinstance(wait, Cause) else (wait, None)
    return f"{message.removesuffix('.')}.", Hint.IN_QUEUE, cause
