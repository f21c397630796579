"""Roles that start after others: once those are Ready, or once they have succeeded."""

from collections.abc import Collection

from controller.api.job import Job
from controller.api.state import parse_indexes
from controller.lifecycle.observation import Observation


def complete_roles(job: Job) -> set[str]:
    """By the stored state, which holds only true results. A role without replicas is complete."""
    results = job.state.succeeded
    return {
        name
        for name, role in job.roles.items()
        if len(parse_indexes(results.get(name, ""))) >= role.replicas
    }


def later_roles(job: Job) -> Collection[str]:
    """Those that wait for another role's success, by themselves or through a third."""
    if not any(role.prepares for role in job.roles.values()):
        return ()
    complete, later = complete_roles(job), set[str]()
    for name, role in job.roles.items():
        if any(d.role in later or (d.on_success and d.role not in complete) for d in role.after):
            later.add(name)
    return later


def kept_results(job: Job) -> dict[str, str]:
    """What a restart or a suspension does not undo: the work that other roles build on."""
    results = job.state.succeeded
    preparing = [name for name in results if name in job.roles and job.roles[name].prepares]
    complete = complete_roles(job) if preparing else ()
    return {name: results[name] for name in preparing if name in complete}


def without_finished_roles(seen: Observation) -> Observation:
    """Hides the pods behind `kept_results`. They stay for their logs, and no rule need know."""
    done = {name for role in kept_results(seen.job) for name in seen.job.pod_names(role)}
    if not done:
        return seen
    # One whose sidecar still runs has yet to be stopped.
    pods = {name: pod for name, pod in seen.pods.items() if not (name in done and pod.ended)}
    return seen.with_pods(pods)
