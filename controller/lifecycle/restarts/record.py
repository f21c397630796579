"""Brings a job's stored state up to date with what its pods have done.

The state is stored before any step that depends on it. A pod is therefore charged before it is
deleted, and a crash in between charges it neither twice nor not at all.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from dataclasses import replace as evolve
from datetime import datetime

from controller.api import state_codec
from controller.api.cause import Ending, Failure, Incident, Outcome
from controller.api.job import Job
from controller.api.roles import RoleType
from controller.api.state import (
    JobState,
    Restart,
    RestartScope,
    StopReason,
    format_indexes,
    parse_indexes,
)
from controller.api.text import count
from controller.api.times import Timer, after
from controller.lifecycle import attempts, incidents
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.outcome import outcome_of_restart
from controller.lifecycle.replicas import LIVE, RETRYING, PodEnd, Replicas
from controller.lifecycle.restarts import confirmation, losses
from controller.lifecycle.restarts.judgement import Judgement, judge
from controller.lifecycle.snapshot import PodView, Snapshot


@dataclass(frozen=True, slots=True)
class Update:
    # The state that it was made from, and the one to store.
    old: JobState
    state: JobState
    # The restarts that this pass found, in order: the kubelets', and those that are ours to do.
    restarts: list[Restart]
    replacements: int
    # How much of backoffLimit is spent, and whether a kubelet's restart has just added to that.
    spent: int
    kubelet_restarted: bool
    # The new failures that fail the job, in order.
    fatal: list[PodEnd]
    # The first role that has passed a limit of its own.
    over_limit: Ending | None
    # The pods whose end this pass has judged.
    judged: list[Outcome]
    # The losses that the pods show.
    sighted: list[losses.SeenLoss]
    # What the attempt waits for, if it is confirming a success.
    check: confirmation.Check

    @property
    def new_failures(self) -> list[Outcome]:
        """All that this pass is the first to know of, whether or not it has judged them yet."""
        pending = None if self.old.settling else self.state.settling
        outcomes = (*(r.outcome for r in self.restarts), *(e.outcome for e in self.fatal))
        return list(filter(None, (*outcomes, pending.failure if pending else None)))


def is_over_limit(spent: int, limit: int, *, by_kubelet: bool) -> bool:
    """As in a batch Job, limit N is passed by pod failure N+1, or by container restart N."""
    return spent > limit or (by_kubelet and spent >= limit)


def update_state(
    snapshot: Snapshot, replicas: Replicas, old: JobState, timer: Timer, hang: PodEnd | None = None
) -> Update:
    job, now = snapshot.job, snapshot.now
    found = judge(snapshot, replicas, old, timer, hang)
    counts = found.by_kubelet
    retried, fatal = found.failures(*RETRYING), found.failures(ReplicaState.FAILED)
    state = _with_attempt(snapshot, replicas, old, found, is_hang=hang is not None)

    causes = [(Incident(end.outcome), end.action.state is ReplicaState.RETRY) for end in retried]
    causes += [(found.rerun.incident, found.rerun.charged)] if found.rerun else []
    scope = attempts.scope_of(state)
    replacements = [incidents.restart_for(e, scope, now, charged=charged) for e, charged in causes]
    restarts = [
        incidents.restart_for(Incident(each), RestartScope.CONTAINER, now, charged=True)
        for each in counts.outcomes
    ] + replacements

    charges = counts.departed + sum(each.charged for each in replacements)
    by_uid, by_index = state_codec.pack_counts(_counted_pods(replicas, retried))
    state = state.with_run(counted_pods=tuple(by_uid), more_counted_pods=by_index).with_lifetime(
        counted_failures=old.lifetime.counted_failures + charges,
        container_restarts=counts.by_uid,
        more_container_restarts=counts.by_index,
    )
    # In a job restart, the judgement decides which failure came first.
    is_judged_apart = found.first.due or found.first.pending
    if not is_judged_apart and (trouble := worker_trouble(job, replicas, old, now)):
        state = incidents.note(state, trouble, now)
    state = incidents.record(state, restarts, counts.added.total() + len(replacements), now)
    if replacements:
        state = incidents.back_off(state, now)
    state = _with_role_limits(job, replicas, state, counts.added, replacements, now)
    return Update(
        old=old,
        state=_with_startup(job, replicas, state, now),
        restarts=restarts,
        replacements=len(replacements),
        spent=state.lifetime.counted_failures + counts.present,
        kubelet_restarted=bool(counts.added),
        fatal=fatal,
        over_limit=next(_roles_over_limit(job, state, counts.added, restarts, timer), None),
        judged=[*(end.outcome for end in (*retried, *fatal)), *found.results],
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
        job_restarts=old.lifetime.job_restarts + stop.charged,
    ).with_run(backoff_round=old.run.backoff_round, retry_at=old.run.retry_at, role_starts={})
    state = attempts.stop(state, stop, snapshot.now, has_gates=snapshot.has_gates)
    restarts = list(state.lifetime.recent_restarts[-1:])
    return evolve(update, state=state, restarts=restarts, replacements=1, fatal=[], over_limit=None)


def worker_trouble(job: Job, replicas: Replicas, state: JobState, now: datetime) -> Incident | None:
    """The first crash or loss of an MPI worker since the last quiet spell.

    The ranks run inside the workers, so a launcher's failure is often an effect of theirs.
    """
    workers = {name for name, role in job.roles.items() if role.rule.type is RoleType.MPI_WORKER}
    if not workers:
        return None
    found = [(r.time, r.outcome) for r in state.lifetime.recent_restarts if r.outcome]
    for end in () if state.restarting else (end for end in replicas.ends if not end.recorded):
        at = end.pod.time_of(end.pod.main.last_exit) if end.pod and end.pod.main.last_exit else None
        found.append((at or end.outcome.seen_at or now, end.outcome))
    for pod in filter(None, (replica.pod for replica in replicas.all)):
        if exit_ := pod.main.last_state.terminated:
            found.append((pod.time_of(exit_) or now, outcome_of_restart(pod)))
    recent = (
        Incident(outcome, at=at)
        for at, outcome in sorted(found, key=lambda each: (each[0], each[1].pod))
        if outcome.role in workers and now < after(at, incidents.QUIET_SECONDS - 1)
    )
    return next(recent, None)


def _with_attempt(
    snapshot: Snapshot, replicas: Replicas, state: JobState, found: Judgement, *, is_hang: bool
) -> JobState:
    """Stores the attempt's results and losses, and moves it to its next phase."""
    results = _succeeded(snapshot.job, found.results)
    state = state.with_attempt(
        succeeded=results if found.check else attempts.withheld(results, found.success)
    )
    if state.restarting:
        return losses.Losses().stored_in(state).with_attempt(live={})
    if found.restarts_job:
        reason = StopReason.VOID_EXIT if found.rerun else StopReason.FAILURE
        state = attempts.stopping(state, reason, snapshot.now, has_gates=snapshot.has_gates)
        # A hang restarts all pods under any scope, so from now on they must carry their attempt.
        return state.with_lifetime(reruns=state.lifetime.reruns + (is_hang and not found.rerun))
    # Until a pod runs, no peer can notice a loss, so most jobs are spared a write for `live`.
    is_needed = (
        state.run.handling.managed or state.attempt.live or replicas.pods_in(ReplicaState.RUNNING)
    )
    live = _formatted(replicas.indexes_in(*LIVE)) if is_needed else {}
    confirming = found.success if found.check and found.check.waits_for else None
    state = found.lost.stored_in(state).with_attempt(live=live)
    return attempts.waiting(state, found.first.pending or confirming)


def _counted_pods(replicas: Replicas, retried: list[PodEnd]) -> list[tuple[PodView, int]]:
    """Unwanted pods are listed too, so that our own delete never passes for a disruption."""
    ends = (*(end for end in replicas.ends if end.recorded), *retried)
    pods = (*(end.pod for end in ends if end.pod and not end.gone), *replicas.unwanted)
    return [(pod, 1) for pod in sorted(pods, key=lambda each: each.name)]


def _succeeded(job: Job, results: list[Outcome]) -> dict[str, str]:
    indexes: dict[str, set[int]] = defaultdict(set)
    for name, text in job.state.attempt.succeeded.items():
        # A scale-down forgets results. A bad edit must not.
        indexes[name] = {i for i in parse_indexes(text) if job.faults or i < job.replicas(name)}
    for outcome in results:
        indexes[outcome.role].add(outcome.index)
    return _formatted(indexes)


def _formatted(indexes: Mapping[str, Collection[int]]) -> dict[str, str]:
    return {name: format_indexes(each) for name, each in indexes.items() if each}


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
    if job.recovery.start_timeout is None:
        return state.with_run(starting_since=None)
    # The time counts from when the timeout first applies, so that a new default gives old jobs
    # all of it. A job restart's back-off is left out, because that delay is ours.
    since = max(now, (state.restarting and state.run.retry_at) or now)
    return state.with_run(starting_since=state.run.starting_since or since)


def _with_role_limits(
    job: Job,
    replicas: Replicas,
    state: JobState,
    by_kubelet: Counter[str],
    replacements: list[Restart],
    now: datetime,
) -> JobState:
    """For roles with a backoffLimit and a deadline of their own, as the Jobs of a JobSet have."""
    limits = {name: role.limits for name, role in job.roles.items() if role.limits}
    if not limits:
        return state
    replaced = Counter(r.outcome.role for r in replacements if r.charged and r.outcome)
    charges = Counter(state.lifetime.role_charges) + by_kubelet + replaced
    timed = {name for name, each in limits.items() if each.active_deadline_seconds}
    started = {r.role.name for r in replicas.all if r.pod} & timed if timed else set()
    starts = {} if state.restarting else dict.fromkeys(sorted(started), now)
    state = state.with_lifetime(role_charges=dict(charges))
    return state.with_run(role_starts=starts | state.run.role_starts)


def _roles_over_limit(
    job: Job, state: JobState, by_kubelet: Counter[str], restarts: list[Restart], timer: Timer
) -> Iterator[Ending]:
    """`state` is up to date, and `restarts` are those that are new in it."""
    latest = {each.outcome.role: each for each in restarts if each.charged and each.outcome}
    for name, role in job.roles.items():
        if role.limits is None:
            continue
        limit, spent = role.limits.backoff_limit, state.lifetime.role_charges.get(name, 0)
        if name in latest and is_over_limit(spent, limit, by_kubelet=by_kubelet[name] > 0):
            what = (
                f"backoffLimit {limit} of {role.group} is used up after {count(spent, 'failure')}"
            )
            yield Ending(
                Failure.BACKOFF_LIMIT_EXCEEDED, what, last=latest[name].incident, role=name
            )
        seconds, since = role.limits.active_deadline_seconds, state.run.role_starts.get(name)
        if seconds is None or since is None or job.policy.suspend:
            continue
        is_done = len(parse_indexes(state.attempt.succeeded.get(name, ""))) >= role.replicas
        if not is_done and timer.passed(since, seconds):
            what = f"{role.group} ran past its activeDeadlineSeconds of {seconds}"
            yield Ending(Failure.DEADLINE_EXCEEDED, what, role=name)
