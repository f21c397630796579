"""Weighs what is new about a job's pods: which exits are results, and what has to run again."""

from collections import Counter
from collections.abc import Collection
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from controller.api.cause import Outcome, Position
from controller.api.pod import number_in
from controller.api.recovery import Scope
from controller.api.state import Confirming, CountsByIndex, JobState, Settling, pack_counts
from controller.api.times import LONG_AGO, after
from controller.lifecycle import runs
from controller.lifecycle.attempts import Stop
from controller.lifecycle.failure_policy import (
    FailureAction,
    ReplicaState,
    action_on,
    never_found_master,
)
from controller.lifecycle.outcome import outcome_of_restart
from controller.lifecycle.replicas import LIVE, RETRYING, PodEnd, Replicas
from controller.lifecycle.restarts import confirmation, losses
from controller.lifecycle.snapshot import Snapshot

# Ranks die within moments of each other, and their kubelets report in any order. We wait up to
# this long after the first report, until the cause is in sight as well as its effects.
SETTLE_SECONDS = 3
# A kubelet looks for exits once a second, so reports this close say nothing about order.
_REPORT_JITTER_SECONDS = 1


class ContainerRestarts(Struct, frozen=True):
    """The container restarts that kubelets have done without us."""

    # The restarts of each pod that exists, ready to store.
    by_uid: dict[str, int]
    by_index: CountsByIndex
    # The sums for the pods that exist, and for those that have gone since the state was stored.
    present: int
    departed: int
    # How many are new, by role, and the latest exit of each pod that has new ones.
    added: Counter[str]
    outcomes: list[Outcome]


class Judgement(Struct, frozen=True):
    # The exits with code 0, and the failures that are due to be acted on, in order.
    results: list[Outcome]
    failures: list[PodEnd]
    # Under `restart-scope: job`, only the failure that caused the others is judged. It is either
    # among `failures`, or has yet to settle. A hang is such a failure under any scope.
    first: PodEnd | Settling | None
    by_kubelet: ContainerRestarts
    sighted: list[losses.SeenLoss]
    lost: losses.Losses
    # The restart of the whole job that a loss calls for, since the lead has exited after it.
    rerun: Stop | None
    # The exit 0 that ends the training, and what was found about it. With no check, it is void.
    success: Confirming | None
    check: confirmation.Check | None


def judge(
    snapshot: Snapshot, replicas: Replicas, state: JobState, hang: PodEnd | None
) -> Judgement:
    job = snapshot.job
    # Once a restart of the whole job has begun, its pods' exits are caused by our deletes.
    news = Replicas() if state.restarting else replicas
    success = confirmation.candidate(snapshot, news)
    excused = confirmation.excused(snapshot, news, success)
    sighted = losses.in_sight(snapshot, news, excused)
    lost = losses.outstanding(snapshot, news, sighted)
    ends = news.new_ends(*RETRYING, ReplicaState.FAILED)
    failures = in_order([end for end in ends if end.outcome.pod not in excused])
    counts = _container_restarts(snapshot, news, excused)

    crashes = [end.outcome for end in failures if end.action == FailureAction(ReplicaState.RETRY)]
    crashes += counts.outcomes
    known = [*losses.stored(job, snapshot.now), *(e.loss for e in sighted)] if crashes else []
    effects = {} if job.recovery.trust_exit_zero else losses.launcher_effects(job, crashes, known)
    rerun = None
    if effects:
        failures = [end for end in failures if end.outcome not in effects]
        counts = _container_restarts(snapshot, news, {*excused, *(each.pod for each in effects)})
        rerun = losses.rerun(*next(iter(effects.items())))

    first = None
    if state.run.handling.scope is Scope.JOB:
        # A pod that never found its master never joined the others, so it concerns only itself.
        joined = [end for end in failures if not never_found_master(job, end.outcome)]
        failures = [end for end in failures if never_found_master(job, end.outcome)]
        first = _first_failure(snapshot, news, state.settling, joined)
    if not (failures or first or success):
        first = hang
    if isinstance(first, PodEnd):
        failures.append(first)
    is_fatal = any(end.action.state is ReplicaState.FAILED for end in failures)
    check = None
    if success and not (first or is_fatal or rerun):
        check = confirmation.check(snapshot, news, success, lost, excused)
        if loss := check.loss:
            check, role = None, job.roles.get(loss.outcome.role)
            # A sidecar can keep a pod alive whose main container has failed for good.
            action = action_on(job, role, loss.outcome) if role and not loss.counted else None
            if action and action.state is ReplicaState.FAILED:
                failures.append(PodEnd(loss.outcome, action))
            else:
                rerun = losses.rerun(success.exit, loss)
    exits = [end.outcome for end in news.new_ends(ReplicaState.SUCCEEDED)]
    results = [each for each in exits if check or not success or each != success.exit]
    return Judgement(results, failures, first, counts, sighted, lost, rerun, success, check)


def _container_restarts(
    snapshot: Snapshot, replicas: Replicas, excused: Collection[str]
) -> ContainerRestarts:
    """New restarts of the pods named in `excused` are left out."""
    job, pods = snapshot.job, snapshot.known_pods
    counts, departed = job.state.lifetime.restarts_of(pods)
    restarted = [pod for pod in pods if any(status.restart_count for status in pod.all_statuses)]
    wanted = {replica.name for replica in replicas.all} if restarted else set()

    added, outcomes = Counter[str](), []
    for pod in restarted:
        # A pod of an earlier attempt may have restarted while it was being stopped.
        if pod.role is None or pod.replica not in wanted or pod.name in excused or pod.is_stale:
            continue
        if pod.role.is_mpi_worker and not pod.role.limits:
            continue
        number = runs.restart_count(job, pod)
        number -= number_in(pod.metadata.annotations.free_restarts) or 0
        # Under Never too: a container's own restart rules can override the pod's policy.
        if number > counts.get(pod.uid, 0):
            added[pod.role_name] += number - counts.get(pod.uid, 0)
            counts[pod.uid] = number
            outcomes.append(replicas.blame.applied_to(outcome_of_restart(pod), pod.uid))
    kept = [(pod, counts[pod.uid]) for pod in pods if pod.uid in counts and not pod.gone]
    departed += sum(counts.get(pod.uid, 0) for pod in snapshot.departed)
    present = sum(number for _, number in kept)
    return ContainerRestarts(*pack_counts(kept), present, departed, added, outcomes)


def _first_failure(
    snapshot: Snapshot, replicas: Replicas, phase: Settling | None, ends: list[PodEnd]
) -> PodEnd | Settling | None:
    job = snapshot.job
    if phase and (role := job.roles.get(phase.failure.role)):
        # The stored outcome is final, whatever has become of its pod since.
        others = (end for end in ends if end.outcome.replica != phase.failure.replica)
        failure = _with_position(phase.failure, replicas.blame.position)
        ends = [PodEnd(failure, action_on(job, role, failure)), *others]
    if not ends:
        return None

    first = in_order(ends)[0]
    seen_at = min(end.outcome.seen_at or snapshot.now for end in ends)
    until = (phase and phase.until) or after(seen_at, SETTLE_SECONDS)
    # Another leader's clock may have been ahead of ours.
    until = min(until, after(snapshot.now, SETTLE_SECONDS))
    # A suspension would delete the pods before their failure was judged.
    is_due = job.policy.suspend or _is_settled(first.outcome, replicas)
    return first if is_due or snapshot.timer.passed(until) else Settling(first.outcome, until)


def _with_position(stored: Outcome, latest: Position | None) -> Outcome:
    """A rank that crashes cannot say at which step. Its peers do, as they exit after it."""
    old = stored.position
    if old is None or latest is None or (latest.step or 0) < (old.step or 0):
        return stored
    failed_to_load = old.failed_to_load or latest.failed_to_load
    return replace(stored, position=replace(latest, failed_to_load=failed_to_load))


def _is_settled(first: Outcome, replicas: Replicas) -> bool:
    """True if no later report could show a likelier cause, or none is left to come."""
    # The loss of a peer shows as an error of the network, and never as a mistake in the code.
    cause = first.root_cause
    is_own_mistake = cause is not None and _is_culprit(first) and cause.error.blames_code
    return first.interrupted or is_own_mistake or not replicas.pods_in(*LIVE)


def in_order(ends: list[PodEnd]) -> list[PodEnd]:
    """Sorts by when we saw them, and then moves the likeliest cause to the front."""
    ends = sorted(ends, key=lambda end: end.outcome.seen_at or LONG_AGO)
    if not ends:
        return ends
    first = reduce(lambda a, b: b if _precedes(b.outcome, a.outcome) else a, ends)
    return [first, *(end for end in ends if end is not first)]


def _precedes(a: Outcome, b: Outcome) -> bool:
    a_seen, b_seen = a.seen_at or LONG_AGO, b.seen_at or LONG_AGO
    if a.interrupted or b.interrupted:
        return (a_seen, not a.interrupted) < (b_seen, not b.interrupted)
    if _is_culprit(a) != _is_culprit(b):
        return _is_culprit(a)
    a_end, b_end = (each.exit.finished_at if each.exit else None for each in (a, b))
    if a.node == b.node and a_end and b_end:
        if a_end != b_end:
            return a_end < b_end
    elif abs((a_seen - b_seen).total_seconds()) > _REPORT_JITTER_SECONDS:
        return a_seen < b_seen
    return (_is_secondary(a), a_seen) < (_is_secondary(b), b_seen)


def _is_culprit(outcome: Outcome) -> bool:
    cause = outcome.root_cause
    return cause is not None and cause.certain and cause.pod == outcome.pod


def _is_secondary(outcome: Outcome) -> bool:
    """Exit code 1 is how a rank ends that has lost a peer."""
    return outcome.exit is not None and outcome.exit.code == 1 and not outcome.reason
