"""Finds the workers that an MPI launcher could not have reached, because they have not started.

Its own exit seldom shows that, and the workers' pods are deleted when the job fails.
"""

from controller.api.cause import Incident, Outcome
from controller.api.job import Job
from controller.api.roles import Role
from controller.api.state import RestartScope
from controller.api.text import name_some
from controller.api.times import Timer
from controller.diagnosis.pods import Setting, why_stuck
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.replicas import Replicas
from controller.lifecycle.snapshot import Snapshot


def unstarted_workers(snapshot: Snapshot) -> dict[str, str]:
    """By the launcher's role, what to add to its failure. Empty once all workers have started."""
    job, state = snapshot.job, snapshot.job.state
    launchers = [name for name, role in job.roles.items() if role.rule.launches]
    if not launchers or (state.lifetime.ran and not state.run.starting_again):
        return {}
    current = (pod for pod in snapshot.known_pods if not pod.is_stale)
    started = {pod.replica for pod in current if pod.main.state.running or pod.main.last_exit}
    # The new pod of a worker that has crashed or was lost has not started either.
    alone = (each for each in state.lifetime.recent_restarts if each.scope is RestartScope.POD)
    started |= {each.outcome.pod for each in alone if each.outcome and each.outcome.main_exit}
    workers = [name for role in _worker_roles(job) for name in job.pod_names(role.name)]
    if not (late := [name for name in workers if name not in started]):
        return {}
    some = f"{len(late)} of {len(workers)} workers had not started: {name_some(late)}"
    return dict.fromkeys(launchers, "No worker had started" if late == workers else some)


def stuck_worker(
    snapshot: Snapshot, replicas: Replicas, failure: Outcome | None
) -> Incident | None:
    """What has kept a worker from starting, if the launcher's `failure` came before it did."""
    if failure is None or not failure.unstarted_workers:
        return None
    job, timer = snapshot.job, Timer(snapshot.now)
    for role in _worker_roles(job):
        setting = Setting(job, role, snapshot.pods, snapshot.facts.warning)
        for pod in replicas.pods_in(ReplicaState.PENDING):
            if pod.role is role and (cause := why_stuck(pod, setting, timer)):
                return Incident(note=cause.message)
    return None


def _worker_roles(job: Job) -> list[Role]:
    """Where no role only serves the launcher, as in an MPIJob v1, all others are its workers."""
    others = [
        role for role in job.roles.values() if not (role.rule.launches or role.rule.auxiliary)
    ]
    return [role for role in others if role.is_mpi_worker] or others
