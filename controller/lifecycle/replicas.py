"""Matches a job's pods to the replicas that its spec asks for, and judges each once per pass.

A launcher is a replica like any other. The one difference is that a Job creates its pods, so it
can have several at once: the present one, and those that failed before it.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace as evolve

from msgspec import Struct
from msgspec.structs import replace

from controller.api.cause import Outcome, Position, RootCause
from controller.api.job import Job
from controller.api.roles import ReplicaIndexes, Role
from controller.api.state import JobState, parse_indexes, unpack_counts
from controller.api.times import LONG_AGO
from controller.lifecycle.attempts import withheld
from controller.lifecycle.failure_policy import FailureAction, ReplicaState, action_on
from controller.lifecycle.outcome import outcome_of, vanished
from controller.lifecycle.roles import later_roles
from controller.lifecycle.snapshot import PodView, Snapshot

LIVE = (ReplicaState.PENDING, ReplicaState.RUNNING)
RETRYING = (ReplicaState.RETRY, ReplicaState.RETRY_FREE)


class Blame(Struct, frozen=True):
    """What logs, health checkers and other pods add to the pods' own account of their failures."""

    # By name, what is wrong with each unhealthy node.
    node_troubles: Mapping[str, str] = {}
    # The UIDs of the pods that exited with 0 after a crash.
    hidden: Collection[str] = ()
    # The root cause of the pods that failed last. Those are listed by UID, each with its rank's
    # own exit code if that is known.
    cause: RootCause | None = None
    failed: Mapping[str, int | None] = {}
    position: Position | None = None
    # By a launcher's role, which of its workers have yet to start.
    unstarted_workers: Mapping[str, str] = {}

    def applied_to(self, outcome: Outcome, uid: str = "") -> Outcome:
        if outcome.succeeded and outcome.main_exit and uid in self.hidden:
            hidden = replace(outcome.main_exit, hides_failure=True)
            outcome = replace(outcome, succeeded=False, main_exit=hidden)
        is_own_failure = not (outcome.interrupted or outcome.was_rejected)
        if uid in self.failed and outcome.failed_exits and is_own_failure:
            main = outcome.main_exit
            if main and main.failed:
                main = replace(main, rank_code=self.failed[uid])
            outcome = replace(
                outcome, main_exit=main, root_cause=self.cause, position=self.position
            )
        late = self.unstarted_workers.get(outcome.role)
        if late and is_own_failure and outcome.main_exit and outcome.main_exit.failed:
            outcome = replace(outcome, unstarted_workers=late)
        trouble = None if outcome.succeeded else self.node_troubles.get(outcome.blamed_node)
        return replace(outcome, node_trouble=trouble) if trouble else outcome


class Replica(Struct, frozen=True):
    role: Role
    index: int
    name: str
    pod: PodView | None
    state: ReplicaState

    @property
    def running_pod(self) -> PodView | None:
        return self.pod if self.state is ReplicaState.RUNNING else None

    @property
    def is_ready(self) -> bool:
        pod = self.running_pod
        return pod.ready if pod else self.state is ReplicaState.SUCCEEDED


class PodEnd(Struct, frozen=True):
    """A pod that has ended, or is being stopped."""

    outcome: Outcome
    action: FailureAction
    # None if we never saw its last version.
    pod: PodView | None = None
    # True if the stored state already accounts for it.
    recorded: bool = False

    @property
    def gone(self) -> bool:
        return self.pod is None or self.pod.gone


class Replicas(Struct):
    all: list[Replica] = []
    # The roles whose turn has not come, and whose replicas are therefore not in `all`.
    later: Collection[str] = ()
    # Pods that the spec no longer asks for, pods of an earlier attempt, and unfit pods.
    unwanted: list[PodView] = []
    # All but those of the replicas whose result is already stored.
    ends: list[PodEnd] = []
    blame: Blame = Blame()

    def pods_in(self, *states: ReplicaState) -> list[PodView]:
        return [each.pod for each in self.all if each.pod and each.state in states]

    def new_ends(self, *states: ReplicaState) -> list[PodEnd]:
        return [end for end in self.ends if not end.recorded and end.action.state in states]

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

    @property
    def not_started(self) -> list[str]:
        started = (ReplicaState.RUNNING, ReplicaState.SUCCEEDED)
        return [replica.name for replica in self.all if replica.state not in started]


def match_replicas(snapshot: Snapshot, blame: Blame, unfit: Collection[str] = ()) -> Replicas:
    """`unfit` has the UIDs of pods that no peer has met, and that are replaced at no charge."""
    job, state, everyone = snapshot.job, snapshot.job.state, snapshot.known_pods
    counted = dict.fromkeys(state.run.counted_pods, 1)
    recorded, _ = unpack_counts(counted, state.run.more_counted_pods, everyone)
    by_replica: dict[str, list[PodView]] = defaultdict(list)
    for pod in everyone:
        by_replica[pod.replica].append(pod)
    replicas = Replicas(later=later_roles(job), blame=blame)

    def judge(role: Role, pod: PodView, settled: ReplicaState | None) -> ReplicaState:
        """`settled` is the replica's stored result, if it has one."""
        is_live = not (pod.has_ended or pod.terminating or pod.gone)
        if pod.is_stale or (is_live and pod.uid in unfit and not settled):
            replicas.unwanted += [] if pod.gone else [pod]
            return ReplicaState.TERMINATING
        if settled:
            return settled
        if is_live:
            return ReplicaState.RUNNING if pod.phase == "Running" else ReplicaState.PENDING
        outcome, is_recorded = blame.applied_to(outcome_of(pod), pod.uid), pod.uid in recorded
        action = action_on(job, role, outcome)
        if is_recorded and action.state not in RETRYING:
            action = FailureAction(ReplicaState.RETRY_FREE)  # Its status was rewritten since.
        replicas.ends.append(PodEnd(outcome, action, pod, is_recorded))
        is_final = action.state in (ReplicaState.SUCCEEDED, ReplicaState.FAILED)
        return ReplicaState.TERMINATING if pod.terminating and not is_final else action.state

    for role in (role for role in job.roles.values() if role.name not in replicas.later):
        succeeded = parse_indexes(state.attempt.succeeded.get(role.name, ""))
        abandoned = parse_indexes(state.attempt.abandoned.get(role.name, ""))
        is_confirmed = not (state.confirming and state.confirming.exit.role == role.name)
        if role.success_rules and is_confirmed and role.is_completed_by(succeeded):
            succeeded = set(range(role.replicas))
        were_live = parse_indexes(state.attempt.live.get(role.name, ""))
        for index, name in enumerate(job.pod_names(role.name)):
            pods, settled = by_replica.pop(name, []), None
            if index in succeeded or index in abandoned:
                settled = ReplicaState.SUCCEEDED if index in succeeded else ReplicaState.ABANDONED
            present, found = None, ReplicaState.MISSING
            for pod in sorted(pods, key=_recency) if len(pods) > 1 else pods:
                of_pod = judge(role, pod, settled)
                if not pod.gone:
                    present, found = pod, of_pod
            if settled:
                found = settled
            elif index in were_live and all(pod.uid in recorded for pod in pods):
                outcome = vanished(name, role.name, index)
                replicas.ends.append(PodEnd(outcome, action_on(job, role, outcome)))
            replicas.all.append(Replica(role, index, name, present, found))
    replicas.unwanted += (pod for pods in by_replica.values() for pod in pods if not pod.gone)
    return replicas


def _recency(pod: PodView) -> tuple[object, ...]:
    is_spent = pod.terminating or pod.phase == "Failed"
    return not is_spent, pod.metadata.creation_timestamp or LONG_AGO


def indexes_of(snapshot: Snapshot, replicas: Replicas, state: JobState) -> ReplicaIndexes:
    """The results are taken from `state`, which holds only the exits that are true results."""
    # Argo and Kubeflow Pipelines take the count of succeeded replicas for the job's success.
    done = withheld(state.attempt.succeeded, state.confirming)
    running = replicas.indexes_in(ReplicaState.RUNNING)
    return evolve(with_results(snapshot.job, done), running=running, pods=snapshot.pods.keys())


def with_results(job: Job, done: Mapping[str, Collection[int]]) -> ReplicaIndexes:
    roles = (role for name, role in job.roles.items() if role.replicas and name in done)
    complete = {r.name: range(r.replicas) for r in roles if r.is_completed_by(done[r.name])}
    return ReplicaIndexes(succeeded={**done, **complete}, complete=complete.keys())
