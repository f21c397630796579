"""Finds the pods that were built from an earlier version of the job's spec."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.roles import Duty
from controller.api.status import Phase
from controller.lifecycle.children import launcher
from controller.lifecycle.children.pods import template_digest
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import LIVE, Replicas


def outdated_pods(seen: Observation, replicas: Replicas) -> Iterator[Pod]:
    """A pod of an earlier release, or of another operator, has no digest and never counts."""
    job = seen.job
    roles = () if job.faults else (role for role in job.roles.values() if role.replicas)
    digests = {role.name: template_digest(job, role) for role in roles}
    for replica in replicas.all if digests else ():
        if replica.pod is None or replica.state not in LIVE:
            continue
        if replica.role.rule.duty is Duty.LAUNCHER:
            is_outdated = launcher.is_outdated(seen, replica.role)
        else:
            digest = replica.pod.metadata.annotations.template_digest
            is_outdated = digest not in ("", digests[replica.role.name])
        if is_outdated:
            yield replica.pod


def with_edits_applied(seen: Observation, replicas: Replicas) -> Replicas:
    """An edit to a Blocked job is probably its fix, so pods that never started are replaced."""
    # A launcher's pod goes only some time after we have deleted its Job for this reason.
    is_under_way = seen.launcher is not None and seen.launcher.terminating
    if not (seen.job.status.holds(Phase.BLOCKED) or is_under_way):
        return replicas
    main = seen.job.kind.main_container
    return without(replicas, (p for p in outdated_pods(seen, replicas) if _never_ran(p, main)))


def without(replicas: Replicas, pods: Iterable[Pod]) -> Replicas:
    """Has pods that no peer has met replaced, as neither a failure nor a loss."""
    doomed = {pod.uid: pod for pod in pods}
    if not doomed:
        return replicas
    return replace(
        replicas,
        all=[
            replace(each, state=ReplicaState.TERMINATING)
            if each.pod and each.pod.uid in doomed
            else each
            for each in replicas.all
        ],
        unwanted=[*replicas.unwanted, *doomed.values()],
    )


def why_world_sizes_differ(job: Job, replicas: Replicas) -> str:
    """Empty unless a job that is not elastic was scaled while it had pods."""
    size = None if job.faults else job.kind.world_size(job)
    for pod in replicas.pods_in(*LIVE) if size else ():
        if (told := pod.metadata.annotations.world_size) not in ("", str(size)):
            return (
                f"a change to {size} replicas, which is not the {told} that pod {pod.name} expects"
            )
    return ""


def _never_ran(pod: Pod, main_container: str | None) -> bool:
    main = pod.main_status(main_container)
    return pod.status.phase == "Pending" and not (main.state.running or main.last_exit)
