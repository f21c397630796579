"""Fits a plan's status to an API that counts whole roles, or has no place for a job's progress."""

from collections import Counter, defaultdict

import msgspec
from msgspec.structs import replace

from controller.api.job import Job
from controller.api.state import UnshownStatus, parse_indexes
from controller.api.status import JobStatus, Phase, ReplicaStatus
from controller.api.timer import Timer
from controller.api.times import parse_time
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Plan
from controller.lifecycle.replicas import by_role, with_roles_of_pods
from controller.lifecycle.status.counts import holding_room


def fit_to_api(seen: Observation, plan: Plan, timer: Timer) -> None:
    job, conventions = seen.job, seen.job.kind.conventions
    if plan.waits_for_logs:
        return
    if conventions.counts_whole_roles:
        whole = with_roles_of_pods(seen) if job.faults else seen
        plan.status = replace(plan.status, replica_statuses=_whole_roles(whole, plan, timer))
    if not conventions.shows_progress and not plan.status.finished:
        plan.state = replace(plan.state, unshown=_unshown(job, plan.status))


def _unshown(job: Job, status: JobStatus) -> UnshownStatus:
    phases = (Phase.RUNNING, Phase.RESTARTING)
    holding = (each for each in status.conditions if each.type in phases and each.status == "True")
    is_first_run = parse_time(status.start_time) == job.metadata.creation_timestamp
    return UnshownStatus(tuple(holding), None if is_first_run else status.start_time)


def _whole_roles(seen: Observation, plan: Plan, timer: Timer) -> dict[str, ReplicaStatus]:
    """By group. A role is active until its last pod has gone, so that Kueue keeps its quota."""
    job, status = seen.job, plan.status
    live = list(holding_room(seen, timer))
    active = by_role(job, live)
    ready = by_role(job, (pod for pod in live if pod.ready and not pod.terminating))
    is_suspended, has_failed = status.holds(Phase.SUSPENDED), status.holds(Phase.FAILED)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, role in job.roles.items():
        of_pods = status.replica_statuses.get(name, ReplicaStatus())
        done = max(len(parse_indexes(plan.state.succeeded.get(name, ""))), of_pods.succeeded)
        # Kueue frees the quota of a role that has succeeded, so it must never run again.
        is_final = (role.prepares and not plan.state.confirming) or status.finished
        if done >= role.replicas and is_final and (role.replicas or not has_failed):
            counts[role.group]["succeeded"] += 1
            continue
        is_up = not (is_suspended or status.finished) and ready[name] + done >= role.replicas
        facts = {
            "ready": is_up,
            "active": active[name] > 0,
            "suspended": is_suspended,
            "failed": has_failed and of_pods.failed > 0,
        }
        counts[role.group].update(key for key, holds in facts.items() if holds)
    old = job.status.replica_statuses
    if job.status.finished or job.faults:
        # The results stay as they were stored.
        for group, each in old.items():
            results = Counter(succeeded=each.succeeded, failed=each.failed)
            counts[group] = counts[group] | results
    return {group: msgspec.convert(each, ReplicaStatus) for group, each in counts.items()}
