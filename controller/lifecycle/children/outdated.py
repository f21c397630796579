"""Finds the pods that were built from an earlier version of the job's spec."""

from collections.abc import Iterable, Iterator

from controller.api.job import Job
from controller.api.roles import RoleType
from controller.api.state import short_uid
from controller.api.status import Phase
from controller.lifecycle.children import launcher
from controller.lifecycle.children.pods import template_digest
from controller.lifecycle.replicas import LIVE, Replicas
from controller.lifecycle.snapshot import PodView, Snapshot


def outdated_pods(snapshot: Snapshot, pods: Iterable[PodView]) -> Iterator[PodView]:
    """A pod of an earlier release, or of another operator, has no digest and never counts."""
    job = snapshot.job
    roles = () if job.faults else (role for role in job.roles.values() if role.replicas)
    digests = {role.name: template_digest(job, role) for role in roles}
    for pod in pods:
        if pod.role is None or pod.role_name not in digests:
            continue
        if pod.role.rule.type is RoleType.LAUNCHER:
            is_outdated = launcher.is_outdated(snapshot, pod.role)
        else:
            built_from = pod.metadata.annotations.template_digest
            is_outdated = built_from not in ("", digests[pod.role_name])
        if is_outdated:
            yield pod


def unstarted_since_edit(snapshot: Snapshot) -> list[str]:
    """An edit to a Blocked job is probably its fix, so pods that never started are replaced."""
    # A launcher's pod goes only some time after we have deleted its Job for this reason.
    is_under_way = snapshot.launcher is not None and snapshot.launcher.terminating
    # A claim's template that has just come may change the number of processes.
    job = snapshot.facts.job
    has_new_claim = job.devices.claims.keys() - job.state.lifetime.devices.claims.keys()
    pods: Iterable[PodView] = snapshot.all_pods
    if not (job.status.holds(Phase.BLOCKED) or is_under_way or has_new_claim):
        # Those that an earlier pass gave up stay so, or our own delete would count as a restart.
        given_up = set(job.state.run.counted_pods)
        pods = [pod for pod in pods if short_uid(pod.uid) in given_up] if given_up else ()
    pending = (pod for pod in pods if pod.phase == "Pending")
    unstarted = [pod for pod in pending if not (pod.main.state.running or pod.main.last_exit)]
    return [pod.uid for pod in outdated_pods(snapshot, unstarted)] if unstarted else []


def why_world_sizes_differ(job: Job, replicas: Replicas) -> str:
    """Empty unless a job that is not elastic was scaled while it had pods."""
    size = None if job.faults else job.kind.world_size(job)
    for pod in replicas.pods_in(*LIVE) if size else ():
        if (told := pod.metadata.annotations.world_size) not in ("", str(size)):
            expected = f"the {told} that pod {pod.name} expects"
            return f"a change to {size} replicas, which is not {expected}"
    return ""
