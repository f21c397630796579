"""Keeps track of the replicas that were lost, by a crash or a disruption, while their peers ran.

Ranks that lose a peer often exit with 0: they save a checkpoint and leave, and Open MPI 5's mpirun
does so when a daemon dies. That can come half an hour later, so a loss does not expire. It is
forgotten when the lost replica has ended well, or when the lead replica has started anew.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from controller.api import labels
from controller.api.cause import Disruption, Incident, Loss, Outcome
from controller.api.job import Job
from controller.api.recovery import Scope
from controller.api.roles import Role
from controller.api.state import JobState, StopReason, format_by_role, parse_by_role, short_uid
from controller.api.times import NEVER
from controller.lifecycle import runs
from controller.lifecycle.attempts import Stop
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.outcome import outcome_of, vanished
from controller.lifecycle.replicas import PodEnd, Replica, Replicas, with_results
from controller.lifecycle.snapshot import PodView, Snapshot

# The state lists every lost replica, but has the details of only this many, the latest first.
MAX_STORED = 2
_SCALED_DOWN = "ScaledDown"
_NEVER_RAN = "StartError"


class SeenLoss(Struct, frozen=True):
    """A loss that a pod shows now."""

    loss: Loss
    # None if we never saw its last version.
    pod: PodView | None
    # When its container exited, on the API server's clock. None if the node did not say.
    exited_at: datetime | None = None
    # False if it may yet turn out to be running as before, as on a node that is only silent.
    is_certain: bool = True


class Losses(Struct, frozen=True):
    """The losses that cast doubt on an exit 0 of the lead replica's present run."""

    indexes: dict[str, set[int]] = {}
    # One for each replica of which more than the index is known, the latest first.
    details: list[Loss] = []
    lead_run: str = ""

    def stored_in(self, state: JobState) -> JobState:
        lost, details = format_by_role(self.indexes), tuple(self.details[:MAX_STORED])
        return state.with_attempt(lost=lost, losses=details, lead_run=self.lead_run if lost else "")


def in_sight(snapshot: Snapshot, replicas: Replicas, excused: Collection[str]) -> list[SeenLoss]:
    """Leaves out the pods named in `excused`, and the replicas that no other depends on."""
    job = snapshot.job
    if job.kind.is_elastic(job):
        return []
    found = (*_of_scale_down(job, replicas), *_of_ended_pods(snapshot, replicas.ends))
    return [
        each
        for each in (*found, *_of_live_pods(replicas))
        if each.loss.outcome.pod not in excused and has_peers(job, each.loss.outcome)
    ]


def stored(job: Job, now: datetime) -> list[Loss]:
    """A pod that is no longer in sight has stopped by now."""
    losses = job.state.attempt.losses
    return [replace(each, stopped_at=min(each.stopped_at or now, now)) for each in losses]


def scaled_back(job: Job) -> Iterator[SeenLoss]:
    """The replicas that were scaled away, and are wanted again. Their peers have not met them."""
    for loss in job.state.attempt.losses:
        outcome = loss.outcome
        is_wanted = outcome.index < job.replicas(outcome.role)
        if outcome.reason == _SCALED_DOWN and loss.stopped_at and is_wanted:
            yield SeenLoss(loss, None)


def outstanding(snapshot: Snapshot, replicas: Replicas, sighted: list[SeenLoss]) -> Losses:
    job, state = snapshot.job, snapshot.job.state
    if job.recovery.trust_exit_zero or not (sighted or state.attempt.lost or state.attempt.losses):
        return Losses()
    indexes = parse_by_role(state.attempt.lost)
    details = {loss.outcome.replica: loss for loss in stored(job, snapshot.now)}
    lead_run, began = state.attempt.lead_run, None
    successes = {end.outcome.replica: end.pod for end in replicas.ends if end.outcome.succeeded}
    if lead := lead_of(job, replicas):
        pod = successes.get((lead.role.name, 0)) or lead.pod
        # A launcher's crash is judged only once the kubelet restarts it, and needs the losses then.
        is_unjudged = pod and lead.role.rule.launches and pod.main.last_exit
        is_up = lead.running_pod and pod and (pod.main.state.running or is_unjudged)
        if not (is_up or _has_ended_well(lead, successes)):
            return Losses()  # Its next run will not have met any of them.
        if pod:
            lead_run, began = f"{short_uid(pod.uid)}/{pod.main.restart_count}", runs.started_at(pod)
        if state.attempt.lead_run not in ("", lead_run):
            indexes, details = defaultdict(set), {}
    for each in sighted:
        if not (began and each.exited_at and each.exited_at < began):
            details[each.loss.outcome.replica] = each.loss
    for role, index in details:
        indexes[role].add(index)
    for replica in (each for each in replicas.all if each.index in indexes[each.role.name]):
        if replica is lead or _has_ended_well(replica, successes):
            indexes[replica.role.name].remove(replica.index)
            details.pop((replica.role.name, replica.index), None)
    latest_first = sorted(details.values(), key=lambda loss: loss.stopped_at or NEVER, reverse=True)
    return Losses({name: each for name, each in indexes.items() if each}, latest_first, lead_run)


def lead_of(job: Job, replicas: Replicas) -> Replica | None:
    """The replica whose success alone is that of the training, if there is one."""

    def decides(role: Role) -> bool:
        alone = with_results(job, {role.name: {0}})
        return role.rule.launches or job.kind.has_succeeded(job, alone)

    return next((each for each in replicas.all if each.index == 0 and decides(each.role)), None)


def has_peers(job: Job, outcome: Outcome) -> bool:
    """False for a replica that works alone: before, beside or after the training."""
    role = job.roles.get(outcome.role)
    if role is None:
        return True
    is_alone = role.rule.works_alone or (role.rule.auxiliary and role.replicas == 1)
    return not (is_alone or job.kind.survives_failure_of(job, role))


def launcher_effects(job: Job, crashes: list[Outcome], lost: list[Loss]) -> dict[Outcome, Loss]:
    """Each crash of a launcher that followed a disruption of one of its workers, with that loss.

    After a worker is disrupted, mpirun may exit with 0 or with an error. Neither is charged.
    """
    if not (crashes and job.has_mpi_workers) or job.state.run.handling.scope is Scope.JOB:
        return {}
    launchers = {name for name, role in job.roles.items() if role.rule.launches}
    # A stored loss was seen before any of these crashes, and perhaps on another leader's clock.
    known = {loss.outcome.replica for loss in job.state.attempt.losses}
    disrupted = [e for e in lost if e.outcome.disruption and e.outcome.role not in launchers]
    return {
        crash: loss
        for crash in crashes
        if crash.role in launchers and not crash.interrupted
        for loss in disrupted
        if loss.outcome.replica in known or not crash.seen_before(loss.outcome)
    }


def rerun(exit_: Outcome, loss: Loss) -> Stop:
    """The restart of the whole job, after `exit_` has followed from that loss."""
    effect = f"So exit 0 of {exit_.pod} is no result, without {labels.TRUST_EXIT_ZERO}=true"
    if not exit_.succeeded:
        effect = f"That ended {exit_.pod} too"
    charged = not (loss.outcome.interrupted or loss.outcome.was_rejected or loss.counted)
    return Stop(StopReason.VOID_EXIT, Incident(loss.outcome, effect), charged)


def _has_ended_well(replica: Replica, successes: Collection[tuple[str, int]]) -> bool:
    if replica.role.is_mpi_worker:
        return False
    if replica.state is ReplicaState.SUCCEEDED or (replica.role.name, replica.index) in successes:
        return True
    # A sidecar can keep the pod running, and restartPolicy Always starts it again.
    pod = replica.running_pod
    if pod is None or pod.main.last_exit is None or pod.targeted:
        return False
    return pod.main.last_exit.exit_code == 0 and not runs.was_stopped_by_us(pod, pod.main)


def _of_ended_pods(snapshot: Snapshot, ends: list[PodEnd]) -> Iterator[SeenLoss]:
    job = snapshot.job
    for end in ends:
        outcome, pod, exit_ = end.outcome, end.pod, end.outcome.main_exit
        has_crashed = exit_ and exit_.failed and exit_.reason != _NEVER_RAN
        was_stopped = outcome.interrupted or (outcome.reason and not outcome.succeeded)
        # Its kubelet was asked whether it had started, and never answered.
        is_unanswered = job.state.confirming and pod and pod.status.start_time and not pod.has_ended
        may_have_joined = is_unanswered and (end.gone or outcome.disruption is Disruption.NODE_LOST)
        if not (has_crashed or was_stopped):
            continue
        if pod and not (may_have_joined or _had_joined(pod)):
            continue
        has_stopped = end.gone or (pod and pod.has_ended)
        stopped_at = (pod and pod.ended_seen_at) or (snapshot.now if has_stopped else None)
        last = pod.main.state.terminated if pod and pod.has_ended else None
        exited_at = pod.time_of(last) if pod and last and last.finished_at else None
        counted = end.action.state is ReplicaState.RETRY
        yield SeenLoss(Loss(outcome, stopped_at, counted), pod, exited_at)


def _of_live_pods(replicas: Replicas) -> Iterator[SeenLoss]:
    """A peer can miss a pod that Kubernetes still shows as running."""
    for replica in replicas.all:
        if (pod := replica.running_pod) is None:
            continue
        if pod.targeted:
            yield SeenLoss(Loss(outcome_of(pod)), pod, is_certain=False)
        elif pod.node_is_lost:
            silent = replace(outcome_of(pod), disruption=Disruption.NODE_LOST, reason="NodeLost")
            yield SeenLoss(Loss(silent), pod, is_certain=False)
        elif (crash := runs.last_crash(pod)) and crash.reason != _NEVER_RAN:
            # A node that has rebooted does not know when the run ended, only that it has.
            at = pod.time_of(crash) if crash.finished_at else runs.started_at(pod)
            is_charged = not replica.role.is_mpi_worker or replica.role.limits is not None
            counted = is_charged and pod.main.state.running is not None
            outcome = replicas.blame.applied_to(outcome_of(pod), pod.uid)
            yield SeenLoss(Loss(outcome, at, counted), pod, at)


def _of_scale_down(job: Job, replicas: Replicas) -> Iterator[SeenLoss]:
    """To a job that is not elastic, a replica that is scaled away is lost like any other."""
    for pod in () if job.faults else replicas.unwanted:
        if pod.phase == "Running" and pod.role_name and not pod.is_stale:
            # Until we have deleted the pod, every exit in sight came before its loss.
            outcome = replace(
                vanished(pod.name, pod.role_name, pod.index),
                reason=_SCALED_DOWN,
                node=pod.spec.node_name,
                seen_at=pod.timeline.deleted or NEVER,
            )
            yield SeenLoss(Loss(outcome), pod, is_certain=False)


def _had_joined(pod: PodView) -> bool:
    """False if the pod's main container never started, so that no peer can have missed it."""
    exit_ = pod.main.last_exit
    if pod.phase == "Failed" and pod.status.container_statuses:
        return bool(exit_ and (exit_.started_at or exit_.reason != "ContainerStatusUnknown"))
    if pod.phase == "Failed" and pod.reason and not pod.status.start_time:
        return False  # Its kubelet turned it away.
    return pod.phase != "Pending" or pod.main.state.running is not None
