"""An exit 0 is a result only from a whole attempt.

Ranks that lose a peer often exit with 0: they save a checkpoint and leave, and Open MPI 5's mpirun
does so when a daemon dies. So an exit 0 is void if another replica was lost just before it, and
the whole job runs again.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from controller.api import labels
from controller.api.job import Job
from controller.api.outcome import Disruption, Loss, Outcome
from controller.api.pod import Pod
from controller.api.recovery import Scope
from controller.api.roles import Duty, Role
from controller.api.state import JobState, Restart
from controller.api.text import abridge
from controller.api.timer import Timer
from controller.api.times import LONG_AGO, NEVER, after
from controller.diagnosis.wording import describe
from controller.lifecycle.attempts import is_stale
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.outcome import outcome_of, vanished
from controller.lifecycle.replicas import Replicas, slots

# A job that runs on for this long after the lost pod stopped has survived the loss.
SURVIVAL_SECONDS = 60
# The latest two are enough: whichever replica exits, one of them is another.
MAX_STORED = 2
# A container ends with this code when it runs out of memory.
_SIGKILL_CODE = 137


def recent(job: Job, replicas: Replicas, timer: Timer) -> list[Loss]:
    """The stored losses and those in sight, one for each replica, the latest first."""
    if job.recovery.trust_exit_zero or job.kind.is_elastic(job):
        return []
    now = timer.now
    # A pod that is no longer in sight has stopped by now.
    found = {
        loss.outcome.replica: Loss(loss.outcome, min(loss.stopped_at or now, now))
        for loss in job.state.losses
    }
    in_sight = (*_of_ended_pods(job, replicas, now), *_of_live_pods(job, replicas, now))
    for loss in (*_of_scale_down(job, replicas), *in_sight):
        if has_peers(job, loss.outcome):
            found[loss.outcome.replica] = loss
    return sorted(found.values(), key=lambda loss: loss.stopped_at or NEVER, reverse=True)


def has_peers(job: Job, outcome: Outcome) -> bool:
    """False for a lone replica that runs before or after the training."""
    role = job.roles.get(outcome.role)
    return not (role and role.rule.auxiliary and role.replicas == 1)


def unexpired(job: Job, lost: list[Loss], pods: Sequence[Pod], timer: Timer) -> tuple[Loss, ...]:
    """The losses to store. Only a pass that sees the peers still running can let one expire."""
    main = job.kind.main_container
    return tuple(
        loss
        for loss in lost[:MAX_STORED]
        if loss.stopped_at is None
        or not timer.passed(loss.stopped_at, SURVIVAL_SECONDS)
        # A sidecar can keep a pod running long after the exit that has to be judged.
        or any(not pod.ended and pod.final_exit(main) for pod in pods)
    )


def voided(
    state: JobState, exits: list[Outcome], suspects: list[Outcome]
) -> dict[Outcome, Outcome]:
    """Each exit 0 that is no result, with the loss that it followed."""
    # A stored loss was seen before any of these exits, and perhaps on another leader's clock.
    stored = {loss.outcome.replica for loss in state.losses}
    stored |= {state.cause.replica} if state.cause else set()
    pairs = {}
    for exit_ in exits:
        peers = (each for each in suspects if each.replica != exit_.replica)
        earlier = (each for each in peers if each.replica in stored or not exit_.seen_before(each))
        if loss := next(earlier, None):
            pairs[exit_] = loss
    return pairs


def launcher_echoes(job: Job, crashes: list[Outcome], lost: list[Loss]) -> dict[Outcome, Outcome]:
    """Each crash of a launcher that followed a disruption of one of its workers, with that loss.

    Which worker it lost decides whether mpirun exits with 0, so the two must cost the same.
    """
    if not (crashes and job.has_servers) or job.state.handling.scope is Scope.JOB:
        return {}
    launchers = {name for name, role in job.roles.items() if role.rule.launches}
    own = [each for each in crashes if each.role in launchers and not each.interrupted]
    return voided(job.state, own, [loss.outcome for loss in lost if loss.outcome.disruption])


def rerun(job: Job, exit_: Outcome, loss: Outcome, now: datetime) -> Restart:
    effect = f"So exit 0 of {exit_.pod} is no result, without {labels.TRUST_EXIT_ZERO}=true"
    if not exit_.succeeded:
        effect = f"That ended {exit_.pod} too"
    cause = f"{abridge(describe(loss), 250)}. {effect}"
    # A server's crash would repeat without limit if neither this nor its role were charged.
    role = job.roles.get(loss.role)
    return Restart(now, cause, not (loss.interrupted or (role and role.limits)), outcome=loss)


def _of_ended_pods(job: Job, replicas: Replicas, now: datetime) -> Iterator[Loss]:
    for end in replicas.ends:
        outcome, pod = end.outcome, end.pod
        main = outcome.main_exit
        is_loss = outcome.interrupted or (main and _kills_ranks(job.roles[outcome.role], main.code))
        if not is_loss or (pod and not _had_joined(pod, job.kind.main_container)):
            continue
        has_stopped = end.gone or (pod and pod.ended)
        stopped_at = (pod and pod.timeline.ended) or (now if has_stopped else None)
        is_news = not end.recorded and end.verdict.state is not ReplicaState.ABANDONED
        if is_news or stopped_at is None or now < after(stopped_at, SURVIVAL_SECONDS):
            yield Loss(outcome, stopped_at)


def _of_live_pods(job: Job, replicas: Replicas, now: datetime) -> Iterator[Loss]:
    """A peer can miss a pod that Kubernetes still shows as running."""
    main = job.kind.main_container
    for replica in replicas.all:
        if replica.state is not ReplicaState.RUNNING or (pod := replica.pod) is None:
            continue
        outcome = partial(outcome_of, pod, replica.role.name, replica.index, main)
        if pod.targeted:
            yield Loss(outcome())
        elif pod.node_is_lost:
            yield Loss(replace(outcome(), disruption=Disruption.NODE_LOST, reason="NodeLost"))
        elif replica.role.rule.duty is Duty.SERVER and (last := pod.main_status(main).last_exit):
            restarted_at = pod.time_of(last) or LONG_AGO
            is_recent = abs(now - restarted_at).total_seconds() < SURVIVAL_SECONDS
            if is_recent and _kills_ranks(replica.role, last.exit_code):
                yield Loss(outcome(), restarted_at)


def _of_scale_down(job: Job, replicas: Replicas) -> Iterator[Loss]:
    """To a job that is not elastic, a replica that is scaled away is lost like any other."""
    for pod in () if job.faults else replicas.unwanted:
        if pod.status.phase != "Running" or is_stale(job.state, pod.metadata.annotations.attempt):
            continue
        for role, index in slots(job, [pod.name]):
            # Until we have deleted the pod, every exit in sight came before its loss.
            seen_at = pod.timeline.deleted or NEVER
            outcome = replace(vanished(pod.name, role, index), reason="ScaledDown")
            yield Loss(replace(outcome, node=pod.spec.node_name, seen_at=seen_at))


def _kills_ranks(role: Role, exit_code: int) -> bool:
    """A launcher's ranks run inside its servers, so they die when one is killed."""
    return role.rule.duty is Duty.SERVER and exit_code == _SIGKILL_CODE


def _had_joined(pod: Pod, main_container: str | None) -> bool:
    """False if the pod's main container never started, so that no peer can have missed it."""
    exit_ = pod.main_status(main_container).last_exit
    if pod.status.phase == "Failed" and pod.status.container_statuses:
        return bool(exit_ and (exit_.started_at or exit_.reason != "ContainerStatusUnknown"))
    return (
        pod.status.phase != "Pending" or pod.main_status(main_container).state.running is not None
    )
