"""Counts the container restarts that kubelets do without us."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from controller.api import pod_counts
from controller.api.pod import number_in
from controller.api.roles import Duty
from controller.api.state import CountsByIndex, Restart
from controller.diagnosis.wording import describe
from controller.lifecycle.attempts import is_stale
from controller.lifecycle.observation import Observation
from controller.lifecycle.outcome import outcome_of_restart
from controller.lifecycle.replicas import Replicas, replica_name


@dataclass(frozen=True, slots=True)
class Counts:
    # The restarts of each pod that exists, ready to store.
    by_uid: dict[str, int]
    by_index: CountsByIndex
    # The sums for the pods that exist, and for those that have gone since the state was stored.
    present: int
    departed: int
    # How many are new, by role, and the latest of each pod that has new ones.
    added: Counter[str]
    restarts: list[Restart]


def count(seen: Observation, replicas: Replicas, excused: Collection[str] = ()) -> Counts:
    """New restarts of the pods named in `excused` are left out."""
    job, state = seen.job, seen.job.state
    present = seen.all_pods
    pods = [*seen.departed, *present]
    counts, departed = pod_counts.unpack(state.restarts, state.more_restarts, pods)
    restarted = [pod for pod in pods if any(status.restart_count for status in pod.all_statuses)]
    by_name = {replica.name: replica for replica in replicas.all} if restarted else {}
    wait = job.kind.master_wait(job)
    exempt = wait.containers if wait else ()

    added, restarts = Counter[str](), []
    for pod in restarted:
        replica = by_name.get(replica_name(pod))
        if replica is None or pod.name in excused:
            continue
        # A pod of an earlier attempt may have restarted while it was being stopped.
        if is_stale(state, pod.metadata.annotations.attempt):
            continue
        if replica.role.rule.duty is Duty.SERVER and not replica.role.limits:
            continue
        number = sum(status.restart_count for status in pod.statuses if status.name not in exempt)
        number -= number_in(pod.metadata.annotations.free_restarts) or 0
        # Under Never too: a container's own restart rules can override the pod's policy.
        if number > counts.get(pod.uid, 0):
            added[replica.role.name] += number - counts.get(pod.uid, 0)
            counts[pod.uid] = number
            outcome = outcome_of_restart(
                pod, replica.role.name, replica.index, job.kind.main_container
            )
            outcome = seen.with_node_health(seen.blame.applied_to(outcome, pod))
            restarts.append(Restart(seen.now, describe(outcome), charged=True, outcome=outcome))
    kept = [(pod, counts[pod.uid]) for pod in present if pod.uid in counts]
    departed += sum(counts.get(pod.uid, 0) for pod in seen.departed)
    return Counts(*pod_counts.pack(kept), sum(n for _, n in kept), departed, added, restarts)
