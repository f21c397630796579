"""Under a ResourceQuota, holds back a job's pods until all that it needs in order to run fit."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from controller.api.cause import Block, Cause, Hint
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.roles import RoleType
from controller.api.state import JobState
from controller.api.status import Phase
from controller.api.times import LONG_AGO, after
from controller.kube.resources import BATCH_JOBS, PODS, SERVICES
from controller.lifecycle.children.pods import build_pod
from controller.lifecycle.children.stopping import lasting_refusal
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.plan import Action, Create, Delete, Plan, Steps
from controller.lifecycle.replicas import LIVE, Replica, Replicas
from controller.lifecycle.roles import kept_results, later_roles
from controller.lifecycle.snapshot import Snapshot, by_role
from controller.quota import usage
from controller.quota.allocation import (
    Demand,
    QuotaView,
    Rank,
    Share,
    age_of,
    allocate,
    describe_share,
)
from controller.quota.usage import Amounts, Usage

# A quota's status follows a pod's end by a moment, so a job that has started may be short briefly.
_LAG_SECONDS = 2
# A job that is only partly there gives its pods back after being short for this long.
_GIVE_BACK_SECONDS = 10
# Pods that have run for longer may be doing useful work without the rest, and are left alone.
_YOUNG_SECONDS = 300

_NEEDS_NO_POD = (*LIVE, ReplicaState.SUCCEEDED, ReplicaState.ABANDONED)
# The role of a pod, or the resource of any other child.
_Sort = TypeVar("_Sort")


def admit(snapshot: Snapshot, replicas: Replicas, plan: Plan) -> Cause | None:
    """Sets the plan's demand, takes out the steps that have to wait for room, and says why."""
    job, view, refusal = snapshot.job, snapshot.facts.quota, lasting_refusal(snapshot.facts)
    # A job that the API server refuses for another reason must not reserve room.
    if view is None or (refusal and snapshot.now < refusal.retry_at and not snapshot.pods):
        return None
    costs = _costs(job, view)
    needed, extras = _lacking(job, replicas, plan.state)
    demand = _demand(snapshot, view, plan, costs, needed, extras)
    everyone = [*view.others, demand]
    share = allocate(view.quotas, everyone).get(demand.job, Share())
    lacks = describe_share(share, demand, view.quotas, everyone)
    plan.demand = demand = _settled(snapshot, view, demand, share, lacks)

    steps = plan.steps
    steps.checks = [replace(check, cost=costs.get(check.role)) for check in steps.checks]
    if not lacks:
        return None
    hint = Hint.NEVER_FITS if any(each.hopeless for each in share.shortages) else None
    cause = Cause(Block.QUOTA_EXCEEDED, lacks, hint)
    if demand.rank is Rank.WAITING:
        # A waiting job creates nothing. One round of dry runs finds a pod that can never run.
        is_due = view.may_check and not demand.checked and not plan.state.lifetime.ran
        previews = [*steps.checks, *steps.previews] if is_due else []
        plan.steps = Steps(steps.changes, steps.sources, previews=previews)
        plan.demand = replace(demand, checked=demand.checked or view.may_check)
        return cause
    withheld = (*needed, *extras) if share.shortages else extras[share.extras :]
    _withhold(steps, {replica.name for replica in withheld})
    # An extra replica's old pod is going, and leaves its room to the new one.
    is_passing = not share.shortages and any(replica.pod for replica in extras)
    since = demand.short_since or snapshot.now
    return cause if not is_passing and snapshot.timer.passed(since, _LAG_SECONDS) else None


def holding(snapshot: Snapshot) -> Demand | None:
    """The demand of a job that asks for nothing. Others are told what its pods still hold."""
    job, view = snapshot.job, snapshot.facts.quota
    if view is None or job.faults or all(pod.ended for pod in snapshot.all_pods):
        return None
    return _held_by(snapshot, view, _costs(job, view))


def why_give_back(snapshot: Snapshot, state: JobState) -> str:
    """Something else took the room while the job's pods were being created. Empty otherwise."""
    previous = snapshot.facts.quota.previous if snapshot.facts.quota else None
    if previous is None or previous.short_since is None or previous.rank is not Rank.STARTED:
        return ""
    live = [pod for pod in snapshot.all_pods if not pod.has_ended and not pod.terminating]
    was_whole = state.lifetime.ran and not state.run.starting_again
    if was_whole or not (live and previous.needed) or any(_has_run_long(p, snapshot) for p in live):
        return ""
    is_due = snapshot.timer.passed(previous.short_since, _GIVE_BACK_SECONDS)
    return f"only some fitted the quota. {previous.lacks}" if is_due else ""


def _costs(job: Job, view: QuotaView) -> dict[str, Usage]:
    """By role."""
    return {
        name: view.measured.get(name)
        or usage.of_pod(build_pod(job, role, 0), view.limit_ranges, job.devices)
        for name, role in job.roles.items()
        if role.replicas
    }


def _lacking(job: Job, replicas: Replicas, state: JobState) -> tuple[list[Replica], list[Replica]]:
    """The replicas that will need a new pod: those that the job needs, and those it can use."""
    kept = kept_results(job)
    unfinished = (replica for replica in replicas.all if replica.role.name not in kept)
    lacking = [r for r in unfinished if state.restarting or r.state not in _NEEDS_NO_POD]
    numbers = Counter(replica.role.name for replica in lacking)
    to_minimum = {
        name: job.kind.min_replicas(job, role) - role.replicas + numbers[name]
        for name, role in job.roles.items()
    }
    needed, extras = list[Replica](), list[Replica]()
    for replica in lacking:
        (needed if to_minimum[replica.role.name] > 0 else extras).append(replica)
        to_minimum[replica.role.name] -= 1
    return needed, extras


def _demand(
    snapshot: Snapshot,
    view: QuotaView,
    plan: Plan,
    costs: Mapping[str, Usage],
    needed: list[Replica],
    extras: list[Replica],
) -> Demand:
    job, state, steps = snapshot.job, plan.state, plan.steps

    def of_pods(roles: Iterable[str]) -> Amounts:
        return _charge(view, costs, Counter(roles))

    def of_objects(names: set[str]) -> Amounts:
        created = Counter(each.resource for each in objects if each.name in names)
        return _charge(view, {each: usage.of_object(each) for each in created}, created)

    resting = {*later_roles(job), *kept_results(job)}
    actions = chain(steps.prerequisites, *steps.stages)
    objects = [each for each in actions if isinstance(each, Create) and each.resource != PODS]
    objects = [each for each in objects if not each.unless_present and each.resource != BATCH_JOBS]
    if snapshot.launcher is None:
        # The launcher's Job may be created long after the workers, so its room is reserved now.
        launchers = (each for each in needed if each.role.rule.type is RoleType.LAUNCHER)
        objects += (Create(BATCH_JOBS, each.name, dict) for each in launchers)
    of_needed = {each.name for each in objects} - {each.name for each in extras}
    present = (role for role in job.roles.values() if role.name not in resting)
    minimum = {role.name: job.kind.min_replicas(job, role) for role in present}

    previous = view.previous
    has_started = (
        any(not pod.ended for pod in snapshot.all_pods)
        or state.restarting
        or any(map(job.status.holds, (Phase.RUNNING, Phase.RESTARTING)))
        or (previous is not None and previous.rank is not Rank.WAITING and bool(snapshot.pods))
    )
    rank = Rank.STARTED if has_started else Rank.WAITING
    return replace(
        _held_by(snapshot, view, costs),
        rank=Rank.STARTING if previous and previous.rank is Rank.STARTING else rank,
        needed=of_pods(r.role.name for r in needed) + of_objects(of_needed if needed else set()),
        returning=of_pods(r.role.name for r in needed if r.pod and not r.pod.ended),
        minimum=_charge(view, costs, minimum),
        extras=len(extras),
        extra=of_pods(r.role.name for r in extras[:1]) + of_objects({r.name for r in extras[:1]}),
        restarting=state.restarting or job.status.holds(Phase.RESTARTING),
        has_started=has_started,
    )


def _held_by(snapshot: Snapshot, view: QuotaView, costs: Mapping[str, Usage]) -> Demand:
    job = snapshot.job
    held = _charge(view, costs, by_role(pod for pod in snapshot.all_pods if not pod.ended))
    return Demand(f"{job.kind.name} {job.name}", age_of(job.metadata), held=held)


def _charge(view: QuotaView, costs: Mapping[_Sort, Usage], numbers: Mapping[_Sort, int]) -> Amounts:
    """What so many of each sort cost together."""
    known = (sort for sort in numbers if sort in costs)
    charges = (usage.times(usage.charge(costs[s], view.quotas), numbers[s]) for s in known)
    return sum(charges, Counter())


def _settled(
    snapshot: Snapshot, view: QuotaView, demand: Demand, share: Share, lacks: str
) -> Demand:
    """The demand as other jobs are to see it after this pass."""
    previous, generation = view.previous, snapshot.job.metadata.generation
    rank = Rank.STARTED if demand.has_started or not share.shortages else Rank.WAITING
    if not share.shortages and (demand.needed or share.extras):
        rank = Rank.STARTING
    # A job that now lacks its minimum has a new shortage, even if it has long lacked room to grow.
    is_same = previous is not None and bool(previous.needed) == bool(demand.needed)
    since = previous.short_since if previous and is_same else None
    return replace(
        demand,
        rank=rank,
        lacks=lacks,
        short_since=(since or snapshot.now) if lacks else None,
        generation=generation,
        checked=bool(previous and previous.checked and previous.generation == generation),
    )


def _withhold(steps: Steps, replica_names: set[str]) -> None:
    def stays(action: Action) -> bool:
        is_of_replica = action.resource in (PODS, SERVICES, BATCH_JOBS)
        return isinstance(action, Delete) or not (is_of_replica and action.name in replica_names)

    steps.checks = [check for check in steps.checks if stays(check)]
    steps.stages = list(filter(None, (list(filter(stays, stage)) for stage in steps.stages)))


def _has_run_long(pod: Pod, snapshot: Snapshot) -> bool:
    created = pod.metadata.creation_timestamp or LONG_AGO
    return pod.status.phase == "Running" and after(created, _YOUNG_SECONDS) < snapshot.now
