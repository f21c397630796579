"""After a loss, sees to it that the ranks train together again.

The kubelet restarts ranks one by one. A new rank can then join a run that is about to die, or wait
for one that hangs on the old rank. So all ranks are restarted together if three things hold: they
need each other, one of them was running before the last loss, and none has trained since.
"""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from controller.api import commands
from controller.api.cause import Disruption, Incident
from controller.api.job import Job
from controller.api.logs import LogRequest, StepTimes
from controller.api.recovery import Scope
from controller.api.roles import Role
from controller.api.state import JobState, Rejoin, StopReason
from controller.api.times import LONG_AGO, NEVER, after
from controller.lifecycle import runs
from controller.lifecycle.attempts import Stop
from controller.lifecycle.failure_policy import ReplicaState, action_on
from controller.lifecycle.replicas import Replica, Replicas
from controller.lifecycle.restarts.losses import SeenLoss, scaled_back
from controller.lifecycle.snapshot import PodView, Snapshot

# Once every rank runs again, those that need each other get this long to show a step. If they
# were only slow, the restart costs them no more than this.
PATIENCE_SECONDS = 20
# The patience where the sign that they need each other is weaker: a rank has fallen silent, or has
# exited with 0, at the moment of the loss.
DOUBT_SECONDS = 45
# Ranks that have restarted together are taken to train after this long, since a progress bar
# reaches the log only now and then.
START_SECONDS = 120
# By then a rank that waited for a lost peer has timed out, so whatever still runs is training.
_LONGEST_SECONDS = 1800
# Kubernetes reports a dead node about this long after the other ranks notice it.
_NODE_LOSS_SECONDS = 60
# An exit 0 this close to a loss is probably its effect.
_TOGETHER_SECONDS = 10
# If its pod is still there, a loss that we first see this late was an earlier release's to follow.
_FRESH_SECONDS = 60
_STEPS_OF_A_RHYTHM = 3


class RanksCheck(Struct, frozen=True):
    state: JobState
    # The loss after which the job has yet to train. None if it trains, or may well do so.
    stalled_by: Incident | None = None
    stop: Stop | None = None
    log_requests: list[LogRequest] = []


def follow(
    snapshot: Snapshot, replicas: Replicas, state: JobState, sighted: list[SeenLoss]
) -> RanksCheck:
    """`state` is the one that is about to be stored."""
    job, now, timer = snapshot.job, snapshot.now, snapshot.timer
    sighted = [*sighted, *scaled_back(job)]
    if state.restarting or job.faults or job.policy.suspend or not (sighted or state.run.rejoin):
        return RanksCheck(state)
    ranks = [each for each in replicas.all if _takes_part(job, each.role)]
    if state.run.handling.scope is Scope.JOB or len(ranks) < 2:
        return RanksCheck(state.with_run(rejoin=None))
    state = _with_losses(snapshot, state, sighted)
    rejoin, lost_at = state.run.rejoin, state.run.lost_at or LONG_AGO
    if rejoin is None:
        return RanksCheck(state)
    cause = _cause_of(state, rejoin)
    starts = _starts(ranks)
    # When the last of the ranks ran again.
    back_at = min(max(lost_at, rejoin.since, *(starts or {}).values()), now)
    # Ranks that are to restart alone still cannot go on without one that has left.
    has_left = rejoin.is_deserted or any(_left_with(r, rejoin, lost_at) for r in ranks)
    has_left = has_left and not job.recovery.trust_exit_zero
    if job.recovery.restarts_alone and not has_left:
        is_over = starts is not None and timer.passed(back_at, START_SECONDS)
        return RanksCheck(state.with_run(rejoin=None) if is_over else state)
    if starts is None:
        return RanksCheck(state, cause if rejoin.is_coupled else None)

    speakers = [each for each in ranks if not each.role.is_mpi_worker]
    reading = runs.read_steps(snapshot, _watched(speakers, starts), back_at)
    if reading.shows_training_after(back_at):
        # A job that trains between its losses is in no crash loop, so its next one need not wait.
        return RanksCheck(state.with_run(rejoin=None, backoff_round=0))
    if now > after(back_at, _LONGEST_SECONDS):
        return RanksCheck(state.with_run(rejoin=None))
    rejoin = replace(
        rejoin,
        is_coupled=rejoin.is_coupled or reading.has_peers_elsewhere,
        prints_steps=rejoin.prints_steps or bool(reading.steps),
    )
    state = state.with_run(rejoin=rejoin)

    older = [each for each in speakers if starts.get(each.name, LONG_AGO) <= lost_at]
    rhythms = (reading.steps.get(each.pod.name) for each in older if each.pod)
    stopped = [each for each in rhythms if each and _stopped_with(each, rejoin)]
    if older and rejoin.is_coupled:
        is_stalled, due = True, after(back_at, PATIENCE_SECONDS)
    elif has_left:
        is_stalled, due = False, after(back_at, DOUBT_SECONDS)
    elif stopped:
        overdue = max(after(each.last, 5 + 2 * each.longest_gap) for each in stopped)
        silent = max(after(each.last_output, 3 * each.longest_gap) for each in stopped)
        is_stalled, due = (reading.at or back_at) > overdue, after(silent, DOUBT_SECONDS)
        due = max(due, after(back_at, PATIENCE_SECONDS))
    else:
        is_starting = rejoin.is_coupled and rejoin.prints_steps
        # The new rank may yet say that it needs the older ones, once it has loaded.
        is_open = is_starting or (older and snapshot.facts.logs is not None)
        is_over = timer.passed(back_at, START_SECONDS if is_open else _TOGETHER_SECONDS)
        if is_over and (reading.at or timer.passed(back_at, START_SECONDS)):
            return RanksCheck(state.with_run(rejoin=None))
        return RanksCheck(state, cause if is_starting else None, log_requests=reading.requests)

    if reading.at is None or reading.at < due:
        return RanksCheck(state, cause if is_stalled else None, log_requests=reading.requests)
    why = Incident(cause.outcome, "The ranks did not train together again by themselves")
    # A loss in the next attempt is a cause of its own.
    rejoin = replace(rejoin, loss=cause, since=now.replace(microsecond=0), is_deserted=False)
    return RanksCheck(state.with_run(rejoin=rejoin), cause, Stop(StopReason.RANKS_APART, why))


def _takes_part(job: Job, role: Role) -> bool:
    is_apart = role.rule.auxiliary or role.rule.works_alone
    return not (is_apart or job.kind.outlives_loss_of(job, role))


def _with_losses(snapshot: Snapshot, state: JobState, sighted: list[SeenLoss]) -> JobState:
    """Begins to follow the job at a new loss, and notes what the failed ranks' logs show."""
    job, rejoin, lost_at = snapshot.job, state.run.rejoin, state.run.lost_at
    has_restarted = state.lifetime.restart_count > job.state.lifetime.restart_count
    for each in sorted(sighted, key=lambda each: each.loss.stopped_at or snapshot.now):
        outcome, role = each.loss.outcome, job.roles.get(each.loss.outcome.role)
        # A launcher that starts again starts all of its ranks again.
        if not each.is_certain or role is None or role.rule.launches or role.rule.auxiliary:
            continue
        if action_on(job, role, outcome).state is ReplicaState.FAILED:
            continue  # Nothing will restart. The job fails once the pod has ended.
        at = each.exited_at or each.loss.stopped_at
        error = runs.error_of_exit(snapshot, each.pod) if each.pod else None
        if job.kind.outlives_loss_of(job, role) or (runs.never_met_peers(error) and not lost_at):
            continue
        if at is None or at > (state.run.lost_at or LONG_AGO):
            lost_at = max(filter(None, (lost_at, at)), default=None)
            began, is_gone = at or snapshot.now, each.pod is None or each.pod.gone
            is_news = has_restarted or is_gone or snapshot.now < after(began, _FRESH_SECONDS)
            if rejoin is None and is_news:
                is_late = outcome.disruption is Disruption.NODE_LOST
                # Its peers may notice a disruption at the SIGTERM, long before the pod has stopped.
                began = min(began, outcome.seen_at or began, snapshot.now)
                since = after(began, -_NODE_LOSS_SECONDS * is_late)
                is_coupled = commands.ranks_meet_once(job)
                rejoin = Rejoin(Incident(outcome), since.replace(microsecond=0), is_coupled)
        is_undated = each.pod is None or (each.pod.gone and not each.pod.has_ended)
        if rejoin and is_undated and state.attempt.succeeded != job.state.attempt.succeeded:
            # Nothing tells when a pod went while no watch showed it, or which came first.
            rejoin = replace(rejoin, is_deserted=True)
        if rejoin and each.pod and (at or snapshot.now) >= rejoin.since:
            report = runs.report_of_exit(snapshot, each.pod)
            rejoin = replace(
                rejoin,
                is_coupled=rejoin.is_coupled or runs.misses_a_peer(error),
                prints_steps=rejoin.prints_steps or bool(report and report.steps),
            )
    return state.with_run(rejoin=rejoin, lost_at=lost_at)


def _cause_of(state: JobState, rejoin: Rejoin) -> Incident:
    """A restart is recorded only once the logs are read, so its cause says more."""
    failures = (each for each in state.lifetime.recent_restarts if each.outcome)
    return next((each.incident for each in failures if each.time >= rejoin.since), rejoin.loss)


def _starts(ranks: list[Replica]) -> dict[str, datetime] | None:
    """By replica, when its present run began. None until all that have yet to succeed run."""
    starts = {}
    for each in ranks:
        if each.state in (ReplicaState.SUCCEEDED, ReplicaState.ABANDONED):
            continue
        pod = each.running_pod
        if pod is None or not pod.main.state.running or pod.node_is_lost:
            return None
        starts[each.name] = runs.started_at(pod) or LONG_AGO
    return starts


def _watched(ranks: list[Replica], starts: dict[str, datetime]) -> list[PodView]:
    """Scripts print on the first rank or the last. The oldest and the newest run tell most."""
    running = [each for each in ranks if each.name in starts]
    by_age = sorted(running, key=lambda each: starts[each.name])
    chosen = (*running[:1], *running[-1:], *by_age[:1], *by_age[-1:])
    return list({each.name: each.pod for each in chosen if each.pod}.values())


def _stopped_with(steps: StepTimes, rejoin: Rejoin) -> bool:
    """True if the rank was taking regular steps up to the loss."""
    is_regular = steps.count >= _STEPS_OF_A_RHYTHM
    return is_regular and after(steps.last, 5 + 2 * steps.longest_gap) >= rejoin.since


def _left_with(replica: Replica, rejoin: Rejoin, lost_at: datetime) -> bool:
    pod = replica.pod if replica.state is ReplicaState.SUCCEEDED else None
    if pod is None or replica.role.is_mpi_worker:
        return False
    earliest = after(rejoin.since, -_TOGETHER_SECONDS)
    # A rank that is known to need its peers cannot have finished since, however late it left.
    latest = NEVER if rejoin.is_coupled else after(lost_at, _TOGETHER_SECONDS)
    # A loss that we saw late has no time of its own, so when we saw the exit counts too.
    return any(earliest <= at <= latest for at in (pod.exited_at, pod.ended_seen_at) if at)
