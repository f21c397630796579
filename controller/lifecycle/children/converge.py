"""The steps that give a job the children it should have: under way, suspended or finished."""

from collections.abc import Collection
from datetime import datetime
from functools import partial
from itertools import chain

from controller.agent.injection import config_map, config_map_name
from controller.api.cause import Failure
from controller.api.job import CleanPodPolicy, Job
from controller.api.roles import ReplicaIndexes, RoleType
from controller.api.state import JobState
from controller.api.status import Phase
from controller.api.times import Timer
from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, PODS, SERVICES
from controller.lifecycle.attempts import may_replace
from controller.lifecycle.children import attachments, barrier, launcher, parking
from controller.lifecycle.children.pods import dry_run, marked_pod, marks_of
from controller.lifecycle.children.stopping import stop
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.plan import Action, Create, Delete, Patch, Steps, deletions
from controller.lifecycle.replicas import RETRYING, Replicas
from controller.lifecycle.snapshot import Snapshot

_FAILURES_THAT_STOP_ALL = frozenset(Failure) - {Failure.REPLICA_FAILED}


def run(snapshot: Snapshot, replicas: Replicas, indexes: ReplicaIndexes, state: JobState) -> Steps:
    """The job has no faults and is under way. `state` is the one that is about to be stored."""
    job, facts, steps = snapshot.job, snapshot.facts, Steps()
    # Failed pods stay until their cause is judged and their back-off is over, for their logs.
    may_retry = may_replace(state, snapshot.timer) and state.settling is None
    own = [each for each in replicas.all if each.role.rule.type is not RoleType.LAUNCHER]
    wanted = {replica.name for replica in own}
    doomed = [pod for pod in replicas.unwanted if pod.name in snapshot.pods]
    # A role that is complete by one of its success rules has no use for its other pods.
    spare = (r.pod for r in own if r.role.success_rules and r.state is ReplicaState.SUCCEEDED)
    doomed += (pod for pod in spare if pod and not pod.has_ended)
    steps.changes += barrier.signals(snapshot, state)
    steps.changes += parking.patches(snapshot, state)
    if may_retry and state.restarting:
        parked = parking.kept(job, snapshot.pods, state, snapshot.timer)
        kept = {pod.name for pod in barrier.kept(job, snapshot.pods, state) + parked}
        doomed = [pod for name, pod in snapshot.pods.items() if name not in kept]
        steps.changes += deletions(BATCH_JOBS, snapshot.owned(BATCH_JOBS).values())
    elif may_retry:
        doomed += (pod for pod in replicas.pods_in(*RETRYING) if pod.name in wanted)
    steps.changes += deletions(PODS, doomed)
    steps.changes += _service_deletions(snapshot, keeping=wanted)

    held_back = state.restarting or facts.unavailable or attachments.is_unadmitted(job, facts)
    waiting = {name for name, role in job.roles.items() if replicas.awaited_by(role)}
    missing = {
        each.name
        for each in (own if may_retry and not held_back else ())
        if each.state is ReplicaState.MISSING
        and each.role.name not in waiting
        and each.index not in indexes.succeeded.get(each.role.name, ())
    }
    attachments.keep(snapshot, indexes, steps, new_pods=bool(missing))
    if held_back:
        return steps

    creations: list[Action] = []
    first_of_role: dict[str, Create] = {}
    services = snapshot.owned(SERVICES)
    roles = job.roles.items() if missing else ()
    marks = {name: marks_of(job, role) for name, role in roles if role.replicas}
    for replica in own:
        role, index, name = replica.role, replica.index, replica.name
        if name in missing:
            body = partial(marked_pod, job, role, index, marks[role.name])
            create = Create(PODS, name, body, role=role.name)
            creations.append(create)
            first_of_role.setdefault(role.name, create)
        if job.kind.has_replica_services and name not in services:
            service = partial(job.kind.replica_service, job, role, index)
            creations.append(Create(SERVICES, name, service))
    steps.then(creations)

    # Every role gets a dry run before the first pod, so that one bad role never leaves the
    # others holding GPUs.
    lead = job.launcher_role
    if not snapshot.pods and (missing or (lead and not launcher.is_released(snapshot))):
        steps.checks += first_of_role.values()
        if lead and all(pod.has_ended for pod in snapshot.launcher_pods):
            steps.checks.append(dry_run(job, lead))
        later = (job.roles[name] for name in (*waiting, *replicas.later) if not state.lifetime.ran)
        steps.previews += (dry_run(job, r) for r in later if r.replicas and r is not lead)
    launcher.keep(snapshot, replicas, state, may_retry, steps)
    return steps


def provide_agent_files(job: Job, steps: Steps) -> None:
    """No watch shows the agent's ConfigMap, so it is looked for whenever a pod will need it."""
    actions = chain(*steps.stages) if job.state.run.handling.agent else ()
    if any(action.resource in (PODS, BATCH_JOBS) for action in actions):
        body = partial(config_map, job)
        create = Create(CONFIG_MAPS, config_map_name(job), body, unless_present=True, owned=False)
        steps.stages.insert(0, [create])


def tear_down(snapshot: Snapshot) -> Steps:
    """The job is suspended. Children that hold no resources stay."""
    steps = Steps()
    steps.changes += launcher.hold(snapshot)
    steps.changes += attachments.release(snapshot)
    steps.changes += deletions(PODS, snapshot.pods.values())
    steps.changes += _service_deletions(snapshot)
    job = snapshot.job
    if job.policy.suspend and not job.faults and job.kind.conventions.prepares_while_suspended:
        attachments.keep_while_suspended(snapshot, steps)
        if job.launcher_role and snapshot.launcher is None:
            steps.then([launcher.create(job, job.launcher_role, suspend=True)])
    return steps


def is_torn_down(snapshot: Snapshot) -> bool:
    """A job resumes only once its last run is gone, so that no old pod is taken for a result."""
    launcher_is_idle = not launcher.is_released(snapshot) and not launcher.has_ended(snapshot)
    has_pods = snapshot.pods or any(p.terminating or not p.ended for p in snapshot.launcher_pods)
    return launcher_is_idle and not has_pods and not attachments.release(snapshot)


def _service_deletions(snapshot: Snapshot, keeping: Collection[str] = ()) -> list[Delete]:
    """For the Services that are named after replicas."""
    services = snapshot.owned(SERVICES) if snapshot.job.kind.has_replica_services else {}
    return deletions(SERVICES, (each for name, each in services.items() if name not in keeping))


def clean_up(snapshot: Snapshot, ended_at: datetime) -> Steps:
    job, steps = snapshot.job, Steps()
    policy = job.policy.clean_pod_policy
    failed = job.status.holding(Phase.FAILED)
    stop_all = job.has_given_up or bool(failed and failed.reason in _FAILURES_THAT_STOP_ALL)
    conventions = job.kind.conventions
    if job.is_cancelled:
        stop_all, policy = True, CleanPodPolicy.NONE
    elif conventions.stops_pods_at_end:
        stop_all = failed is not None
        policy = CleanPodPolicy.NONE if stop_all else CleanPodPolicy.RUNNING
    steps.changes += attachments.release(snapshot)
    has_ttl = conventions.ttl_deletes or (snapshot.launcher and not snapshot.launcher.ended)
    expired = bool(has_ttl) and has_expired(job, ended_at, snapshot.timer)
    if conventions.ttl_deletes and expired:
        for resource in conventions.ttl_deletes:
            steps.changes += deletions(resource, snapshot.owned(resource).values())
        return steps
    if snapshot.launcher and not snapshot.launcher.terminating:
        steps.changes += launcher.retire(snapshot, snapshot.launcher, policy, expired)

    kept = set()
    for pod in snapshot.pods.values():
        if pod.terminating:
            continue
        action: Patch | Delete | None = None
        if policy is CleanPodPolicy.ALL or (policy is CleanPodPolicy.RUNNING and not pod.has_ended):
            action = Delete(PODS, pod)
        elif not pod.has_ended and (stop_all or pod.status.phase == "Pending"):
            # A pod that starts after the end would take its GPUs and wait for peers for ever.
            action = stop(snapshot, pod)
        elif pod.has_ended and not pod.ended:
            action = stop(snapshot, pod)  # Its agent waits for an attempt that never comes.
        if action:
            steps.changes.append(action)
        if not isinstance(action, Delete):
            kept.add(pod.name)
    steps.changes += _service_deletions(snapshot, keeping=kept)
    return steps


def has_expired(job: Job, ended_at: datetime, timer: Timer) -> bool:
    """True if the TTL is up. It waits while `suspend` is set, as Kubeflow's does."""
    ttl = job.policy.ttl_seconds_after_finished
    return ttl is not None and not job.policy.suspend and timer.passed(ended_at, ttl)
