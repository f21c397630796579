"""Brings a job's stored state up to date with what its pods have done.

The state is stored before any step that depends on it. A pod is therefore charged before it is
deleted, and a crash in between charges it neither twice nor not at all.
"""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from controller.api.cause import Ending, Failure, Incident, Outcome
from controller.api.job import Job
from controller.api.state import (
    JobState,
    Restart,
    RestartScope,
    Settling,
    StopReason,
    format_by_role,
    pack_counts,
    parse_by_role,
)
from controller.api.times import Timer, after
from controller.lifecycle import attempts, retries
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.logs.position import step_so_far
from controller.lifecycle.outcome import outcome_of_restart
from controller.lifecycle.replicas import LIVE, RETRYING, PodEnd, Replicas
from controller.lifecycle.restarts import confirmation, limits, losses
from controller.lifecycle.restarts.judgement import Judgement, judge
from controller.lifecycle.snapshot import PodView, Snapshot


class Update(Struct, frozen=True):
    # The state that it was made from, and the one to store.
    old: JobState
    state: JobState
    # The restarts that this pass found, in order: the kubelets', and those that are ours to do.
    restarts: list[Restart]
    replacements: int
    # The new failures that fail the job, in order.
    fatal: list[PodEnd]
    # Those that end only their own replica, under a limit per index.
    abandoned: list[PodEnd]
    # The ending if backoffLimit is used up, and that of the first role to pass a limit of its own.
    out_of_retries: Ending | None
    over_limit: Ending | None
    # The pods whose end this pass has judged.
    judged: list[Outcome]
    # The losses that the pods show.
    sighted: list[losses.SeenLoss]
    # What the attempt waits for, if it is confirming a success.
    check: confirmation.Check

    @property
    def failures(self) -> list[Outcome]:
        """Those that this pass has judged."""
        final = (end.outcome for end in (*self.fatal, *self.abandoned))
        return [*(each.outcome for each in self.restarts if each.outcome), *final]

    @property
    def new_failures(self) -> list[Outcome]:
        """All that this pass is the first to know of, whether or not it has judged them yet."""
        pending = None if self.old.settling else self.state.settling
        return [*self.failures, pending.failure] if pending else self.failures


def update_state(
    snapshot: Snapshot, replicas: Replicas, old: JobState, hang: PodEnd | None = None
) -> Update:
    job, now = snapshot.job, snapshot.now
    found = judge(snapshot, replicas, old, hang)
    counts = found.by_kubelet
    retried = [end for end in found.failures if end.action.state in RETRYING]
    fatal = [end for end in found.failures if end.action.state is ReplicaState.FAILED]
    state = _with_attempt(snapshot, replicas, old, found, is_hang=hang is not None)

    causes = [(Incident(end.outcome), end.action.state is ReplicaState.RETRY) for end in retried]
    causes += [(found.rerun.incident, found.rerun.charged)] if found.rerun else []
    scope = attempts.scope_of(state)
    replacements = [attempts.restart_for(e, scope, now, charged=charged) for e, charged in causes]
    restarts = [
        attempts.restart_for(Incident(each), RestartScope.CONTAINER, now, charged=True)
        for each in counts.outcomes
    ] + replacements

    charges = counts.departed + sum(each.charged for each in replacements)
    by_uid, by_index = pack_counts(_counted_pods(replicas, retried))
    state = state.with_run(counted_pods=tuple(by_uid), more_counted_pods=by_index).with_lifetime(
        counted_failures=old.lifetime.counted_failures + charges,
        container_restarts=counts.by_uid,
        more_container_restarts=counts.by_index,
    )
    # In a job restart, the judgement decides which failure came first.
    if not found.first and (trouble := worker_trouble(job, replicas, old, now)):
        state = attempts.note_incident(state, trouble, now)
    state = attempts.record_restarts(state, restarts, counts.added.total() + len(replacements), now)
    state = _with_rejections(replicas, state, retried, now)
    state, out_of_retries = _with_fruitless_failures(snapshot, state, replacements)
    if replacements:
        state = attempts.back_off(state, now)
    charged = [each.outcome for each in replacements if each.charged and each.outcome]
    abandoned = [] if old.restarting else limits.newly_abandoned(job, replicas)
    state = limits.with_spending(snapshot, replicas, state, counts.added, charged, abandoned)
    spent = state.lifetime.counted_failures + counts.present
    if not retries.is_bounded_by_progress(job):
        in_place = counts.added.total() + sum(limits.is_like_a_restart(job, e) for e in charged)
        out_of_retries = limits.used_up(job.backoff_limit, spent, restarts, in_place)
    return Update(
        old=old,
        state=_with_startup(job, replicas, state, now),
        restarts=restarts,
        replacements=len(replacements),
        fatal=fatal,
        abandoned=abandoned,
        out_of_retries=out_of_retries,
        over_limit=next(
            limits.failed_roles(snapshot, state, counts.added, restarts, abandoned), None
        ),
        judged=[*(end.outcome for end in (*retried, *fatal, *abandoned)), *found.results],
        sighted=found.sighted,
        check=found.check or confirmation.Check(),
    )


def with_role_restart(snapshot: Snapshot, update: Update, stop: attempts.Stop) -> Update:
    """A role has failed, and the job starts over. That replaces the restart of its last pod."""
    old = update.old
    state = update.state.with_lifetime(
        restart_count=old.lifetime.restart_count,
        recent_restarts=old.lifetime.recent_restarts,
        role_charges={},
        index_charges={},
        job_restarts=old.lifetime.job_restarts + stop.charged,
    ).with_run(backoff_round=old.run.backoff_round, retry_at=old.run.retry_at, role_starts={})
    state = attempts.stop(state, stop, snapshot.now, has_gates=snapshot.has_gates)
    latest = list(state.lifetime.recent_restarts[-1:])
    return replace(update, state=state, restarts=latest, replacements=1, fatal=[], over_limit=None)


def worker_trouble(job: Job, replicas: Replicas, state: JobState, now: datetime) -> Incident | None:
    """The first crash or loss of an MPI worker since the last quiet spell.

    The ranks run inside the workers, so a launcher's failure is often an effect of theirs.
    """
    workers = {name for name, role in job.roles.items() if role.is_mpi_worker}
    if not workers:
        return None
    found = [(r.time, r.outcome) for r in state.lifetime.recent_restarts if r.outcome]
    for end in () if state.restarting else (end for end in replicas.ends if not end.recorded):
        found.append(((end.pod and end.pod.exited_at) or end.outcome.seen_at or now, end.outcome))
    for pod in filter(None, (replica.pod for replica in replicas.all)):
        if exit_ := pod.main.last_state.terminated:
            found.append((pod.time_of(exit_) or now, outcome_of_restart(pod)))
    recent = (
        Incident(outcome, at=at)
        for at, outcome in sorted(found, key=lambda each: (each[0], each[1].pod))
        if outcome.role in workers and now < after(at, attempts.QUIET_SECONDS - 1)
    )
    return next(recent, None)


def _with_attempt(
    snapshot: Snapshot, replicas: Replicas, state: JobState, found: Judgement, *, is_hang: bool
) -> JobState:
    """Stores the attempt's results and losses, and moves it to its next phase."""
    job, results = snapshot.job, parse_by_role(state.attempt.succeeded)
    # A scale-down forgets results. A bad edit must not.
    for name in () if job.faults else results:
        results[name] = {index for index in results[name] if index < job.replicas(name)}
    for outcome in found.results:
        results[outcome.role].add(outcome.index)
    if found.success and not found.check:
        results[found.success.exit.role].discard(found.success.exit.index)
    state = state.with_attempt(succeeded=format_by_role(results))
    if state.restarting:
        return losses.Losses().stored_in(state).with_attempt(live={})
    if found.rerun or (isinstance(found.first, PodEnd) and found.first.action.state in RETRYING):
        reason = StopReason.VOID_EXIT if found.rerun else StopReason.FAILURE
        state = attempts.stopping(state, reason, snapshot.now, has_gates=snapshot.has_gates)
        # A hang restarts all pods under any scope, so from now on they must carry their attempt.
        return state.with_lifetime(reruns=state.lifetime.reruns + (is_hang and not found.rerun))
    # Until a pod runs, no peer can notice a loss, so most jobs are spared a write for `live`.
    has_run = state.attempt.live or replicas.pods_in(ReplicaState.RUNNING)
    is_needed = has_run or state.run.handling.managed
    live = format_by_role(replicas.indexes_in(*LIVE)) if is_needed else {}
    confirming = found.success if found.check and found.check.waits_for else None
    state = found.lost.stored_in(state).with_attempt(live=live)
    return attempts.waiting(state, found.first if isinstance(found.first, Settling) else confirming)


def _counted_pods(replicas: Replicas, retried: list[PodEnd]) -> list[tuple[PodView, int]]:
    """Unwanted pods are listed too, so that our own delete never passes for a disruption."""
    ends = (*(end for end in replicas.ends if end.recorded), *retried)
    pods = (*(end.pod for end in ends if end.pod and not end.gone), *replicas.unwanted)
    return [(pod, 1) for pod in sorted(pods, key=lambda each: each.name)]


def _with_rejections(
    replicas: Replicas, state: JobState, retried: list[PodEnd], now: datetime
) -> JobState:
    """A bad node can reject many pods at once, so all within one back-off are one round."""
    rounds = state.run.rejection_rounds
    if any(end.outcome.was_rejected for end in retried):
        return state.with_run(rejection_rounds=rounds + attempts.may_replace(state, Timer(now)))
    return state.with_run(rejection_rounds=0) if rounds and not replicas.not_started else state


def _with_fruitless_failures(
    snapshot: Snapshot, state: JobState, replacements: list[Restart]
) -> tuple[JobState, Ending | None]:
    """Pods that fail within one back-off are one failure. The ending is for one too many."""
    last = next((each for each in reversed(replacements) if each.charged), None)
    is_new = state.restarting or attempts.may_replace(state, Timer(snapshot.now))
    if not (last and is_new and retries.is_bounded_by_progress(snapshot.job)):
        return state, None
    position = last.outcome.position if last.outcome else None
    state = retries.with_failure(state, (position and position.step) or step_so_far(snapshot) or 0)
    if state.lifetime.fruitless_failures <= (limit := retries.MAX_FRUITLESS_RETRIES):
        return state, None
    summary = f"The {limit} retries of recovery: auto are used up, and none reached a new step"
    return state, Ending(Failure.BACKOFF_LIMIT_EXCEEDED, summary, last=last.incident)


def _with_startup(job: Job, replicas: Replicas, state: JobState, now: datetime) -> JobState:
    """Tracks whether all replicas have started, and since when the job has waited for that."""
    if state.restarting:
        state = state.with_run(starting_again=state.lifetime.ran)
    if state.lifetime.ran and not state.run.starting_again:
        return state
    has_started = replicas.pods_in(ReplicaState.RUNNING, ReplicaState.SUCCEEDED)
    if has_started and not state.restarting and not replicas.not_started:
        if all(job.roles[name].rule.auxiliary for name in replicas.later):
            state = state.with_lifetime(ran=True).with_run(starting_again=False)
        # Any remaining roles cannot start until earlier ones succeed, so their timeout is reset.
        return state.with_run(starting_since=None)
    if job.recovery.start_timeout is None or state.is_saving:
        return state.with_run(starting_since=None)
    # The time counts from when the timeout first applies, so that a new default gives old jobs
    # all of it. A job restart's back-off is left out, because that delay is ours.
    since = max(now, (state.restarting and state.run.retry_at) or now)
    return state.with_run(starting_since=state.run.starting_since or since)
