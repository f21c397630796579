"""`sidecar-grace`: a replica's result is that of its main container, whatever outlives it."""

from collections.abc import Iterable
from dataclasses import replace as evolve

from msgspec.structs import replace

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.timer import Timer
from controller.lifecycle.observation import Observation


def overdue(job: Job, pods: Iterable[Pod], timer: Timer) -> dict[str, Pod]:
    """By UID, the pods whose sidecars have had their grace period."""
    grace = job.recovery.sidecar_grace
    if grace is None:
        return {}
    ends = (
        (pod, pod.time_of(exit_) or timer.now)
        for pod in pods
        if len(pod.spec.containers) > 1 and not pod.ended and not pod.terminating
        if (exit_ := pod.final_exit(job.kind.main_container))
    )
    return {pod.uid: pod for pod, end in ends if timer.passed(end, grace)}


def without_sidecars(seen: Observation, timer: Timer) -> Observation:
    """Shows each such pod as it would be without its sidecars, so that no other rule need know."""
    job, main = seen.job, seen.job.kind.main_container
    if all(len(pod.spec.containers) < 2 for pod in (*seen.all_pods, *seen.departed)):
        return seen
    late = overdue(job, seen.all_pods, timer)

    def judged(pod: Pod) -> Pod:
        if len(pod.spec.containers) < 2 or (exit_ := pod.final_exit(main)) is None:
            return pod
        ended_by_itself = job.recovery.sidecar_grace is not None and not pod.status.reason
        # A pod that we stopped keeps its result, even if the setting is taken back.
        if pod.uid not in late and not (pod.ended and (ended_by_itself or pod.was_stopped)):
            return pod
        status = replace(
            pod.status,
            phase="Failed" if exit_.exit_code else "Succeeded",
            reason="",
            message="",
            container_statuses=(pod.main_status(main),),
        )
        return replace(pod, status=status)

    return evolve(
        seen.with_pods({name: judged(pod) for name, pod in seen.pods.items()}),
        launcher_pods=list(map(judged, seen.launcher_pods)),
        departed=list(map(judged, seen.departed)),
    )
