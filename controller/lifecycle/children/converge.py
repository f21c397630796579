"""The steps that give a job the children it should have, while it runs and while suspended."""

from functools import partial

from controller.api.children import Progress
from controller.api.objects import Child
from controller.api.roles import Duty
from controller.api.state import JobState
from controller.api.timer import Timer
from controller.kube.resources import BATCH_JOBS, PODS, SERVICES
from controller.lifecycle.children import attachments, barrier, gang, launcher, parking
from controller.lifecycle.children.pods import dry_run, marked_pod, marks_of
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Action, Create, Steps, deletions
from controller.lifecycle.replicas import RETRYING, Replicas
from controller.lifecycle.restarts.recent import may_replace


def run(
    seen: Observation, replicas: Replicas, progress: Progress, state: JobState, timer: Timer
) -> Steps:
    """The job has no faults and is under way. `state` is the one that is about to be stored."""
    job, steps = seen.job, Steps()
    # Failed pods stay until their cause is judged and their back-off is over, for their logs.
    may_retry = may_replace(state, timer) and state.cause is None
    own = [each for each in replicas.all if each.role.rule.duty is not Duty.LAUNCHER]
    wanted = {replica.name for replica in own}
    doomed = [pod for pod in replicas.unwanted if pod.name in seen.pods]
    steps.changes += barrier.signals(seen, state)
    steps.changes += parking.patches(seen, state, timer)
    if may_retry and state.restarting:
        kept = {**barrier.kept(seen, state), **parking.kept(seen, state, timer)}
        doomed = [pod for name, pod in seen.pods.items() if name not in kept]
        steps.changes += deletions(BATCH_JOBS, seen.owned(BATCH_JOBS).values())
    elif may_retry:
        doomed += (pod for pod in replicas.pods_in(*RETRYING) if pod.name in wanted)
    steps.changes += deletions(PODS, doomed)
    steps.changes += deletions(
        SERVICES, (s for s in replica_services(seen) if s.name not in wanted)
    )

    held_back = state.restarting or bool(seen.unavailable) or gang.is_unadmitted(seen)
    waiting = {name for name, role in job.roles.items() if replicas.awaited_by(role)}
    missing = {
        each.name
        for each in (own if may_retry and not held_back else ())
        if each.state is ReplicaState.MISSING
        and each.role.name not in waiting
        and each.index not in progress.succeeded.get(each.role.name, ())
    }
    attachments.keep(seen, progress, steps, new_pods=bool(missing))
    if held_back:
        return steps

    creations: list[Action] = []
    first_of_role: dict[str, Create] = {}
    services = seen.owned(SERVICES)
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
    if not seen.pods and (missing or (lead and not launcher.is_released(seen))):
        steps.checks += first_of_role.values()
        if lead and all(pod.ended for pod in seen.launcher_pods):
            steps.checks.append(dry_run(job, lead))
        later = (job.roles[name] for name in (*waiting, *replicas.later) if not state.ran)
        steps.previews += (dry_run(job, r) for r in later if r.replicas and r is not lead)
    launcher.keep(seen, replicas, state, may_retry, timer, steps)
    return steps


def tear_down(seen: Observation) -> Steps:
    """The job is suspended. Children that hold no resources stay."""
    steps = Steps()
    steps.changes += launcher.hold(seen)
    steps.changes += attachments.release(seen)
    steps.changes += deletions(PODS, seen.pods.values())
    steps.changes += deletions(SERVICES, replica_services(seen))
    job = seen.job
    if job.policy.suspend and not job.faults and job.kind.conventions.prepares_while_suspended:
        attachments.keep_while_suspended(seen, steps)
        if job.launcher_role and seen.launcher is None:
            steps.then([launcher.create(job, job.launcher_role, job.state, suspend=True)])
    return steps


def is_torn_down(seen: Observation) -> bool:
    """A job resumes only once its last run is gone, so that no old pod is taken for a result."""
    launcher_is_idle = not launcher.is_released(seen) and not launcher.has_ended(seen)
    pods_are_over = not seen.pods and all(p.ended and not p.terminating for p in seen.launcher_pods)
    return launcher_is_idle and pods_are_over and not attachments.release(seen)


def replica_services(seen: Observation) -> list[Child]:
    return list(seen.owned(SERVICES).values()) if seen.job.kind.has_replica_services else []
