"""Brings a job's stored state up to date with what its pods have done.

The state is stored before any step that depends on it. A pod is therefore charged before it is
deleted, and a crash in between charges it neither twice nor not at all.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from dataclasses import replace as evolve
from datetime import datetime

from msgspec.structs import replace

from controller.api import pod_counts
from controller.api.job import Job
from controller.api.outcome import Outcome
from controller.api.pod import Pod
from controller.api.reasons import Ending
from controller.api.state import JobState, Restart, format_indexes, parse_indexes, short_uid
from controller.api.timer import Timer
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import LIVE, RETRYING, PodEnd, Replicas
from controller.lifecycle.restarts import (
    confirmation,
    losses,
    recent,
    role_limits,
    servers,
    startup,
)
from controller.lifecycle.restarts.judgement import judge

ON_REQUEST = "a user's request"


@dataclass(frozen=True, slots=True)
class Update:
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
    # What `state.confirming` waits for.
    check: confirmation.Check

    def new_failures(self, old: JobState) -> list[Outcome]:
        """All that this pass is the first to know of, whether or not it has judged them yet."""
        pending = self.state.cause if old.cause is None else None
        outcomes = (*(r.outcome for r in self.restarts), *(e.outcome for e in self.fatal), pending)
        return list(filter(None, outcomes))

    def exceeds(self, limit: int) -> bool:
        """N allows N replacements. A kubelet's restart trips it at N, as in a batch Job."""
        return self.spent > limit or (self.kubelet_restarted and self.spent >= limit)


def update_state(
    seen: Observation, replicas: Replicas, timer: Timer, hang: PodEnd | None = None
) -> Update:
    job, old = seen.job, seen.job.state
    found = judge(seen, replicas, timer, hang)
    counts, check = found.by_kubelet, found.check
    retried, fatal = found.failures(*RETRYING), found.failures(ReplicaState.FAILED)
    replacements = [recent.replacement(end, seen.now) for end in retried]
    replacements += filter(None, [found.rerun])
    restarting = old.restarting or found.restarts_job
    begins_in_place = restarting and not old.restarting and bool(seen.gated)

    results = _succeeded(job, found.results)
    retiring, more_retiring = pod_counts.pack(_retiring(replicas, retried))
    state = replace(
        (losses.Losses() if restarting else found.lost).stored_in(old),
        succeeded=results if check else confirmation.withheld(results, found.success),
        confirming=found.success if check and check.waits_for else None,
        parking_since=seen.now if found.rerun else old.parking_since,
        rejoin=None if restarting and not old.restarting else old.rejoin,
        charges=old.charges + counts.departed + sum(each.charged for each in replacements),
        restarts=counts.by_uid,
        more_restarts=counts.by_index,
        retiring=tuple(retiring),
        more_retiring=more_retiring,
        disrupted_launcher=_disrupted_launcher(seen, replicas),
        live={} if restarting else _live(old, replicas),
        restarting=restarting,
        barrier_since=seen.now if begins_in_place else old.barrier_since,
        cause=found.first.pending,
        settle_at=found.first.settle_at,
        reruns=old.reruns + (found.rerun is not None or (hang is not None and found.restarts_job)),
    )
    restarts = [*counts.restarts, *replacements]
    # In a job restart, `first_failure` decides which failure came first.
    is_judged_apart = found.first.due or found.first.pending
    if not is_judged_apart and (trouble := servers.recent_trouble(job, replicas, seen.now)):
        state = recent.note(state, trouble[1], trouble[0], seen.now)
    state = recent.record(state, restarts, counts.added.total() + len(replacements), seen.now)
    if replacements:
        state = recent.back_off(state, seen.now)
    state = role_limits.follow(job, replicas, state, counts.added, replacements, seen.now)
    return Update(
        state=startup.follow(job, replicas, state, seen.now),
        restarts=restarts,
        replacements=len(replacements),
        spent=state.charges + counts.present,
        kubelet_restarted=bool(counts.added),
        fatal=fatal,
        over_limit=next(role_limits.passed(job, state, counts.added, restarts, timer), None),
        judged=[*(end.outcome for end in (*retried, *fatal)), *found.results],
        sighted=found.sighted,
        check=check or confirmation.Check(),
    )


def restarted(state: JobState, restart: Restart, *, keeps_pods: bool = False) -> JobState:
    """Begins a restart of the whole job, for a reason that no single pod's verdict gave."""
    now = restart.time
    return replace(
        losses.Losses().stored_in(recent.back_off(recent.record(state, [restart], 1, now), now)),
        succeeded=confirmation.withheld(state.succeeded, state.confirming),
        confirming=None,
        rejoin=None,
        restarting=True,
        barrier_since=now if keeps_pods and state.handling.keeps_pods else None,
        starting_again=state.ran,
        live={},
        reruns=state.reruns + 1,
    )


def with_job_restart(update: Update, restart: Restart, *, keeps_pods: bool = False) -> Update:
    state = restarted(update.state, restart, keeps_pods=keeps_pods)
    restarts = [*update.restarts, restart]
    return evolve(update, state=state, restarts=restarts, replacements=update.replacements + 1)


def with_ranks_restarted(update: Update, restart: Restart) -> Update:
    """The loss that calls for this has had its back-off, and the job is followed on after it."""
    old, update = update.state, with_job_restart(update, restart)
    state = replace(
        update.state,
        rejoin=old.rejoin,
        parking_since=restart.time,
        backoff_round=old.backoff_round,
        retry_at=old.retry_at,
    )
    return evolve(update, state=state)


def with_requested_restart(update: Update, job: Job, now: datetime) -> Update:
    """A request is no incident. A restart or a suspension that is under way answers it too."""
    old = update.state
    if job.restart_request in ("", old.restart_request) or old.cause or job.faults:
        return update
    if not (old.restarting or job.policy.suspend):
        update = with_job_restart(update, Restart(now, ON_REQUEST, charged=False))
    state = replace(
        update.state,
        restart_request=job.restart_request,
        first_incident=old.first_incident,
        last_incident_at=old.last_incident_at,
        backoff_round=old.backoff_round,
        retry_at=old.retry_at,
    )
    return evolve(update, state=state)


def with_role_restart(update: Update, old: JobState, restart: Restart) -> Update:
    """A role has failed, and the job starts over. That replaces the restart of its last pod."""
    state = replace(
        update.state,
        restart_count=old.restart_count,
        recent_restarts=old.recent_restarts,
        backoff_round=old.backoff_round,
        retry_at=old.retry_at,
        cause=None,
        settle_at=None,
        role_charges={},
        role_starts={},
        job_restarts=old.job_restarts + restart.charged,
    )
    undone = evolve(update, state=state, restarts=[], replacements=0, fatal=[], over_limit=None)
    return with_job_restart(undone, restart, keeps_pods=True)


def _retiring(replicas: Replicas, retried: list[PodEnd]) -> list[tuple[Pod, int]]:
    """Unwanted pods are listed too, so that our own delete never passes for a disruption."""
    ends = (*(end for end in replicas.ends if end.recorded), *retried)
    pods = (*(end.pod for end in ends if end.pod and not end.gone), *replicas.unwanted)
    return [(pod, 1) for pod in sorted(pods, key=lambda each: each.name)]


def _succeeded(job: Job, results: list[Outcome]) -> dict[str, str]:
    indexes: dict[str, set[int]] = defaultdict(set)
    for name, text in job.state.succeeded.items():
        # A scale-down forgets results. A bad edit must not.
        indexes[name] = {i for i in parse_indexes(text) if job.faults or i < job.replicas(name)}
    for outcome in results:
        indexes[outcome.role].add(outcome.index)
    return _formatted(indexes)


def _live(old: JobState, replicas: Replicas) -> dict[str, str]:
    # Until a pod runs, no peer can notice a loss, so most jobs are spared this write.
    matters = old.handling.managed or old.live or replicas.pods_in(ReplicaState.RUNNING)
    return _formatted(replicas.indexes_in(*LIVE)) if matters else {}


def _formatted(indexes: Mapping[str, Collection[int]]) -> dict[str, str]:
    return {name: format_indexes(each) for name, each in indexes.items() if each}


def _disrupted_launcher(seen: Observation, replicas: Replicas) -> str:
    if seen.launcher is None:
        return ""
    uid = short_uid(seen.launcher.uid)
    pods = (end.pod for end in replicas.ends if end.outcome.disruption and end.pod)
    is_new = any(pod.owner.uid == seen.launcher.uid for pod in pods)
    return uid if is_new or seen.job.state.disrupted_launcher == uid else ""
