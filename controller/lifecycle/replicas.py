"""Matches a job's pods to the replicas that its spec asks for, once per pass.

A launcher is a replica like any other. The one difference is that a Job creates its pods, so it
can have several at once: the present one, and those that failed before it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import msgspec

from controller.api import pod_counts
from controller.api.children import Progress
from controller.api.job import Job
from controller.api.limits import MAX_REPLICAS
from controller.api.outcome import Outcome
from controller.api.pod import Pod
from controller.api.roles import Role
from controller.api.state import parse_indexes
from controller.api.times import LONG_AGO
from controller.lifecycle.attempts import is_stale
from controller.lifecycle.failure_policy import ReplicaState, Verdict, verdict_on
from controller.lifecycle.observation import Observation
from controller.lifecycle.order import later_roles
from controller.lifecycle.outcome import outcome_of, vanished

LIVE = (ReplicaState.PENDING, ReplicaState.RUNNING)
RETRYING = (ReplicaState.RETRY, ReplicaState.RETRY_FREE)


@dataclass(frozen=True, slots=True)
class Replica:
    role: Role
    index: int
    name: str
    pod: Pod | None
    state: ReplicaState

    @property
    def is_ready(self) -> bool:
        is_up = self.state is ReplicaState.RUNNING and self.pod is not None and self.pod.ready
        return is_up or self.state is ReplicaState.SUCCEEDED


@dataclass(frozen=True, slots=True)
class PodEnd:
    """A pod that has ended, or is being stopped."""

    outcome: Outcome
    verdict: Verdict
    # None if we never saw its last version.
    pod: Pod | None = None
    gone: bool = True
    # True if the stored state already accounts for it.
    recorded: bool = False


@dataclass(slots=True)
class Replicas:
    all: list[Replica] = field(default_factory=list)
    # The roles whose turn has not come, and whose replicas are therefore not in `all`.
    later: Collection[str] = ()
    # Pods that the spec no longer asks for, and pods of an earlier attempt.
    unwanted: list[Pod] = field(default_factory=list)
    # All but the successes that are already stored.
    ends: list[PodEnd] = field(default_factory=list)

    def pods_in(self, *states: ReplicaState) -> list[Pod]:
        return [each.pod for each in self.all if each.pod and each.state in states]

    def new_ends(self, *states: ReplicaState) -> list[PodEnd]:
        return [end for end in self.ends if not end.recorded and end.verdict.state in states]

    def awaited_by(self, role: Role) -> list[Replica]:
        """The replicas that have to be Ready before that role gets a pod, and are not."""
        names = {each.role for each in role.after}
        return [r for r in (self.all if names else ()) if r.role.name in names and not r.is_ready]

    def indexes_in(self, *states: ReplicaState) -> dict[str, list[int]]:
        indexes: dict[str, list[int]] = defaultdict(list)
        for replica in self.all:
            if replica.state in states:
                indexes[replica.role.name].append(replica.index)
        return dict(indexes)


def match_replicas(seen: Observation) -> Replicas:
    job, state = seen.job, seen.job.state
    everyone = [*seen.departed, *seen.all_pods]
    retiring = dict.fromkeys(state.retiring, 1)
    recorded, _ = pod_counts.unpack(retiring, state.more_retiring, everyone)
    gone = {pod.uid for pod in seen.departed}
    by_replica: dict[str, list[Pod]] = defaultdict(list)
    for pod in everyone:
        by_replica[replica_name(pod)].append(pod)

    replicas = Replicas(later=later_roles(job))
    for role in (role for role in job.roles.values() if role.name not in replicas.later):
        succeeded = parse_indexes(state.succeeded.get(role.name, ""))
        were_live = parse_indexes(state.live.get(role.name, ""))
        for index in range(role.replicas):
            name = job.pod_name(role.name, index)
            pods = by_replica.pop(name, [])
            replica = Replica(role, index, name, None, ReplicaState.MISSING)
            for pod in sorted(pods, key=_recency) if len(pods) > 1 else pods:
                is_gone = pod.uid in gone
                if is_stale(state, pod.metadata.annotations.attempt):
                    replicas.unwanted += [] if is_gone else [pod]
                    pod_state = ReplicaState.TERMINATING
                elif index in succeeded:
                    pod_state = ReplicaState.SUCCEEDED
                else:
                    pod_state = _judge(seen, replica, pod, is_gone, pod.uid in recorded, replicas)
                if not is_gone:
                    replica = Replica(role, index, name, pod, pod_state)
            if index in succeeded:
                replica = replace(replica, state=ReplicaState.SUCCEEDED)
            elif index in were_live and all(pod.uid in recorded for pod in pods):
                outcome = vanished(name, role.name, index)
                replicas.ends.append(PodEnd(outcome, verdict_on(job, role, outcome)))
            replicas.all.append(replica)
    replicas.unwanted += (p for pods in by_replica.values() for p in pods if p.uid not in gone)
    return replicas


def _judge(
    seen: Observation, replica: Replica, pod: Pod, gone: bool, recorded: bool, replicas: Replicas
) -> ReplicaState:
    """Returns the state of one of the replica's pods, and adds its outcome to `replicas`."""
    if not (pod.ended or pod.terminating or gone):
        return ReplicaState.RUNNING if pod.status.phase == "Running" else ReplicaState.PENDING
    job = seen.job
    outcome = outcome_of(pod, replica.role.name, replica.index, job.kind.main_container, gone=gone)
    if outcome.succeeded and outcome.main_exit and pod.uid in seen.hidden_failures:
        hidden = msgspec.structs.replace(outcome.main_exit, hides_failure=True)
        outcome = msgspec.structs.replace(outcome, succeeded=False, main_exit=hidden)
    outcome = seen.with_node_health(seen.blame.applied_to(outcome, pod))
    verdict = verdict_on(job, replica.role, outcome)
    if recorded and verdict.state not in RETRYING:
        verdict = Verdict(ReplicaState.RETRY_FREE)  # Its status was rewritten after we judged it.
    replicas.ends.append(PodEnd(outcome, verdict, pod, gone, recorded))
    is_final = verdict.state in (ReplicaState.SUCCEEDED, ReplicaState.FAILED)
    return ReplicaState.TERMINATING if pod.terminating and not is_final else verdict.state


def replica_name(pod: Pod) -> str:
    return pod.owner.name if pod.owner.kind == "Job" else pod.name


def _recency(pod: Pod) -> tuple[object, ...]:
    is_spent = pod.terminating or pod.status.phase == "Failed"
    return not is_spent, pod.metadata.creation_timestamp or LONG_AGO


def progress_of(seen: Observation, replicas: Replicas, succeeded: Mapping[str, str]) -> Progress:
    """`succeeded` is from the stored state, which holds only the exits that are true results."""
    done = {name: parse_indexes(text) for name, text in succeeded.items()}
    running = Progress(replicas.indexes_in(ReplicaState.RUNNING), pods=seen.pods.keys())
    return with_results(seen.job, running, done)


def with_results(job: Job, progress: Progress, done: Mapping[str, Collection[int]]) -> Progress:
    complete = [name for name, each in done.items() if 0 < job.replicas(name) == len(each)]
    return replace(progress, succeeded=done, complete=complete)


def with_roles_of_pods(seen: Observation) -> Observation:
    """After a bad edit, takes from the children whatever the spec no longer tells of its roles."""
    job = seen.job
    spans: Counter[str] = Counter()
    for name, index in slots(job, [*seen.pods, *([seen.launcher.name] if seen.launcher else [])]):
        spans[name] = max(spans[name], index + 1)
    roles = dict(job.roles)
    for name, span in spans.items():
        known = roles.get(name)
        if known is None and (rule := job.kind.role_rule(name)):
            roles[name] = Role(rule, "", span, rule.restart_policy, {})
        elif known and not (known.replicas_valid and known.replicas):
            roles[name] = replace(known, replicas=span)
    return replace(seen, job=replace(job, roles=roles))


def slots(job: Job, replica_names: Iterable[str]) -> Iterator[tuple[str, int]]:
    """The role and index that each name stands for. Labels can be edited; names cannot."""
    return filter(None, map(slot_finder(job), replica_names))


def with_roles(job: Job, pods: Iterable[Pod]) -> Iterator[tuple[Pod, str]]:
    """Leaves out a pod whose name is that of no replica."""
    slot_of = slot_finder(job)
    return ((pod, slot[0]) for pod in pods if (slot := slot_of(replica_name(pod))))


def slot_finder(job: Job) -> Callable[[str], tuple[str, int] | None]:
    role_names = {rule.name.lower(): rule.name for rule in job.kind.role_rules}
    known = (*job.status.replica_statuses, *job.state.live, *job.state.succeeded, *job.roles)
    role_names |= {name.lower(): name for name in known}

    def slot_of(name: str) -> tuple[str, int] | None:
        suffix = name[len(job.metadata.name) + 1 :]
        stem, _, digits = suffix.rpartition("-")
        if digits.isdecimal() and stem in role_names and int(digits) < MAX_REPLICAS:
            return role_names[stem], int(digits)
        return (role_names[suffix], 0) if suffix in role_names else None

    return slot_of


def by_role(job: Job, pods: Iterable[Pod]) -> Counter[str]:
    return Counter(role_name for role_name, _ in slots(job, map(replica_name, pods)))
